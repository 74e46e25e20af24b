"""How far each value of a result may move when a rewrite rounds in another way.

The bound is measured. A copy of the model has noise of a few units in the last place on what goes into and comes out of
each arithmetic node. Runs of that copy, without optimization, show the range of each element. So an element that comes
from cancelling terms gets a wide range, and a small one beside it a narrow one. A quantized value may take the next
step only if it lies at a tie, and a value that is merely moved or selected must stay as it is.
"""

import zlib
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper

from ortpatch.models.graphs import all_graphs
from ortpatch.runtime.child import narrow

from .builder import Array

# Eight roundings of the short types. Float has more, for kernels that approximate a function, and double is little
# better, because attributes such as epsilon are floats.
NOISE: dict[int, float] = {
    TensorProto.BFLOAT16: 2.0**-5,
    TensorProto.FLOAT16: 2.0**-8,
    TensorProto.FLOAT: 2.0**-19,
    TensorProto.DOUBLE: 2.0**-22,
}
_FLOAT16_STEP = 2.0**-24  # Between subnormal numbers.
_SMALLEST_WEIGHT = 2.0**-126  # The attention kernel takes a subnormal result of Softmax for zero.

# The operators that round, and how many of their first inputs are terms. The rest are exponents, axes and the like.
_TERMS = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Sum", "PRelu", "SwiGLU", "MatMul", "Gemm", "Attention"], 3),
    **dict.fromkeys(["Conv", "ConvTranspose", "LayerNormalization", "RMSNormalization", "RotaryEmbedding"], 3),
    **dict.fromkeys(["Pow", "Sqrt", "Erf", "Tanh", "Expm1", "Log1p", "Softmax", "LogSoftmax", "CumProd"], 1),
    "Reciprocal": 1,
    **dict.fromkeys(["Sigmoid", "HardSigmoid", "Swish", "Gelu", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"], 1),
    **dict.fromkeys(["ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp"], 1),
    **dict.fromkeys(["AveragePool", "GlobalAveragePool", "Resize"], 1),
    "BatchNormalization": 5,
}
# Their formulas add a term to 1, so the error does not shrink with the result.
_NEAR_ONE = {"Sigmoid", "HardSigmoid", "Swish", "SwiGLU", "Gelu", "Elu", "Selu", "Softplus", "LogSoftmax"}


class _Noise:
    """Rewrites one graph."""

    def __init__(self, graph: onnx.GraphProto, types: dict[str, int]) -> None:
        self._types = types
        self._nodes: list[onnx.NodeProto] = []
        self._stem = f"{graph.name}/noise"
        self.sites = 0
        for node in graph.node:
            self._rewrite(node)
        if self.sites:
            graph.ClearField("node")
            graph.node.extend(self._nodes)

    def _node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{self._stem}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def _random(self, like: str, middle: float, reach: float) -> str:
        seed = float(zlib.crc32(f"{self._stem}{len(self._nodes)}".encode()) >> 8)
        return self._node("RandomUniformLike", like, low=middle - reach, high=middle + reach, seed=seed)

    def _constant(self, value: float) -> str:
        return self._node("Constant", value=helper.make_tensor("", TensorProto.DOUBLE, [], [value]))

    def _disturb(self, name: str, kind: int, made_by: str = "") -> str:
        self.sites += 1
        wide = self._node("Cast", name, to=TensorProto.DOUBLE)
        value = self._node("Mul", wide, self._random(wide, 1, NOISE[kind]))
        if floor := NOISE[kind] if made_by in _NEAR_ONE else _FLOAT16_STEP if kind == TensorProto.FLOAT16 else 0:
            value = self._node("Add", value, self._random(wide, 0, floor))
        if made_by == "Softmax" and kind == TensorProto.FLOAT:
            heads = self._node("Less", self._random(wide, 0.0, 1.0), self._constant(0))
            subnormal = self._node("Less", wide, self._constant(_SMALLEST_WEIGHT))
            value = self._node("Where", self._node("And", heads, subnormal), self._constant(0), value)
        return self._node("Cast", value, to=kind)

    def _rewrite(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for index, name in enumerate(node.input[: _TERMS.get(node.op_type, 0)]):
            if self._types.get(name) in NOISE:
                node.input[index] = self._disturb(name, self._types[name])
        self._nodes.append(node)
        result = node.output[0]
        kind, source = (self._types.get(name, 0) for name in (result, original.input[0] if original.input else ""))
        narrows = node.op_type == "Cast" and NOISE.get(kind, 0) > NOISE.get(source, 1)
        if kind in NOISE and (narrows or node.op_type in _TERMS):
            node.output[0] = f"{result}/undisturbed"
            self._disturb(node.output[0], kind, node.op_type)
            self._nodes[-1].output[0] = result


def with_noise(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Each run of one session of this model draws other noise. None if nothing in the model rounds."""
    noisy = onnx.shape_inference.infer_shapes(model)
    graphs, types = list(all_graphs(noisy.graph)), {}
    for graph in graphs:
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        types |= {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info, *graph.output]}
        if not any(node.domain for node in graph.node):  # ONNX cannot infer the types of a contrib operator again.
            graph.ClearField("value_info")
    # Inner graphs first, as rewriting a graph copies its nodes.
    return noisy if sum(_Noise(graph, types).sites for graph in reversed(graphs)) else None


class Range:
    """The values that the elements of one output have been seen to take."""

    def __init__(self, value: Array, slack: float = 0) -> None:
        self._low = self._high = narrow.widened(value).astype(np.float64)
        self._nan = np.isnan(self._low)
        self._measured = np.zeros(self._low.shape, bool)
        self._slack = slack

    def include(self, values: Iterable[Array]) -> None:
        for value in values:
            wide = narrow.widened(value).astype(np.float64)
            self._low, self._high = np.fmin(self._low, wide), np.fmax(self._high, wide)
            self._nan = self._nan | np.isnan(wide)
            self._measured = self._measured | ~np.isnan(wide)

    def bounds(self) -> tuple[Array, Array]:
        """Samples fall short of the extremes, so there is a margin. It is less than a step if they span only one."""
        with np.errstate(invalid="ignore"):
            margin = np.nan_to_num(0.75 * (self._high - self._low), nan=0, posinf=0) + self._slack
        if self._measured.any():
            # Two masks can overflow float16 in every run of the copy, though ORT keeps their sum in float.
            margin = np.where(self._measured, margin, np.median(margin[self._measured]))
        return self._low - margin, self._high + margin

    def excludes(self, value: Array) -> Array:
        (low, high), wide = self.bounds(), narrow.widened(value).astype(np.float64)
        return np.asarray(~np.where(np.isnan(wide), self._nan, (low <= wide) & (wide <= high)))
