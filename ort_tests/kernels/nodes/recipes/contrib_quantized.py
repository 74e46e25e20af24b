"""ORT's own quantized operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..draft import Draft
from ..values import Array, limits
from .contrib_common import contrib, convolved, floats, layout, or_zero, perhaps, sigmoid, window, windows


def _codes(n: Draft, slot: int | str, shape: Any) -> Array:
    info = limits(n.dtype(slot))
    return n.input(slot, shape, int(info.min), int(info.max))


def _zero_point(n: Draft, slot: int, shape: Any = ()) -> Any:
    return _codes(n, slot, shape).astype(float) if n.wants(n.schema.inputs[slot].name, 0.75) else 0


def _operand(n: Draft, slot: int, shape: Any) -> Array:
    """Gives codes, a scale and a zero point in three slots. Returns the numbers that they stand for."""
    return (_codes(n, slot, shape).astype(float) - _zero_point(n, slot + 2)) * n.input(slot + 1, (), 0.01, 0.05)


def _result(n: Draft, slot: int, real: Callable[[], Array], scales: tuple[float, float] = (0.02, 0.1)) -> None:
    """Gives the output's scale and zero point in two slots. The kernel may round a tie either way."""
    scale, zero, info = n.input(slot, (), *scales), _zero_point(n, slot + 1), limits(n.dtype(slot + 1))
    n.expect(lambda *_: np.clip(np.rint(real() / scale) + zero, info.min, info.max))
    n.within(absolute=1)


def _packed(codes: Array, bits: int) -> Array:
    stream = codes.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    return np.packbits(stream.reshape(*codes.shape[:-1], codes.shape[-1] * bits), axis=-1, bitorder="little")


@contrib("QuantizeLinear", "DequantizeLinear")
def quantize(n: Draft) -> None:
    shape = n.shape(1)
    axis, forward = n.pick(None, n.axis(len(shape))), n.op == "QuantizeLinear"
    n.set(axis=axis)
    n.dtype(1, "float32")
    sizes = () if axis is None else [shape[axis]]
    spread = [size if axis is not None and index == axis % len(shape) else 1 for index, size in enumerate(shape)]
    n.input(0, shape, -100, 100)
    n.give(1, 2.0 ** n.array("int8", sizes, -3, 3))
    info = limits(n.input(2, sizes, 0, 0 if n.dtype(2) == "int32" else 5).dtype)

    def reference(x, scale, zero):
        x, scale, zero = x.astype(float), scale.reshape(spread), zero.astype(float).reshape(spread)
        return np.clip(np.rint(x / scale) + zero, info.min, info.max) if forward else (x - zero) * scale

    n.expect(reference)


@contrib("QLinearAdd", "QLinearMul")
def binary(n: Draft) -> None:
    shape = n.shape()
    a, b = _operand(n, 0, n.broadcastable(shape)), _operand(n, 3, n.broadcastable(shape))
    _result(n, 6, lambda: a + b if n.op == "QLinearAdd" else a * b)


@contrib("QLinearLeakyRelu", "QLinearSigmoid")
def activation(n: Draft) -> None:
    x, alpha = _operand(n, 0, n.shape()), n.maybe("alpha", 0.01, 0.5, -1.0)
    _result(n, 3, lambda: sigmoid(x) if n.op == "QLinearSigmoid" else np.where(x < 0, alpha * x, x), (0.004, 0.05))


@contrib("QLookup")
def lookup(n: Draft) -> None:
    _codes(n, 0, n.shape(most=1000))
    _codes(n, 1, [256])
    n.expect(lambda x, table: table[x.astype(np.uint8)])
    n.exact()


@contrib("QLinearSoftmax")
def softmax(n: Draft) -> None:
    x, opset = _operand(n, 0, n.shape(1)), n.pick(11, 13)
    axis = n.maybe("axis", -1, n.axis(x.ndim)) % x.ndim
    n.set(opset=opset)
    axes = (axis,) if opset == 13 else tuple(range(axis, x.ndim))
    _result(n, 3, lambda: np.exp(x) / np.exp(x).sum(axes, keepdims=True), (0.001, 0.01))


@contrib("QLinearWhere")
def where(n: Draft) -> None:
    shape = n.shape()
    condition = n.input(0, n.broadcastable(shape))
    x, y = _operand(n, 1, n.broadcastable(shape)), _operand(n, 4, n.broadcastable(shape))
    _result(n, 7, lambda: np.where(condition, x, y))


@contrib("QLinearConcat")
def concat(n: Draft) -> None:
    shape, parts, kind = list(n.shape(1, most=100)), [], n.type("T8")
    axis, info = n.axis(len(shape)), limits(n.dtype("T8"))
    n.set(axis=axis)
    for slot in range(2, 2 + 3 * n.integer(1, 3), 3):
        shape[axis] = n.size(most=9)
        codes = n.give(slot, n.array(info.dtype, shape, info.min, info.max), kind=kind)
        scale, zero = n.give(slot + 1, n.pick(0.03, 0.05), kind="tensor(float)"), n.give(slot + 2, 3, kind=kind)
        parts.append((codes.astype(float) - zero) * scale)
    _result(n, 0, lambda: np.concatenate(parts, axis))


@contrib("QLinearAveragePool", "QLinearGlobalAveragePool")
def average_pool(n: Draft) -> None:
    sizes, geometry = window(n, n.integer(1, 3))
    last, with_pads = n.maybe("channels_last", 0, 1), n.maybe("count_include_pad", 0, 1)
    shape = (n.size(most=3), n.size(empty=False, most=17), *sizes)
    x = layout(_operand(n, 0, layout(np.empty(shape), last).shape), last, back=True)

    def pooled() -> Array:
        if "Global" in n.op:
            return layout(x.mean(tuple(range(2, x.ndim)), keepdims=True), last)
        return layout(np.nanmean(windows(x, **geometry, fill=0 if with_pads else np.nan), -1), last)

    _result(n, 3, pooled)


@contrib("QLinearConv")
def conv(n: Draft) -> None:
    sizes, geometry = window(n, n.integer(1, 3))
    last, group, channels = n.maybe("channels_last", 0, 1), n.maybe("group", 1, 2, 16), n.integer(1, 3)
    n.dtype("T3", n.dtype("T1"))
    n.dtype("T2", *(["int8"] if n.dtype("T1") == "int8" else []))
    x = layout(
        _operand(n, 0, layout(np.empty((n.size(most=2), group * channels, *sizes)), last).shape), last, back=True
    )
    # Without VNNI, a pair of products of 8 bits by 8 bits saturates.
    codes = n.input(3, (group * n.integer(1, 3), channels, *geometry["kernel"]), -60, 60)
    scales, zero = n.input(4, n.pick((), [len(codes)]), 0.001, 0.004), n.input(5, (), 0, n.pick(0, 3))
    weight = ((codes.astype(float) - zero).T * scales).T
    bias = n.input(8, [len(codes)], -999, 999) * scales * n.inputs[1] if n.chance() else np.zeros(1)
    pools = last and len(sizes) == 2 and n.maybe("max_pool", 0, 1)

    def real() -> Array:
        y = convolved(x, weight, group, geometry) + bias.reshape(-1, *[1] * len(sizes))
        if pools:
            rows, columns = (size // 2 for size in y.shape[2:])
            y = y[..., : 2 * rows, : 2 * columns].reshape(*y.shape[:2], rows, 2, columns, 2).max((3, 5))
        return layout(y, last)

    _result(n, 6, real)


@contrib("QGemm")
def gemm(n: Draft) -> None:
    rows, inner, columns = (n.size(most=33) for _ in range(3))
    flip_a, flip_b, alpha = n.maybe("transA", 0, 1), n.maybe("transB", 0, 1), n.maybe("alpha", 1.0, 0.5)
    n.dtype("TYZ", n.dtype("TA"))
    n.dtype("TB", *(["int8"] if n.dtype("TA") == "int8" else []))
    a = _operand(n, 0, (rows, inner)[:: 1 - 2 * flip_a])
    b, shape = n.input(3, (inner, columns)[:: 1 - 2 * flip_b], -60, 60).astype(float), n.pick((), [columns])
    scale, zero = n.input(4, shape, 0.001, 0.004), n.input(5, shape, 0, 3)
    bias = n.input(6, n.broadcastable((rows, columns)), -999, 999) if n.chance() else 0
    y = alpha * scale * ((a.T if flip_a else a) @ ((b.T if flip_b else b) - zero) + bias * n.inputs[1])
    if n.chance():
        _result(n, 7, lambda: y)
        n.give(8, n.inputs.get(8, 0))
    else:
        n.expect(lambda *_: y)
        n.within(magnitude=1)


@contrib("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def integer_product(n: Draft) -> None:
    batch, (rows, inner, columns) = n.shape(0, 2, most=6), (n.size(most=33) for _ in range(3))
    dynamic, stacked = n.op == "DynamicQuantizeMatMul", n.chance(0.3)
    if dynamic:
        # Whole steps of 1/32 from -4, with both ends among them, are quantized exactly.
        steps = n.array("uint8", (*batch, rows, inner), 0, 255)
        steps.flat[:2] = [255, 0]
        a = n.give("A", (steps - 128.0) / 32).astype(float)
    else:
        n.dtype("T3", "float32")
        n.dtype("T2", *(["int8"] if n.dtype("T1") == "int8" else []))
        a = _codes(n, "A", (*batch, rows, inner)).astype(float) - _zero_point(n, 4)
        a = a * n.input("a_scale", n.pick((), (), (rows, 1)), 0.01, 0.05)
    b = n.input("B", (*(batch if stacked else ()), inner, columns), -60, 60).astype(float)
    shape = n.pick((), (*batch, 1, columns) if stacked and batch else [columns])
    b = b - (n.input("b_zero_point", shape, 0, 3) if n.chance() else 0)
    y = a @ b * n.input("b_scale", shape, 0.001, 0.004) + or_zero(perhaps(n, "bias", columns))
    n.expect(lambda *_: y)
    n.within(magnitude=2)


@contrib("MatMulNBits")
def matmul_nbits(n: Draft) -> None:
    inner, columns, bits = n.size(empty=False), n.size(empty=False, most=33), n.pick(2, 4, 4, 8)
    if n.chance(0.3):  # the tiles span up to 64 columns, and long blocks are summed in parts
        inner, columns = inner + n.pick(0, 256), columns + n.pick(48, 128)
    block, level = n.pick(16, 32, 64, 128, 256), n.maybe("accuracy_level", 0, 1, 4)
    n.set(K=inner, N=columns, bits=bits, block_size=block)
    blocks, groups = -(-inner // block), np.arange(inner) // block
    floats(n, "A", *n.shape(0, 2, most=20), inner)
    codes = n.array("uint8", (columns, blocks, block), 0, 2**bits - 1)
    n.give("B", _packed(codes, bits), kind="tensor(uint8)")
    scales = floats(n, "scales", columns, blocks, limit=2.0**-bits).astype(float)
    zeros, form = n.array("uint8", (columns, blocks), 0, 2**bits - 1), n.pick("none", "packed", "float")
    if form == "none":
        zeros[:] = 2 ** (bits - 1)
    elif form == "packed":
        n.give("zero_points", _packed(zeros, bits), kind="tensor(uint8)")
    else:
        n.give("zero_points", zeros, kind=n.type("A"))
    if n.chance(0.2):
        groups = n.give("g_idx", n.rng.permutation(groups))
    perhaps(n, "bias", columns)
    weight = ((codes.reshape(columns, -1)[:, :inner].astype(float) - zeros[:, groups]) * scales[:, groups]).T
    n.expect(lambda a, *rest: a @ weight + or_zero(rest[-1]))
    # Level 4 rounds A to 8 bits, and Arm's kernels sum float16 in float16.
    terms = np.abs(n.inputs[0].astype(float)) @ np.abs(weight)
    n.within(magnitude=terms + 1, absolute=np.abs(weight).sum(0) * 1.5 / 254 * (level == 4))


@contrib("MatMulBnb4")
def matmul_bnb4(n: Draft) -> None:
    inner, columns, block, flip = n.size(most=65), n.size(most=9), n.pick(16, 32, 64), n.maybe("transB", 1, 0)
    n.set(K=inner, N=columns, block_size=block, quant_type=0)
    floats(n, "A", *n.shape(0, 2, most=20), inner if flip else columns)
    count = inner * columns
    n.input("B", [-(-count // 2)], 0, 255)
    n.input("absmax", [-(-count // block)], 0.1, 1)
    sizes = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])

    def reference(a, b, absmax):
        values = np.concatenate([sizes, -sizes])[np.stack([b >> 4, b & 15], -1).ravel()[:count]]
        weight = (values * absmax[np.arange(count) // block]).reshape(columns, inner)
        return a @ (weight.T if flip else weight)

    n.expect(reference)
    n.within(magnitude=1)


@contrib("MatMulFpQ4")
def matmul_fpq4(n: Draft) -> None:
    inner, columns, kind = n.pick(32, 64), n.integer(1, 9), n.pick(0, 1)
    n.set(blk_quant_type=kind)
    floats(n, "A", n.size(most=9), inner)
    blocks = n.array("uint8", (columns * inner // 32, 20 + kind), 0, 15)
    blocks[:, :4] = np.float32([0.125]).view(np.uint8)  # Each block starts with its scale.
    n.give("B", blocks.ravel())
    n.give("B_shape", [inner, columns])
    n.expect(None)
    n.within(magnitude=1)


@contrib("GatherBlockQuantized")
def gather_blocks(n: Draft) -> None:
    is_bytes = n.dtype("T1", "uint8", "int4", "uint4") == "uint8"
    bits, shape = n.pick(2, 4, 8) if is_bytes else 4, list(n.shape(2, 3, empty=False, most=300))
    gathered, blocked = (0, len(shape) - 1) if is_bytes else (n.axis(len(shape)), n.axis(len(shape)))
    shape[-1] = math.ceil(shape[-1] / 4) * 4 if is_bytes else shape[-1]
    n.set(bits=bits, gather_axis=gathered, quantize_axis=blocked, block_size=16)
    codes, blocks = n.array(n.dtype("T1"), shape, -8, 2**bits - 1), np.arange(shape[blocked]) // 16
    n.give("data", _packed(codes, bits) if is_bytes else codes)
    n.input("indices", n.shape(0, 2, most=9), -shape[gathered], shape[gathered] - 1)
    shape[blocked] = blocks[-1] + 1
    floats(n, "scales", *shape)
    zeros = np.full(shape, 2 ** (bits - 1) * is_bytes)
    if n.chance():
        zeros = n.array(codes.dtype, shape, -8, 2**bits - 1)
        n.give("zero_points", _packed(zeros, bits) if is_bytes else zeros)
    values = codes.astype(float) - zeros.astype(float).take(blocks, blocked)
    n.expect(lambda _, indices, scales, __: (values * scales.take(blocks, blocked)).take(indices, gathered))
