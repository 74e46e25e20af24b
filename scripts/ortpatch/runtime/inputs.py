"""Seeded inputs for a model."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ortpatch.errors import InputError
from ortpatch.runtime.child import narrow

Shapes = Mapping[str, Sequence[int]]

_BATCH, _OTHER = 1, 8  # Sizes for dynamic dimensions that nobody has set.
_MAX_ELEMENTS = 2**32
_KEEP_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


def parse_shapes(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Values of `--shape`: `name:1x3x224x224`, or `name:[1,3,224,224]` as Polygraphy writes them."""
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)[:=]\s*\[?\s*((?:[0-9]+(?:\s*[x,]\s*[0-9]+)*)?)\s*\]?", text)
        if not match:
            raise InputError(f"bad shape {text!r}: write it as NAME:1x3x224x224")
        shapes[match[1]] = tuple(int(size) for size in re.findall(r"[0-9]+", match[2]))
    return shapes


def required_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that no initializer gives a default for."""
    graph = model.graph
    given = {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in given]


def seeded_inputs(
    model: onnx.ModelProto, shapes: Shapes | None = None, seed: int = 0, given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`given`, and a value for every other required input. The model's weights need not be loaded.

    A value depends only on the seed and its input's name, type and shape. Floats are standard normal. Integers that
    index a table stay inside it, and integer masks are all ones. A shape set for one input sets its named dimensions
    in the others too; dimensions left open are 1 on the first axis and 8 elsewhere.
    """
    feeds = dict(given or {})
    inputs = {value.name: value for value in model.graph.input}
    for name in (*feeds, *(shapes or {})):
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; it has {', '.join(map(repr, inputs)) or 'none'}")
    known = {**(shapes or {}), **{name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}}
    symbols: dict[str, int] = {}
    for name, shape in known.items():
        _bind_symbols(inputs[name], shape, symbols)
    for value in required_inputs(model):
        if value.name not in feeds:
            tensor = _tensor_type(value)
            shape = known[value.name] if value.name in known else _default_shape(value, symbols)
            random = np.random.default_rng([seed % 2**64, zlib.crc32(value.name.encode())])
            array = _random_array(model.graph, value.name, tensor.elem_type, tuple(shape), random)
            feeds[value.name] = [array] if _without_optional(value.type).HasField("sequence_type") else array
    return feeds


def default_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """The shapes that `seeded_inputs` gives the input tensors of known rank that have a dynamic dimension."""
    symbols: dict[str, int] = {}
    tensors = [value for value in required_inputs(model) if value.type.tensor_type.elem_type]
    dynamic = [value for value in tensors if not all(map(_is_fixed, value.type.tensor_type.shape.dim))]
    return {value.name: _default_shape(value, symbols) for value in dynamic}


def _without_optional(kind: onnx.TypeProto) -> onnx.TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    kind = _without_optional(value.type)
    if kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if not kind.tensor_type.elem_type:
        raise InputError(f"cannot make up a value for input {value.name!r}: it is not a tensor of a known type")
    return kind.tensor_type


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _bind_symbols(value: onnx.ValueInfoProto, shape: Sequence[int], symbols: dict[str, int]) -> None:
    tensor = _tensor_type(value)
    if not tensor.HasField("shape"):
        return
    dims = tensor.shape.dim
    if len(dims) != len(shape) or any(_is_fixed(d) and d.dim_value != n for d, n in zip(dims, shape, strict=True)):
        declared = ", ".join(str(dim.dim_value) if _is_fixed(dim) else dim.dim_param or "?" for dim in dims)
        raise InputError(f"shape {list(shape)} does not fit input {value.name!r}, which is [{declared}]")
    symbols.update({dim.dim_param: size for dim, size in zip(dims, shape, strict=True) if dim.dim_param})


def _default_shape(value: onnx.ValueInfoProto, symbols: dict[str, int]) -> list[int]:
    tensor = _tensor_type(value)
    if not tensor.HasField("shape"):
        return [_OTHER]
    shape = []
    for axis, dim in enumerate(tensor.shape.dim):
        size = dim.dim_value if _is_fixed(dim) else _OTHER if axis else _BATCH
        shape.append(symbols.setdefault(dim.dim_param, size) if dim.dim_param else size)
    return shape


def _table_size(graph: onnx.GraphProto, name: str) -> int | None:
    """The size of the smallest table that this input indexes; 1 where a table's size is unknown."""
    dims = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    dims |= {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in graph.input}
    readers = defaultdict(list)
    for node in graph.node:
        for slot, source in enumerate(node.input):
            readers[source].append((node, slot))
    sizes, pending = [], [name]
    while pending:
        for node, slot in readers.pop(pending.pop(), []):
            if node.op_type in _KEEP_VALUES and slot == 0:
                pending.extend(node.output)
            elif node.op_type.startswith(("Gather", "Scatter")) and slot == 1:
                axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
                table = dims.get(node.input[0], [])
                if node.op_type.endswith("ND"):
                    sizes.append(min(table, default=1))
                else:
                    sizes.append(table[axis] if -len(table) <= axis < len(table) else 1)
            elif node.op_type == "EmbedLayerNormalization" and slot < 2:
                sizes.append(2)
    return max(min(sizes), 1) if sizes else None


def _random_array(
    graph: onnx.GraphProto, name: str, element: int, shape: tuple[int, ...], random: np.random.Generator
) -> NDArray[Any]:
    if np.prod(shape, dtype=float) > _MAX_ELEMENTS:
        raise InputError(f"input {name!r} of shape {list(shape)} is too large to make up")
    if element not in onnx.helper.get_all_tensor_dtypes():
        raise InputError(f"input {name!r} has the unknown element type {element}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    if element == onnx.TensorProto.STRING:
        return np.asarray(random.choice(list("abcdefgh"), shape), dtype=object)
    if kind := narrow.of(dtype):
        if kind.is_integer:
            return np.asarray(random.integers(0, 2**kind.bits, shape), np.uint8).view(dtype)
        values = random.standard_normal(shape, np.float32)
        unsigned = element == onnx.TensorProto.FLOAT8E8M0
        return np.asarray(np.abs(values) if unsigned else values).astype(dtype)
    if dtype.kind in "fc":
        return np.asarray(random.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32), dtype)
    if "mask" in name.lower():
        return np.ones(shape, dtype)
    if dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape), dtype)
    if size := _table_size(graph, name):
        return np.asarray(random.integers(0, min(size, np.iinfo(dtype).max), shape), dtype)
    if dtype.itemsize == 1:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)
    # Never zero: an integer division by it kills the process.
    signs = random.choice([-1, 1], shape) if dtype.kind == "i" else 1
    return np.asarray(random.integers(1, 10, shape) * signs, dtype)
