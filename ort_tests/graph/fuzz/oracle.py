"""The property: a valid model runs, and gives the same results optimized, and once more when saved and loaded."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortpatch.audit.judge import reference_outputs, run_surely
from ortpatch.runtime.child import narrow
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.history import Load
from ortpatch.runtime.runner import Failure, Model, Options, Result, Runner, Values

from .builder import Array
from .patterns import PATTERNS
from .recipes import Recipe, Sample, build
from .rounding import Range, with_noise
from .storage import stored

# An arena costs more to set up than these graphs to run, and would hide stale memory from the checking runner.
_PLAIN, _OPTIMIZED = Options("none", log_severity=4, arena=False), Options("all", log_severity=4, arena=False)
_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)")
_NOISY_RUNS = 2, 6, 24, 96  # Ranges only grow, so most results are accepted after a few runs.


@dataclass(frozen=True)
class Verdict:
    symptom: str = ""  # Of a fault.
    detail: str = ""
    skipped: str = ""  # Why the graph has no right answer on this wheel.
    history: tuple[Load, ...] = ()  # Of a crash that the model does not cause on its own.


def judge(runner: Runner, recipe: Recipe) -> Verdict:
    try:
        sample = build(recipe)
    except onnx.shape_inference.InferenceError as error:
        return Verdict(detail=str(error), skipped="invalid")
    runner.label = repr(recipe)
    return judge_sample(runner, sample, reference=PATTERNS[recipe.pattern].reference)


def judge_sample(runner: Runner, sample: Sample, *, reference: bool = False) -> Verdict:
    content = sample.model.SerializeToString()
    plain = run_surely(runner, content, sample.feeds, _PLAIN)
    if plain.failure:
        return _failed_unoptimized(plain.failure, "unoptimized ")
    if unwritten := [name for name, value in plain.outputs.items() if not isinstance(value, np.ndarray)]:
        return Verdict("unoptimized missing output", f"{unwritten[0]} is never written")
    expected = reference_outputs(sample.model, sample.feeds) if reference else plain.outputs
    if not sample.storage and not sample.reload:
        return _judge_result(runner, sample, expected, run_surely(runner, content, sample.feeds, _OPTIMIZED))
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        return _judge_with_files(runner, sample, expected, Path(folder))


def _judge_with_files(runner: Runner, sample: Sample, expected: Values, folder: Path) -> Verdict:
    model: Model = sample.model
    options = replace(_OPTIMIZED, save_optimized=folder / "saved.onnx" if sample.reload else None)
    if sample.storage:
        model, options = stored(sample.model, sample.storage, options, folder)
    verdict = _judge_result(runner, sample, expected, run_surely(runner, model, sample.feeds, options))
    if verdict.symptom or not options.save_optimized:
        return verdict
    reloaded = run_surely(runner, options.save_optimized, sample.feeds, replace(_PLAIN, level=sample.reload))
    verdict = _judge_result(runner, sample, expected, reloaded)
    return replace(verdict, symptom=verdict.symptom and f"reloaded {verdict.symptom}")


def _failed(failure: Failure, when: str = "") -> Verdict:
    if failure.kind == "crash" and failure.history:
        return Verdict("crash after other models", failure.message, history=failure.history)
    return Verdict(f"{when}{failure.stage} {failure.kind}", failure.message)


def _failed_unoptimized(failure: Failure, when: str) -> Verdict:
    """The wheel may lack a kernel. Anything else that stops a valid model is a fault."""
    if failure.kind == "error" and (missing := _NO_KERNEL.search(failure.message)):
        return Verdict(detail=failure.message, skipped=f"no kernel for {missing[1]}")
    return _failed(failure, when)


def _judge_result(runner: Runner, sample: Sample, expected: Values, result: Result) -> Verdict:
    if result.failure:
        return _failed(result.failure)
    changed = {name: value for name, value in expected.items() if not _identical(value, result.outputs.get(name))}
    if not changed:
        return Verdict()
    actual = {name: value for name, value in result.outputs.items() if name in changed}
    for wrong in differences(changed, actual, Tolerance(0, 0)):
        if sample.exact or wrong.problem not in ("value", "nan"):
            return Verdict(f"wrong {wrong.problem}", str(wrong))
    return _judge_values(runner, sample, changed, actual)


def _identical(expected: Array, actual: Any) -> bool:
    """Most results are, and this is much quicker than measuring their errors."""
    alike = isinstance(actual, np.ndarray) and expected.dtype == actual.dtype and expected.shape == actual.shape
    return alike and expected.tobytes() == actual.tobytes()


def _judge_values(runner: Runner, sample: Sample, expected: Values, actual: Values) -> Verdict:
    ranges = {name: Range(value, _slack(sample, value)) for name, value in expected.items()}

    def outside() -> list[str]:
        return [name for name in ranges if ranges[name].excludes(actual[name]).any()]

    if outside() and (noisy := with_noise(sample.model)):
        try:
            with runner.load(noisy, _PLAIN) as session:
                for count in _NOISY_RUNS:
                    runs = [session.run(sample.feeds) for _ in range(count)]
                    for name, values in ranges.items():
                        values.include(run[name] for run in runs)
                    if not outside():
                        break
        except Failure as failure:
            return _failed_unoptimized(failure, "with noise, ")
    for name in outside():
        wrong = ranges[name].excludes(actual[name])
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        want, got = (float(narrow.widened(values[name])[first]) for values in (expected, actual))
        low, high = (bound[first] for bound in ranges[name].bounds())
        where = f"{name}: {wrong.sum()} of {wrong.size} values differ, first at {list(map(int, first))}"
        detail = f"{where}: expected {want:.8g}, or from {low:.8g} to {high:.8g}, got {got:.8g}"
        return Verdict("wrong nan" if np.isnan(want) != np.isnan(got) else "wrong value", detail)
    return Verdict()


def _slack(sample: Sample, value: Array) -> float:
    quantized = value.dtype.itemsize <= 2 and "int" in value.dtype.name
    return float(bool(sample.quantum)) if quantized else sample.quantum


def simplify(runner: Runner, recipe: Recipe, verdict: Verdict) -> tuple[Recipe, Verdict]:
    """Undoes each twist that the fault does not need."""
    needed = set()
    while not verdict.history and (sites := [site for site in build(recipe).twists if site not in needed]):
        simpler = replace(recipe, undone=recipe.undone | {sites[-1]})
        if (result := judge(runner, simpler)).symptom:
            recipe, verdict = simpler, result
        else:
            needed.add(sites[-1])
    return recipe, verdict
