"""Kernels that choose between two values, in loops that use vectors."""

import itertools
import math

import numpy as np
import pytest

from support.graphs import random
from support.operators import call

SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -1e-42, 3e38, -3e38, 88, -88, 200, -200], np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_where_keeps_the_bits_of_what_it_chooses(dtype):
    x, y = np.tile(SPECIAL, 2).astype(dtype), random(2 * len(SPECIAL), dtype)
    condition = np.arange(len(x)) < len(SPECIAL)
    for operands in (condition, x, y), (~condition, y, x):
        assert call("Where", 16, *operands).run()[0].tobytes() == np.where(*operands).tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "object"])
def test_where_broadcasts_all_three_inputs(dtype):
    forms = [(), (2, 3, 17), (2, 1, 17), (3, 1), (2, 3, 1), (1, 1, 1, 17)]
    for shapes in [*itertools.product(forms, repeat=3), ((0, 3), (3,), ()), ((1,), (2, 0), (2, 1))]:
        condition, x, y = (np.random.default_rng(i).integers(0, 99, shape) for i, shape in enumerate(shapes))
        x, y = (np.asarray(value).astype(str if dtype == "object" else dtype).astype(dtype) for value in (x, y))
        expected = np.where(condition % 2 == 0, x, y)
        np.testing.assert_array_equal(call("Where", 16, condition % 2 == 0, x, y).run()[0], expected, strict=True)


@pytest.mark.parametrize(
    ("op_type", "attributes", "function"),
    [
        ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, 0.25 * x, x)),
        ("LeakyRelu", {"alpha": -1.0}, np.abs),
        ("LeakyRelu", {"alpha": 0.0}, lambda x: np.where(x < 0, 0 * x, x)),
        ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
        ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
        ("Selu", {"alpha": 2.0, "gamma": 0.5}, lambda x: np.where(x < 0, np.expm1(x), x / 2)),
        ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ],
)
def test_activations_with_two_branches(op_type, attributes, function):
    x = np.concatenate([SPECIAL, random(1100, scale=10), SPECIAL])
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
    floor = 1e-37 if op_type in ("Softplus", "LeakyRelu") else 3e-7
    np.testing.assert_allclose(call(op_type, 21, x, **attributes).run()[0], expected, rtol=1e-6, atol=floor)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_squares_and_cubes(dtype):
    x = random(67, "int8").astype(dtype)
    for power in 2, 3:
        np.testing.assert_array_equal(call("Pow", 15, x, np.float32(power)).run()[0], np.prod([x] * power, 0))


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("width", [2, 3, 4, 7, 31, 64, 131])
def test_extremes_of_rows_and_columns_of_any_width(op_type, width):
    x = np.rint(random((40, 9, width), scale=4))
    x[3, :, 1], x[5, 2, [0, -1]], x[7, 4, :2], x[8, [1, 6], -1] = np.nan, np.nan, [np.inf, -np.inf], np.nan
    function = getattr(np, op_type.lower().removeprefix("reduce"))
    for axis in 1, 2:
        where = {"axis": axis} if op_type.startswith("Arg") else {"axes": [axis]}
        np.testing.assert_array_equal(call(op_type, 13, x, keepdims=0, **where).run()[0], function(x, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_the_first_extreme_of_a_long_column(op_type, dtype):
    x = np.rint(random((2, 300, 5), dtype, scale=2))
    x[0, 0, 0] = x[0, -1, 1] = x[0, [7, 8, 99], 2] = np.nan
    x[0, 5:9, 3], x[0, :, 4] = [np.inf, -np.inf, np.inf, -np.inf], np.arange(300)
    expected = getattr(np, op_type.lower())(x, 1)
    np.testing.assert_array_equal(call(op_type, 13, x, keepdims=0, axis=1).run()[0], expected)


def test_int32_quotients_and_remainders_are_exact():
    extremes = np.array([-(2**31), 1 - 2**31, -46341, -2, 1, 3, 46341, 2**31 - 2, 2**31 - 1], np.int32)
    x, y = np.concatenate([extremes, random(99, "int32")])[:, None], np.concatenate([extremes, random(9, "int16")])
    remainders = np.fmod(x.astype(np.int64), y)
    np.testing.assert_array_equal(call("Div", 14, x, y).run()[0], (x - remainders) // y)
    np.testing.assert_array_equal(call("Mod", 13, x, y, fmod=1).run()[0], remainders)
    np.testing.assert_array_equal(call("Mod", 13, x, y).run()[0], x.astype(np.int64) % y)


@pytest.mark.parametrize("threads", [1, 3])
def test_int32_division_broadcasts_either_side(threads):
    many, one = random(70001, "int32") | 1, np.int32(-7)
    for x, y in (many, one), (np.int32(2**31 - 1), many), (one, one), (many[:5, None], many[:300]):
        np.testing.assert_array_equal(call("Mod", 13, x, y).run(intra_op_num_threads=threads)[0], x % y)
        np.testing.assert_array_equal(call("Div", 14, x, y).run(intra_op_num_threads=threads)[0], np.trunc(x / y))


@pytest.mark.parametrize("op_type", ["Floor", "Ceil", "Round", "Log"])
def test_roundings_and_logarithms_of_any_float(op_type):
    x = np.concatenate([SPECIAL, random(999, "uint32").view(np.float32), np.arange(-9, 9, 0.25, np.float32)])
    with np.errstate(all="ignore"):
        expected = getattr(np, op_type.lower())(x.astype(np.float64))
    np.testing.assert_allclose(call(op_type, 13, x).run()[0], expected, rtol=2**-23 if op_type == "Log" else 0)


@pytest.mark.parametrize("dtype", ["bool", "float32", "int64"])
@pytest.mark.parametrize("density", [0, 0.1, 0.9, 1])
def test_non_zero_of_any_rank_and_density(density, dtype):
    for shape in (1,), (37,), (5, 1), (2, 3, 1, 17), (0, 3), (3, 0), (2, 0, 2):
        x = (np.random.default_rng(0).random(shape) < density).astype(dtype)
        np.testing.assert_array_equal(call("NonZero", 13, x).run()[0], np.array(np.nonzero(x)), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_and_crops_on_any_axes(mode, dtype):
    x = random((3, 4, 5), dtype)
    for sides in itertools.product([(0, 0), (1, 2), (-1, 1), (-1, -1), (0, 11)], repeat=3):
        pads = np.array(sides)
        kept = x[tuple(slice(-min(before, 0), min(after, 0) or None) for before, after in sides)]
        expected = np.pad(kept, np.maximum(pads, 0), mode)
        np.testing.assert_array_equal(call("Pad", 19, x, pads.T.ravel(), mode=mode).run()[0], expected)


def test_gelu_with_and_without_a_bias():
    x = np.concatenate([SPECIAL, np.linspace(-7, 7, 5001, dtype=np.float32)])
    with np.errstate(invalid="ignore"):
        expected = x * np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    finite = np.isfinite(expected)
    for node in call("Gelu", 20, x), call("BiasGelu", 20, np.zeros_like(x), x, domain="com.microsoft"):
        (y,) = node.run()
        np.testing.assert_array_equal(y[~finite], expected[~finite])
        assert (np.abs(y[finite] - expected[finite]) <= 2.0**-22 * np.abs(x[finite]) + 1e-45).all()


@pytest.mark.parametrize("size", [1, 15, 16, 17, 4099])
def test_erf(size):
    x = np.concatenate([[np.nan, np.inf, -np.inf, -0.0, 1e-30, 1e30], np.linspace(-5, 5, size)]).astype(np.float32)
    (y,) = call("Erf", 13, x).run()
    np.testing.assert_allclose(y, [math.erf(value) for value in x], rtol=3e-7)
    assert np.signbit(y[3])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(2, 16, 4, 300), (1, 1, 16), (3, 256, 17), (1, 257, 17), (2, 3, 15)], ids=str)
def test_softmax_down_columns(shape, threads):
    x = random(shape, scale=8)
    columns = x.reshape(shape[0], shape[1], -1)
    columns[0, -1, :6] = np.nan, np.inf, -np.inf, 3e38, -3e38, 200
    columns[0, 0, 6] = np.nan
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    (y,) = call("Softmax", 13, x, axis=1).run(intra_op_num_threads=threads)
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("limit", [2**23, 2**25])
def test_int32_division_of_dividends_that_a_float_holds(limit):
    y = np.geomspace(1, limit - 1, 3000).astype(np.int32) * np.int32([[1], [-1]])
    multiples = (limit - 1) // abs(y) * abs(y)
    for x in multiples, multiples - 1, 1 - multiples, np.full_like(y, -limit):
        np.testing.assert_array_equal(call("Div", 14, x, y).run()[0], (x - np.fmod(x, y)) // y)
        np.testing.assert_array_equal(call("Mod", 13, x, y).run()[0], x % y)


@pytest.mark.parametrize("size", [0, 1, 15, 67])
def test_a_cast_to_int32_rounds_towards_zero(size):
    x = np.concatenate([random(size, scale=3), [-(2.0**31), 2.0**31 - 128][:size]]).astype(np.float32)
    np.testing.assert_array_equal(call("Cast", 13, x, to=6).run()[0], np.trunc(x).astype(np.int32), strict=True)
