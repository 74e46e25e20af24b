"""How far an optimized model's tensor may lie from the unoptimized one's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ortpatch.audit.graphs import producers, small_value
from ortpatch.audit.judge import TOLERANCES
from ortpatch.models.graphs import all_nodes, all_tensors, attribute
from ortpatch.runtime import compare
from ortpatch.runtime.child import narrow
from ortpatch.runtime.compare import Comparison, Tolerance, differences

_PRECISIONS: dict[int, float] = {
    onnx.TensorProto.BFLOAT16: compare.TOLERANCES["bfloat16"],
    onnx.TensorProto.FLOAT16: compare.TOLERANCES["float16"],
}
_SMALLEST_TYPICAL = 1e-2  # Where everything cancels, the result says nothing of the size of the terms.
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")


def _precision(model: onnx.ModelProto) -> float:
    """That of the model's narrowest type: a float32 output is no better than the float16 that it is computed in."""
    types = {tensor.data_type for tensor in all_tensors(model)}
    types.update(value.type.tensor_type.elem_type for value in model.graph.input)
    types.update(attribute(node, "to") for node in all_nodes(model.graph) if node.op_type == "Cast")
    return max(_PRECISIONS.get(kind, 0.0) for kind in types | {0})


class Rounding:
    """The rounding that a fusion is entitled to; or, where the user has chosen one, that tolerance alone."""

    def __init__(self, model: onnx.ModelProto, chosen: Tolerance | None) -> None:
        self.chosen = chosen
        self._graph = model.graph
        self._made_by = producers(model.graph)
        self._precision = _precision(model)

    def exceeded(self, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[Comparison]:
        found = []
        for name, value in expected.items():
            theirs = {name: actual[name]} if name in actual else {}
            wrong = differences({name: value}, theirs, self.tolerance(value))
            if wrong and (self.chosen or wrong[0].problem != "value" or not self._within_a_step(name, value, actual)):
                found += wrong
        return found

    def tolerance(self, value: Any) -> Tolerance:
        if self.chosen:
            return self.chosen
        if not isinstance(value, np.ndarray) or value.dtype.name not in TOLERANCES:
            return Tolerance()
        relative = max(TOLERANCES[value.dtype.name], self._precision)
        # A sum near zero has the error of its terms. Not the largest value: one mask of -1e38 would excuse anything.
        sizes = np.abs(value[np.isfinite(value) & (value != 0)]).astype(np.float64)
        typical = max(float(np.median(sizes)) if sizes.size else 0.0, _SMALLEST_TYPICAL)
        return Tolerance(atol=relative * typical, rtol=relative)

    def _step(self, name: str, value: NDArray[Any]) -> float:
        """The distance between a quantized tensor's possible values; 0 for another tensor."""
        node = self._made_by.get(name)
        if node and node.op_type == "DequantizeLinear":
            source = self._made_by.get(node.input[0])
            scale = (
                small_value(self._graph, node.input[1]) if source and source.op_type.startswith(_QUANTIZERS) else None
            )
            return 0.0 if scale is None else float(np.abs(scale).max(initial=0))
        return float(bool(node and node.op_type.startswith(_QUANTIZERS) and narrow.widened(value).dtype.kind in "iu"))

    def _within_a_step(self, name: str, value: Any, actual: Mapping[str, Any]) -> bool:
        """A value halfway between two steps may go to either. A bias of all values is something else."""
        if not isinstance(value, np.ndarray) or not (step := self._step(name, value)):
            return False
        steps = np.abs(value.astype(np.float64) - narrow.widened(actual[name])) / step
        return bool(steps.max() < 1.1 and steps.sum() <= max(1.1, steps.size / 2))
