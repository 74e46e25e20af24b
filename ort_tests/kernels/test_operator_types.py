"""Element types that ONNX has long allowed on an operator, and that its CPU kernel lacked."""

import itertools
import math
from typing import Any

import ml_dtypes
import numpy as np
import pytest

from support.graphs import Array, parse, random
from support.operators import INTEGERS, call
from support.sessions import assert_same, assert_valid


def assert_compares_and_selects(dtype: str, opset: int) -> None:
    a, b, c = random((3, 70), dtype), random(70, dtype, seed=1), random((3, 1), dtype, seed=2)
    assert_same(call("Max", opset, a, b, c).run(), [np.maximum(np.maximum(a, b), c)])
    assert_same(call("Min", opset, a, b, c).run(), [np.minimum(np.minimum(a, b), c)])
    assert_same(call("Where", opset, a > b, b, c).run(), [np.where(a > b, b, c)])
    for largest, k in itertools.product((0, 1), (1, 3, 60)):
        order = np.argsort(-a.astype(object) if largest else a, kind="stable")[:, :k]
        actual = call("TopK", opset, a, [k], outputs=2, largest=largest).run()
        assert_same(actual, [np.take_along_axis(a, order, 1), order])


@pytest.mark.parametrize("opset", [12, 13, 21])
@pytest.mark.parametrize("dtype", INTEGERS[2:])
def test_integers_of_16_bits_and_more(dtype: str, opset: int) -> None:
    assert_compares_and_selects(dtype, opset)


@pytest.mark.parametrize("opset", [12, 13, 21])
@pytest.mark.parametrize("dtype", INTEGERS[:2])
def test_integers_of_8_bits(dtype: str, opset: int) -> None:
    assert_compares_and_selects(dtype, opset)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_reduce_sum_of_unsigned_integers(axes: list[int], dtype: str) -> None:
    x = random((3, 4, 5), dtype)
    expected = [x.sum(tuple(axes), dtype, keepdims=True)]
    for reduction in *(call("ReduceSum", opset, x, axes=axes) for opset in (10, 12)), call("ReduceSum", 13, x, axes):
        assert_same(reduction.run(), expected)


@pytest.mark.parametrize("exponent", ["uint32", "uint64"])
@pytest.mark.parametrize("base", ["int32", "int64", "float32", "float64"])
def test_pow_with_an_unsigned_exponent(base: str, exponent: str) -> None:
    actual = call("Pow", 15, np.array([-2, 3, 0], base), np.array([5, 0, 2], exponent)).run()
    assert_same(actual, [np.array([-32, 1, 0], base)])


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32", "uint64", "int8", "uint8", "bool"])
def test_copied_types(dtype: str) -> None:
    x = random((2, 4, 5), "int8") > 0 if dtype == "bool" else random((2, 4, 5), dtype)
    assert_same(call("SplitToSequence", 11, x, [1, 3], axis=1).run()[0], np.split(x, [1], 1))
    for opset, mode in (13, "constant"), (18, "reflect"), (19, "wrap"), (21, "edge"):
        value = {"constant_values": x[0, 0, 0]} if mode == "constant" else {}
        actual = call("Pad", opset, x, [0, 1, 2, 1, 0, 3], x[0, 0, 0], mode=mode).run()
        assert_same(actual, [np.pad(x, [(0, 1), (1, 0), (2, 3)], mode, **value)])
    if x.itemsize != 2:
        assert_same(call("Trilu", 14, x, 1).run(), [np.triu(x, 1)])
        assert_same(call("Trilu", 14, x, upper=0).run(), [np.tril(x)])


def test_trilu_keeps_bits_that_would_be_a_nan() -> None:
    x = np.array([[0x7F800001, -1], [5, -0x7FFFFF]], np.int32)
    assert_same(call("Trilu", 14, x).run(), [np.triu(x)])


def test_bfloat16_is_copied() -> None:
    x = random((2, 3)).astype(ml_dtypes.bfloat16)
    assert_same(call("Pad", 13, x, [0, 1, 0, 0], x[0, 0]).run(), [np.pad(x, [(0, 0), (1, 0)], constant_values=x[0, 0])])
    assert_same(call("SplitToSequence", 24, x).run()[0], [x[:1], x[1:]])


@pytest.mark.parametrize("opset", [9, 13, 22, 28])
def test_double_types(opset: int) -> None:
    x = np.concatenate([random(37, "float64", 3), [0, 1e9, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        assert_same(call("Cos", opset, x).run(), [np.cos(x)], 1e-14)
        assert_same(call("Erf", opset, x).run(), [np.vectorize(math.erf)(x)], 1e-14)
        if opset >= 28:
            assert_same(call("Celu", opset, x, alpha=2.0).run(), [np.where(x > 0, x, 2 * np.expm1(x / 2))], 1e-14)


@pytest.mark.parametrize("opset", [13, 20])
def test_gelu_in_double_survives_the_optimizer(opset: int) -> None:
    graph = """g (double[2, 3, 4] x) => (double[2, 3, 4] y) {
        shifted = Add (x, bias)
        scaled = Div (shifted, root)
        erf = Erf (scaled)
        sum = Add (erf, one)
        product = Mul (shifted, sum)
        y = Mul (product, half)
    }"""
    model = parse(graph, opset, bias=random(4, "float64"), root=np.sqrt(2), one=np.float64(1), half=np.float64(0.5))
    assert_valid(model, {"x": random((2, 3, 4), "float64")}, tolerance=1e-7)


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)))
def test_fused_matmul_in_double(flags: tuple[int, ...]) -> None:
    def stored(x: Any, transposed: int, batch_transposed: int) -> Any:
        x = x.swapaxes(-1, -2) if transposed else x
        return np.moveaxis(x, -2, 0) if batch_transposed else x

    a, b = random((2, 3, 4, 5), "float64"), random((2, 3, 5, 6), "float64", seed=1)
    attributes = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags, strict=True))
    inputs = stored(a, *flags[:2]), stored(b, *flags[2:])
    actual = call("FusedMatMul", 21, *inputs, domain="com.microsoft", alpha=0.5, **attributes).run()
    assert_same(actual, [0.5 * a @ b], 1e-13)


@pytest.mark.parametrize(("left", "right"), [((5,), (2, 5, 3)), ((2, 4, 5), (5,)), ((2, 0), (0, 3)), ((0, 2), (2, 3))])
@pytest.mark.parametrize("transposed", [0, 1])
def test_fused_matmul_in_double_of_odd_shapes(left: Any, right: Any, transposed: int) -> None:
    a, b = random(left, "float64"), random(right, "float64", seed=1)
    stored = a.swapaxes(-1, -2) if transposed and a.ndim > 1 else a
    assert_same(call("FusedMatMul", 21, stored, b, domain="com.microsoft", transA=transposed).run(), [a @ b], 1e-13)


BYTE_PAIRS = list(itertools.product(["uint8", "int8"], repeat=2))
each_convolution = pytest.mark.parametrize(
    ("x_shape", "w_shape", "attributes"),
    [
        ((2, 6, 5, 7), (4, 3, 3, 2), {"group": 2, "pads": [1, 0, 2, 1], "strides": [1, 2]}),
        ((1, 40, 3, 3), (4, 40, 1, 1), {}),
        ((1, 2, 9), (4, 2, 3), {"dilations": [2], "pads": [2, 2]}),
    ],
)


def assert_convolves(x: Array, w: Array, w_zeros: list[Any], attributes: dict[str, Any]) -> None:
    for x_zero, w_zero in itertools.product([None, x.flat[0]], w_zeros):
        real_x = x.astype(np.float64) - (0 if x_zero is None else x_zero)
        real_w = (w.astype(np.float64).T - (0 if w_zero is None else w_zero)).T
        [expected] = call("Conv", 21, real_x, real_w, **attributes).reference()
        assert_same(call("ConvInteger", 21, x, w, x_zero, w_zero, **attributes).run(), [expected.astype(np.int32)])


@pytest.mark.parametrize(("x_type", "w_type"), BYTE_PAIRS)
@each_convolution
def test_conv_integer(x_shape: Any, w_shape: Any, attributes: dict[str, Any], x_type: str, w_type: str) -> None:
    w = random(w_shape, w_type, seed=1)
    assert_convolves(random(x_shape, x_type), w, [None, w.flat[0]], attributes)


@each_convolution
def test_conv_integer_with_a_zero_point_for_each_filter(x_shape: Any, w_shape: Any, attributes: dict[str, Any]) -> None:
    w = random(w_shape, "uint8", seed=1)
    assert_convolves(random(x_shape, "uint8"), w, [w.flatten()[:4]], attributes)


@pytest.mark.parametrize(("x_type", "w_type"), BYTE_PAIRS[1:])
@each_convolution
def test_signed_conv_integer_with_a_zero_point_for_each_filter(
    x_shape: Any, w_shape: Any, attributes: dict[str, Any], x_type: str, w_type: str
) -> None:
    w = random(w_shape, w_type, seed=1)
    assert_convolves(random(x_shape, x_type), w, [w.flatten()[:4]], attributes)


def test_conv_integer_refuses_a_wrong_number_of_zero_points() -> None:
    x, w = random((1, 2, 3, 3), "int8"), random((4, 2, 1, 1), "int8")
    with pytest.raises(Exception, match="w_zero_point"):
        call("ConvInteger", 21, x, w, None, np.zeros(3, np.int8)).run()
