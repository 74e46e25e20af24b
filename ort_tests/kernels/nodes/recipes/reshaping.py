"""Operators that give the same elements another shape or order, and those that make a tensor from a description."""

import math

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from . import recipe

_NARROW_FILL = known_fault("ConstantOfShape", "ConstantOfShape refuses a float8 value, or a narrower one.")


@recipe("Identity")
def identity(n: Draft) -> None:
    kind, array = n.type(0), n.array(n.dtype(0), n.shape())
    n.give(0, [array, array] if "seq" in kind else array)
    n.exact()
    n.expect(lambda value: (value,), "onnx.reference holds an optional as a list")


@recipe("Shape", "Size")
def measure(n: Draft) -> None:
    shape = n.input(0, n.shape()).shape
    start, end = n.maybe("start", 0, n.integer(-8, 8)), n.maybe("end", len(shape), n.integer(-8, 8))
    n.expect(
        lambda x: np.array(x.size if n.op == "Size" else shape[start:end], np.int64),
        "onnx.reference does not clamp an end below minus the rank",
    )


@recipe("Reshape")
def reshape(n: Draft) -> None:
    shape = n.input(0, n.shape()).shape
    sizes = [1] * n.integer(min(1, math.prod(shape) - 1) != 0, 4)
    for size in shape if sizes else ():
        sizes[n.integer(0, len(sizes) - 1)] *= size
    literal_zeros = n.maybe("allowzero", 0, 1)
    if 0 in sizes and not literal_zeros:
        sizes = list(shape)
    asked = [0 if not literal_zeros and shape[i : i + 1] == (s,) and n.chance() else s for i, s in enumerate(sizes)]
    if sizes and 0 not in sizes and n.chance():
        asked[n.integer(0, len(sizes) - 1)] = -1
    n.give(1, asked)
    n.exact()


@recipe("Flatten")
def flatten(n: Draft) -> None:
    shape = n.input(0, n.shape()).shape
    axis = n.integer(-len(shape) * (n.version >= 11), len(shape))
    n.set(axis=None if axis == 1 and n.chance() else axis)
    n.exact()
    n.expect(
        lambda x: x.reshape(math.prod(shape[:axis]), math.prod(shape[axis:])), "onnx.reference fails if x is empty"
    )


@recipe("Squeeze")
def squeeze(n: Draft) -> None:
    shape = list(n.shape())
    axes = n.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    n.input(0, shape)
    if given := bool(axes) and n.chance(0.7):
        n.argument("axes", axes)
    n.exact()
    n.expect(
        lambda x, *_: x.squeeze(tuple(axes) if given else None), "onnx.reference needs sorted axes before opset 13"
    )


@recipe("Unsqueeze")
def unsqueeze(n: Draft) -> None:
    rank, count = n.input(0, n.shape()).ndim, n.integer(1, 3)
    n.argument("axes", axes := n.axes(rank + count, count))
    n.exact()
    n.expect(lambda x, *_: np.expand_dims(x, axes), "onnx.reference needs sorted axes before opset 13")


@recipe("Transpose")
def transpose(n: Draft) -> None:
    rank = n.input(0, n.shape()).ndim
    if rank and n.chance(0.8):
        n.set(perm=n.axes(rank, rank, negative=False))
    n.exact()


@recipe("DepthToSpace", "SpaceToDepth")
def blocks(n: Draft) -> None:
    size, (batch, channels, height, width) = n.integer(1, 3), n.shape(4, 4, most=200)
    spreads = n.op == "DepthToSpace"
    n.input(
        0, (batch, channels * size**2, height, width) if spreads else (batch, channels, height * size, width * size)
    )
    n.set(blocksize=size)
    n.maybe("mode", "DCR", "CRD")
    n.exact()


@recipe("Expand")
def expand(n: Draft) -> None:
    shape = n.shape()
    n.input(0, n.broadcastable(shape))
    asked = n.give(1, n.broadcastable(shape))
    n.exact()
    n.expect(
        lambda x, _: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(asked))),
        "onnx.reference multiplies by ones, which a string does not allow",
    )


@recipe("Tile")
def tile(n: Draft) -> None:
    x = n.input(0, n.shape(most=60))
    n.give(1, [n.size(most=3) for _ in x.shape])
    n.exact()


@recipe("Concat")
def concat(n: Draft) -> None:
    shape = list(n.shape(1, most=300))
    n.set(axis=(axis := n.axis(len(shape))))
    for index in range(n.integer(1, 4)):
        shape[axis] = n.size(most=9)
        n.input(index, shape)
    n.exact()


@recipe("Split")
def split(n: Draft) -> None:
    shape, count = list(n.shape(1, most=300)), n.integer(1, 4)
    axis = n.maybe("axis", 0, n.axis(len(shape)))
    if n.chance():
        n.argument("split", sizes := [n.size(most=5) for _ in range(count)])
    else:
        sizes = [n.size(empty=False, most=5)] * count
        if n.has("num_outputs"):
            n.set(num_outputs=count)
            sizes[-1] -= n.integer(0, min(count - 1, sizes[-1] - (sizes[-1] == 1)))
    shape[axis] = sum(sizes)
    n.input(0, shape)
    n.outputs = [True] * count
    n.exact()


@recipe("Constant")
def constant(n: Draft) -> None:
    forms = {
        "value": n.array(n.dtype("T"), n.shape(most=50)),
        "value_int": n.pick(0, -7, 2**63 - 1),
        "value_ints": [n.integer(-9, 9) for _ in range(n.integer(1, 3))],
        "value_float": n.pick(0.25, -math.inf),
        "value_floats": [0.5, -2],
        "value_string": "a b",
        "value_strings": ["", "é"],
    }
    name = n.pick("value", n.pick(*filter(n.has, forms)))
    n.set(**{name: forms[name]})
    n.exact()


@recipe("ConstantOfShape")
def constant_of_shape(n: Draft) -> None:
    n.give(0, n.shape())
    if n.chance(0.8):
        n.set(value=n.array(dtype := n.dtype("T2"), [1]))
        if dtype.itemsize == 1 and dtype.name not in ("bool", "int8", "uint8"):
            n.known(_NARROW_FILL)
    n.exact()


@recipe("EyeLike")
def eye_like(n: Draft) -> None:
    shape = n.input(0, n.shape(2, 2)).shape
    k = n.maybe("k", 0, n.integer(-6, 6), n.integer(-6, 6), n.pick(2**63 - 1, -(2**63)))
    if n.chance():
        n.set(dtype=n.element_type("T2"))
    n.expect(lambda _: np.eye(*shape, k), "onnx.reference cannot take a diagonal far outside the matrix")


@recipe("Range")
def range_(n: Draft) -> None:
    dtype, count = n.dtype(0), n.pick(-2, 0, n.size(most=33), n.size(most=33))
    if dtype.kind == "i":
        top = np.iinfo(dtype).max
        delta = n.pick(1, -1) * n.pick(1, 2, 7, top // 64)
        start = n.pick(0, n.integer(-9, 9), (top - 2 * abs(delta)) * (-1 if delta > 0 else 1))
        limit = start + count * delta - (n.integer(0, abs(delta) - 1) * (1 if delta > 0 else -1) if count > 0 else 0)
    else:  # Each of these, and each element of the result, is exact in every type.
        delta, start = n.pick(1, -1) * n.pick(0.5, 1, 2), n.integer(-9, 9) / 2
        limit = start + (count - n.pick(0, 0.5)) * delta
    for index, value in enumerate((start, limit, delta)):
        n.give(index, value)
    n.exact()
    n.expect(
        lambda *_: np.array([start + index * delta for index in range(count)], dtype),
        "onnx.reference counts the elements in floating point",
    )
