"""Fusions into Conv and the pools."""

from collections.abc import Callable

import numpy as np
from onnx import numpy_helper

from ..builder import Builder
from .parts import activation, batch_norm, epilogue, pool, window
from .registry import pattern


def _conv(g: Builder, spatial: int, channels: int) -> str:
    """With NCHWc out of the way at times: it takes every two-dimensional Conv with a constant weight."""
    group = g.vary("groups", 1, channels)
    kernel = [g.pick("kernel", 1, 2, 3) for _ in range(spatial)]
    x = g.input([g.vary("empty batch", g.pick("batch", 1, 2), 0, weight=0.5), 2 * group, *[5] * spatial])
    w = g.pick("weight from", g.weight, g.weight, g.input)([channels, 2, *kernel])
    return g.op(
        "Conv", x, w, g.weight([channels]) if g.pick("bias", True, False) else None, group=group, **window(g, kernel)
    )


@pattern("ConvAddFusion", "ConvMulFusion", "ConvBNFusion", share=2)
def conv_affine(g: Builder) -> str:
    g.element("float16")
    spatial, channels = g.pick("spatial", 1, 2, 2, 3), g.vary("channels", 3, 1, 5)
    y = _conv(g, spatial, channels)
    for _ in range(g.pick("steps", 1, 2)):
        op = g.pick("op", "Add", "Mul", "BatchNormalization")
        if op == "BatchNormalization":
            y = batch_norm(g, y, channels)
        else:
            full = [1, channels, *[1] * spatial]
            sizes = g.broadcast("operand", full[g.pick("batch axis", 0, 1) :], full)
            if widens := sizes[-1:] == [3]:  # Only a single channel can be widened.
                sizes = [3 if channels == 1 else channels, *[1] * spatial]
            y = g.op(op, y, g.weight(sizes))
            if widens or len(sizes) > len(full):  # The next step would find other channels.
                break
    return y


@pattern("MulConvFusion")
def scaled_conv(g: Builder) -> str:
    g.element("float16")
    spatial, group = g.pick("spatial", 1, 2, 2, 3), g.vary("groups", 1, 3)
    shape = [g.vary("empty batch", g.pick("batch", 1, 2), 0, weight=0.5), 2 * group, *[5] * spatial]
    sizes = g.broadcast("scale", [1, 2 * group, *[1] * spatial][g.pick("batch axis", 0, 1) :], shape)
    if len(sizes) > len(shape) or 3 in sizes:  # The Conv would find another rank or other channels.
        sizes = [2 * group, *[1] * spatial]
    if sizes[-spatial - 1 : -spatial] == [2 * group] and g.twist("one channel"):
        shape[1] = 1
    operands = [g.input(shape), g.weight(sizes)]
    x = g.op("Mul", *(operands[::-1] if g.pick("scale first", False, True) else operands))
    kernel = [g.pick("kernel", 1, 2, 3) for _ in range(spatial)]
    y = g.op("Conv", x, g.weight([3, 2, *kernel]), group=group, **window(g, kernel))
    return activation(g, y) if g.pick("activated", False, True) else y


@pattern("ConvActivationFusion")
def conv_activation(g: Builder) -> str:
    g.element("float16")
    y = epilogue(g, _conv(g, g.pick("spatial", 1, 2, 2, 3), 3))
    return activation(g, y) if g.twist("two activations") else y


@pattern("ConvAddActivationFusion", share=2)
def conv_residual(g: Builder) -> str:
    g.element("float16")
    shape = [g.size(), 3, 3, 3]
    x = g.input(shape)

    def conv() -> str:
        bias = None if g.twist("no bias") else g.weight([3])
        return g.op("Conv", x, g.input([3, 3, 1, 1]), bias)

    y, term = conv(), g.vary("term", g.pick("term of", "input", "Conv", "skip"), "itself", "fused Conv")
    terms: dict[str, Callable[[], str]] = {
        "input": lambda: g.input(g.broadcast("term", shape, shape)),
        "Conv": conv,
        "skip": lambda: x,
        "itself": lambda: y,
        "fused Conv": lambda: g.op("Relu", conv()),
    }
    y = g.op("Add", y, terms[term]())
    return epilogue(g, y) if g.pick("activated", True, False) else y


@pattern("PadFusion", share=3)
def padded_window(g: Builder) -> str:
    g.element("float16")
    spatial, op = g.pick("spatial", 1, 2), g.pick("op", "Conv", "MaxPool", "AveragePool")
    source = g.vary("Cast from", g.dtype, "float16", "double", "int32", weight=2)
    before, after = (
        [
            0,
            g.vary("pads channels", 0, 1, weight=0.3),
            *(g.vary("pad", g.pick("pad of", 0, 1), 3, -1) for _ in range(spatial)),
        ]
        for _ in range(2)
    )
    value = g.vary("value", g.pick("value given", None, 0), 1)
    axes = g.opset >= 18 and g.twist("axes")
    x = g.op(
        "Pad",
        g.input([1, 2, *[7 if -1 in before + after else 5] * spatial], source),
        g.integers(before[:0:-1] + after[:0:-1] if axes else before + after),
        None if value is None else g.constant(value, source, other=2),
        *([g.integers(range(spatial + 1, 0, -1))] if axes else []),
        mode=g.vary("mode", None, "constant", "edge", "reflect"),
    )
    x = x if source == g.dtype else g.cast(x, g.dtype)
    channels = 2 + before[1] + after[1]
    if op != "Conv":
        return pool(g, op, x, spatial)
    if g.twist("pads the weight"):
        return g.op(op, g.input([1, channels, *[14] * spatial]), x)
    kernel = [g.pick("kernel", 1, 2, 3) for _ in range(spatial)]
    return g.op(op, x, g.weight([2, channels, *kernel]), **window(g, kernel))


@pattern("NchwcTransformer", "ConvAddActivationFusion")
def wide_conv(g: Builder) -> str:
    """Large enough for Winograd's algorithm."""
    channels, filters = g.pick("channels", 24, 32, 36), g.pick("filters", 24, 33, 72)
    image = [g.pick("side", 8, 9, 14, 23) if g.pick("wide", True, True, True, False) else g.size("side") for _ in "hw"]
    image, batch = [max(side, 3) for side in image], g.vary("empty batch", g.pick("batch", 1, 2), 0, weight=0.5)
    x, pads = g.input([batch, channels, *image]), g.vary("pads", [1] * 4, [0] * 4, [0, 2, 1, 0], [4, 3, 0, 5], weight=3)
    bias = g.weight([filters]) if g.pick("bias", True, False) else None
    y = g.op("Conv", x, g.weight([filters, channels, 3, 3]), bias, pads=pads)
    if g.pick("residual", True, False):
        y = g.op("Add", y, g.op("Conv", x, g.weight([filters, channels, 3, 3]), pads=pads))
    # The bound of docs/convolutions.md, for two filters whose weights average 3 at most, and a slope below 2.
    arrays = [*g.feeds.values(), *map(numpy_helper.to_array, g.graph.initializer)]
    largest = max(np.abs(array[np.isfinite(array)]).max(initial=3) for array in arrays if array.dtype.kind == "f")
    g.quantum = max(g.quantum, 1e-6 * (2 * 9 * channels * 3) * float(largest) * 2)
    return g.op(g.pick("activation", "Identity", "Relu", "LeakyRelu", "Tanh"), y)


@pattern("NchwcTransformer", "ConvAddActivationFusion")
def deep_conv(g: Builder) -> str:
    """Many filters on a small image, as at the end of a classifier."""
    group, kernel = g.vary("groups", 1, 2), [g.pick("height", 1, 2, 4), g.pick("width", 2, 3, 5)]
    channels, filters = g.pick("channels", 16, 20, 32), g.pick("filters", 64, 72, 80)
    batch = g.vary("empty batch", g.pick("batch", 1, 2), 0, weight=0.5)
    x, attributes = g.input([batch, group * channels, *(g.pick("side", 9, 10, 13) for _ in "hw")]), window(g, kernel)

    def conv() -> str:
        bias = g.weight([group * filters]) if g.pick("bias", True, False) else None
        sizes = [group * filters, channels, *kernel]
        w = g.weight(sizes)
        if g.twist("subnormal weights"):
            w = g.op("Mul", w, g.constant(np.where(np.arange(channels) % 3, 1, 1e-40).reshape(-1, 1, 1)))
        return g.op("Conv", x, w, bias, group=group, **attributes)

    y = g.op("Add", conv(), conv()) if g.pick("residual", True, False) else conv()
    return g.op(g.pick("activation", "Identity", "Relu", "LeakyRelu"), y)
