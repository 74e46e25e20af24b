"""Elementwise operators on NaN, infinities and the limits of the integers."""

import math
from typing import Any

import numpy as np
import pytest

from support.graphs import random
from support.operators import INTEGERS, call
from support.sessions import assert_same


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("size", [1, 7, 32, 45])
def test_erf_keeps_nan(size: int, dtype: str) -> None:
    x = np.resize(np.array([np.nan, np.inf, 0.5, -np.inf, -2], dtype), size)
    assert_same(call("Erf", 13, x).run(), [np.array([math.erf(value) for value in x], dtype)], 1e-3)


@pytest.mark.parametrize("slope_shape", [(), (21,), (2, 1)])
def test_prelu_keeps_infinities(slope_shape: tuple[int, ...]) -> None:
    x = np.resize(np.array([np.inf, -np.inf, np.nan, 3e38, -2], "float32"), (2, 21))
    slope = random(slope_shape, scale=100)
    with np.errstate(over="ignore"):
        assert_same(call("PRelu", 16, x, slope).run(), [np.where(x > 0, x, x * slope)])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division(dtype: str) -> None:
    lowest = np.iinfo(dtype).min
    if lowest:
        x = np.resize(np.array([lowest, 7, -7], dtype), 19)
        assert_same(call("Div", 14, x, np.array(-1, dtype)).run(), [-x])
        assert_same(call("Div", 14, x[:3], np.array([-1, -2, 2], dtype)).run(), [np.array([lowest, -3, -3], dtype)])
    with pytest.raises(Exception, match="division by zero"):
        call("Div", 14, np.ones(3, dtype), np.array([1, 0, 1], dtype)).run()
    assert call("Div", 14, np.ones(0, dtype), np.zeros(1, dtype)).run()[0].shape == (0,)


@pytest.mark.parametrize("base", ["float16", "float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("exponent", INTEGERS)
def test_pow_with_any_integer_exponent(exponent: str, base: str) -> None:
    x, y = np.array([[-2], [3]], base), np.array([0, 1, 2, 5], exponent)
    assert_same(call("Pow", 15, x, y).run(), [np.array([[1, -2, 4, -32], [1, 3, 9, 243]], base)])


def test_an_integer_power_is_exact() -> None:
    x, y = np.array([3, -7, 2**53 + 1, -1, 2, -1]), np.array([39, 21, 1, 2**53 + 1, -1, -3])
    assert_same(call("Pow", 15, x, y).run(), [np.array([3**39, (-7) ** 21, 2**53 + 1, -1, 0, -1])])


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_shrink_keeps_the_digits_of_a_wide_type(dtype: str) -> None:
    x = np.array([123456789, 0, -123456789], dtype)
    assert_same(call("Shrink", 13, x, bias=2.0).run(), [x - 2 * np.sign(x)])


def test_strings_at_the_ends_of_the_range() -> None:
    words = ["5e-324", "1e-400", "-1e400", "1.5"]
    assert_same(call("Cast", 13, np.array(words, object), to=11).run(), [np.array([float(word) for word in words])])
    with pytest.raises(Exception, match="'seven'"):
        call("Cast", 13, np.array(["seven"], object), to=11).run()


@pytest.mark.parametrize(
    ("op_type", "attributes"), [("Mean", {}), ("Max", {}), ("Concat", {"axis": 0}), ("Einsum", {"equation": "i,i,i"})]
)
def test_a_variadic_input_cannot_be_left_out(op_type: str, attributes: dict[str, Any]) -> None:
    with pytest.raises(Exception, match="is not optional"):
        call(op_type, 13, random(2), None, random(2), **attributes).run()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op_type", "function"), [("Log", np.log), ("Sqrt", np.sqrt)])
def test_log_and_sqrt_of_subnormal_numbers(op_type: str, function: Any, dtype: str) -> None:
    info = np.finfo(dtype)
    x = np.resize(np.array([info.tiny / 4, info.smallest_subnormal, -np.inf, np.inf, 0, -1, 2], dtype), 37)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(call(op_type, 13, x).run()[0], function(x), rtol=1e-6)
