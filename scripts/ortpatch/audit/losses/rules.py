"""Patterns that are still in the optimized graph although a pass takes them, mostly for their opset or float16."""

from collections.abc import Iterator

import onnx

from ortpatch.audit import graphs
from ortpatch.audit.losses.remedies import Remedy
from ortpatch.audit.losses.view import Found, View, is_float16, is_inserted

_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid")
_GEMM_ACTIVATIONS = (*_ACTIVATIONS, "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu")
_FOLDED_INTO_CONV = {"Add": "ConvAddFusion", "Mul": "ConvMulFusion", "BatchNormalization": "ConvBNFusion"}
_HOSTS = ("AveragePool", "Conv", "FusedConv", "Gemm", "Where")
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_LAST_WIDELY_MATCHED_OPSET = 15
_Found = tuple[str, str, list[onnx.NodeProto]]  # The pass, what is left, and its nodes.


def _can_take_pad(graph: View, node: onnx.NodeProto, pad: onnx.NodeProto) -> bool:
    """Whether the Conv or pool `node` could add this Pad's zeros itself."""
    pads, *rest = [graph.value(name) for name in pad.input[1:] if name] or [None]
    if pads is None or pads.size < 6 or graphs.attribute(pad, "mode", b"constant") != b"constant":
        return False
    if graphs.attribute(node, "auto_pad", b"NOTSET") != b"NOTSET" or graphs.attribute(node, "ceil_mode"):
        return False
    if node.op_type == "AveragePool":
        own = max(graphs.attribute(node, "pads", [0]))
        if own or pads.max() >= min(graphs.attribute(node, "kernel_shape")):
            return False
    zeros = all(value is not None and not value.any() for value in rest)
    return zeros and pads.min() >= 0 and not pads.reshape(2, -1)[:, :2].any()


def _after_conv(graph: View, conv: onnx.NodeProto, reader: onnx.NodeProto) -> Iterator[_Found]:
    kernel, operands = graph.weight(conv.input[1]), [graph.weight(name) for name in reader.input[1:] if name]
    if not all(operands):
        return
    if reader.op_type in (*_ACTIVATIONS, "Clip"):
        yield "ConvActivationFusion", f"{reader.op_type} not fused into the Conv before it", [conv, reader]
    elif reader.op_type in _FOLDED_INTO_CONV and kernel and operands[0] and all(map(graph.weight, conv.input[2:])):
        channel = [kernel.dims[0]] + [1] * (len(kernel.dims) - 2)
        if reader.op_type == "BatchNormalization" or list(operands[0].dims) in (channel, [1, *channel]):
            what = f"{reader.op_type} not folded into the Conv before it"
            yield _FOLDED_INTO_CONV[reader.op_type], what, [conv, reader]


def _pairs(graph: View, node: onnx.NodeProto, reader: onnx.NodeProto) -> Iterator[_Found]:
    first, second, pair = node.op_type, reader.op_type, [node, reader]
    if first == "Sigmoid" and second == "Mul" and graph.source(node.input[0]) in map(graph.source, reader.input):
        yield "QuickGeluFusion", "SiLU left as Sigmoid and Mul", pair
    if not reader.input or graph.source(reader.input[0]) != node.output[0]:
        return
    if first == "Conv":
        yield from _after_conv(graph, node, reader)
    elif first == "Gemm" and second in _GEMM_ACTIVATIONS:
        yield "GemmActivationFusion", f"{second} not fused into the Gemm before it", pair
    elif first == "Not" and second == "Where":
        yield "NotWhereFusion", "Not left before Where", pair
    elif first == "Pad" and second in ("Conv", "FusedConv", "AveragePool") and _can_take_pad(graph, reader, node):
        yield "PadFusion", f"Pad not folded into the {second.removeprefix('Fused')} after it", pair


def _patterns(graph: View) -> Iterator[_Found]:
    for node in graph.nodes:
        reader = graph.only_reader(node)
        if reader and not node.domain:
            yield from _pairs(graph, node, reader)
            if node.op_type == "Dropout" and len(node.input) < 3:
                yield "EliminateDropout", "Dropout left in an inference graph", [node]


def _inner_casts(graph: onnx.GraphProto) -> Iterator[_Found]:
    """Those at the graph's inputs and outputs are the price of its interface."""
    fixed, edges = graphs.constants(graph), {value.name for value in (*graph.input, *graph.output)}
    for node in filter(is_inserted, graph.node):
        if node.input[0] in fixed:
            yield "CastFloat16Transformer", "Cast of a weight to float32, at every run", [node]
        elif not edges & {*node.input, *node.output}:
            yield "CastFloat16Transformer", "Cast inside the graph", [node]


def _plain_convs(graph: View) -> Iterator[_Found]:
    """Convolutions of a kind that always gets the blocked layout on x86-64."""
    for node in graph.nodes:
        if node.op_type in ("Conv", "FusedConv") and "nchwc" not in node.domain and len(node.input) < 4:
            kernel, inputs = graph.weight(node.input[1]), node.input[2:]
            if not kernel or kernel.data_type not in _FLOATS or len(kernel.dims) != 4:
                continue
            if graphs.attribute(node, "group", 1) == 1 and kernel.dims[1] % 4 == 0 and all(map(graph.weight, inputs)):
                yield "NchwcTransformer", "Conv not in the blocked layout", [node]


def explained(optimizer: str, what: str, nodes: list[onnx.NodeProto], opset: int) -> Found:
    """With the likely cause. The patches teach the passes both float16 and the newer revisions of operators."""
    known = [node.op_type for node in nodes if onnx.defs.has(node.op_type, opset)]
    revised = any(onnx.defs.get_schema(name, opset).since_version > _LAST_WIDELY_MATCHED_OPSET for name in known)
    cause = "float16" if is_float16(nodes) else f"opset {opset}" if revised else None
    hosts = [node for node in nodes if node.op_type in _HOSTS and len(nodes) > 1]
    patched = cause or optimizer == "PadFusion"  # Ours takes every Pad that _can_take_pad does.
    return Found(optimizer, what, nodes, cause, Remedy.OUR_WHEEL if patched else None, hosts=hosts)


def find(graph: View, opset: int, *, is_x86: bool) -> Iterator[Found]:
    layout = _plain_convs(graph) if is_x86 else ()
    for optimizer, what, nodes in (*_patterns(graph), *layout, *_inner_casts(graph.graph)):
        yield explained(optimizer, what, nodes, opset)
