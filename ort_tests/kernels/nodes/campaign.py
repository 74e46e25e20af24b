"""Tries many nodes, goes on after a fault, and keeps the smallest reproducer of each kind."""

import re
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ortpatch.errors import OrtpatchError
from ortpatch.files import write_atomically
from ortpatch.runtime.child import narrow
from ortpatch.runtime.runner import Runner

from . import hostile, oracle
from .draft import Draft
from .model import build
from .oracle import Verdict
from .recipes import recipes
from .schemas import Operators

_REMEMBERED = 20


class Case(NamedTuple):
    """All that a node depends on, besides the wheel's schemas."""

    operator: str
    seed: int
    number: int
    hostile: bool = False

    def __str__(self) -> str:
        return f"{self.operator}/{self.seed}/{self.number}{'/hostile' * self.hostile}"

    @classmethod
    def parse(cls, text: str) -> "Case":
        operator, seed, number, *rest = text.split("/")
        return cls(operator, int(seed), int(number), bool(rest))

    def draft(self, operators: Operators) -> Draft:
        draft = Draft(operators[self.operator], str(self))
        with np.errstate(all="ignore"):
            recipes()[self.operator](draft)
            if self.hostile:
                hostile.spoil(draft)
        return draft


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)} {np.array2string(value.ravel(), threshold=40, edgeitems=6)}"
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else str(value)


def describe(draft: Draft) -> str:
    lines = [
        f"{draft.op}-{draft.version} at opset {draft.opset}, optimization {'on' if draft.optimized else 'off'}, "
        f"inputs declare {draft.declared}, outputs {[index for index, there in enumerate(draft.outputs) if there]}"
    ]
    lines += [f"{name} = {_brief(value)}" for name, value in draft.attributes.items()]
    for index, value in sorted(draft.inputs.items()):
        lines.append(f"x{index}{' (constant)' * (index in draft.constants)} = {_brief(value)}")
    return "\n".join(" ".join(line.split())[:600] for line in lines)


@dataclass
class Finding:
    case: Case
    verdict: Verdict
    size: int
    before: tuple[Case, ...]  # What the process ran before: the cause of a crash may lie there.
    count: int = 1
    types: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.case} ({', '.join(sorted(self.types))}): {self.verdict.symptom}"

    def text(self, operators: Operators) -> str:
        parts = [f"{self.verdict.outcome}: {self}", self.verdict.detail]
        if self.verdict.outcome != "broken":
            parts.append(describe(self.case.draft(operators)))
        if self.before:
            parts.append(f"Nodes that ran before: {' '.join(map(str, self.before))}")
        return "\n".join([*parts, self.verdict.log[:8000]]).strip() + "\n"

    def save(self, folder: Path, operators: Operators) -> None:
        """Writes a description, the model, and its tensor inputs. Types that NumPy lacks are saved in wider ones."""
        words = f"{self.verdict.outcome} {self.case}"
        path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', words)}.txt"
        write_atomically(path, self.text(operators))
        if self.verdict.outcome == "broken":
            return
        model, feeds = build(self.case.draft(operators))
        write_atomically(path.with_suffix(".onnx"), model.SerializeToString())
        arrays = {name: narrow.widened(value) for name, value in feeds.items() if isinstance(value, np.ndarray)}
        np.savez(path.with_suffix(".npz"), **{k: v.astype(str) if v.dtype == object else v for k, v in arrays.items()})


@dataclass
class Tally:
    outcomes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # By operator.
    findings: dict[tuple[str, str, str], Finding] = field(default_factory=dict)

    def note(self, finding: Finding) -> None:
        key = finding.verdict.outcome, finding.case.operator, finding.verdict.symptom
        if old := self.findings.get(key):
            count, types = old.count + finding.count, old.types | finding.types
            finding = min(old, finding, key=lambda each: each.size)
            finding.count, finding.types = count, types
        self.findings[key] = finding

    def merge(self, other: "Tally") -> None:
        for operator, outcomes in other.outcomes.items():
            self.outcomes[operator] += outcomes
        for finding in other.findings.values():
            self.note(finding)

    def total(self) -> Counter[str]:
        return sum(self.outcomes.values(), Counter())

    def listed(self, *outcomes: str) -> list[Finding]:
        return [finding for key, finding in sorted(self.findings.items()) if key[0] in outcomes]


class Campaign:
    def __init__(self, operators: Operators, ours: Runner, stock: Runner | None, *, compares: bool = True) -> None:
        self._operators = operators
        self._ours = ours
        self._stock = stock
        self._compares = compares
        self._recent: deque[Case] = deque(maxlen=_REMEMBERED)

    def run(self, cases: Iterable[Case]) -> Tally:
        tally = Tally()
        for case in cases:
            finding = self._try(case)
            tally.outcomes[case.operator][finding.verdict.outcome] += 1
            if finding.verdict.symptom:
                tally.note(finding)
            if finding.verdict.died:
                self._recent.clear()
            else:
                self._recent.append(case)
        return tally

    def _try(self, case: Case) -> Finding:
        try:
            draft = case.draft(self._operators)
            if case.hostile or not self._compares:
                verdict = oracle.survives(self._ours, draft)
            else:
                verdict = oracle.judge(self._ours, self._stock, draft)
        except OrtpatchError:
            raise
        except Exception as error:  # One bad recipe must not cost a long run its other results.
            return Finding(case, Verdict("broken", type(error).__name__, traceback.format_exc(-3)), 0, ())
        size = sum(value.size for value in draft.inputs.values() if isinstance(value, np.ndarray))
        types = {draft.input_types.get(0, "no input").removeprefix("tensor(").removesuffix(")")}
        return Finding(case, verdict, size, tuple(self._recent) if verdict.died else (), types=types)
