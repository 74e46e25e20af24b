"""What the recipes for ORT's own operators share. onnx.reference has none of these operators."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..draft import Draft
from ..values import Array
from . import recipe

contrib = partial(recipe, domain="com.microsoft")


def floats(n: Draft, slot: int | str, *shape: int, limit: float = 1.5) -> Array:
    """Moderate values, for an operator whose order of sums decides what becomes of an infinity."""
    return n.input(slot, shape, -limit, limit)


def perhaps(n: Draft, slot: int | str, *shape: int, limit: float = 1.5) -> Array | None:
    return floats(n, slot, *shape, limit=limit) if n.chance() else None


def or_zero(value: Array | None) -> Any:
    return 0 if value is None else value


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def gelu(x: Array) -> Array:
    return 0.5 * x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


def fast_gelu(x: Array) -> Array:
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def normalized(x: Array, epsilon: float, *, centred: bool = True) -> Array:
    if centred:
        x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def windows(x: Array, kernel: Any, strides: Any, dilations: Any, pads: Any, ceil: int = 0, fill: float = 0) -> Array:
    """Of shape (batch, channels, *positions, taps). Padding holds `fill`, and what overhangs the padding is NaN."""
    rank = len(kernel)
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    overhangs = []
    for size, span, stride, last in zip(x.shape[2:], spans, strides, pads[rank:], strict=True):
        overhang = (span - size) % stride * ceil
        overhangs.append((0, overhang if size + overhang - span < size - last else 0))
    x = np.pad(x, [(0, 0), (0, 0), *overhangs], constant_values=np.nan)
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, 2 + rank)))
    view = view[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
    return view.reshape(*view.shape[: 2 + rank], math.prod(kernel))


def window(n: Draft, rank: int) -> tuple[list[int], dict[str, Any]]:
    """Sets a window's attributes. Returns the sizes of an image that it fits, and the arguments of `windows`."""
    kernel = [n.integer(1, 3) for _ in range(rank)]
    strides = n.maybe("strides", [1] * rank, [n.integer(1, 3) for _ in kernel])
    dilations = n.maybe("dilations", [1] * rank, [n.integer(1, 2) for _ in kernel])
    pads = n.maybe("pads", [0] * 2 * rank, [n.integer(0, size - 1) for size in kernel * 2])
    n.set(kernel_shape=kernel)
    sizes = [(size - 1) * dilation + n.integer(1, 6) for size, dilation in zip(kernel, dilations, strict=True)]
    ceil = n.maybe("ceil_mode", 0, 1)
    return sizes, {"kernel": kernel, "strides": strides, "dilations": dilations, "pads": pads, "ceil": ceil}


def convolved(x: Array, weight: Array, group: int, geometry: dict[str, Any]) -> Array:
    taps = windows(x, **geometry)
    taps = taps.reshape(len(x), group, x.shape[1] // group, *taps.shape[2:])
    y = np.einsum("ngc...t,gmct->ngm...", taps, weight.reshape(group, -1, weight.shape[1], taps.shape[-1]))
    return y.reshape(len(x), len(weight), *y.shape[3:])


def layout(x: Array, channels_last: int, *, back: bool = False) -> Array:
    """From channels first to the node's layout, or back."""
    return np.moveaxis(x, *((-1, 1) if back else (1, -1))) if channels_last else x
