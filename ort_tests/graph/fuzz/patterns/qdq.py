"""Passes over QuantizeLinear and DequantizeLinear."""

from typing import Any

import numpy as np

from ..builder import Builder, Shape, code, typed
from .parts import clip, gemm_operand, pool, resize, window
from .quantization import Quantization, limits, quantized_type
from .registry import pattern

_SELECTORS = "QDQSelectorActionTransformer"


def _start(g: Builder) -> str:
    g.element(*g.since(19, "float16"))
    return quantized_type(g)


def _finish(g: Builder, y: str, dtype: str, shape: Shape = (), scale: float = 0.25) -> str:
    """Requantizes the result of arithmetic, after an activation that the range may make redundant."""
    dtype = quantized_type(g, dtype)
    clamp = g.vary("clamped by", "", "Relu", "Clip", weight=2)
    zero = limits(dtype)[0] if clamp and g.pick("redundant", True, False) else None
    if clamp:
        y = g.op("Relu", y) if clamp == "Relu" else clip(g, y, 0, 255 * scale)
    return Quantization(g, dtype, shape, scale=scale, zero=zero).finish(y)


@pattern("ClipQuantFusion", "ReluQuantFusion", share=2)
def clamp_before_quantize(g: Builder) -> str:
    dtype, shape = _start(g), g.shape(1, 2)
    low, high = limits(dtype)
    scale = g.vary("tiny scale", 2.0**-6, 2.0**-30) if g.dtype == "float" else 2.0**-6
    x = g.op("Neg", g.unbounded(shape)) if g.pick("computed", True, False) else g.unbounded(shape)
    if g.twist("clamps the scale", 0.5):
        return g.op("QuantizeLinear", x, g.op("Relu", g.input([], positive=True)), g.constant(0, "uint8"))
    top = (high - low) * scale * g.vary("narrower", 1, 0.25)
    x = g.op("Relu", x) if g.pick("Relu", True, False) else clip(g, x, 0, top)
    return Quantization(g, dtype, shape, scale=scale, zero=g.vary("zero point inside", low, low + 5)).finish(x)


@pattern("DoubleQDQPairsRemover", "QDQFinalCleanupTransformer", "QDQS8ToU8Transformer", share=2)
def adjacent_pairs(g: Builder) -> list[str]:
    dtype, shape = _start(g), g.shape(1, 2)
    first = second = Quantization(g, dtype, shape)
    x = first.input(shape)
    if g.twist("other parameters", 4):
        second = Quantization(g, quantized_type(g, dtype), shape, scale=g.pick("second scale", 0.125, 0.0625, 0.25))
        # Two pairs become one that spans what both can hold, with steps of its own.
        g.quantum = 2 * float(max(np.abs(each.scales).max(initial=0) for each in (first, second)))
    if g.twist("third pair"):
        x = first.dequantize(first.quantize(x))
    return [second.finish(x) for _ in range(g.vary("two readers", 1, 2))]


def _move(g: Builder, x: str, shape: list[int], op: str) -> str:
    """An operator that only moves or selects the values of a four-dimensional tensor."""
    if op == "MaxPool":
        return pool(g, op, x)
    if op == "Resize":
        return resize(g, x, shape)
    if op.startswith("Reduce"):
        return g.reduce(op, x, g.pick("axes", None, [1], [-1, 0]), keepdims=g.pick("keepdims", 0, 1))
    if op == "SpaceToDepth":
        return g.op(op, x, blocksize=shape[-1], mode=g.pick("mode", None, *g.since(28, "DCR", "CRD")))
    if op == "GatherND":
        return g.op(op, x, g.constant([[0, 1], [0, -1]], g.pick("index type", "int64", *g.since(29, "int32"))))
    operands: dict[str, list[Any]] = {
        "Reshape": [[0, -1, 1, 1]],
        "Squeeze": [[0]],
        "Unsqueeze": [[0]],
        "Slice": [[1], [3], [-1]],
        "Expand": [[2, 1, 1, 1]],
        "Tile": [[1, 2, 1, 1]],
        "Gather": [[0, -1]],
        "GatherElements": [[[[[0, -1]]]]],
    }
    attributes: dict[str, dict[str, Any]] = {"DepthToSpace": {"blocksize": 2}, "Transpose": {"perm": [0, 2, 3, 1]}}
    return g.op(op, x, *map(g.integers, operands.get(op, [])), **attributes.get(op, {}))


@pattern(_SELECTORS, share=4)
def quantized_move(g: Builder) -> list[str]:
    dtype, shape = _start(g), [1, 4, 5, 5]
    first = Quantization(g, dtype, shape)
    second = Quantization(g, quantized_type(g, dtype)) if first.attributes or g.twist("other parameters") else first
    x = first.input(shape)
    moves = "Reshape", "Squeeze", "Unsqueeze", "Slice", "Expand", "Tile", "Gather", "GatherElements", "Flatten"
    others = "Transpose", "DepthToSpace", "MaxPool", "MaxPool", "ReduceMax", "ReduceMin", "ArgMax", "Split"
    op = g.pick("op", *moves, *others, "SpaceToDepth", "GatherND", *["Resize"] * 4)
    if op == "ArgMax":
        return [g.op(op, x, axis=g.pick("axis", None, 1, -1), select_last_index=g.pick("last", None, 1))]
    if op == "Split":
        sizes = g.pick("sizes", [], [g.integers([1, 3])])
        count = 2 if g.opset >= 18 and not any(sizes) else None
        return [second.finish(y) for y in g.ops(op, x, *sizes, outputs=2, axis=1, num_outputs=count)]
    return [second.finish(_move(g, x, shape, op))]


@pattern(_SELECTORS, "QDQPropagationTransformer", since=23, share=4)
def mixed_precision(g: Builder) -> str:
    """Values from the whole range and a scale that is no power of two, so that each type and precision shows."""
    g.exact = True
    dtype = g.pick("quantized type", "uint8", "int8", "int16", "uint16")
    shape, zero = [1, 4, 5, 5], g.constant(0, dtype)

    def scale() -> tuple[str, str]:
        kind = g.vary("scale type", "float", "float16", "bfloat16", *g.since(24, "float8e8m0"), weight=1.5)
        return g.constant(3 / 64, kind), kind

    def quantize(x: str) -> str:
        precision = g.vary("precision", "", "float", "float16", "bfloat16", weight=2)
        return g.op("QuantizeLinear", x, scale()[0], zero, precision=code(precision) if precision else None)

    def dequantize(x: str) -> str:
        (name, kind), real = scale(), g.vary("real type", "float", "float16", "bfloat16", weight=1.5)
        named = kind != real or g.pick("output_dtype", True, False)
        return g.op("DequantizeLinear", x, name, zero, output_dtype=code(real) if named else None)

    codes = g.rng.integers(*limits(dtype), shape)
    steps = g.pick("steps", "d m q", "d m q", "d q", "d m", "m q", "q d q d", "q d m q d", "t q d t", "d t q")
    x = g.given(typed(codes, dtype) if steps[0] == "d" else typed(codes * 0.04, "float"))
    for step in steps.split():
        if step == "m":
            x = _move(g, x, shape, g.pick("op", "Reshape", "Transpose", "Unsqueeze", "Slice", "Gather", "Flatten"))
        else:
            x = {"d": dequantize, "q": quantize, "t": lambda x: g.op("Transpose", x, perm=[0, 1, 3, 2])}[step](x)
    return x


@pattern("QDQPropagationTransformer", share=3)
def propagated_pair(g: Builder) -> str:
    dtype, shape, forward = _start(g), [1, 4, 5, 5], g.pick("forward", True, False)
    if forward:
        x = Quantization(g, g.vary("int32", dtype, "int32"), shape).input(shape)
    else:
        x = g.op("Neg", g.unbounded(shape)) if g.pick("computed", True, False) else g.unbounded(shape)
    x = _move(g, x, shape, g.pick("op", "MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"))
    if g.pick("two moves", True, False):
        x = _move(g, x, shape, g.pick("second op", "Reshape", "Unsqueeze"))
    return x if forward and not g.twist("quantized again") else Quantization(g, dtype, scale=0.5).finish(x)


@pattern(_SELECTORS, share=3)
def quantized_unary(g: Builder) -> str:
    dtype, op = (
        _start(g),
        g.pick("op", "AveragePool", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"),
    )
    pooled = op.endswith("Pool")
    shape = [g.size(), 3, *[5] * g.pick("spatial", 1, 2, 2, 3)] if pooled else g.shape(1, 2, 3)
    x = Quantization(g, dtype, shape).input(shape)
    if pooled:
        return _finish(g, pool(g, op, x, len(shape) - 2), dtype, scale=0.125)
    attributes: dict[str, Any] = {"LeakyRelu": {"alpha": g.pick("alpha", None, 0.5, -2.0)}}.get(op, {})
    if op == "Softmax":
        attributes["axis"] = g.pick("axis", None, 0, -1)
    scale = 0.125 if op == "LeakyRelu" else g.vary("result scale", 2.0**-8, 2.0**-4, 2.0**-10, 0.3)
    return _finish(g, g.op(op, x, **attributes), dtype, shape, scale)


@pattern("QDQLookupFusion", share=3)
def quantized_chain(g: Builder) -> list[str]:
    """Elementwise operators on one quantized tensor, with or without a Q/DQ pair between them."""
    dtype, shape = _start(g), g.shape(0, 1, 2, 3)
    x = y = Quantization(g, dtype, shape).input(shape)
    results = []
    for step in range(g.pick("length", 1, 2, 3)):
        if step and g.pick("pair", True, False):
            parameters = Quantization(g, quantized_type(g, dtype), scale=2.0**-5)
            y = parameters.dequantize(parameters.quantize(y))
        op = g.pick("op", "Sigmoid", "Tanh", "HardSigmoid", "Relu", "Abs", "Neg", "Erf", "Mul", "Add", "Sub", "Div")
        if op == "Div":
            y = g.op(op, y, g.scalar("divisor", 2, 0.0, like=shape))
        elif op in ("Mul", "Add", "Sub"):
            parameters, sizes = Quantization(g, dtype), g.broadcast("operand", [], shape)
            other = g.pick("operand from", lambda _: x, lambda _: x, g.weight, parameters.weight, parameters.input)
            y = g.op(op, *g.pick("order", tuple, reversed)([y, other(sizes)]))
        else:
            y = g.op(op, y)
        results += [y] * g.twist("read on the way")
    return [*results, _finish(g, y, dtype)]


@pattern("QDQGroupPreparation", share=2)
def quantized_mean(g: Builder) -> str:
    dtype, shape = _start(g), [g.size(), 3, *(g.size(empty=False) for _ in range(g.pick("spatial", 1, 2, 2, 3)))]
    image = [g.axis(axis, len(shape)) for axis in range(2, len(shape))]
    axes = g.vary("axes", image, image[::-1], image[1:] or None, [1, *image[1:]], None)
    x = Quantization(g, dtype, shape).input(shape)
    return _finish(g, g.reduce("ReduceMean", x, axes, keepdims=g.vary("keepdims", 1, 0)), dtype, scale=0.125)


@pattern("QDQS8ToU8Transformer", share=3)
def signed_branches(g: Builder) -> list[str]:
    """One int8 tensor with several readers, some behind operators that move it."""
    g.element(*g.since(19, "float16"))
    shape, parameters = [1, 4, 5, 5], Quantization(g, "int8")
    codes = parameters.quantize(g.input(shape)) if g.pick("computed", True, True, False) else g.input(shape, "int8")
    results = []
    for _ in range(g.pick("readers", 2, 3)):
        op = g.pick("move", "", "", "Transpose", "Reshape", "Slice", "MaxPool", "Concat", "Tile", "Neg")
        if op == "Concat":
            y = g.op(op, codes, g.vary("joined with", codes, g.constant(np.full(shape, -7), "int8")), axis=0)
        else:
            y = _move(g, codes, shape, op) if op else codes
        reader = g.pick("reader", "Conv", "Add", "DQ", "none") if op in ("", "Concat", "Neg") else "DQ"
        y = y if reader == "none" else parameters.dequantize(y)
        if reader == "Conv":
            y = _finish(g, g.op("Conv", y, Quantization(g, "int8", zero=0).weight([4, 4, 1, 1])), "int8")
        elif reader == "Add":
            y = _finish(g, g.op("Add", y, Quantization(g, "int8").weight([5])), "int8")
        results.append(y)
    return results


@pattern(_SELECTORS, share=3)
def quantized_join(g: Builder) -> str:
    dtype, shape, op = _start(g), g.shape(1, 2, 3), g.pick("op", "Add", "Mul", "Concat", "Where")

    def operand(sizes: Shape) -> str:
        parameters = Quantization(g, quantized_type(g, dtype), sizes, scale=g.pick("scale of", 0.125, 0.25))
        return g.pick("operand from", parameters.input, parameters.input, parameters.weight)(sizes)

    a = operand(shape)
    if op == "Concat":
        others = [a if g.twist("same operands") else operand(shape) for _ in range(g.pick("others", 0, 1, 2))]
        return _finish(g, g.op(op, a, *others, axis=g.pick("axis", 0, -1)), dtype)
    sizes = shape if (same := g.twist("same operands")) else g.broadcast("operand", shape, shape)
    mask = g.broadcast("condition", shape, shape) if op == "Where" else []
    b, condition = a if same else operand(sizes), [g.input(mask, "bool")] if op == "Where" else []
    return _finish(g, g.op(op, *condition, a, b), dtype, np.broadcast_shapes(*map(tuple, (shape, sizes, mask))))


def _linear_operands(g: Builder, dtype: str, a: Shape, b: Shape, axis: int, biased: bool) -> list[str | None]:
    """Input, weight and bias as a quantizer writes them. `axis` is that of the weight's output channels."""
    x = Quantization(g, g.vary("int32 input", dtype, "int32", weight=0.3), a)
    # Weights near zero: without VNNI, the products of uint8 and large int8 values saturate.
    weight_type = g.vary("int32 weight", quantized_type(g, g.pick("weight type", dtype, "int8")), "int32", weight=0.3)
    zero = 0 if weight_type == "int32" else g.pick("weight zero", 0, 3)  # ONNX allows int32 no other.
    w = Quantization(g, weight_type, b, zero=zero, axis=g.pick("per channel", None, axis))
    operands: list[str | None] = [x.input(a), g.vary("weight at run time", w.weight, w.input)(b)]
    if not biased:
        return [*operands, None]
    size = [b[axis]]
    if g.twist("float bias", 2):
        return [*operands, g.weight(size)]
    per_channel = list(w.scales.shape) == size
    scales = x.scales.max(initial=-1) * (w.scales if per_channel else w.scales.max(initial=-1))
    scales = np.asarray(scales) * g.vary("other bias scale", 1, 16)
    bias = Quantization(g, g.vary("8-bit bias", "int32", "int8"), scale=scales, axis=0 if per_channel else None, zero=0)
    return [*operands, bias.weight(size)]


@pattern(_SELECTORS, "WeightBiasQuantization", share=3)
def quantized_conv(g: Builder) -> str:
    dtype, spatial = _start(g), g.pick("spatial", 1, 2, 2)
    kernel, group = [g.pick("kernel", 1, 2, 3) for _ in range(spatial)], g.vary("groups", 1, 2, 4)
    op = g.vary("operator", "Conv", "ConvTranspose")
    a, b = [g.size(), 4, *[5] * spatial], [4, 4 // group, *kernel]
    operands = _linear_operands(g, dtype, a, b, 0, g.pick("bias", True, False))
    y = g.op(op, *operands, group=group, **(window(g, kernel) if op == "Conv" else {}))
    return y if g.twist("float result") else _finish(g, y, dtype)


@pattern("QLinearConvPoolFusion")
def quantized_conv_pool(g: Builder) -> str:
    dtype, kernel, filters = _start(g), [g.pick("kernel", 1, 2, 3)] * 2, g.size("filters", empty=False)
    image = [g.size(), 3, *(6 + g.size("side", empty=False) for _ in kernel)]
    y = g.op("Conv", *_linear_operands(g, dtype, image, [filters, 3, *kernel], 0, g.pick("bias", True, False)))
    result = Quantization(g, dtype, scale=0.25)
    form = {
        "strides": g.vary("pool strides", [2, 2], [1, 2], None),
        "ceil_mode": g.vary("ceil_mode", None, 1),
        "pads": g.vary("pool pads", None, [0, 0, 1, 1]),
    }
    return result.finish(
        g.op("MaxPool", result.dequantize(result.quantize(y)), kernel_shape=g.vary("pool", [2, 2], [3, 2]), **form)
    )


@pattern(_SELECTORS, "WeightBiasQuantization", share=3)
def quantized_gemm(g: Builder) -> str:
    dtype, (m, k, n) = _start(g), (g.size() for _ in range(3))
    attributes: dict[str, Any] = {name: g.pick(name, None, 1) for name in ("transA", "transB")}
    attributes |= {name: g.vary(name, None, 2.0, -0.5) for name in ("alpha", "beta")}
    a, b = [k, m] if attributes["transA"] else [m, k], [n, k] if attributes["transB"] else [k, n]
    a, rows = gemm_operand(g, a, m, k)
    operands = _linear_operands(g, dtype, a, b, 0 if attributes["transB"] else 1, g.pick("bias", True, False))
    quantized = g.pick("quantized result", True, True, False)
    if not quantized and g.twist("float weight", 2):  # Before a QuantizeLinear it would be rounded, by design.
        operands[1] = g.weight(b)
    y = g.op("Gemm", *operands, **attributes)
    return _finish(g, y, dtype, [*rows, n]) if quantized else y


@pattern(_SELECTORS, share=3)
def quantized_matmul(g: Builder) -> str:
    dtype, batch, m, k, n = _start(g), g.shape(0, 1), g.size(), g.size(), g.size()
    a = [k] if g.twist("vector on the left") else [*batch, m, k]
    b = {"": [k, n], "vector": [k], "batched": [*batch, k, n]}[g.vary("right", "", "vector", "batched", weight=2)]
    y = g.op("MatMul", *_linear_operands(g, dtype, a, b, len(b) - 1, False)[:2])
    if len(b) == 2 and g.twist("then Add"):
        y = g.op("Add", y, Quantization(g, "int32").weight([n]) if g.pick("int32", True, False) else g.weight([n]))
    return _finish(g, y, dtype) if g.pick("quantized result", True, False) else y


@pattern(_SELECTORS, "MatMulNBitsFusion", since=21)
def four_bit_matmul(g: Builder) -> list[str]:
    g.element("float16")
    dtype, block = g.pick("weight type", "int4", "uint4"), g.vary("block", g.pick("block of", 16, 32), 8, 24, 512)
    dtype = g.vary("other weight type", dtype, *g.since(23, "float4e2m1"), *g.since(25, "int2", "uint2"))
    k, n, axis = g.vary("ragged", 64, 40, 7), g.size(), g.vary("block axis", 0, -2, 1)
    blocks = [k, -(-n // block)] if axis == 1 else [-(-k // block), n]
    zero = g.weight(blocks, dtype) if "int" in dtype and g.pick("zero point", True, False) else None
    scale_type = g.vary("scale type", g.dtype, *g.since(23, "float", "float16", "bfloat16"), *g.since(24, "float8e8m0"))
    scale = g.constant(g.values(blocks, positive=True) / 16, scale_type)
    real = None if scale_type == g.dtype else code(g.dtype)
    w = g.op("DequantizeLinear", g.weight([k, n], dtype), scale, zero, axis=axis, block_size=block, output_dtype=real)
    rows = g.shape(1, 2, odd=[0])
    # MatMulNBits rounds each block of its other operand to 8 bits, which leaves these values as they are.
    values = g.rng.integers(-127, 128, [*rows, k])
    values[..., ::8] = 127
    results = [g.op("MatMul", g.given(typed(values / 64, g.dtype)), w) for _ in range(g.vary("shared weight", 1, 2))]
    if g.pick("bias", True, False):
        results[0] = g.op("Add", results[0], g.weight(g.broadcast("bias", [n], [*rows, n])))
    return results
