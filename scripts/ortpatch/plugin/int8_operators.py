"""Where operators take and give int8 activations, for those that do the same work on uint8 ones."""

from dataclasses import dataclass

import onnx
import onnx_graphsurgeon as gs

from ortpatch.models.graphs import STANDARD
from ortpatch.plugin.tensors import int8_value

_CONTRIB = "com.microsoft"
# They only move or select the values of their first input.
_MOVERS = {
    *("DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_UNARY = {"QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"}


@dataclass(frozen=True)
class Ports:
    """Positions among a node's inputs. A zero point may be absent, and its scale is the input before it."""

    data: tuple[int, ...]
    zero_points: tuple[int, ...] = ()
    outputs: int = 1  # How many of its outputs, from the first, are of the activations' type.


def given(node: gs.Node, position: int) -> gs.Tensor | None:
    return node.inputs[position] if position < len(node.inputs) and node.inputs[position].name else None


def _product(node: gs.Node, output_zero: int) -> Ports:
    """A second factor that is a weight stays int8, which is the fast case."""
    data = (0, 3) if int8_value(node.inputs[3]) is None else (0,)
    if not given(node, output_zero - 1):  # QGemm then gives floats.
        return Ports(data, tuple(position + 2 for position in data), 0)
    return Ports(data, (*(position + 2 for position in data), output_zero))


def _standard(node: gs.Node) -> Ports | None:
    if node.op in _MOVERS:
        return Ports((0,), outputs=len(node.outputs))
    match node.op:
        case "MaxPool":
            return Ports((0,))
        case "Resize" if node.attrs.get("mode", "nearest") == "nearest":
            fills = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
            return None if fills else Ports((0,))
        case "Concat":
            return Ports(tuple(range(len(node.inputs))))
        case "Shape" | "Size":
            return Ports((0,), outputs=0)
        case "QLinearConv":
            return Ports((0,), (2, 7))
        case "QLinearMatMul" if len(node.inputs) > 3:
            return _product(node, 7)
    return None


def _contrib(node: gs.Node) -> Ports | None:
    if node.op in _UNARY:
        return Ports((0,), (2, 4))
    match node.op:
        case "QLinearAdd" | "QLinearMul":
            return Ports((0, 3), (2, 5, 7))
        case "QLinearConcat":
            return Ports(tuple(range(2, len(node.inputs), 3)), tuple(range(1, len(node.inputs), 3)))
        case "QGemm" if len(node.inputs) > 3:
            return _product(node, 8)
    return None


def _can_shift(node: gs.Node, position: int) -> bool:
    if zero := given(node, position):
        return int8_value(zero) is not None
    scale = given(node, position - 1)  # A new zero point must have its shape.
    return bool(scale and scale.shape is not None and all(isinstance(size, int) for size in scale.shape))


def ports(node: gs.Node) -> Ports | None:
    """None if the node must keep int8, or its zero points are not constant."""
    domain = node.domain or ""
    if not node.outputs or domain not in (*STANDARD, _CONTRIB):
        return None
    found: Ports | None
    if node.op == "QuantizeLinear":
        signed = given(node, 2) or node.attrs.get("output_dtype") == onnx.TensorProto.INT8
        found = Ports((), (2,)) if signed else None
    elif node.op == "DequantizeLinear":
        found = Ports((0,), (2,), 0)
    else:
        found = _contrib(node) if domain == _CONTRIB else _standard(node)
    if found and all(given(node, each) for each in found.data):
        return found if all(_can_shift(node, each) for each in found.zero_points) else None
    return None
