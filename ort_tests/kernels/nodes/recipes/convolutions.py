"""Convolutions and pools. Their references are our own: those of onnx.reference loop in Python, and err in corners."""

import math
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, limits
from . import recipe
from .contrib_common import convolved, floats, or_zero, perhaps, windows

_MANY_AXES = known_fault("GlobalAveragePool", "The global pools refuse an image with more than three spatial axes.")
_LOWEST = known_fault("MaxPool", "A window that holds only -inf can give the lowest finite float.")
_OWN = "see the top of this file"


def _steps(n: Draft, rank: int) -> tuple[list[int], list[int], list[int], list[int]]:
    """A kernel, its strides and dilations, and the extents that it then covers."""
    kernel = n.pick([n.integer(1, 4) for _ in range(rank)], [n.integer(1, 3)] * rank)
    strides = n.maybe("strides", [1] * rank, [n.integer(1, 4) for _ in kernel])
    dilations = n.maybe("dilations", [1] * rank, [n.integer(1, 3) for _ in kernel])
    if "Pool" in n.op or n.chance():
        n.set(kernel_shape=kernel)
    return kernel, strides, dilations, [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]


def _shared_out(totals: list[int], mode: str) -> list[int]:
    heads = [(total + (mode != "SAME_UPPER")) // 2 for total in totals]
    return heads + [total - head for total, head in zip(totals, heads, strict=True)]


def _geometry(n: Draft, rank: int) -> tuple[list[int], dict[str, Any]]:
    """Returns the sizes of an image, and the arguments of `windows`."""
    kernel, strides, dilations, spans = _steps(n, rank)
    mode = n.maybe("auto_pad", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    pads, ceil = [0] * 2 * rank, 0
    if mode == "NOTSET":
        pads = n.maybe("pads", pads, [n.integer(0, size - ("Pool" in n.op)) for size in kernel * 2])
        ceil = n.maybe("ceil_mode", 0, 1)
    sizes = [n.size(empty=False, most=(33, 17, 5, 3)[rank - 1]) for _ in kernel]
    if mode.startswith("SAME"):
        totals = [span - 1 - (size - 1) % stride for size, span, stride in zip(sizes, spans, strides, strict=True)]
        pads = _shared_out([max(total, 0) for total in totals], mode)
        if "Pool" in n.op and min(totals) < -1:
            n.undefined(reason="the formula for a pool's SAME padding is negative, and ONNX's shape inference takes 0")
    else:
        sizes = [size + max(spans[axis] - sum(pads[axis::rank]) - 1, 0) for axis, size in enumerate(sizes)]
    return sizes, {"kernel": kernel, "strides": strides, "dilations": dilations, "pads": pads, "ceil": ceil}


def _convolution(n: Draft) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
    """The shapes of the image and of the weight, and the function of those two and the bias."""
    sizes, geometry = _geometry(n, n.pick(1, 2, 2, 2, 3, n.pick(2, 4)))
    group = n.maybe("group", 1, 1, 2, 3, 16)
    channels, filters = (n.pick(1, n.size(empty=False, most=32 // group)) for _ in range(2))

    def function(x: Array, weight: Array, bias: Array | None) -> Array:
        return convolved(x, weight, group, geometry) + np.reshape(or_zero(bias), (-1, *[1] * len(sizes)))

    return (n.size(most=2), group * channels, *sizes), (group * filters, channels, *geometry["kernel"]), function


def _allow_for_sums(n: Draft, weight: Array) -> None:
    n.within(magnitude=math.sqrt(weight[0].size))


@recipe("Conv")
def conv(n: Draft) -> None:
    image, weight, function = _convolution(n)
    floats(n, 0, *image)
    _allow_for_sums(n, floats(n, 1, *weight))
    perhaps(n, "B", weight[0])
    n.expect(function, _OWN)


def _codes(n: Draft, slot: str, *shape: int) -> Array:
    info = limits(n.dtype(slot))
    return n.input(slot, shape, info.min, info.max)


def _weight_codes(n: Draft, *shape: int) -> None:
    # Without VNNI, MLAS adds pairs of products in 16 bits. ORT's quantizer has `reduce_range` for that.
    n.input("w", shape, *((-64, 63) if n.dtype("w").kind == "i" else (0, 127)))


def _centred(codes: Array, zero: Array | None) -> Array:
    return codes.astype(float) - np.reshape(or_zero(zero), (-1, *[1] * (codes.ndim - 1)))


@recipe("ConvInteger")
def conv_integer(n: Draft) -> None:
    image, weight, function = _convolution(n)
    _codes(n, "x", *image)
    _weight_codes(n, *weight)
    if n.wants("x_zero_point"):
        _codes(n, "x_zero_point")
    if n.wants("w_zero_point"):
        _codes(n, "w_zero_point", *n.pick((), (1,), weight[:1]))
    n.expect(lambda x, w, x_zero, w_zero: function(_centred(x, x_zero), _centred(w, w_zero), None), _OWN)


@recipe("QLinearConv")
def qlinear_conv(n: Draft) -> None:
    image, weight, function = _convolution(n)
    if n.chance(0.9):  # The kernels have no other combination.
        n.dtype("w", *{n.dtype("y_zero_point", n.dtype("x")), np.dtype("int8")})
    _codes(n, "x", *image)
    _weight_codes(n, *weight)
    scales = n.pick((), (1,), weight[:1])
    n.input("x_scale", [], 0.01, 0.02)
    n.input("w_scale", scales, 0.01, 0.02)
    n.give("y_scale", 0.03 * math.sqrt(math.prod(weight[1:])))
    _codes(n, "x_zero_point")
    _codes(n, "y_zero_point")
    n.give("w_zero_point", n.pick(np.zeros(scales), np.full(scales, 5), n.array(n.dtype("w"), scales, 0, 9)))
    if n.wants("B"):
        n.input("B", weight[:1], -2000, 2000)

    def reference(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias):
        sums = function(_centred(x, x_zero), _centred(w, w_zero), bias)
        y = np.rint(sums * np.reshape(x_scale * w_scale / y_scale, (-1, *[1] * (x.ndim - 2)))) + y_zero
        return y.clip(limits(y_zero.dtype).min, limits(y_zero.dtype).max)

    n.expect(reference, _OWN)
    n.within(absolute=1)


@recipe("ConvTranspose")
def conv_transpose(n: Draft) -> None:
    rank = n.pick(1, 2, 2, 3)
    kernel, strides, dilations, spans = _steps(n, rank)
    group, sizes = n.maybe("group", 1, 2, 3), [n.size(empty=False, most=(17, 5, 3)[rank - 1]) for _ in kernel]
    channels, filters = n.size(empty=False, most=5), n.size(empty=False, most=5)
    floats(n, 0, n.size(most=2), group * channels, *sizes)
    _allow_for_sums(n, floats(n, 1, group * channels, filters, *kernel))
    perhaps(n, "B", group * filters)
    extra = n.maybe("output_padding", [0] * rank, [n.integer(0, stride - 1) for stride in strides])
    full = (np.array(sizes) - 1) * strides + spans + extra
    mode, pads = n.maybe("auto_pad", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), [0] * 2 * rank
    totals = [n.integer(0, min(size - 1, 3)) for size in full]
    if mode != "VALID" and n.chance(0.3):
        n.set(output_shape=full - totals)
        pads = _shared_out(totals, mode)
    elif mode.startswith("SAME"):
        # A kernel that is narrower than the stride needs no padding, and ONNX's shape inference adds nothing for it.
        pads = _shared_out(list(np.maximum(full - np.array(sizes) * strides, 0)), mode)
    elif mode == "NOTSET":
        pads = n.maybe("pads", pads, _shared_out(totals, n.pick("SAME_UPPER", "SAME_LOWER")))

    def reference(x: Array, weight: Array, bias: Array | None) -> Array:
        y = np.zeros((len(x), group, filters, *full))
        x, weight = x.reshape(len(x), group, channels, *sizes), weight.reshape(group, channels, filters, *kernel)
        for tap in np.ndindex(*kernel):
            steps = zip(np.multiply(tap, dilations), sizes, strides, strict=True)
            places = [slice(first, first + (size - 1) * stride + 1, stride) for first, size, stride in steps]
            y[(..., *places)] += np.einsum("ngc...,gcm->ngm...", x, weight[(..., *tap)])
        y = y.reshape(len(x), group * filters, *full) + np.reshape(or_zero(bias), (-1, *[1] * rank))
        return y[(..., *(slice(pads[axis], full[axis] - pads[rank + axis]) for axis in range(rank)))]

    n.expect(reference, _OWN)


@recipe("DeformConv")
def deform_conv(n: Draft) -> None:
    kernel, strides, _, spans = _steps(n, 2)
    pads = n.maybe("pads", [0] * 4, [n.integer(0, 1) for _ in range(4)])
    places = [n.integer(1, 2), n.integer(1, 2)]
    sizes = [max((places[i] - 1) * strides[i] + spans[i] - sum(pads[i::2]), 1) for i in range(2)]
    places = [(sizes[i] + sum(pads[i::2]) - spans[i]) // strides[i] + 1 for i in range(2)]
    group, offset_group, batch = n.maybe("group", 1, 2), n.maybe("offset_group", 1, 2), n.size(most=2)
    floats(n, "X", batch, 2, *sizes)
    floats(n, "W", 2, 2 // group, *kernel)
    floats(n, "offset", batch, offset_group * math.prod(kernel) * 2, *places)
    perhaps(n, "B", 2)
    perhaps(n, "mask", batch, offset_group * math.prod(kernel), *places)
    n.within(magnitude=max(sizes), absolute=1e-5)  # onnx.reference computes its positions in float.


@recipe("Col2Im")
def col2im(n: Draft) -> None:
    rank = n.pick(2, 2, 3)
    block, strides, dilations, spans = _steps(n, rank)
    pads = n.maybe("pads", [0] * 2 * rank, [n.integer(0, 2) for _ in range(2 * rank)])
    sizes = [max(span - sum(pads[axis::rank]), 1) + n.integer(0, 3) for axis, span in enumerate(spans)]
    count, batch, channels = math.prod(sizes), n.size(most=2), n.integer(1, 2)
    places = windows(np.arange(count).reshape(1, 1, *sizes), block, strides, dilations, pads, fill=count)
    places = places.reshape(-1, math.prod(block)).T.astype(int)
    floats(n, 0, batch, channels * len(places), places.shape[1])
    n.give("image_shape", sizes)
    n.give("block_shape", block)

    def reference(x: Array, *_: Array) -> Array:
        y = np.zeros((batch, channels, count + 1), x.dtype)
        np.add.at(y, (..., places), x.reshape(batch, channels, *places.shape))
        return y[..., :count].reshape(batch, channels, *sizes)

    n.expect(reference, _OWN)
    n.within(magnitude=2)


def _pooled(n: Draft) -> tuple[Array, Array, Array]:
    """Gives the input. For each window and tap: the flat index, whether it is in the image, and whether in the pads."""
    if n.op.startswith("Global"):
        x = n.input(0, (n.size(most=2), *n.shape(2, 5, empty=False)))
        if x.ndim > 5:
            n.known(_MANY_AXES)
        places = np.arange(x.size).reshape(*x.shape[:2], *[1] * (x.ndim - 2), math.prod(x.shape[2:]))
    else:
        sizes, geometry = _geometry(n, n.pick(1, 2, 2, 3))
        x = n.input(0, (n.size(most=2), n.pick(n.size(empty=False, most=5), 16), *sizes))
        places = windows(np.arange(x.size).reshape(x.shape), **geometry, fill=-1)
    return np.where(places >= 0, places, 0).astype(int), places >= 0, places < 0


@recipe("MaxPool", "GlobalMaxPool")
def max_pool(n: Draft) -> None:
    places, inside, _ = _pooled(n)
    by_columns, image = n.maybe("storage_order", 0, 1), n.inputs[0]

    def reference(x: Array) -> tuple[Array, Array]:
        values = np.where(inside, x.ravel()[places], -np.inf)
        largest = values.max(-1, keepdims=True)
        indices = np.take_along_axis(places, (inside & (values == largest)).argmax(-1, keepdims=True), -1)[..., 0]
        if by_columns:
            order = np.arange(x.size).reshape(*x.shape[:2], *x.shape[:1:-1])
            indices = order.transpose(0, 1, *range(x.ndim - 1, 1, -1)).ravel()[indices]
        return largest[..., 0], indices

    n.exact()
    n.expect(reference, _OWN)
    has_nan = (inside & (image != image).ravel()[places]).any(-1)
    n.undefined(has_nan | ~inside.any(-1), reason="the specification has no maximum for NaN, nor for padding alone")
    if np.isneginf(reference(image.astype(np.float64))[0][inside.any(-1)]).any():
        n.known(_LOWEST)


@recipe("AveragePool", "GlobalAveragePool", "LpPool", "GlobalLpPool")
def summing_pool(n: Draft) -> None:
    places, inside, padding = _pooled(n)
    counts = (inside | padding if n.maybe("count_include_pad", 0, 1) else inside).sum(-1)
    p = n.maybe("p", 2, 1, 3) if n.has("p") else None

    def terms(x: Array) -> Array:
        values = np.where(inside, x.ravel()[places], 0)
        return np.abs(values) ** p if p else values

    n.expect(lambda x: terms(x).sum(-1) ** (1 / p) if p else terms(x).sum(-1) / counts, _OWN)
    sums = np.abs(terms(n.inputs[0].astype(np.float64))).sum(-1)
    info = np.finfo(np.float32)
    n.within(magnitude=0 if p else np.nan_to_num(sums / counts), absolute=info.tiny ** (1 / (p or 1)))
    n.undefined((counts == 0) | (sums > info.max), reason="no element to average, or a sum that a float cannot hold")


@recipe("MaxUnpool")
def max_unpool(n: Draft) -> None:
    rank = n.integer(1, 3)
    kernel = [n.integer(1, 3) for _ in range(rank)]
    n.set(kernel_shape=kernel)
    strides = n.maybe("strides", [1] * rank, kernel, [n.integer(1, 3) for _ in kernel])
    pads = n.maybe("pads", [0] * 2 * rank, [n.integer(0, (size - 1) // 2) for size in kernel * 2])
    x = n.input(0, (n.size(most=2), *n.shape(rank + 1, rank + 1, empty=False, most=60)))
    shape = [*x.shape[:2], *((x.shape[2 + i] - 1) * strides[i] + kernel[i] - sum(pads[i::rank]) for i in range(rank))]
    if n.wants("output_shape"):
        shape[2:] = [size + n.integer(0, stride - 1) for size, stride in zip(shape[2:], strides, strict=True)]
        n.give("output_shape", shape)
    n.give(1, n.rng.choice(math.prod(shape), x.shape, replace=False))

    def reference(x: Array, indices: Array, _: Array | None) -> Array:
        y = np.zeros(shape, x.dtype)
        y.put(indices, x)
        return y

    n.exact()
    n.expect(reference, "the indices of MaxPool count in its input, and onnx.reference counts in the inferred shape")
