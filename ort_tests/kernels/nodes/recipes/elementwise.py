"""Arithmetic, logic, elementary functions and activations."""

import math

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, is_float, is_integer, limits
from . import broadcasting, recipe, unary

_erf = np.vectorize(math.erf, otypes=[np.float64])
_SOFTPLUS_BODY = known_fault(
    "Softplus",
    "On doubles, Softplus and Mish run by a function body that loses digits below zero and overflows above 709.",
)
_GELU_BODY = known_fault("GeGLU", "On doubles, the tanh form of GeGLU and Gelu has float constants.")


def _multidirectional(n: Draft) -> None:
    """These operators broadcast as NumPy does from revision 7 on, and the variadic ones from revision 8."""
    variadic = n.schema.inputs[-1].option == "Variadic"
    if n.version >= (8 if variadic else 7):
        broadcasting(n)
        return
    shape = n.shape()
    for index in range(n.integer(1, 4) if variadic else 2):
        n.input(index, shape)


recipe("Add", "Sub", "Mul")(_multidirectional)


@recipe("Sum", "Mean")
def total(n: Draft) -> None:
    _multidirectional(n)
    size = sum(np.abs(value.astype(np.float64)) for value in n.inputs.values())
    n.within(magnitude=size)
    n.undefined(size > float(limits(n.dtype()).max), reason="A partial sum may overflow, in an order that is open.")
    n.expect(
        lambda *values: sum(values) / (len(values) if n.op == "Mean" else 1),
        "onnx.reference's Mean does not broadcast.",
    )


@recipe("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Max", "Min")
@recipe("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def exact_binary(n: Draft) -> None:
    _multidirectional(n)
    n.exact()


@recipe("Abs", "Neg", "Not", "BitwiseNot", "Ceil", "Floor", "Round", "Relu", "IsNaN")
def exact_unary(n: Draft) -> None:
    unary(n)
    n.exact()


@recipe("Sign")
def sign(n: Draft) -> None:
    exact_unary(n)
    n.undefined(n.inputs[0] != n.inputs[0], reason="ONNX gives NaN no sign.")


@recipe("IsInf")
def is_inf(n: Draft) -> None:
    exact_unary(n)
    n.maybe("detect_negative", 1, 0)
    n.maybe("detect_positive", 1, 0)


def _divide(n: Draft) -> None:
    _multidirectional(n)
    if is_integer(n.dtype()):
        divisors = n.inputs[1]
        n.give(1, np.where(divisors == 0, np.ones_like(divisors), divisors))


@recipe("Div")
def div(n: Draft) -> None:
    _divide(n)
    if is_integer(n.dtype()):
        n.expect(lambda a, b: (a - np.fmod(a, b)) // b, "onnx.reference overflows at the limits of an integer type.")


@recipe("Mod")
def mod(n: Draft) -> None:
    _divide(n)
    if is_float(n.dtype()) and n.version < 28:
        n.set(fmod=1)
    else:
        n.maybe("fmod", 0, 1)
    n.steady |= {0, 1}


@recipe("Pow")
def power(n: Draft) -> None:
    _multidirectional(n)
    if n.chance(0.3):
        n.give(1, np.full(n.inputs[1].shape, n.pick(0, 0.5, 1, 2, 3)))
    if not is_integer(n.dtype(0)):
        n.expect(lambda x, y: np.power(x, y.astype(np.float64)), "onnx.reference computes in NumPy's common type.")
        return
    x, y = np.broadcast_arrays(n.inputs[0], n.inputs[1])
    with np.errstate(all="ignore"):
        real = np.power(x.astype(np.float64), y.astype(np.float64))
    fits = np.abs(real) < float(limits(x.dtype).max)
    n.undefined(~fits, reason="The power is no number of the output's type.")
    result = np.where(fits, real, 0).astype(x.dtype)
    if is_integer(y.dtype):
        whole = fits & (y > 0)
        result[whole] = [int(a) ** int(b) for a, b in zip(x[whole], y[whole], strict=True)]
    n.expect(lambda *_: result, "NumPy refuses a negative integer exponent.")


@recipe("BitShift")
def bit_shift(n: Draft) -> None:
    shape = n.shape()
    n.input(0, n.broadcastable(shape))
    n.input(1, n.broadcastable(shape), -2, 8 * n.dtype().itemsize + 2, extreme=True)
    n.set(direction=n.pick("LEFT", "RIGHT"))


recipe("Sqrt", "Reciprocal", "Exp", "Expm1", "Log", "Log1p", "Sinh", "Cosh", "Asinh", "Acosh", "Tanh")(unary)
recipe("Sin", "Cos", "Tan", "Atan", "Softsign")(unary)


@recipe("Asin", "Acos", "Atanh")
def of_the_unit_interval(n: Draft) -> None:
    n.input(0, n.shape(), -1.1, 1.1, extreme=True)


@recipe("Erf")
def erf(n: Draft) -> None:
    unary(n)
    n.expect(_erf, "onnx.reference rounds to float.")


@recipe("Sigmoid")
def sigmoid(n: Draft) -> None:
    unary(n)
    n.within(magnitude=0.5)  # MLAS adds an odd function to 1/2.


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


@recipe("Softplus", "Mish")
def softplus(n: Draft) -> None:
    unary(n)
    n.expect(_softplus if n.op == "Softplus" else lambda x: x * np.tanh(_softplus(x)), "onnx.reference overflows.")
    if n.dtype() == np.float64:
        n.known(_SOFTPLUS_BODY)


@recipe("Elu", "Celu", "Selu")
def exponential_linear(n: Draft) -> None:
    unary(n)
    alpha = n.maybe("alpha", 1.0, 0.25, 3.0)
    gamma = n.maybe("gamma", 1.0, 0.5, 2.0)
    n.within(magnitude=2 * alpha * gamma)  # The definition subtracts 1 from an exponential.


@recipe("LeakyRelu", "ThresholdedRelu")
def leaky(n: Draft) -> None:
    unary(n)
    n.maybe("alpha", 0.125, 0.0, -0.5, 1.0, 2.5)
    n.steady.add(0)


@recipe("HardSigmoid", "HardSwish")
def hard(n: Draft) -> None:
    unary(n)
    n.maybe("alpha", 0.25, -1.0, 3.0)
    n.maybe("beta", 0.5, 0.0, -0.25)
    n.within(magnitude=0.5)


@recipe("Shrink")
def shrink(n: Draft) -> None:
    x = n.input(0, n.shape())
    n.maybe("lambd", 0.5, 0.0, 1.0, 2.5)
    bias = n.maybe("bias", 0.0, 1.0, 1.5, -2.0)
    n.steady.add(0)
    if is_integer(x.dtype):
        real = x.astype(np.float64)
        result = real - np.sign(real) * bias
        n.undefined(
            (np.abs(real) >= 2**52) | (result < limits(x.dtype).min) | (result > limits(x.dtype).max),
            reason="ONNX does not say in which type an integer meets the float bias.",
        )


@recipe("Gelu", "GeGLU", "Swish", "SwiGLU")
def gated(n: Draft) -> None:
    shape = n.shape()
    factors = [n.input(index, shape).astype(np.float64) for index in range(len(n.schema.inputs))]
    tanh = n.maybe("approximate", "none", "tanh") == "tanh"
    if tanh and n.dtype() == np.float64:
        n.known(_GELU_BODY)
    elif not tanh and n.has("approximate"):
        n.expect(lambda x, b=1: x / 2 * (1 + _erf(x / 2**0.5)) * b, "onnx.reference rounds its Erf to float.")
    n.maybe("alpha", 1.0, 1.702, 0.0, -2.0)
    with np.errstate(all="ignore"):
        n.within(magnitude=np.abs(np.prod(factors, 0)) / 2)  # The gate is 1/2 plus an odd function.
    if len(factors) == 2:
        n.undefined(
            np.isinf(factors[1]) & (np.abs(factors[0]) > 3), reason="A gate may round to zero beside an infinity."
        )


@recipe("PRelu")
def prelu(n: Draft) -> None:
    shape = n.shape()
    n.input(0, shape)
    n.input(1, n.broadcastable(shape) if n.version >= 7 else shape)
    n.expect(lambda x, slope: np.where(x > 0, x, x * slope), "onnx.reference takes a vector for one slope a channel.")


@recipe("Clip")
def clip(n: Draft) -> None:
    x = n.input(0, n.shape())
    info = limits(np.dtype(np.float32) if n.version < 11 else x.dtype)
    ends = [info.min, info.max]
    for index, name in enumerate(["min", "max"]):
        if n.chance(0.7):
            ends[index] = n.array(x.dtype, (), finite=True) if n.version >= 11 else np.float32(index + n.pick(-1, 0))
            n.argument(name, ends[index])
    n.exact()
    n.expect(
        lambda x, *_: np.minimum(np.maximum(x, ends[0]), ends[1]),
        "A limit that is left out is the type's lowest or highest finite value; onnx.reference has none.",
    )


@recipe("Dropout")
def dropout(n: Draft) -> None:
    n.input(0, n.shape())
    n.set(is_test=1)
    ratio = n.pick(0, 0.25)
    if n.chance():
        n.argument("ratio", ratio)
    if n.wants("training_mode"):
        n.give("training_mode", 1 in n.inputs and ratio == 0 and n.chance())
    n.exact()
    n.expect(lambda x, *_: (x, np.ones(x.shape, bool)), "onnx.reference lacks the early revisions.")
    if n.version < 12:
        n.undefined(reason="Before revision 12, ONNX does not say what the mask holds outside of training.", output=1)
