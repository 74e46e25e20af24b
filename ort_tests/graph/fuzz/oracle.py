"""The property: the optimized model loads, and equals the unoptimized one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from ortpatch.audit.judge import reference_outputs, run_surely
from ortpatch.runtime.child import narrow
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.runner import Options, Runner

from .builder import Array
from .patterns import PATTERNS
from .recipes import Recipe, Sample, build

# Double has no tighter bound: attributes such as epsilon are floats.
_ROUNDING = {"bfloat16": 8e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-6}


@dataclass(frozen=True)
class Verdict:
    symptom: str = ""  # Of a fault.
    detail: str = ""
    skipped: bool = False  # The graph has no right answer on this wheel.


def judge(runner: Runner, recipe: Recipe) -> Verdict:
    try:
        sample = build(recipe)
    except onnx.shape_inference.InferenceError as error:
        return Verdict(detail=f"invalid: {error}", skipped=True)
    model = sample.model.SerializeToString()
    plain = runner.run(model, sample.feeds, Options("none", log_severity=4))
    if plain.failure:
        return Verdict(detail=plain.failure.message, skipped=True)
    expected = plain.outputs
    if PATTERNS[recipe.pattern].reference:
        expected = reference_outputs(sample.model, sample.feeds)
    if not all(isinstance(value, np.ndarray) for value in expected.values()):
        return Verdict(detail="an output is never written", skipped=True)
    # Rewrites of sums and products may move an overflow. A pattern that has none gives infinities on purpose.
    if not sample.infinite and not all(np.isfinite(narrow.widened(value)).all() for value in expected.values()):
        return Verdict(detail="not finite", skipped=True)

    optimized = run_surely(runner, model, sample.feeds, Options("all", log_severity=4))
    if failure := optimized.failure:
        return Verdict(f"{failure.stage} {failure.kind}", failure.message)
    for name, value in expected.items():
        actual = {name: optimized.outputs[name]} if name in optimized.outputs else {}
        if actual and _identical(value, actual[name]):
            continue
        if wrong := differences({name: value}, actual, _tolerance(sample, value.dtype)):
            if value.dtype == np.int64 and _contradicts_inference(sample.model, expected):
                return Verdict(detail="a folded Shape may follow the standard or the kernel", skipped=True)
            return Verdict(f"wrong {wrong[0].problem}", str(wrong[0]))
    return Verdict()


def _contradicts_inference(model: onnx.ModelProto, outputs: dict[str, Array]) -> bool:
    """Some kernels do: a ceil_mode pool before opset 22, and a Slice that steps backwards to the largest int64."""
    return any(
        size.HasField("dim_value") and size.dim_value != actual
        for output in model.graph.output
        for size, actual in zip(output.type.tensor_type.shape.dim, outputs[output.name].shape, strict=False)
    )


def _identical(expected: Array, actual: Any) -> bool:
    """Most results are, and this is much quicker than measuring their errors."""
    return isinstance(actual, np.ndarray) and expected.dtype == actual.dtype and np.array_equal(expected, actual)


def _tolerance(sample: Sample, dtype: np.dtype[Any]) -> Tolerance:
    if sample.exact:
        return Tolerance(0, 0)
    if dtype.name not in _ROUNDING:
        return Tolerance(1 if sample.quantum and dtype.itemsize <= 2 and "int" in dtype.name else 0, 0)
    rounding = max(_ROUNDING[dtype.name], sample.rounding)
    return Tolerance(rounding + sample.quantum, rounding, scaled=True)


def simplify(runner: Runner, recipe: Recipe, verdict: Verdict) -> tuple[Recipe, Verdict]:
    """Undoes each twist that the fault does not need."""
    needed = set()
    while sites := [site for site in build(recipe).twists if site not in needed]:
        simpler = replace(recipe, undone=recipe.undone | {sites[-1]})
        if (result := judge(runner, simpler)).symptom:
            recipe, verdict = simpler, result
        else:
            needed.add(sites[-1])
    return recipe, verdict
