"""What a wheel leaves undone in a model: patterns that are still in the optimized graph although a pass takes them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from ortpatch.audit import graphs

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid")
_GEMM_ACTIVATIONS = (*_ACTIVATIONS, "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu")
_FOLDED_INTO_CONV = {"Add": "ConvAddFusion", "Mul": "ConvMulFusion", "BatchNormalization": "ConvBNFusion"}
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_LAST_WIDELY_MATCHED_OPSET = 15
_Found = tuple[str, str, list[onnx.NodeProto]]  # The pass, what is left, and its nodes.


@dataclass(frozen=True)
class Loss:
    optimizer: str
    what: str
    count: int
    cause: str | None  # "float16", or "opset 22".
    example: str  # A tensor of the first occurrence.

    def __str__(self) -> str:
        cause = f"; lost to {self.cause}" if self.cause else ""
        return f"{self.count} x {self.what} ({self.optimizer}{cause}), first at {self.example!r}"


def _is_inserted(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and bool(graphs.INSERTED_CAST.match(node.name))


class _Graph:
    """An optimized graph, as if it had none of the Casts that ORT inserts for float16."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._sources = {node.output[0]: node.input[0] for node in graph.node if _is_inserted(node)}
        self.nodes = [node for node in graph.node if not _is_inserted(node)]
        self._made_by = {name: node for node in self.nodes for name in node.output}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        for value in graph.input:
            self._weights.pop(value.name, None)
        self._readers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
        for node in self.nodes:
            for name in graphs.reads(node):
                self._readers[self.source(name)].append(node)
        for value in graph.output:
            self._readers[self.source(value.name)].append(None)

    def source(self, name: str) -> str:
        while name in self._sources:
            name = self._sources[name]
        return name

    def weight(self, name: str) -> onnx.TensorProto | None:
        return self._weights.get(self.source(name))

    def producer(self, name: str) -> onnx.NodeProto | None:
        return self._made_by.get(self.source(name))

    def only_reader(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        readers = [reader for name in node.output if name for reader in self._readers[name]]
        return readers[0] if len(readers) == 1 else None

    def same_constants(self, first: onnx.NodeProto, second: onnx.NodeProto) -> bool:
        """Whether two Q or DQ nodes have one scale and zero point."""
        values = [[graphs.small_value(self._graph, self.source(n)) for n in node.input[1:]] for node in (first, second)]
        lists = [[None if value is None else value.tolist() for value in each] for each in values]
        return None not in lists[0] and lists[0] == lists[1]

    def can_take_pad(self, node: onnx.NodeProto, pad: onnx.NodeProto) -> bool:
        """Whether the Conv or pool `node` could add this Pad's zeros itself."""
        pads, *rest = [graphs.small_value(self._graph, self.source(name)) for name in pad.input[1:] if name] or [None]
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


def _after_conv(graph: _Graph, conv: onnx.NodeProto, reader: onnx.NodeProto) -> Iterator[_Found]:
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


def _pairs(graph: _Graph, node: onnx.NodeProto, reader: onnx.NodeProto) -> Iterator[_Found]:
    first, second, pair = node.op_type, reader.op_type, [node, reader]
    if first == "Sigmoid" and second == "Mul" and graph.source(node.input[0]) in map(graph.source, reader.input):
        yield "QuickGeluFusion", "SiLU left as Sigmoid and Mul", pair
    if not reader.input or graph.source(reader.input[0]) != node.output[0]:
        return
    if first in _POOLS and second == "QuantizeLinear":
        before = graph.producer(node.input[0])
        if (
            before
            and before.op_type == "DequantizeLinear"
            and (first != "MaxPool" or graph.same_constants(before, reader))
        ):
            yield "QDQSelectorActionTransformer", f"Q/DQ pair left around {first}", [node]
    elif first == "Conv":
        yield from _after_conv(graph, node, reader)
    elif first == "Gemm" and second in _GEMM_ACTIVATIONS:
        yield "GemmActivationFusion", f"{second} not fused into the Gemm before it", pair
    elif first == "Not" and second == "Where":
        yield "NotWhereFusion", "Not left before Where", pair
    elif first == "Pad" and second in ("Conv", "FusedConv", "AveragePool") and graph.can_take_pad(reader, node):
        yield "PadFusion", f"Pad not folded into the {second.removeprefix('Fused')} after it", pair


def _patterns(graph: _Graph) -> Iterator[_Found]:
    for node in graph.nodes:
        reader = graph.only_reader(node)
        if reader and not node.domain:
            yield from _pairs(graph, node, reader)
            if node.op_type == "Dropout" and len(node.input) < 3:
                yield "EliminateDropout", "Dropout left in an inference graph", [node]


def _inner_casts(graph: onnx.GraphProto) -> Iterator[_Found]:
    """Those at the graph's inputs and outputs are the price of its interface."""
    fixed, edges = graphs.constants(graph), {value.name for value in (*graph.input, *graph.output)}
    for node in filter(_is_inserted, graph.node):
        if node.input[0] in fixed:
            yield "CastFloat16Transformer", "Cast of a weight to float32, at every run", [node]
        elif not edges & {*node.input, *node.output}:
            yield "CastFloat16Transformer", "Cast inside the graph", [node]


def _plain_convs(graph: _Graph) -> Iterator[_Found]:
    """Convolutions of a kind that always gets the blocked layout on x86-64."""
    for node in graph.nodes:
        if node.op_type in ("Conv", "FusedConv") and "nchwc" not in node.domain and len(node.input) < 4:
            kernel, inputs = graph.weight(node.input[1]), node.input[2:]
            if not kernel or kernel.data_type not in _FLOATS or len(kernel.dims) != 4:
                continue
            if graphs.attribute(node, "group", 1) == 1 and kernel.dims[1] % 4 == 0 and all(map(graph.weight, inputs)):
                yield "NchwcTransformer", "Conv not in the blocked layout", [node]


def _cause(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> str | None:
    if any(graphs.INSERTED_CAST.match(name) for node in nodes for name in (node.name, *node.input, *node.output)):
        return "float16"
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    known = [node.op_type for node in nodes if onnx.defs.has(node.op_type, opset)]
    revised = any(onnx.defs.get_schema(name, opset).since_version > _LAST_WIDELY_MATCHED_OPSET for name in known)
    return f"opset {opset}" if revised else None


def find_losses(optimized: onnx.ModelProto, machine: str) -> list[Loss]:
    counts: Counter[tuple[str, str, str | None]] = Counter()
    examples: dict[tuple[str, str, str | None], str] = {}
    for graph in graphs.all_graphs(optimized.graph):
        view = _Graph(graph)
        layout = _plain_convs(view) if machine == "x86_64" else ()
        for optimizer, what, nodes in (*_patterns(view), *layout, *_inner_casts(graph)):
            key = optimizer, what, _cause(optimized, nodes)
            counts[key] += 1
            examples.setdefault(key, graphs.INSERTED_CAST.sub("", nodes[-1].output[0]))
    return [Loss(key[0], key[1], count, key[2], examples[key]) for key, count in counts.items()]
