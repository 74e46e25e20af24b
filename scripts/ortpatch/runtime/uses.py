"""What a graph does with its inputs, and what that fixes about them. The weights need not be loaded."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

import onnx

from ortpatch.models import outline
from ortpatch.models.graphs import all_graphs, all_nodes, attribute, subgraphs

_KEEP_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_KEEP_WIDTH = {"Add", "Cast", "Identity", "RotaryEmbedding"}
_CACHE_SLOTS = {"GroupQueryAttention": (3, 4), "MultiHeadAttention": (6, 7), "Attention": (4, 5)}
_STRIDED = {"AveragePool", "Conv", "ConvInteger", "FusedConv", "LpPool", "MaxPool", "QLinearConv"}
# After these, a tensor's size is no longer the input's divided by the strides so far.
_END_STRIDES = {"ConvTranspose", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Shape", "Upsample"}
_SAMPLE_RATES = range(4_000, 200_000)


def _integers(node: onnx.NodeProto, name: str) -> list[int]:
    """Empty for an attribute of another type too: the runtime has not checked the model yet, and will say so itself."""
    found = attribute(node, name)
    return [value for value in (found if isinstance(found, list) else [found]) if isinstance(value, int)]


def _setting(node: onnx.NodeProto, name: str, default: int = 0) -> int:
    return next(iter(_integers(node, name)), default)


class Uses:
    """Subgraphs count too: a decoder that is merged with its first step has all its nodes in an If."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._nodes = all_nodes(model.graph)
        self._made_by = {name: node for node in self._nodes for name in node.output}
        self._constants = {tensor.name: tensor for graph in all_graphs(model.graph) for tensor in graph.initializer}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._leaves_as: dict[str, str] = {}  # The name that a branch's result has outside its If.
        for node in self._nodes:
            for branch in subgraphs(node) if node.op_type == "If" else ():
                self._leaves_as.update(zip((value.name for value in branch.output), node.output, strict=False))
            if node.op_type == "Constant" and isinstance(tensor := attribute(node, "value"), onnx.TensorProto):
                self._constants.update(dict.fromkeys(node.output, tensor))
            for slot, source in enumerate(node.input):
                self._readers[source].append((node, slot))

    def table_size(self, name: str) -> int | None:
        """The size of the smallest table that this input indexes; 1 where a table's size is unknown."""
        inputs = {value.name: value.type.tensor_type.shape.dim for value in self._model.graph.input}
        sizes = []
        for node, slot in self._value_readers(name):
            if node.op_type.startswith(("Gather", "Scatter")) and slot == 1:
                source, axis = node.input[0], _setting(node, "axis", 0)
                table = [dim.dim_value for dim in inputs[source]] if source in inputs else self._weight_dims(source)
                if node.op_type.endswith("ND"):
                    sizes.append(min(table, default=1))
                else:
                    sizes.append(table[axis] if -len(table) <= axis < len(table) else 1)
            elif node.op_type == "EmbedLayerNormalization" and slot < 2:
                sizes.append(2)
        return max(min(sizes), 1) if sizes else None

    def sample_rate(self, name: str) -> int | None:
        """The highest number that this input is tested for, of those that could be a sample rate."""
        tests = (node for node, _ in self._value_readers(name) if node.op_type == "Equal")
        numbers = (self._integer(operand) for node in tests for operand in node.input)
        return max((number for number in numbers if number and number in _SAMPLE_RATES), default=None)

    def is_state(self, name: str) -> bool:
        """Whether this input, or a part of it, is the initial state of a recurrence."""
        readers = self._value_readers(name, _KEEP_VALUES | {"Gather", "Split"})
        return any(node.op_type in ("GRU", "LSTM", "RNN") and slot in (5, 6) for node, slot in readers)

    def cache_axis(self, name: str, rank: int) -> int | None:
        """The axis along which the model appends to this input, if that is a cache of keys or values."""
        for node, slot in self._readers[name]:
            if slot in _CACHE_SLOTS.get(node.op_type, ()) and rank > 3:
                return rank - 2
            if node.op_type == "Concat" and slot == 0 and rank > 2 and (rank > 3 or "past" in name or "cache" in name):
                return _setting(node, "axis", 0) % rank
        return None

    def fixed_sizes(self, name: str, rank: int) -> dict[int, int]:
        """By axis, the sizes that the readers of this input demand of it."""
        sizes: dict[int, int | None] = {}
        for node, slot in self._readers[name] if rank else ():
            weight = self._weight_dims(node.input[1]) if slot == 0 and len(node.input) > 1 else []
            if node.op_type == "Conv" and len(weight) == rank > 2:
                sizes[1] = weight[1] * _setting(node, "group", 1)
            elif node.op_type == "MatMul" and len(weight) > 1:
                sizes[rank - 1] = weight[-2]
            elif node.op_type == "Gemm" and len(weight) == rank == 2:
                sizes[0 if _setting(node, "transA") else 1] = weight[1 if _setting(node, "transB") else 0]
            elif slot in _CACHE_SLOTS.get(node.op_type, ()) and rank == 4:
                sizes |= self._heads(node, is_value=slot == _CACHE_SLOTS[node.op_type][1])
        return {axis: size for axis, size in sizes.items() if size and size > 0}

    def appended_sizes(self, name: str, rank: int) -> dict[int, int]:
        """By axis, the known sizes of what a Concat appends to this cache. It infers the whole model's shapes."""
        joined = (other for node, _ in self._readers[name] if node.op_type == "Concat" for other in node.input[1:])
        shapes = (shape for other in joined if len(shape := self._inferred.get(other, [])) == rank)
        return {axis: size for shape in shapes for axis, size in enumerate(shape) if isinstance(size, int)}

    def stride(self, name: str) -> int:
        """By how much the model shrinks this image or signal. Branches that join again need a multiple of that."""
        strides = {name: 1}
        for node in self._nodes:
            if reached := [strides[source] for source in node.input if source in strides]:
                step = max(_integers(node, "strides"), default=1) if node.op_type in _STRIDED else 1
                step = _setting(node, "blocksize", 1) if node.op_type == "SpaceToDepth" else step
                after = 1 if node.op_type in _END_STRIDES else math.lcm(*reached) * max(step, 1)
                strides.update(dict.fromkeys(filter(None, node.output), after))
        return max(strides.values())

    def _value_readers(self, name: str, through: set[str] = _KEEP_VALUES) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that compute with this tensor's values, each with the slot in which it gets them."""
        pending, seen = [name], {name}
        while pending:
            for node, slot in self._readers[pending.pop()]:
                if node.op_type in through and slot == 0:
                    results = {*node.output, *(self._leaves_as.get(output, output) for output in node.output)}
                    pending += results - seen
                    seen |= results
                else:
                    yield node, slot

    def _weight_dims(self, name: str) -> list[int]:
        node = self._made_by.get(name)
        stored = node.input[0] if node and node.input and node.op_type in ("Cast", "DequantizeLinear") else name
        return list(self._constants[stored].dims) if stored in self._constants else []

    def _integer(self, name: str) -> int | None:
        tensor = self._constants.get(name)
        if not tensor or tensor.data_type not in (tensor.INT32, tensor.INT64) or math.prod(tensor.dims) != 1:
            return None
        try:
            return None if tensor.data_location == tensor.EXTERNAL else int(onnx.numpy_helper.to_array(tensor).item())
        except ValueError:  # Its data is cut short, which the runtime will say.
            return None

    def _heads(self, node: onnx.NodeProto, *, is_value: bool) -> dict[int, int | None]:
        """The number and the size of the heads in an attention node's cache."""
        heads = _setting(node, "kv_num_heads") or _setting(node, "num_heads")
        if not heads:
            return {}
        source, count = node.input[2 if is_value else 1], heads
        if not source:  # The query holds the keys and the values too.
            source, count = node.input[0], _setting(node, "num_heads", heads) + 2 * heads
        return {1: heads, 3: self._width(source) // max(count, 1)}

    def _width(self, name: str) -> int:
        """The size of the last axis of a projection; 0 if it is unknown."""
        source, seen = name, set()
        while (node := self._made_by.get(source)) and node.input and source not in seen:
            seen.add(source)
            if node.op_type == "MatMulNBits":
                return _setting(node, "N")
            if node.op_type == "MatMul" and (weight := self._weight_dims(node.input[-1])):
                return weight[-1]
            if node.op_type in _KEEP_WIDTH:
                source = next((operand for operand in node.input if operand not in self._constants), "")
        shape = self._inferred.get(name, [])
        return shape[-1] if len(shape) == 3 and isinstance(shape[-1], int) else 0

    @functools.cached_property
    def _inferred(self) -> dict[str, list[int | str | None]]:
        graphs = all_graphs(outline.inferred(outline.outline(self._model)).graph)
        values = (value for graph in graphs for value in (*graph.input, *graph.value_info, *graph.output))
        return {value.name: outline.dims(value.type) or [] for value in values}
