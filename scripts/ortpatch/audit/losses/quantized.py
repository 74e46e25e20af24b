"""Operators that a model has quantized, and that run in float all the same."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from ortpatch.audit import graphs
from ortpatch.audit.losses.remedies import Remedy
from ortpatch.audit.losses.rules import explained
from ortpatch.audit.losses.view import Found, View

_PASS = "QDQSelectorActionTransformer"
_PRODUCTS = ("Conv", "Gemm", "MatMul")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
_ELEMENTWISE = ("Add", "Concat", "LeakyRelu", "Mul", "Sigmoid", "Softmax")  # Those that have a QLinear kernel.
_INT8, _UINT8 = onnx.TensorProto.INT8, onnx.TensorProto.UINT8
_SIGNED = "int8 activations"


def _dequantizer(graph: View, name: str) -> list[onnx.NodeProto]:
    """The DequantizeLinear that makes this tensor, and the change to the blocked layout after it; or nothing."""
    reorder = graph.made_by(name, "ReorderInput")
    node = graph.made_by(reorder.input[0] if reorder else name, "DequantizeLinear")
    return [node, *filter(None, [reorder])] if node else []


def _quantizer(graph: View, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Likewise, the QuantizeLinear that alone reads this node."""
    reorder = graph.read_by(node, "ReorderOutput")
    after = graph.read_by(reorder or node, "QuantizeLinear")
    return [after, *filter(None, [reorder])] if after else []


def _element(graph: View, node: onnx.NodeProto) -> int | None:
    """The integer type of a Q or DQ node."""
    if stored := next(filter(None, map(graph.weight, node.input[2:])), None):
        return int(stored.data_type)
    if any(node.input[2:]):
        return None
    if node.op_type == "QuantizeLinear":
        return int(graphs.attribute(node, "output_dtype") or _UINT8)
    if stored := graph.weight(node.input[0]):
        return int(stored.data_type)
    before = graph.made_by(node.input[0], "QuantizeLinear")
    return _element(graph, before) if before else None


def _grid(graph: View, node: onnx.NodeProto) -> object:
    """The scale and the zero point, alike for int8 and for the uint8 that ORT turns it into."""
    scale, *zero = [graph.value(name) for name in node.input[1:] if name]
    if scale is None or any(value is None for value in zero):
        return object()
    shift = 128 if _element(graph, node) == _INT8 else 0
    return scale.tolist(), [(value.astype(int) + shift).tolist() for value in zero if value is not None] or [shift]


def _in_float(graph: View, node: onnx.NodeProto, opset: int, *, is_x86: bool) -> Found | None:
    op = node.op_type.removeprefix("Fused")
    before, after = [_dequantizer(graph, name) for name in node.input if name], _quantizer(graph, node)
    if not before:
        return None
    helpers = [each for nodes in (*before, after) for each in nodes]
    activations = [nodes[0] for nodes in (*before, after) if nodes and not graph.is_constant(nodes[0].output[0])]
    types = {_element(graph, each) for each in activations}
    if op in _PRODUCTS and not before[0] and before[1] and graph.is_constant(node.input[1]):
        what = f"weight of a {op} dequantized at every run"
        return Found(_PASS, what, before[1], remedy=Remedy.FOLD_WEIGHTS)
    if not types or not types <= {_INT8, _UINT8}:
        return None  # ORT has no integer kernels for the others.
    nodes = [node, *after[1:]]  # The change of layout has the result's own name.
    found = Found(_PASS, f"quantized {op} that runs in float", nodes, helpers=helpers)
    # x86 has fast kernels only for uint8, and ORT converts an int8 tensor only if a single node reads it.
    signed = replace(found, cause=_SIGNED, remedy=Remedy.UINT8)
    if op in _PRODUCTS and all(before[:2]) and _element(graph, before[1][0]) in (_INT8, _UINT8):
        if op == "Conv" and (not after or graphs.attribute(node, "activation")):
            return replace(found, cause="a float result", remedy=Remedy.QUANTIZE_RESULTS)
        per_tensor = all(graph.number(each.input[1]) is not None for each in activations)
        return signed if is_x86 and _INT8 in types and per_tensor else found
    if not after or not all(before) or (op == "AveragePool" and max(graphs.attribute(node, "dilations", [1])) > 1):
        return None
    if op in _POOLS and (op != "MaxPool" or _grid(graph, before[0][0]) == _grid(graph, after[0])):
        pool = signed if len(types) > 1 else explained(_PASS, found.what, [node], opset)
        return replace(pool, what=f"Q/DQ pair left around {op}", nodes=nodes, helpers=helpers)
    return signed if op in _ELEMENTWISE and len(types) > 1 else None


def find(graph: View, opset: int, *, is_x86: bool) -> Iterator[Found]:
    for node in graph.nodes:
        if node.op_type.removeprefix("Fused") in (*_PRODUCTS, *_POOLS, *_ELEMENTWISE):
            yield from filter(None, [_in_float(graph, node, opset, is_x86=is_x86)])
