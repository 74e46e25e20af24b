"""An optimized graph as the searches for losses see it, and what they find."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray

from ortpatch.audit import graphs
from ortpatch.audit.losses.remedies import Remedy


@dataclass(frozen=True)
class Found:
    """One occurrence of a loss. It is named by the result of the last of `nodes`."""

    optimizer: str | None  # None where ORT has no pass for it.
    what: str
    nodes: Sequence[onnx.NodeProto]
    cause: str | None = None
    remedy: Remedy | None = None
    helpers: Sequence[onnx.NodeProto] = ()  # Nodes that run only because of the loss.
    hosts: Sequence[onnx.NodeProto] = ()  # Those of `nodes` that would take the others in, and cost as much then.


def is_float16(nodes: Sequence[onnx.NodeProto]) -> bool:
    """Whether ORT computes one of these in float32 although the model has it in float16."""
    return any(graphs.INSERTED_CAST.match(name) for node in nodes for name in (node.name, *node.input, *node.output))


def is_inserted(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and bool(graphs.INSERTED_CAST.match(node.name))


class View:
    """An optimized graph, as if it had none of the Casts that ORT inserts for float16."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self._sources = {node.output[0]: node.input[0] for node in graph.node if is_inserted(node)}
        self.nodes = [node for node in graph.node if not is_inserted(node)]
        self._made_by = {name: node for node in self.nodes for name in node.output}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        for value in graph.input:
            self._weights.pop(value.name, None)
        self._fixed = graphs.constants(graph)
        self._ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in (*graph.input, *graph.value_info)}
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
        readers = self.readers(node)
        return readers[0] if len(readers) == 1 else None

    def readers(self, node: onnx.NodeProto) -> list[onnx.NodeProto | None]:
        """None stands for an output of the graph."""
        return [reader for name in node.output if name for reader in self._readers[name]]

    def made_by(self, name: str, *op_types: str) -> onnx.NodeProto | None:
        node = self.producer(name)
        return node if node and node.op_type in op_types else None

    def read_by(self, node: onnx.NodeProto | None, *op_types: str) -> onnx.NodeProto | None:
        """The node's only reader, if it is one of these."""
        reader = node and self.only_reader(node)
        return reader if reader and reader.op_type in op_types else None

    def other_operand(self, node: onnx.NodeProto, first: onnx.NodeProto) -> str:
        """What a binary `node` combines with the result of `first`."""
        return self.source(node.input[-1] if self.producer(node.input[0]) is first else node.input[0])

    def is_constant(self, name: str) -> bool:
        return name in self._fixed

    def value(self, name: str) -> NDArray[Any] | None:
        return graphs.small_value(self.graph, self.source(name))

    def number(self, name: str) -> float | None:
        """The value of a constant that has just one, and no axes to broadcast another tensor to."""
        weight = self.weight(name)
        value = self.value(name) if weight and list(weight.dims) in ([], [1]) else None
        return None if value is None else float(value.item())

    def rank(self, name: str) -> int:
        """0 if it is unknown."""
        return self._ranks.get(name) or self._ranks.get(self.source(name), 0)
