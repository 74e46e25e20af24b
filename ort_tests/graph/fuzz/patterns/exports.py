"""The long ways in which exporters and quantizers write one operator."""

from itertools import product

import numpy as np

from ..builder import Builder, typed
from .parts import activation
from .registry import pattern

_END = np.iinfo(np.int64).max


@pattern("SpaceToDepthFusion")
def focus(g: Builder) -> str:
    g.element("float16", "double", "uint8", "int32")
    g.exact = True
    block = g.vary("block", 2, 3)
    shape = [g.size("batch"), g.size("channels"), block * g.size("rows"), block * g.size("columns")]
    step, axes = g.vary("step", block, 2 * block), g.vary("axes", [2, 3], [3, 2], [-2, -1])
    shape[2:] = [size * step // block for size in shape[2:]]
    ends = [g.vary("end", _END, shape[axis], -step, step, weight=0.5) for axis in axes]
    images = [g.input(shape) for _ in range(g.vary("two images", 1, 2, weight=0.5))]
    offsets = list(product(range(block), repeat=2))
    if g.pick("shuffled", False, True):
        offsets = [offsets[index] for index in g.permutation("order", len(offsets))]
    offsets[-1] = g.vary("repeated part", offsets[-1], offsets[0], weight=0.5)
    chosen = [slice(0, 1), slice(1, 2)] if g.pick("chained", False, True) else [slice(0, 2)]
    shared = [[g.integers(values[some]) for values in (ends, axes, [step] * 2)] for some in chosen]
    parts = []
    for index, starts in enumerate(offsets):
        part = images[index % len(images)]
        for some, others in zip(chosen, shared, strict=True):
            part = g.op("Slice", part, g.initializer(typed(starts[some], "int64")), *others, private=index > 0)
        parts.append(part)
    return g.op("Concat", *parts, axis=g.axis(g.vary("Concat axis", 1, 0, 2, weight=0.5), 4))


@pattern("MatmulTransposeFusion", "MatMulScaleFusion", since=14)
def folded_batch(g: Builder) -> str:
    g.element("float16", "double", "int32")
    first, second, m, k, n = (g.size() for _ in range(5))
    count = first * second
    batch = g.vary("other batch", [first, second], [second, first], [count], [1, 1], [1, first, second])
    folds = g.vary("folds", ([count], [count]), ([second, first], [second, first]), ([count, 1], [1, count]))
    folds = (folds[0], [1]) if batch == [1, 1] else folds

    def reshape(x: str, shape: list[int]) -> str:
        if 0 in shape:
            return g.op("Reshape", x, g.integers(shape), allowzero=1)
        return g.op("Reshape", x, g.integers([-1, *shape[1:]] if g.pick("inferred", False, True) else shape))

    a = g.input([first, second, *g.vary("other matrix", [m, k], [k, m], weight=0.5)])
    perm = [*range(len(batch)), len(batch) + 1, len(batch)]
    b = g.op("Transpose", g.input([*batch, n, k]), perm=perm)
    y = g.op("MatMul", reshape(a, [*folds[0], m, k]), reshape(b, [*folds[1], k, n]))
    second = int(np.prod(np.broadcast_shapes(*map(tuple, folds)))) // first if count else second
    y = reshape(y, g.vary("result", [first, second, m, n], [second, first, m, n], [first * second * m, n]))
    return g.op("Mul", y, g.scalar("scale", 2))


@pattern("NchwcTransformer")
def channel_constants(g: Builder) -> str:
    g.element("float16")
    channels = g.vary("channels", 16, 3, 8, 20)
    shape = [g.size("batch"), channels, g.size("rows", empty=False), g.size("columns", empty=False)]

    def pointwise(x: str, inputs: int) -> str:
        return g.op("Conv", x, g.constant(g.values([channels, inputs, 1, 1]) / 8))

    x = skip = activation(g, pointwise(g.input([shape[0], 3, *shape[2:]]), 3))
    for _ in range(g.pick("steps", 1, 2)):
        op = g.pick("operator", "Mul", "Mul", "Add", "Sub", "Div")
        sizes = g.broadcast("constant", g.pick("rank", [channels, 1, 1], [1, channels, 1, 1]), shape)
        constant = g.weight(sizes[-4:], positive=op == "Div")
        x = g.op(op, constant, x) if op == "Sub" and g.pick("reversed", False, True) else g.op(op, x, constant)
    x = g.op("Add", x, skip) if g.pick("residual", False, True) else x
    return pointwise(x, channels) if g.pick("ends with Conv", False, True) else x


@pattern("QDQSelectorActionTransformer", since=21, share=2)
def weight_only(g: Builder) -> list[str]:
    """Without the blocked 4-bit weights of a MatMul, which round the other operand and have a pattern of their own."""
    g.element("float16")
    dtype = g.pick("weight type", "int8", "uint8", "int4", "uint4", *g.since(25, "int2", "uint2"))
    op = g.pick("operator", "MatMul", "Gemm")
    k, n = g.vary("inner size", 32, 1, 7, 40, 300), g.size()
    transposed = op == "Gemm" and g.pick("transB", False, True)
    shape, row_axis = ([n, k], 1) if transposed else ([k, n], 0)
    form = g.pick("scales", "one", "columns", *["blocks"] * 2 * (op == "Gemm" or "4" not in dtype))
    axis = row_axis if (form == "blocks") != g.twist("other axis") else 1 - row_axis
    block = g.vary("block", g.pick("block of", 16, 32), 8, 48, 512) if form == "blocks" else None
    scales = [] if form == "one" else [shape[axis]]
    if block:
        scales = [-(-size // block) if index == axis else size for index, size in enumerate(shape)]
    zero = g.weight(scales, dtype) if g.pick("zero point", True, False) else None
    scale = g.constant(g.values(scales, positive=True) / 16)
    w = g.op("DequantizeLinear", g.weight(shape, dtype), scale, zero, axis=g.axis(axis, 2), block_size=block)

    def multiply() -> str:
        if op == "MatMul":
            return g.op(op, g.input([*g.shape(1, 2, odd=[0]), k]), w)
        m, flipped = g.size(), g.twist("transA")
        bias = g.weight(g.vary("bias shape", [n], [], [1], [1, n], [m, 1], [m, n], weight=3))
        factors = {name: g.vary(name, None, 1.0, 0.5) for name in ("alpha", "beta")}
        x = g.input([k, m] if flipped else [m, k])
        return g.op(op, x, w, g.pick("bias", bias, None), transA=int(flipped), transB=int(transposed), **factors)

    return [multiply() for _ in range(g.vary("shared weight", 1, 2))]
