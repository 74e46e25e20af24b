"""Reductions, running totals, selections by size and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, is_float, is_integer, limits
from . import recipe

_UNSIGNED_LOG = known_fault("ReduceLogSum", "It refuses unsigned integers, for which its function body is not valid.")
_UNSIGNED_L2 = known_fault("ReduceL2", "On unsigned integers it runs by a function body whose squares wrap around.")


def _log_sum_exp(x: Array, **where: Any) -> Array:
    shift = np.max(x, where["axis"], keepdims=True, initial=-np.finfo(np.float64).max, where=np.isfinite(x))
    total = np.log(np.sum(np.exp(x - shift), **where))
    return np.asarray(total + shift.reshape(np.shape(total)))


def _extreme(x: Array, highest: bool) -> Any:
    if x.dtype.kind == "b":
        return highest
    if is_float(x.dtype):
        return np.inf if highest else -np.inf
    return limits(x.dtype).max if highest else limits(x.dtype).min


# Integers are Python's in the first table, so that no sum overflows, and floats in the second.
_WHOLE: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **where: np.sum(np.abs(x), **where),
    "ReduceSumSquare": lambda x, **where: np.sum(x * x, **where),
    "ReduceMean": np.sum,
}
_REAL: dict[str, Callable[..., Any]] = {
    "ReduceL2": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
    "ReduceLogSum": lambda x, **where: np.log(np.sum(x, **where)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(n: Draft) -> tuple[Array, dict[str, Any]]:
    """The input, and the keywords that make NumPy reduce it as the node does."""
    x = n.input(0, n.shape())
    axes = n.pick(None, [] if "axes" not in n.schema.attributes else None, *[n.axes(x.ndim) or None] * 4)
    if axes is not None:
        n.argument("axes", axes)
    keepdims, noop = n.maybe("keepdims", 1, 0), n.maybe("noop_with_empty_axes", 0, 1)
    return x, {"axis": tuple(axes or (() if noop else range(x.ndim))), "keepdims": bool(keepdims)}


@recipe("ReduceMax", "ReduceMin")
def extreme(n: Draft) -> None:
    _, where = _reduction(n)
    function, lowest = (np.max, False) if n.op == "ReduceMax" else (np.min, True)
    n.expect(lambda x, *_: function(x, initial=_extreme(x, lowest), **where), "onnx.reference ignores the no-op form.")
    n.within(ulps=0)


@recipe(*_WHOLE, *_REAL)
def total(n: Draft) -> None:
    x, where = _reduction(n)
    count = math.prod(x.shape[axis] for axis in where["axis"])
    if n.op in ("ReduceLogSum", "ReduceLogSumExp") and x.dtype.kind == "u":
        n.known(_UNSIGNED_LOG)
    if n.op == "ReduceL2" and x.dtype.kind == "u" and np.sum(np.square(x, dtype=float)) > limits(x.dtype).max:
        n.known(_UNSIGNED_L2)
    if n.op == "ReduceMean" and count == 0:
        n.undefined(reason="ONNX leaves the mean of an empty set undefined.")
    with np.errstate(all="ignore"):
        (_integer_total if is_integer(x.dtype) else _float_total)(n, x, where, max(count, 1))


def _float_total(n: Draft, x: Array, where: dict[str, Any], count: int) -> None:
    function, divisor = (_WHOLE | _REAL)[n.op], count if n.op == "ReduceMean" else 1
    n.expect(lambda x, *_: function(x, **where) / divisor, "onnx.reference mishandles empty sets and no axes.")
    size = np.abs(x.astype(np.float64))
    info = limits(x.dtype if x.dtype.itemsize > 2 else np.dtype(np.float32))
    low, high = float(info.tiny), float(info.max)
    if n.op == "ReduceProd":
        finite = np.where(np.isfinite(size) & (size > 0), size, 1)
        leaves = (np.prod(np.maximum(finite, 1), **where) > high) | (np.prod(np.minimum(finite, 1), **where) < low)
    elif n.op == "ReduceL2":
        squares = np.sum(size * size, **where)
        leaves = (squares > high) | ((squares < low / float(info.eps)) & np.any(size > 0, **where))
    else:
        leaves = n.op != "ReduceLogSumExp" and np.sum(size, where=np.isfinite(size), **where) > high
    n.undefined(leaves, reason="A partial result may leave the range of the type, in an order that is open.")
    magnitude = {
        "ReduceSum": np.sum(size, **where),
        "ReduceMean": np.sum(size, **where) / count,
        "ReduceLogSum": np.sum(size, **where) / np.abs(np.sum(x.astype(np.float64), **where)),
        "ReduceLogSumExp": 1,
    }
    if n.op == "ReduceLogSum":
        cancels = np.isfinite(np.sum(size, **where)) & (magnitude[n.op] * count * float(info.eps) > 1)
        n.undefined(cancels, reason="The terms cancel, so that the order of the sum decides even its sign.")
    # The error of a running sum grows with its length.
    n.within(ulps=16 + count / 4 if x.dtype.itemsize > 2 else 2, magnitude=magnitude.get(n.op, 0))


def _integer_total(n: Draft, x: Array, where: dict[str, Any], count: int) -> None:
    if n.op in _REAL:
        result = np.asarray(_REAL[n.op](x.astype(np.float64), **where))
        n.within(absolute=np.abs(result) * 1e-13 * (np.abs(result) > 1e13))
        size = np.sum(np.abs(x.astype(np.float64)), **where)
        n.undefined(n.op == "ReduceLogSum" and size > 2**53, reason="The logarithm's argument is a rounded sum.")
    else:
        # With an axis more, NumPy does not hand Python's integers back as scalars of its own.
        wide = _WHOLE[n.op](x.astype(object)[..., None], **where | {"axis": tuple(a % x.ndim for a in where["axis"])})
        if n.op == "ReduceMean":
            wide = np.sign(wide) * (np.abs(wide) // count)
        result = wide[..., 0]
    low, high = int(limits(x.dtype).min), int(limits(x.dtype).max)
    fits = np.asarray((result >= low) & (result < high + 1), bool)
    n.undefined(~fits, reason="The result is no number of the output's type.")
    n.expect(lambda *_: np.where(fits, result, 0).astype(x.dtype), "onnx.reference sums in the input's type.")


@recipe("ArgMax", "ArgMin")
def position_of_extreme(n: Draft) -> None:
    shape = list(n.shape(1))
    axis = n.maybe("axis", 0, n.axis(len(shape)))
    shape[axis] = max(shape[axis], 1)
    n.input(0, shape)
    n.maybe("keepdims", 1, 0)
    n.maybe("select_last_index", 0, 1)
    n.exact()


@recipe("TopK")
def top_k(n: Draft) -> None:
    x = n.input(0, n.shape(1, empty=n.version >= 10))
    axis = n.maybe("axis", -1, n.axis(x.ndim))
    k = n.integer(int(n.version < 10), n.pick(x.shape[axis], min(x.shape[axis], 3)))
    n.argument(*(("k", k) if n.version < 10 else ("K", [k])))
    largest = n.maybe("largest", 1, 0)
    if not n.maybe("sorted", 1, 1, 0) and k > 1:
        n.undefined(reason="Without `sorted`, the order is open.")

    def reference(x: Array, *_: Array) -> tuple[Array, Array]:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
        return np.take_along_axis(x, order, axis), order

    n.within(ulps=0)
    n.expect(
        reference, "NaN ranks above all numbers, as on the stock wheel; onnx.reference also overflows in negating."
    )


@recipe("CumSum", "CumProd")
def running_total(n: Draft) -> None:
    x = n.input(0, n.shape(1))
    axis = n.axis(x.ndim)
    n.give(1, axis)
    exclusive, reverse = n.maybe("exclusive", 0, 1), n.maybe("reverse", 0, 1)
    function = np.add if n.op == "CumSum" else np.multiply

    def reference(x: Array, *_: Array) -> Array:
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            x = np.concatenate([np.full_like(x[:1], function.identity), x[:-1]])
        return np.moveaxis(function.accumulate(x, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)

    n.expect(reference, "onnx.reference fails on an empty axis.")
    if is_float(x.dtype):
        info = limits(x.dtype)
        with np.errstate(all="ignore"):
            size = reference(np.abs(x.astype(np.float64)))
            leaves = (size > float(info.max)) | ((size < float(info.tiny)) & (n.op == "CumProd") & (size > 0))
        if n.op == "CumProd" and x.dtype == np.float64:
            leaves |= size == 0
        onwards = np.flip(np.logical_or.accumulate(np.flip(leaves, axis), axis), axis)
        n.undefined(
            onwards if reverse else np.logical_or.accumulate(leaves, axis),
            reason="An earlier result left the range of the type, and ONNX does not say in which type it goes on.",
        )
        n.within(ulps=4 + x.shape[axis] / 2, magnitude=size)


@recipe("LogCumSumExp")
def log_cum_sum_exp(n: Draft) -> None:
    x = n.input(0, n.shape(1, most=200))
    n.maybe("axis", 0, n.axis(x.ndim))
    n.within(magnitude=4)


@recipe("Softmax", "LogSoftmax", "Hardmax")
def softmax(n: Draft) -> None:
    x = n.input(0, n.shape(2 if n.version < 13 else 1))
    axis = n.maybe("axis", 1 if n.version < 13 else -1, n.axis(x.ndim)) % x.ndim
    axes = tuple(range(axis, x.ndim)) if n.version < 13 else (axis,)

    def reference(x: Array) -> Array:
        largest = np.max(x, axes, keepdims=True, initial=-np.inf)
        if n.op == "Hardmax":
            order = np.arange(x.size).reshape(x.shape)
            return np.asarray(order == np.min(order, axes, keepdims=True, initial=x.size, where=x == largest), float)
        logarithm = x - largest - np.log(np.sum(np.exp(x - largest), axes, keepdims=True))
        return np.asarray(logarithm if n.op == "LogSoftmax" else np.exp(logarithm))

    n.expect(reference, "onnx.reference lacks the revisions that flatten, and takes the logarithm of an underflow.")
    if n.op == "Hardmax":
        n.undefined(np.isnan(x).any(axes, keepdims=True), reason="ONNX gives NaN no place in the order.")
    else:
        n.within(magnitude=int(n.op == "LogSoftmax"))
