"""Tries many graphs, goes on after a fault, and keeps one reproducer for each cause."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import hypothesis
import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortpatch.audit.graphs import all_tensors
from ortpatch.catalog.opsets import newest_loaded
from ortpatch.files import write_atomically
from ortpatch.runtime import history
from ortpatch.runtime.child import narrow
from ortpatch.runtime.runner import Options, Runner

from .known import known_fault
from .oracle import Verdict, judge, simplify
from .recipes import Recipe, build, recipes

MOST_SKIPPED = 0.1  # A search that skips more says little.
_GRAPHS_PER_CHILD = 1000  # So few that the history of a crash has them all.


@dataclass
class Finding:
    recipe: Recipe
    verdict: Verdict
    twists: tuple[str, ...]
    count: int = 0

    def __str__(self) -> str:
        return f"{self.recipe.pattern}: {self.verdict.symptom} with {'; '.join(self.twists) or 'no twist'}"

    def text(self) -> str:
        """The model in ONNX's text syntax."""
        model = build(self.recipe).model
        _spell_out(model)
        notes = [str(self), " ".join(self.verdict.detail.split()), repr(self.recipe)]
        notes += [f"that process had run {label}" for label in history.labels(self.verdict.history)[-20:]]
        return "".join(f"# {note}\n" for note in notes) + onnx.printer.to_text(model) + "\n"

    def save(self, folder: Path) -> Path:
        """Writes the model, and its inputs beside it. Those of a type that NumPy lacks are saved in a wider one."""
        path = folder / f"{re.sub(r'[^a-z0-9]+', '-', str(self).lower()).strip('-')[:200]}.onnxtxt"
        write_atomically(path, self.text())
        # The text leaves out the values of packed types.
        write_atomically(path.with_suffix(".onnx"), build(self.recipe).model.SerializeToString())
        feeds = {name: narrow.widened(value) for name, value in build(self.recipe).feeds.items()}
        np.savez(path.with_suffix(".npz"), **feeds)  # type: ignore[arg-type]
        if self.verdict.history:
            history.save(self.verdict.history, path.with_suffix(".history"))
        return path


def _spell_out(model: onnx.ModelProto) -> None:
    """The printer leaves out the raw data of some types."""
    for tensor in all_tensors(model):
        values = numpy_helper.to_array(tensor).ravel()
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))


@dataclass
class Campaign:
    runner: Runner
    compared: Counter[str] = field(default_factory=Counter)  # By pattern.
    skipped: Counter[str] = field(default_factory=Counter)  # By reason.
    known: Counter[str] = field(default_factory=Counter)  # By fault.
    findings: dict[str, Finding] = field(default_factory=dict)
    _seen: set[Recipe] = field(default_factory=set)

    @cached_property
    def newest_opset(self) -> int:
        return newest_loaded(lambda model: not self.runner.run(model, None, Options(log_severity=4)).failure)

    def run(self, pattern: str, count: int, seed: int) -> None:
        @hypothesis.seed(f"{pattern} {seed}")
        @hypothesis.settings(
            max_examples=count,
            phases=[hypothesis.Phase.generate],
            database=None,
            derandomize=False,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(recipes(pattern, self.newest_opset))
        def attempt(recipe: Recipe) -> None:
            if recipe not in self._seen:
                self._seen.add(recipe)
                self._try(recipe)

        attempt()

    def _try(self, recipe: Recipe) -> None:
        if len(self._seen) % _GRAPHS_PER_CHILD == 0:
            self.runner.close()
        verdict = judge(self.runner, recipe)
        if verdict.skipped:
            self.skipped[verdict.skipped] += 1
        else:
            self.compared[recipe.pattern] += 1
        if verdict.symptom:
            recipe, verdict = simplify(self.runner, recipe, verdict)
            sample = build(recipe)
            if fault := known_fault(sample, verdict):
                self.known[fault] += 1
                return
            twists = [f"seed {recipe.seed}"] if verdict.history else sample.twists.values()
            finding = Finding(recipe, verdict, tuple(sorted(set(twists))))
            self.findings.setdefault(str(finding), finding).count += 1
