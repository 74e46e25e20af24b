"""What is known about a graph's tensors without running it: types, shapes, and the values of small constants."""

import math
from typing import Any

import numpy as np
import onnx

from ortpatch.inspect import folding
from ortpatch.inspect.folding import Array
from ortpatch.models import external, graphs, outline
from ortpatch.runtime.child import narrow

_NO_TYPE = onnx.TypeProto()
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_BITS = {kind.onnx_name: kind.bits for kind in narrow.TYPES.values()}
_CONSTANTS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}

Shape = list[int | None]


def _is_whole(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


class Tensors:
    """For a graph that has been through ONNX's inference. It goes on where that stopped at a computed shape."""

    def __init__(self, graph: onnx.GraphProto, opsets: dict[str, int], parent: "Tensors | None" = None) -> None:
        self.opsets, self._parent = opsets, parent
        self.nodes = list(graph.node)
        self.reads = [graphs.reads(node) for node in self.nodes]
        self._types = {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}
        self._shapes: dict[str, Shape | None] = {}
        self._values: dict[str, Any] = {}
        self._constants: dict[str, bool] = {value.name: False for value in graph.input}
        for name, weight in graphs.weights(graph).items():
            dense = weight if isinstance(weight, onnx.TensorProto) else weight.values
            self._types[name] = onnx.helper.make_tensor_type_proto(dense.data_type, weight.dims)
            self._values[name], self._constants[name] = weight, True
        self._news: set[str] = set()  # Tensors about which more is known here than ONNX's inference knew.
        self._inferred: dict[Any, list[onnx.TypeProto | None]] = {}
        for node, reads in zip(self.nodes, self.reads, strict=True):
            self._visit(node, reads)

    def kind(self, name: str) -> onnx.TypeProto:
        return self._types.get(name) or (self._parent.kind(name) if self._parent else _NO_TYPE)

    def declare(self, name: str, kind: onnx.TypeProto) -> None:
        """For a tensor whose type ONNX's inference did not find."""
        self._types[name] = kind

    def shape(self, name: str) -> Shape | None:
        if name not in self._shapes:
            dims = outline.dims(self.kind(name))
            self._shapes[name] = None if dims is None else [dim if isinstance(dim, int) else None for dim in dims]
        return self._shapes[name]

    def count(self, name: str) -> int | None:
        shape = self.shape(name)
        return math.prod(size or 0 for size in shape or ()) if _is_whole(shape) else None

    def size(self, name: str) -> int | None:
        """In bytes."""
        element, count = self.kind(name).tensor_type.elem_type, self.count(name)
        if count is None or (word := outline.type_name(element)) in ("?", "string"):
            return None
        return (count * int(_BITS.get(word) or 8 * onnx.helper.tensor_dtype_to_np_dtype(element).itemsize) + 7) // 8

    def is_constant(self, name: str) -> bool:
        return self._constants.get(name, bool(self._parent and self._parent.is_constant(name)))

    def value(self, name: str) -> Array | None:
        if name not in self._constants:
            return self._parent.value(name) if self._parent else None
        value = self._values.get(name)
        if isinstance(value, onnx.TensorProto) and not external.is_external(value):
            try:
                value = onnx.numpy_helper.to_array(value) if math.prod(value.dims) <= outline.SMALL else None
            except (ValueError, TypeError, KeyError):  # Its data does not fit its shape or type.
                value = None
            self._values[name] = value
        return value if isinstance(value, np.ndarray) else None

    def _visit(self, node: onnx.NodeProto, reads: list[str]) -> None:
        op, outputs = graphs.operator(node), [name for name in node.output if name]
        constant = all(map(self.is_constant, reads)) and not op.startswith(_RANDOM)
        if not self._news.isdisjoint(reads) and not all(_is_whole(self.shape(name)) for name in outputs):
            self._infer(node, reads)
        value: Any = None
        if op == "Constant" and node.attribute:
            given = node.attribute[0]
            known = _CONSTANTS.get(given.name)
            value = np.array(onnx.helper.get_attribute_value(given), known) if known else given.t
        elif op == "Shape" and reads and (shape := self.shape(reads[0])) is not None:
            shape = shape[graphs.attribute(node, "start", 0) : graphs.attribute(node, "end")]
            value = np.array(shape, np.int64) if _is_whole(shape) else None
        elif op == "Size" and reads and (count := self.count(reads[0])) is not None:
            value = np.array(min(count, 2**63 - 1), np.int64)
        elif constant and op in folding.OPERATORS and outputs and self._is_small(outputs[0]):
            inputs = [self.value(name) if name else None for name in node.input]
            if sum(each is not None for each in inputs) == len(reads) and (op != "ConstantOfShape" or _fits(inputs)):
                value = folding.evaluate(node, inputs)
        self._constants.update(dict.fromkeys(outputs, constant or value is not None))
        if value is not None and outputs:
            self._values[outputs[0]] = value
            if op != "Constant":
                self._news.add(outputs[0])

    def _is_small(self, name: str) -> bool:
        return (count := self.count(name)) is not None and count <= outline.SMALL

    def _infer(self, node: onnx.NodeProto, reads: list[str]) -> None:
        domain = node.domain or "ai.onnx"
        schema = graphs.schema(node.op_type, self.opsets.get(domain, 0), domain)
        types = {name: self.kind(name) for name in reads}
        if not schema or not all(kind.WhichOneof("value") for kind in types.values()) or any(graphs.subgraphs(node)):
            return
        # Only scalars and vectors say anything about a shape.
        values = {name: value for name in reads if (value := self.value(name)) is not None and value.ndim <= 1}
        values = {name: value for name, value in values.items() if value.size <= 16 and value.dtype.kind in "if"}
        # A model's layers ask the same questions over and over, and each costs far more than this key.
        key = (
            schema,
            len(node.output),
            *(each.SerializeToString() for each in node.attribute),
            *(
                name and (types[name].SerializeToString(), name in values and values[name].tobytes())
                for name in node.input
            ),
        )
        if key not in self._inferred:
            data = {name: onnx.numpy_helper.from_array(value, name) for name, value in values.items()}
            try:
                found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
            except outline.ONNX_ERRORS:
                found = {}
            self._inferred[key] = [found.get(name) for name in node.output]
        for name, kind in zip(node.output, self._inferred[key], strict=True):
            if kind and kind.tensor_type.HasField("shape") and not _is_whole(old := self.shape(name)):
                sizes = [dim if isinstance(dim, int) else None for dim in outline.dims(kind) or ()]
                if old is None or sizes.count(None) < old.count(None):
                    self._types[name], self._shapes[name] = kind, sizes
                    self._news.add(name)


def _fits(inputs: list[Array | None]) -> bool:
    """A model may declare a small output for a ConstantOfShape that is huge."""
    return all(each is not None and math.prod(each.ravel().tolist()) <= outline.SMALL for each in inputs)
