"""A transformer's layers that run as many nodes, although ORT has one kernel for each."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from ortpatch.audit import graphs
from ortpatch.audit.losses.remedies import Remedy
from ortpatch.audit.losses.view import Found, View, is_float16

_Nodes = list[onnx.NodeProto]
_PRODUCTS = ("MatMul", "FusedMatMul", "Einsum")
# What scales, caps, masks or regroups attention's scores on their way into the Softmax, and out of it.
_BEFORE_SOFTMAX = ("Add", "Cast", "Clip", "Div", "Max", "Mul", "Reshape", "Sub", "Tanh", "Where")
_AFTER_SOFTMAX = ("Cast", "Dropout", "Identity", "Reshape", "Where")


def _value_readers(graph: View, node: onnx.NodeProto) -> list[onnx.NodeProto | None]:
    return [reader for reader in graph.readers(node) if not reader or reader.op_type != "Shape"]


def _softmax(graph: View, node: onnx.NodeProto) -> _Nodes:
    """A Softmax that `node` starts: itself, or the five nodes that ORT expands it to where it lacks a kernel."""
    if node.op_type == "Softmax":
        return [node]
    shifted = graph.read_by(node, "Sub") if node.op_type == "ReduceMax" else None
    power = graph.read_by(shifted, "Exp")
    sums = [reader for reader in graph.readers(power) if reader and reader.op_type == "ReduceSum"] if power else []
    quotient = graph.read_by(sums[0], "Div") if sums else None
    return [node, shifted, power, sums[0], quotient] if shifted and power and quotient else []


def _multiplies_activations(graph: View, node: onnx.NodeProto) -> bool:
    """Quantized products are left out: no fused attention takes them."""
    plain = not any(graph.is_constant(name) or graph.made_by(name, "DequantizeLinear") for name in node.input)
    return node.op_type in _PRODUCTS and len(node.input) == 2 and plain


def _attention(graph: View, product: onnx.NodeProto) -> _Nodes:
    """From the product of queries and keys to that with the values, if nothing else needs the scores between."""
    nodes = [product]
    while len(readers := _value_readers(graph, nodes[-1])) == 1 and readers[0]:
        if readers[0].op_type not in _BEFORE_SOFTMAX:
            break
        nodes.append(readers[0])
    softmax = next(filter(None, (_softmax(graph, reader) for reader in readers if reader)), [])
    if not softmax or not all(reader in softmax for reader in readers):
        return []
    nodes += softmax
    while True:
        readers = _value_readers(graph, nodes[-1])
        # torch zeroes the rows that are wholly masked, with Where(IsNaN(p), 0, p).
        tests = [reader for reader in readers if reader and reader.op_type == "IsNaN"]
        rest = [reader for reader in readers if reader not in tests]
        if len(rest) != 1 or not (reader := rest[0]):
            return []
        nodes += [*tests, reader]
        if reader.op_type not in _AFTER_SOFTMAX:
            return nodes if _multiplies_activations(graph, reader) else []


def _uncast(graph: View, name: str) -> str:
    while cast := graph.made_by(name, "Cast"):
        name = cast.input[0]
    return graph.source(name)


def _reduces_last_axis(graph: View, mean: onnx.NodeProto) -> bool:
    stored = graph.value(mean.input[1]) if any(mean.input[1:]) else None
    axes = graphs.attribute(mean, "axes", []) if stored is None else stored.reshape(-1).tolist()
    return list(axes) in ([-1], [graph.rank(mean.input[0]) - 1]) and bool(graphs.attribute(mean, "keepdims", 1))


def _norm(graph: View, mean: onnx.NodeProto) -> Found | None:
    """gain * x / Sqrt(ReduceMean(x * x) + epsilon), where a LayerNorm's x has had its mean taken off."""
    square = graph.made_by(mean.input[0], "Pow", "Mul")
    shifted = graph.read_by(mean, "Add")
    root = graph.read_by(shifted, "Sqrt")
    step = graph.read_by(root, "Reciprocal", "Div")
    if not (square and shifted and root and step and graph.only_reader(square) and _reduces_last_axis(graph, mean)):
        return None
    x, second = (_uncast(graph, name) for name in square.input)
    if not (graph.number(second) == 2 if square.op_type == "Pow" else second == x):
        return None
    if graph.number(graph.other_operand(shifted, mean)) is None or graph.producer(step.input[-1]) is not root:
        return None
    nodes = [square, mean, shifted, root, step]
    if step.op_type == "Reciprocal" or graph.number(step.input[0]) == 1:
        nodes += filter(None, [graph.read_by(step, "Mul")])
    if _uncast(graph, graph.other_operand(nodes[-1], nodes[-2])) != x:
        return None
    nodes += filter(None, [graph.read_by(nodes[-1], "Cast")])
    scaled = graph.read_by(nodes[-1], "Mul")
    gain = scaled and graph.weight(graph.other_operand(scaled, nodes[-1]))
    if not scaled or not gain or len(gain.dims) != 1 or gain.dims[0] == 1:
        return None
    centered = graph.made_by(x, "Sub")
    if centered and (center := graph.made_by(centered.input[1], "ReduceMean")):
        nodes = [center, centered, *nodes, scaled]
        return Found("LayerNormFusion", "unfused LayerNorm", nodes, remedy=Remedy.OPSET_17)
    return Found("SimplifiedLayerNormFusion", "unfused RMSNorm", [*nodes, scaled], remedy=Remedy.OPSET_23)


def _rotary(graph: View, negation: onnx.NodeProto) -> _Nodes:
    """x * cos + Concat(-second half, first half) * sin."""
    joined = graph.read_by(negation, "Concat")
    turned = graph.read_by(joined, "Mul")
    total = graph.read_by(turned, "Add")
    if not (joined and turned and total):
        return []
    halves = [graph.made_by(name, "Slice", "Split") for name in (*negation.input, *joined.input[1:])]
    straight = graph.made_by(graph.other_operand(total, turned), "Mul")
    sources = {half and graph.source(half.input[0]) for half in halves}
    if not straight or len(halves) != 2 or len(sources) != 1 or not sources <= set(map(graph.source, straight.input)):
        return []
    return [*filter(None, halves), negation, joined, turned, straight, total]


def _gelu(graph: View, erf: onnx.NodeProto) -> _Nodes:
    """x * (1 + Erf(x / Sqrt(2))), with the half on either factor or on the product."""
    scaled = graph.made_by(erf.input[0], "Div", "Mul")
    shifted = graph.read_by(erf, "Add", "Sum")
    product = graph.read_by(shifted, "Mul")
    if not (scaled and shifted and product and graph.number(graph.other_operand(shifted, erf)) == 1):
        return []
    nodes, factor = [scaled, erf, shifted, product], graph.other_operand(product, shifted)
    x = {graph.source(name) for name in scaled.input if not graph.is_constant(name)}
    for half in filter(None, [graph.made_by(factor, "Mul"), product, graph.read_by(product, "Mul")]):
        if not any(graph.number(name) == 0.5 for name in half.input):
            continue
        last = graph.read_by(product, "Mul") if half is product else half
        if len(x) == 1 and last and x <= set(map(graph.source, (*product.input, *last.input))):
            return [last, *nodes] if last is graph.producer(factor) else [*nodes, last]
    return []


def _at(graph: View, node: onnx.NodeProto) -> Found | None:
    if _multiplies_activations(graph, node) and (nodes := _attention(graph, node)):
        return Found("AttentionFusion", "unfused attention", nodes, remedy=Remedy.OPSET_23)
    if node.op_type == "Neg" and (nodes := _rotary(graph, node)):
        return Found(None, "unfused rotary embedding", nodes, remedy=Remedy.OPSET_23)
    if node.op_type == "Erf" and (nodes := _gelu(graph, node)):
        found = Found("GeluFusion", "unfused Gelu", nodes, remedy=Remedy.OPSET_20)
        return replace(found, cause="float16", remedy=Remedy.OUR_WHEEL) if is_float16(nodes) else found
    if node.op_type == "ReduceMax" and is_float16(nodes := _softmax(graph, node)):
        return Found("CastFloat16Transformer", "Softmax expanded into five nodes", nodes, "float16", Remedy.OUR_WHEEL)
    return _norm(graph, node) if node.op_type == "ReduceMean" else None


def find(graph: View) -> Iterator[Found]:
    return filter(None, (_at(graph, node) for node in graph.nodes))
