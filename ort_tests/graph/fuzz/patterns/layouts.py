"""Small networks for the passes that change the layout of images."""

from ..builder import Builder
from .parts import activation, batch_norm, epilogue, pool, resize, window
from .quantization import Quantization
from .registry import pattern

_POOLS = "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"


def _conv(g: Builder, x: str, channels: int, filters: int, small: bool) -> str:
    kernel = [g.pick("kernel", 1, 1, 2, 3) for _ in range(2)]
    group = g.pick("depthwise", 1, 1, channels) if channels == filters else 1
    if group == 1 and channels % 2 == filters % 2 == 0:
        group = g.vary("two groups", 1, 2)
    w = g.values([filters, channels // group, *kernel]) / 8
    bias = g.weight([filters]) if g.pick("bias", True, False) else None
    return g.op("Conv", x, g.constant(w, other=-w), bias, group=group, **window(g, kernel, small=small))


def _image(g: Builder, shape: list[int]) -> str:
    if g.pick("channels last", False, False, True):
        return g.op("Transpose", g.input([shape[0], *shape[2:], shape[1]]), perm=[0, 3, 1, 2])
    return g.input(shape)


def _pointwise(g: Builder, x: str, channels: int, filters: int) -> str:
    return g.op("Conv", x, g.constant(g.values([filters, channels, 1, 1]) / 8))


@pattern("NchwcTransformer", share=3)
def blocked_chain(g: Builder) -> str:
    g.element("float16")
    channels = g.vary("channels", 16, 3, 8, 20, 32)
    width = g.vary("wide", g.pick("width", 5, 6), 17, 67)
    shape = [g.vary("empty batch", g.pick("batch", 1, 2), 0, weight=0.3), channels, 6, width]
    x = _image(g, shape)
    if g.pick("starts with Conv", True, True, False):
        filters = g.vary("filters", 16, 3, 8, 20, 32)
        x, channels = _pointwise(g, x, channels, filters), filters
    small = False
    for index in range(g.pick("steps", 1, 2)):
        step = g.pick("step", "Conv", "activation", "BatchNormalization", *_POOLS, *["Resize"] * (2 - 2 * index))
        step = g.vary("newer step", step, *g.since(23, "RMSNormalization"), *g.since(28, "SwiGLU"))
        if step == "RMSNormalization":
            x = g.op(step, x, g.weight([channels, 1, 1]), axis=1, epsilon=0.5)
        elif step == "SwiGLU":
            x = g.op(step, x, _pointwise(g, x, channels, channels), alpha=g.pick("alpha", None, 0.5))
        elif step == "Conv":
            x = _conv(g, x, channels, channels, small)
        elif step == "activation":
            x = epilogue(g, x)
        elif step == "BatchNormalization":
            x = batch_norm(g, g.op("Relu", x), channels)
        elif step == "Resize":
            x = resize(g, x, [shape[0], channels, *shape[2:]])
        else:
            x = pool(g, step, x, small=small)
        small = step in ("Conv", "Resize", *_POOLS)
    return g.op("Transpose", x, perm=[0, 2, 3, 1]) if g.pick("ends channels last", False, False, True) else x


@pattern("NchwcTransformer", share=2)
def blocked_branches(g: Builder) -> list[str]:
    g.element("float16")
    channels = g.vary("channels", 16, 8, 20)
    x = _pointwise(g, _image(g, [g.size(), 16, g.vary("height", 4, 1, 2), 4]), 16, channels)
    op = g.pick("join", "Add", "Add", "Sum", "Mul", "Concat")

    def branch() -> str:
        kind = g.pick("branch", "skip", "Conv", "Conv", "Relu", "pool")
        if op != "Concat":
            kind = g.vary("broadcast branch", kind, "global", "one channel", "strided")
        if kind in ("Conv", "one channel"):
            y = _pointwise(g, x, channels, channels if kind == "Conv" else 1)
            return activation(g, y) if g.twist("activated branch", 2) else y
        if kind == "strided":
            return g.op("MaxPool", x, kernel_shape=[1, 1], strides=[4, 1])
        if kind == "pool":
            return g.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
        return x if kind == "skip" else g.op("Relu" if kind == "Relu" else "GlobalAveragePool", x)

    count = g.pick("operands", 1, 2, 3) if op in ("Sum", "Concat") else 2
    branches = [branch() for _ in range(count)]
    y = g.op(op, *branches, axis=g.vary("axis", 1, -3, 0, 2) if op == "Concat" else None)
    if g.pick("activated", True, False):
        y = epilogue(g, y)
    return [g.op("Add", y, branches[0]) if op != "Concat" and g.twist("joined again") else y]


@pattern("NhwcTransformer", share=3)
def channels_last(g: Builder) -> str:
    """QLinearConv, and what its Transposes are then pushed through."""
    spatial, dtype = g.vary("spatial", 2, 1, 3), g.pick("type", "uint8", "int8")
    shape = [g.pick("batch", 1, 2), 4, *[5] * spatial]
    scale, zero = g.constant(0.125), g.constant(g.pick("zero point", 0, 3), dtype)

    def conv(x: str, filters: int) -> str:
        parameters = [g.constant(0.0625), g.constant(0, "int8"), scale, zero]
        return g.op("QLinearConv", x, scale, zero, g.weight([filters, 4, *[1] * spatial], "int8"), *parameters)

    x = conv(g.input(shape, dtype), 4)
    step = g.pick(
        "step", "QLinearConv", "MaxPool", "Pad", "Add", "Concat", "Sigmoid", "Softmax", *_POOLS[1::2], "Resize"
    )
    if step == "QLinearConv":
        return conv(x, 3)
    if step == "MaxPool":
        return conv(pool(g, step, x, spatial), 3)
    if step == "Pad":
        return conv(g.op(step, x, g.integers([0, 0, *range(spatial)] * 2), zero), 3)
    if step == "Resize":
        g.quantum = 0.125
        return resize(g, x, shape) if spatial == 2 else x
    real, result = g.op("DequantizeLinear", x, scale, zero), Quantization(g, dtype)
    rank = len(shape)
    if step in ("Add", "Concat"):
        other = shape if step == "Concat" else g.broadcast("operand", shape, shape)
        rank = max(rank, len(other))
        term = g.op("DequantizeLinear", g.pick("term from", g.input, g.weight)(other, dtype), scale, zero)
        real = g.op(step, real, term, axis=g.pick("axis", 1, -1) if step == "Concat" else None)
    elif step in _POOLS:
        real = pool(g, step, real, spatial)
    else:
        real = g.op(step, real, axis=g.pick("axis", None, 1) if step == "Softmax" else None)
    return g.op("Transpose", result.finish(real), perm=[0, *range(2, rank), 1])
