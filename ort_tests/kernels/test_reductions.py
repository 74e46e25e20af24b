"""Reductions without axes, of infinities and of large integers, and the order that TopK sorts by."""

import math
from typing import Any

import numpy as np
import pytest

from support.graphs import random
from support.operators import call
from support.sessions import assert_same

OF_ONE_VALUE: dict[str, Any] = {
    **dict.fromkeys(["Sum", "Mean", "Max", "Min", "Prod", "LogSumExp"], np.positive),
    **{"L1": np.abs, "L2": np.abs, "SumSquare": np.square, "LogSum": np.log},
}


@pytest.mark.parametrize("axes", [[], [None], [np.zeros(0, np.int64)]], ids=["absent", "unnamed", "empty"])
@pytest.mark.parametrize("name", OF_ONE_VALUE)
def test_no_axes(name: str, axes: list[Any]) -> None:
    for shape in [(), (2, 3), (2, 0)]:
        x = random(shape)
        with np.errstate(invalid="ignore"):
            expected = np.asarray(OF_ONE_VALUE[name](x))
        assert_same(call(f"Reduce{name}", 18, x, *axes, noop_with_empty_axes=1, keepdims=0).run(), [expected], 1e-6)


def test_an_empty_tensor_whose_axes_are_left_out() -> None:
    assert_same(call("ReduceProd", 18, random((2, 0)), None).run(), [np.ones((1, 1), "float32")])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_log_sum_exp_of_infinities(dtype: str) -> None:
    x = np.array([[-np.inf, -np.inf], [-np.inf, -2000], [np.inf, 1], [np.inf, -np.inf], [np.nan, np.inf]], dtype)
    expected = np.array([-np.inf, -2000, np.inf, np.inf, np.nan], dtype)
    assert_same(call("ReduceLogSumExp", 18, x, [1], keepdims=0).run(), [expected])
    assert_same(call("ReduceLogSumExp", 18, x.T, [0], keepdims=0).run(), [expected])
    assert_same(call("ReduceLogSumExp", 18, x[1]).run(), [expected[1:2]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_log_sum_exp_over_all_axes_with_an_infinite_maximum(dtype: str) -> None:
    for row in np.array([[-np.inf, -np.inf], [np.inf, 1], [np.inf, -np.inf], [np.nan, np.inf]], dtype):
        assert_same(call("ReduceLogSumExp", 18, row).run(), [row[:1]])


MEAN_AXES = [(0,), (1,), (3,), (0, 3), (0, 2), (0, 1, 2), (0, 1, 2, 3)]


def check_integer_mean(axes: tuple[int, ...], threads: int, dtype: str) -> None:
    x = random((60, 5, 7, 9), dtype)
    total = x.astype(object).sum(axes, keepdims=True)
    expected = np.sign(total) * (np.abs(total) // math.prod(x.shape[axis] for axis in axes))
    assert_same(call("ReduceMean", 18, x, axes).run(intra_op_num_threads=threads), [expected.astype(dtype)])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("axes", MEAN_AXES, ids=str)
def test_the_mean_of_large_int32(axes: tuple[int, ...], threads: int) -> None:
    check_integer_mean(axes, threads, "int32")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("axes", MEAN_AXES, ids=str)
def test_the_mean_of_large_int64(axes: tuple[int, ...], threads: int) -> None:
    check_integer_mean(axes, threads, "int64")


@pytest.mark.parametrize("axes", [[1], [0, 1]], ids=str)
@pytest.mark.parametrize(
    ("name", "dtype", "values", "expected"),
    [
        ("L2", "int32", [300_000, -400_000], 500_000),
        ("L2", "int64", [3 << 40, 4 << 40], 5 << 40),
        ("LogSum", "int32", [2**31 - 1] * 3, 22),
    ],
)
def test_real_functions_of_integers(name: str, dtype: str, values: list[int], expected: int, axes: list[int]) -> None:
    assert_same(call(f"Reduce{name}", 18, np.array([values], dtype), axes).run(), [np.array([[expected]], dtype)])


@pytest.mark.parametrize("axes", [[1], [0, 1]], ids=str)
@pytest.mark.parametrize(("values", "expected"), [([5, 4, 4, 4, 4, 4], 6), ([2**31 - 9, -(2**31)], 2**31 - 9)])
def test_log_sum_exp_of_integers(values: list[int], expected: int, axes: list[int]) -> None:
    assert_same(call("ReduceLogSumExp", 18, np.int32([values]), axes).run(), [np.int32([[expected]])])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3, 90])
def test_top_k_ranks_nan_highest(k: int, largest: int) -> None:
    x = random((4, 100))
    x[random(x.shape, seed=1) > 1] = x[0, 0] = np.nan
    order = np.argsort(np.nan_to_num(x, nan=np.inf) * (-1 if largest else 1), kind="stable")[:, :k]
    assert_same(call("TopK", 21, x, [k], largest=largest, outputs=2).run(), [np.take_along_axis(x, order, 1), order])


def test_top_k_of_an_empty_batch() -> None:
    expected = [np.zeros((0, 2), "float32"), np.zeros((0, 2), "int64")]
    assert_same(call("TopK", 21, random((0, 5)), [2], outputs=2).run(), expected)


@pytest.mark.parametrize("count", [0, 2])
def test_cumsum_needs_one_axis(count: int) -> None:
    with pytest.raises(Exception, match="exactly one element"):
        call("CumSum", 21, random(3), np.zeros(count, np.int64)).run()


@pytest.mark.parametrize("axes", [[1], [0, 1]], ids=str)
def test_the_sum_of_a_large_flat_image(axes: list[int]) -> None:
    x = np.full((1, 2**20 + 3), 0.7, "float32")
    assert_same(call("ReduceMean", 18, x, axes).run(), [x[:, :1]], 1e-5)
    assert_same(call("ReduceSum", 18, x, axes).run(), [x[:, :1] * x.size], 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_fills_its_row_of_log_softmax(dtype: str) -> None:
    x = np.array([[1, np.nan, 2], [0, -np.inf, -np.inf]], dtype)
    assert_same(call("LogSoftmax", 13, x).run(), [np.array([[np.nan] * 3, x[1]], dtype)], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (0, 3), (0, 2), (2, 3), (0, 1, 2), (0, 1, 2, 3)], ids=str)
def test_nan_is_the_extreme(axes: tuple[int, ...], dtype: str) -> None:
    x = random((20, 3, 5, 23), dtype)
    for seed, (value, count) in enumerate([(np.inf, 300), (-np.inf, 300), (np.nan, 12)]):
        x.flat[random(count, "uint16", seed=seed) % x.size] = value
    for name, extreme, position in [("Max", np.max, np.argmax), ("Min", np.min, np.argmin)]:
        assert_same(call(f"Reduce{name}", 18, x, axes).run(), [extreme(x, axes, keepdims=True)])
        data, axis = (x, axes[0]) if len(axes) < 4 else (x.ravel(), 0)
        first = position(data, axis, keepdims=True)
        last = data.shape[axis] - 1 - position(np.flip(data, axis), axis, keepdims=True)
        assert_same(call(f"Arg{name}", 18, data, axis=axis).run(), [first])
        assert_same(call(f"Arg{name}", 18, data, axis=axis, select_last_index=1).run(), [last])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(803, 8), (802, 27), (7, 9, 63), (5, 13, 64), (3, 300, 130)], ids=str)
def test_sums_and_searches_along_any_axis(shape: tuple[int, ...], dtype: str) -> None:
    x = np.rint(random(shape, dtype, scale=3))
    x.flat[::997], x.flat[5::401], x.flat[6::401] = np.nan, np.inf, -np.inf
    for axis in range(x.ndim):
        for threads in 1, 3:
            with np.errstate(invalid="ignore"):
                cases = [(call("ReduceSum", 13, x, [axis], keepdims=0), x.sum(axis))]
            cases += [
                (call("ArgMax", 13, x, axis=axis, keepdims=0), x.argmax(axis)),
                (call("ArgMin", 13, x, axis=axis, keepdims=0), x.argmin(axis)),
            ]
            for node, expected in cases:
                np.testing.assert_array_equal(node.run(intra_op_num_threads=threads)[0], expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("width", [1, 2, 7, 16, 17, 64, 65])
def test_log_softmax_of_short_rows(width: int, threads: int) -> None:
    x = random((2001, width), scale=8)
    x[1], x[2, 0], x[3, -1], x[4, 0], x[5, -1], x[6] = 3, np.nan, np.nan, -np.inf, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        shifted = (x - x.max(1, keepdims=True)).astype(np.float64)
        terms = np.sort(np.exp(shifted), 1)
        expected = shifted - np.log1p(terms[:, :-1].sum(1, keepdims=True)) + 0 * terms[:, -1:]
    actual = call("LogSoftmax", 13, x).run(intra_op_num_threads=threads)[0]
    # A longer row has an exact sum only where its maximum dominates.
    rows = slice(None) if width <= 64 else slice(7, None)
    np.testing.assert_allclose(actual[rows], expected[rows], rtol=1e-6 if width <= 64 else 1e-4, atol=1e-37)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("width", [1, 2, 7, 16, 63, 64, 65])
@pytest.mark.parametrize("rows", [7, 49, 2001])
def test_softmax_of_short_rows(rows, width, threads):
    x = random((rows, width), scale=8)
    x[1], x[2, 0], x[3, -1], x[4, 0], x[5, -1], x[6] = -3e38, np.nan, np.nan, -np.inf, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        powers = np.exp((x - x.max(1, keepdims=True)).astype(np.float64))
    (y,) = call("Softmax", 13, x).run(intra_op_num_threads=threads)
    # ORT's own loop for longer rows promises nothing for a row with a NaN or an infinity.
    kept = slice(None) if width <= 64 else slice(7, None)
    np.testing.assert_allclose(y[kept], (powers / powers.sum(1, keepdims=True))[kept], rtol=2e-6, atol=1e-37)
    np.testing.assert_array_equal(call("Softmax", 13, x[:1]).run()[0], y[:1])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("k", "width"), [(2, 2), (2, 9), (20, 512), (32, 33), (33, 512)])
def test_top_k_keeps_equal_values_in_order(k, width, dtype, largest):
    x = np.rint(random((600, width), scale=5)).astype(dtype)
    x[0], x[1], x[2] = np.arange(width), -np.arange(width), 0
    order = np.argsort(-x if largest else x, kind="stable")[:, :k]
    outputs = call("TopK", 21, x, [k], largest=largest, outputs=2).run(intra_op_num_threads=3)
    assert_same(outputs, [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("size", [1, 15, 16, 39, 1061])
@pytest.mark.parametrize(("op_type", "expected"), [("GlobalMaxPool", 1), ("GlobalAveragePool", None)])
def test_global_pools_read_every_position(op_type, expected, size):
    (y,) = call(op_type, 21, np.eye(size, dtype=np.float32)[None]).run()
    np.testing.assert_allclose(y, np.full((1, size, 1), expected or 1 / size), rtol=1e-6)


def test_softmax_of_a_short_row_has_subnormal_weights():
    x = np.float32([0, -88, -95, -103, -105, -1e4, -np.inf])
    expected = np.exp(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(call("Softmax", 13, x).run()[0], expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (0, 2), (1, 3), (2, 3)], ids=str)
@pytest.mark.parametrize("shape", [(1, 70, 5, 23), (37, 6, 9, 17)], ids=str)
def test_neighbouring_outputs_get_their_own_values(shape, axes, threads):
    x = random(shape)
    x.flat[[5, 700, 2001]] = np.inf, np.nan, -np.inf
    wide = x.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = np.square(wide).sum(axes)
        expected = {"L1": np.abs(wide).sum(axes), "L2": np.sqrt(squares), "SumSquare": squares}
        expected |= {"Sum": wide.sum(axes), "Mean": wide.mean(axes), "Max": wide.max(axes), "Min": wide.min(axes)}
        expected["LogSumExp"] = np.log(np.exp(wide).sum(axes))
    for name, y in expected.items():
        outputs = call(f"Reduce{name}", 18, x, axes, keepdims=0).run(intra_op_num_threads=threads)
        assert_same(outputs, [y.astype(np.float32)], 2e-5)


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_cumsum_along_the_last_axis(dtype, exclusive, reverse):
    for shape in (1, 1), (3, 1), (5, 1031), (2, 0):
        x = random(shape, scale=100).astype(dtype)
        if x.size > 3 and x.dtype.kind == "f":
            x[1, 500], x[2, 7] = np.inf, np.nan
        order = slice(None, None, -1 if reverse else 1)
        terms = np.pad(x[:, order], [(0, 0), (exclusive, 0)])[:, : shape[1]]
        cumsum = call("CumSum", 14, x, -1, exclusive=exclusive, reverse=reverse)
        assert_same(cumsum.run(), [terms.cumsum(1, dtype)[:, order]])
