"""Seeded inputs for a model."""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from ortpatch.errors import InputError
from ortpatch.runtime.child import narrow
from ortpatch.runtime.sizes import Shapes as Shapes
from ortpatch.runtime.sizes import Sizes, is_fixed, is_mask
from ortpatch.runtime.uses import Uses

_MAX_ELEMENTS = 2**32
# What a graph cannot tell about an input, its name often does.
_RATE_NAME = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"(.*?)_?(?<![a-z])len(gth)?s?", re.IGNORECASE)
_FACTOR_NAME = re.compile(r"speed|temperature|scales|(noise|length)_scale(_w)?", re.IGNORECASE)
_USUAL_RATE = 16_000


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
    model: onnx.ModelProto,
    shapes: Shapes | None = None,
    seed: int = 0,
    given: Mapping[str, Any] | None = None,
    free_size: int | None = None,
) -> dict[str, Any]:
    """`given`, and a value for every other required input. The model's weights need not be loaded.

    Floats are standard normal, and depend only on the seed and their input's name, type and shape. Integers that index
    a table stay inside it, and masks, lengths, positions and sample rates fit the other inputs. A shape set for one
    input sets its named dimensions in the others too. Dimensions left open get the size that the graph demands; where
    it demands none, they are 1 on the first axis and `free_size` elsewhere: by default 8, or more for an image.
    """
    feeds = dict(given or {})
    inputs = {value.name: value for value in model.graph.input}
    for name in (*feeds, *(shapes or {})):
        if name not in inputs:
            raise InputError(f"the model has no input {name!r}; it has {', '.join(map(repr, inputs)) or 'none'}")
    known = {**(shapes or {}), **{name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}}
    wanted = [value.name for value in required_inputs(model) if value.name not in feeds]
    tensors = {name: _tensor_type(value) for name, value in inputs.items() if name in known or name in wanted}
    uses = Uses(model)
    sizes = Sizes(tensors, uses, known, free_size)
    for name in wanted:
        random = np.random.default_rng([seed % 2**64, zlib.crc32(name.encode())])
        array = _random_array(uses, name, tensors[name].elem_type, tuple(sizes.shapes[name]), random)
        if (fitting := _fitting(name, array, uses, sizes)) is not None:
            array = np.broadcast_to(fitting, array.shape).astype(array.dtype, order="C")
        feeds[name] = [array] if _without_optional(inputs[name].type).HasField("sequence_type") else array
    return feeds


def default_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """The shapes that `seeded_inputs` gives the input tensors of known rank that have a dynamic dimension."""
    tensors = {value.name: value.type.tensor_type for value in required_inputs(model)}
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.elem_type}
    dynamic = [name for name, tensor in tensors.items() if not all(map(is_fixed, tensor.shape.dim))]
    shapes = Sizes(tensors, Uses(model), {}).shapes if dynamic else {}
    return {name: shapes[name] for name in dynamic}


def _without_optional(kind: onnx.TypeProto) -> onnx.TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    kind = _without_optional(value.type)
    if kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if not kind.tensor_type.elem_type:
        raise InputError(f"cannot make up a value for input {value.name!r}: it is not a tensor of a known type")
    return kind.tensor_type


def is_factor(name: str, value: Any) -> bool:
    """Whether this input is a setting near 1, such as the speed of speech, on which the size of the run can depend."""
    return isinstance(value, np.ndarray) and value.size <= 3 and bool(_FACTOR_NAME.fullmatch(name))


def _fitting(name: str, random: NDArray[Any], uses: Uses, sizes: Sizes) -> ArrayLike | None:
    """The value of an input that does not take just any, in a form that broadcasts to that of `random`."""
    if random.dtype.kind == "f":
        return 0.8 + np.tanh(random) / 5 if is_factor(name, random) else None
    if random.dtype.kind == "b":
        return sizes.past > 0 if name == "use_cache_branch" else None
    if random.dtype.kind not in "iu" or random.dtype.itemsize < 4:
        return None
    if random.size == 1 and (rate := uses.sample_rate(name) or (_RATE_NAME.fullmatch(name) and _USUAL_RATE)):
        return rate
    if random.ndim and name in ("position_ids", "cache_position"):
        positions = sizes.past + np.arange(random.shape[-1])
        return positions % table if (table := uses.table_size(name)) else positions
    if random.ndim < 2 and (match := _LENGTH_NAME.fullmatch(name)) and not uses.table_size(name):
        # `input_lengths` speaks of `input`, and a bare `length` of the first sequence.
        measured = sorted(sizes.lengths, key=lambda other: not other.startswith(match[1]))
        return sizes.lengths[measured[0]] if measured else None
    return None


def _random_array(
    uses: Uses, name: str, element: int, shape: tuple[int, ...], random: np.random.Generator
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
    if is_mask(name):
        return np.ones(shape, dtype)
    if dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape), dtype)
    if size := uses.table_size(name):
        return np.asarray(random.integers(0, min(size, np.iinfo(dtype).max), shape), dtype)
    if dtype.itemsize == 1:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)
    # Never zero: an integer division by it kills the process.
    signs = random.choice([-1, 1], shape) if dtype.kind == "i" else 1
    return np.asarray(random.integers(1, 10, shape) * signs, dtype)
