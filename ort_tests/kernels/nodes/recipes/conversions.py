"""Casts, quantization and packing."""

import math

import ml_dtypes
import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from ..draft import Draft
from ..faults import known_fault
from ..schemas import dtype_of
from ..values import Array, is_float, is_integer, limits
from . import recipe

_NUMERALS = ["0", "7", "-3", "100", "+12"]
_REALS = ["2.5", "-0.125", "1e-5", "1E8", "INF", "+inf", "-INF", "NaN", "1e400", "1e-400", "5e-324"]
_ROUND_MODE = known_fault("CastLike", "It ignores `round_mode`.")
_NEAR_LIMIT = known_fault(
    "QuantizeLinear", "Without saturation, values from 480 to 496 become 448 and not NaN as float8e4m3fn. So in Cast."
)


def _mark_near_limit(n: Draft, target: np.dtype, real: Array) -> None:
    saturates = n.attributes.get("saturate", 1)
    if target == ml_dtypes.float8_e4m3fn and not saturates and np.any((np.abs(real) >= 480) & (np.abs(real) < 496)):
        n.known(_NEAR_LIMIT)


def _cast(n: Draft, x: Array) -> Array:
    node = helper.make_node("Cast", ["x"], ["y"], **n.attributes | {"to": n.element_type("T2")})
    y = np.array(ReferenceEvaluator(node).run(None, {"x": x})[0])
    if y.dtype == ml_dtypes.float8_e8m0fnu and not n.attributes.get("saturate", 1):
        y[x.astype(np.float64) < 2.0**-127] = np.nan
    elif y.dtype == ml_dtypes.float8_e8m0fnu:
        y[x.astype(np.float64) == np.inf] = limits(y.dtype).max
    return y


@recipe("Cast", "CastLike")
def cast(n: Draft) -> None:
    source, target = n.dtype(0), n.dtype("T2")
    shape = n.shape()
    if source.kind == "O":
        words = _NUMERALS + (_REALS if is_float(target) else [])
        x = n.give(0, np.array(n.random.choices(words, k=math.prod(shape)), object).reshape(shape))
    else:
        x = n.input(0, shape, *n.pick((None, None), (None, None), (-300, 300)))
    if n.op == "CastLike":
        n.input(1, n.shape(0, 1))
    else:
        n.set(to=n.element_type("T2") if n.version >= 6 else n.type("T2")[7:-1].upper())
    n.maybe("saturate", 1, 0)
    n.maybe("round_mode", "up", "down", "nearest")
    n.exact()
    if source.kind == "O" and target.kind != "O":
        real = np.array([float(word) for word in x.flat]).reshape(shape)
        if target.kind == "b" or target == ml_dtypes.float8_e8m0fnu:
            n.expect(
                lambda *_: _cast(n, real), 'A string is read as a number first; onnx.reference takes "0" for true.'
            )
    elif target.kind == "O":
        n.undefined(not is_integer(source) and source.kind != "O", reason="ONNX does not say how many digits to write.")
        return
    else:
        real = x.astype(np.float64)
        if n.op == "CastLike" or target == ml_dtypes.float8_e8m0fnu:
            why = "onnx.reference lacks round_mode in CastLike, and ONNX's table for tiny values and inf as float8e8m0."
            n.expect(lambda x, *_: _cast(n, x), why)
    _mark_near_limit(n, target, real)
    if is_integer(target) and not is_integer(source):
        info = limits(target)
        inside = (real > int(info.min) - 1) & (real < int(info.max) + 1)
        n.undefined(~inside, reason="A float outside an integer type's range has no defined result.")
    if target == ml_dtypes.float8_e8m0fnu:
        n.undefined(np.signbit(real), reason="A negative value has no defined float8e8m0.")
        if n.op == "CastLike" and n.attributes.get("round_mode", "up") != "up":
            n.known(_ROUND_MODE)


def _layout(n: Draft) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Sets the granularity. Returns the shapes of the data and of its parameters."""
    kind = n.pick("tensor", *["axis"] * n.has("axis"), *["block"] * n.has("block_size"))
    shape = n.shape(0 if kind == "tensor" else 1, most=600)
    if kind == "tensor":
        return shape, n.pick((), (), (1,))
    axis = n.axis(len(shape))
    n.set(axis=axis)
    if kind == "axis":
        return shape, (shape[axis],)
    block = n.pick(1, 2, 3, 16, 32)
    n.set(block_size=block)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    return shape, tuple(blocks)


def _spread(n: Draft, parameter: Array | None, x: Array) -> Array:
    if parameter is None:
        return np.zeros(())
    parameter = parameter.astype(np.float64)
    if "axis" not in n.attributes:
        return parameter.reshape(())
    axis = n.attributes["axis"] % x.ndim
    if "block_size" in n.attributes:
        return parameter.take(np.arange(x.shape[axis]) // n.attributes["block_size"], axis)
    return parameter.reshape([-1 if each == axis else 1 for each in range(x.ndim)] if parameter.size else x.shape)


def _zero_point(n: Draft, shape: tuple[int, ...]) -> None:
    dtype = n.dtype(2)
    if is_integer(dtype) and dtype != np.int32:
        n.input(2, shape, limits(dtype).min, limits(dtype).max)
    else:
        n.give(2, np.zeros(shape))


@recipe("QuantizeLinear")
def quantize(n: Draft) -> None:
    shape, parameters = _layout(n)
    x = n.input(0, shape, *n.pick((None, None), (-300, 300)))
    # With a power of two the quotient is exact in every precision, so ties are judged too.
    n.give(1, 2.0 ** n.array("int64", parameters, 0 if is_integer(n.dtype(1)) else -3, 2))
    if n.chance(0.7):
        _zero_point(n, parameters)
    elif n.wants("output_dtype"):
        n.set(output_dtype=n.element_type(2))
    target = n.dtype(2) if 2 in n.inputs or "output_dtype" in n.attributes else np.dtype(np.uint8)
    saturate = n.maybe("saturate", 1, 0) or not target.name.startswith("float8")

    def reference(x: Array, scale: Array, zero_point: Array | None) -> Array:
        quotient = x.astype(np.float64) / _spread(n, scale, x)
        if is_integer(target):
            quotient = np.rint(quotient) + _spread(n, zero_point, x)
        high, low = float(limits(target).max), float(limits(target).min)
        return np.asarray(np.clip(quotient, low, high) if saturate else quotient).astype(target)

    n.exact()
    n.expect(reference, "onnx.reference converts to int32 before it saturates.")
    real = x.astype(np.float64)
    _mark_near_limit(n, target, real / _spread(n, n.inputs[1], x))
    if not target.name.startswith("float8"):
        n.undefined(np.isnan(real), reason="NaN has no code in this type.")


@recipe("DequantizeLinear")
def dequantize(n: Draft) -> None:
    shape, parameters = _layout(n)
    info = limits(n.dtype(0))
    n.input(0, shape, *((info.min, info.max) if is_integer(n.dtype(0)) and n.dtype(0) != np.int32 else ()))
    n.input(1, parameters, 0.01, 3)
    if n.chance(0.7):
        _zero_point(n, parameters)
    if n.wants("output_dtype", 1 if n.dtype(1).itemsize == 1 else 0.3):
        n.set(output_dtype=n.element_type("T3"))
    n.expect(
        lambda x, scale, zero_point: (x.astype(np.float64) - _spread(n, zero_point, x)) * _spread(n, scale, x),
        "onnx.reference lacks the early revisions.",
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(n: Draft) -> None:
    n.input(0, n.shape(empty=False), *n.pick((-3, 5), (0, 0), (1, 2), (-2, -1), (-1e30, 1e30)))
    n.widens = False
    n.within(absolute=1, output=0)  # A quotient near a tie may round either way.


@recipe("BitCast")
def bit_cast(n: Draft) -> None:
    def bits(dtype: np.dtype) -> int:
        return int(limits(dtype).bits) if is_float(dtype) or is_integer(dtype) else 8 * dtype.itemsize

    x = n.input(0, n.shape())
    alike = [each for each in map(dtype_of, n.schema.outputs[0].types) if bits(each) == bits(x.dtype)]
    target = n.dtype("T2", *[each for each in alike if each.kind != "b" or x.dtype.kind == "b"])
    n.set(to=n.element_type("T2"))
    n.exact()
    n.expect(lambda x: x.view(target), "onnx.reference lacks the narrow types.")


@recipe("Pack", "Unpack")
def pack(n: Draft) -> None:
    shape = list(n.shape(1, 3, most=200))
    axis = n.maybe("axis", -1, n.axis(len(shape)))
    bits = n.integer(1, 8)
    n.set(bits=bits)
    if n.op == "Pack":
        n.maybe("output_type", 2, 12)
        n.input(0, shape, 0, 2**bits - 1)
        return
    n.give(1, shape[axis])
    shape[axis] = -(-shape[axis] * bits // (8 * n.dtype(0).itemsize))
    n.input(0, shape, 0, limits(n.dtype(0)).max)


@recipe("DequantizePacked")
def dequantize_packed(n: Draft) -> None:
    name, elements, size = n.pick(("q4_0", 32, 18), ("q5_1", 32, 24), ("q8_0", 32, 34), ("q4_k", 256, 144))
    rows, blocks = n.integer(1, 3), n.integer(1, 2)
    n.input(0, [rows * blocks * size], 0, 0x3F)  # Any two such bytes are a small float16 scale.
    n.set(format=f"gguf:{name}", shape=[rows, blocks * elements], output_dtype=n.pick(1, 10, 11, 16))
    n.within(ulps=0)
