"""Operators that pick elements by index, range or condition, and those that write by index."""

from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, is_float
from . import broadcasting, recipe

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_BACK_TO_THE_TOP = known_fault(
    "Slice", "With a negative step, Slice takes an end of INT_MAX for the start of the axis."
)
_SHORT_AXES = known_fault("Pad", "ONNX's shape inference refuses a Pad whose `axes` is a constant of int32.")
_SHORT_SHAPE = known_fault("CenterCropPad", "CenterCropPad refuses a `shape` of int32, as ONNX's function body does.")


def _from_either_end(n: Draft, indices: Any, sizes: Any) -> Array:
    return np.asarray(indices - sizes * (n.rng.random(np.shape(indices)) < 0.3 * (n.opset >= 11)))


def _indices(n: Draft, shape: Any, sizes: Any) -> Array:
    """`sizes` is that of one axis, or a list that goes along the last axis of the result."""
    return _from_either_end(n, n.rng.integers(0, np.maximum(sizes, 1), shape), np.array(sizes, int))


@recipe("Gather")
def gather(n: Draft) -> None:
    shape = n.input(0, n.shape(1, most=300)).shape
    axis = n.maybe("axis", 0, n.axis(len(shape)))
    n.give(1, _indices(n, n.shape(0, 3, most=20) if shape[axis] else [0], shape[axis]))
    n.exact()
    n.expect(lambda x, indices: x.take(indices, axis), "onnx.reference gives the wrong shape for no indices")


def _along_axis(n: Draft, *, distinct: bool) -> tuple[Array, ...]:
    """Gives the data and the indices of GatherElements or ScatterElements, and returns the places that they name."""
    shape = n.input(0, n.shape(1, most=300)).shape
    axis = n.maybe("axis", 0, n.axis(len(shape)))
    sizes = [n.pick(size, n.integer(min(size, 1), size)) for size in shape]
    sizes[axis] = n.size(most=shape[axis] if distinct else 9) if shape[axis] else 0
    if distinct:
        order = n.rng.random([*sizes[:axis], shape[axis], *sizes[axis:][1:]]).argsort(axis)
        indices = _from_either_end(n, order.take(range(sizes[axis]), axis), shape[axis])
    else:
        indices = _indices(n, sizes, shape[axis])
    places = list(np.indices(sizes))
    places[axis] = n.give(1, indices)
    return tuple(places)


@recipe("GatherElements")
def gather_elements(n: Draft) -> None:
    places = _along_axis(n, distinct=False)
    n.exact()
    n.expect(lambda x, _: x[places], "onnx.reference needs indices as large as the data on the other axes")


@recipe("GatherND")
def gather_nd(n: Draft) -> None:
    shape = n.input(0, n.shape(1, most=300)).shape
    batch = n.maybe("batch_dims", 0, n.integer(0, len(shape) - 1))
    sizes = shape[batch : n.integer(batch + 1, len(shape))]
    outer = (*shape[:batch], *(n.shape(0, 2, most=12) if all(sizes) else [0]))
    n.give(1, _indices(n, (*outer, len(sizes)), sizes))
    n.exact()
    n.expect(
        lambda x, indices: np.asarray(x[(*np.indices(outer)[:batch], *np.moveaxis(indices, -1, 0))], x.dtype),
        "onnx.reference fails on empty tensors",
    )


def _reduction(n: Draft) -> str:
    names = ["add", "mul", *["min", "max"] * (n.version >= 18)]
    kind = n.dtype(0).kind
    return n.maybe(
        "reduction", "none", *([] if kind == "O" else names), *["mean"] * (n.version >= 29 and kind not in "Ob")
    )


def _expect_scattered(n: Draft, reduction: str, offsets: Array) -> None:
    """`offsets` has the shape of the updates, and says where each goes in the flattened data."""

    def scattered(x: Array, _: Array, updates: Array) -> Array:
        y = x.flatten()
        if reduction == "none":
            y[offsets.ravel()] = updates.ravel()
        elif reduction == "mean":
            y, counts = y.astype(np.float64 if is_float(x.dtype) else object), np.ones(x.size, int)
            np.add.at(y, offsets.ravel(), updates.ravel().astype(y.dtype))
            np.add.at(counts, offsets.ravel(), 1)
            y = y / counts if is_float(x.dtype) else (y // counts.astype(object)).astype(x.dtype)
        else:
            _REDUCTIONS[reduction].at(y, offsets.ravel(), updates.ravel())
        return y.reshape(x.shape)

    if reduction in ("min", "max"):
        x, updates = n.inputs[0], n.inputs[2]
        has_nan = (x != x).ravel()
        has_nan[offsets[updates != updates]] = True
        n.undefined(has_nan.reshape(x.shape), reason="the specification has no minimum or maximum for NaN")
    if reduction != "mean":
        n.exact()  # The specification's loop rounds after each update.
    elif n.dtype(0) == np.float64:
        n.give(2, n.inputs[2].clip(-1e300, 1e300))  # The reference has no wider type for the sum.
    n.expect(scattered, "onnx.reference has ScatterElements for few ranks")


@recipe("Scatter", "ScatterElements")
def scatter_elements(n: Draft) -> None:
    reduction = _reduction(n)
    places = _along_axis(n, distinct=reduction == "none")
    n.input(2, places[0].shape)
    _expect_scattered(n, reduction, np.arange(n.inputs[0].size).reshape(n.inputs[0].shape)[places])


@recipe("ScatterND")
def scatter_nd(n: Draft) -> None:
    reduction, x = _reduction(n), n.input(0, n.shape(1, most=300))
    sizes = x.shape[: n.integer(int(n.version < 29), x.ndim)]
    slices = int(np.prod(sizes))
    outer = n.shape(0, 2, most=min(slices, 12) if reduction == "none" else 12) if slices else (0,)
    chosen = n.rng.choice(slices, outer, replace=reduction != "none")
    tuples = np.moveaxis(np.indices(sizes).reshape(len(sizes), slices)[:, chosen], 0, -1)
    n.give(1, _from_either_end(n, tuples, np.array(sizes, int)))
    offsets = np.asarray(np.arange(x.size).reshape(slices, *x.shape[len(sizes) :])[chosen])
    n.input(2, offsets.shape)
    _expect_scattered(n, reduction, offsets)


@recipe("Slice")
def slice_(n: Draft) -> None:
    shape = n.input(0, n.shape(1)).shape
    top = 2**63 - 1 if n.version < 10 else int(np.iinfo(n.dtype("Tind")).max)
    axes = n.axes(len(shape))
    if n.chance(0.7):
        n.argument("axes", axes)
    else:
        axes = list(range(len(shape)))
    steps = [1] * len(axes)
    if n.wants("steps"):
        steps = [n.pick(1, 1, -1, -1, 2, -2, 3, -7, n.pick(top, -top - 1)) for _ in axes]
        n.give("steps", steps)
    ranges = [slice(None)] * len(shape)
    limits = []
    for axis, step in zip(axes, steps, strict=True):
        size = shape[axis]
        low, high = (n.pick(n.integer(-size - 2, size + 2), *far) for far in ((0, -top - 1), (size, top)))
        start, end = (low, high) if (step > 0) == n.chance(0.9) else (high, low)
        limits.append((start, end))
        if step < 0 and end == top:
            n.known(_BACK_TO_THE_TOP)
        # Unlike Python, ONNX clamps a backward start to the first element.
        ranges[axis] = slice(max(start, -size), end, step)
    n.argument("starts", [start for start, _ in limits])
    n.argument("ends", [end for _, end in limits])
    n.exact()
    n.expect(lambda x, *_: x[tuple(ranges)], "onnx.reference clamps as Python does")


@recipe("Pad")
def pad(n: Draft) -> None:
    x = n.input(0, n.shape(1, most=100))
    mode = n.maybe("mode", "constant", "reflect", "edge", *["wrap"] * (n.version >= 19))
    axes = n.give("axes", n.axes(x.ndim)) if n.wants("axes") else range(x.ndim)
    if 3 in n.constants and n.dtype("axes") == np.int32:
        n.known(_SHORT_AXES)
    crops, widths = [slice(None)] * x.ndim, [(0, 0)] * x.ndim
    pads = []
    for axis in axes:
        size, spare = x.shape[axis], int(mode != "constant")
        reach = 0 if size < spare or n.chance(0.3) else n.pick(2, 2, 9 if x.ndim < 4 else 3)
        first = n.integer(-min(reach, max(size - spare, 0)) * n.chance(0.3), reach)
        last = n.integer(-min(reach, max(size - spare + min(first, 0), 0)) * n.chance(0.3), reach)
        crops[axis], widths[axis] = slice(max(-first, 0), size + min(last, 0)), (max(first, 0), max(last, 0))
        pads.append((first, last))
    n.argument("pads", np.transpose(pads).ravel())
    value = n.maybe("value", 0.0, 2.5) if x.dtype.kind != "O" else ""
    if n.wants("constant_value"):
        value = n.input("constant_value", [])
    n.exact()
    n.expect(
        lambda x, *_: np.pad(x[tuple(crops)], widths, mode, **{"constant_values": value} if mode == "constant" else {}),
        "onnx.reference has no negative pads",
    )


@recipe("CenterCropPad")
def center_crop_pad(n: Draft) -> None:
    rank = n.input(0, n.shape(1, most=100)).ndim
    axes = n.maybe("axes", list(range(rank)), n.axes(rank))
    if n.give(1, [n.size(empty=False, most=6) for _ in axes]).dtype == np.int32:
        n.known(_SHORT_SHAPE)
    n.exact()


@recipe("Trilu")
def trilu(n: Draft) -> None:
    rows, columns = n.input(0, n.shape(2)).shape[-2:]
    upper, k = n.maybe("upper", 1, 0), 0
    if n.wants("k"):
        k = int(n.give("k", n.pick(n.integer(-rows - 1, columns + 1), n.integer(-2, 2), n.pick(2**63 - 1, -(2**63)))))
    diagonals = np.arange(columns) - np.arange(rows)[:, None]
    n.exact()
    n.expect(
        lambda x, _: np.where(diagonals >= k if upper else diagonals <= k, x, np.zeros((), x.dtype)),
        "onnx.reference overflows for a diagonal far outside the matrix",
    )


@recipe("OneHot")
def one_hot(n: Draft) -> None:
    depth, shape = n.size(empty=False, most=9), n.shape(1, most=100)
    n.give(
        "indices", n.array(n.dtype(0), shape, -(depth + 2) * (n.version >= 11 and n.dtype(0).kind != "u"), depth + 2)
    )
    n.give("depth", n.pick(depth, [depth]))
    n.input("values", [2])
    axis = n.maybe("axis", -1, n.axis(len(shape) + 1))

    def reference(indices: Array, _: Array, values: Array) -> Array:
        whole = indices.astype(np.int64)[..., None]
        return np.moveaxis(values[(np.where(whole < 0, whole + depth, whole) == range(depth)).astype(int)], -1, axis)

    n.exact()
    n.expect(reference, "onnx.reference computes with the two values, and does not copy them")


@recipe("Compress")
def compress(n: Draft) -> None:
    x = n.input(0, n.shape(1))
    axis = n.maybe("axis", None, n.axis(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    n.input(1, [n.pick(size, n.integer(0, size))])
    n.exact()


@recipe("NonZero")
def non_zero(n: Draft) -> None:
    x = n.array(n.dtype(0), n.shape())
    n.give(0, np.where(n.rng.random(x.shape) < 0.4, np.array("" if x.dtype.kind == "O" else 0, x.dtype), x))
    n.exact()
    n.expect(lambda x: np.argwhere(x).T, "onnx.reference fails on a scalar")


@recipe("Where")
def where(n: Draft) -> None:
    broadcasting(n)
    n.exact()


@recipe("Unique")
def unique(n: Draft) -> None:
    pool = n.array(n.dtype(0), [n.integer(1, 5)])
    x = n.give(0, n.rng.choice(pool, n.shape(1, most=60)))
    axis, is_sorted = n.maybe("axis", None, n.axis(x.ndim)), n.maybe("sorted", 1, 0)

    def reference(x: Array) -> tuple[Array, ...]:
        # The specification is silent on NaN. As in NumPy, it is one value, above all numbers.
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        items = ranks.ravel() if axis is None else np.moveaxis(ranks, axis, 0)
        keys = [tuple(item.ravel().tolist()) for item in items]
        kinds = sorted(set(keys)) if is_sorted else list(dict.fromkeys(keys))
        first = np.array([keys.index(kind) for kind in kinds], np.int64)
        inverse = np.array([kinds.index(key) for key in keys], np.int64)
        return x.take(first, axis), first, inverse, np.bincount(inverse)

    n.exact()
    n.expect(reference, "onnx.reference ignores `sorted` when there is one output")


@recipe("ReverseSequence")
def reverse_sequence(n: Draft) -> None:
    shape = n.input(0, n.shape(2)).shape
    if not (batch := n.pick(0, 1)) or n.chance():
        n.set(batch_axis=batch, time_axis=1 - batch)
    n.input(1, [shape[batch]], 0, shape[1 - batch])
    n.exact()
