"""The kernels that lie between the Convs of a quantized network."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from support.cpu import IS_ARM
from support.graphs import random
from support.operators import call

TYPES = pytest.mark.parametrize("dtype", ["uint8", "int8"])
SIZES = pytest.mark.parametrize("size", [0, 1, 255, 256, 257, 383, 4099])


def contrib(op_type, *inputs, threads=1, **attributes):
    return call(op_type, 21, *inputs, domain="com.microsoft", **attributes).run(intra_op_num_threads=threads)[0]


def quantized(real, zero_point, dtype):
    return (np.rint(real) + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@TYPES
@SIZES
@pytest.mark.internal
@pytest.mark.parametrize("table_type", ["uint8", "int8"])
def test_lookup(size, dtype, table_type):
    x, table = random(size, dtype), random(256, table_type, seed=1)
    np.testing.assert_array_equal(contrib("QLookup", x, table), table[x.view(np.uint8)], strict=True)


@pytest.mark.internal
def test_lookup_refuses_a_short_table():
    with pytest.raises(Fail, match=r"table must have the shape \{256\}"):
        contrib("QLookup", random(3, "uint8"), random(255, "uint8"))


@TYPES
def test_sigmoid_of_every_value(dtype):
    x, low = np.arange(777).astype(dtype), np.dtype(dtype).type(np.iinfo(dtype).min)
    operands = np.float32(0.03), low + 100, np.float32(1 / 256), low
    one_by_one = [contrib("QLinearSigmoid", part, *operands) for part in np.split(x, 7)]
    np.testing.assert_array_equal(contrib("QLinearSigmoid", x, *operands), np.concatenate(one_by_one))


@TYPES
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((1003,), (1003,)),
        ((2, 60, 70, 24), (2, 1, 1, 24)),
        ((3, 1, 1, 40), (3, 9, 5, 40)),
        ((2, 300, 3), (3,)),
        ((9, 2048), (1, 2048)),
        ((9, 2, 9, 4), (2, 1, 4)),
        ((9, 1, 4), (1, 9, 4)),
        ((16, 4), (1, 1, 4)),
        ((0, 9, 4), (4,)),
    ],
    ids=str,
)
def test_add_and_mul(shapes, op_type, threads, dtype):
    a, b = (random(shape, dtype, seed=seed) for seed, shape in enumerate(shapes))
    zero = np.dtype(dtype).type
    # The sums are exact, and an even zero point keeps the parity that decides a tie.
    real_a, real_b = (a - 5.0) / 4, (b - 90.0) / 8
    operands = a, np.float32(1 / 4), zero(5), b, np.float32(1 / 8), zero(90), np.float32(1 / 2), zero(20)
    steps = 2 * (real_a + real_b if op_type == "QLinearAdd" else real_a * real_b)
    if IS_ARM and op_type == "QLinearAdd":  # ORT's kernel there has fixed-point sums, whose ties go away from zero.
        steps = np.trunc(steps + np.copysign(0.5, steps))
    expected = quantized(steps, 20, dtype)
    np.testing.assert_array_equal(contrib(op_type, *operands, threads=threads), expected, strict=True)


@pytest.mark.skipif(IS_ARM, reason="ORT's kernel there has fixed-point sums.")
@pytest.mark.parametrize("power", [0, 19, 20, 30])
def test_add_saturates_with_any_ratio_of_scales(power):
    a, b = np.arange(256, dtype=np.uint8), np.full(256, 3, np.uint8)
    one, zero = np.float32(1), np.uint8(0)
    actual = contrib("QLinearAdd", a, np.float32(2**power), zero, b, one, zero, one, zero)
    np.testing.assert_array_equal(actual, quantized(a * 2.0**power + b, 0, "uint8"), strict=True)


@TYPES
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "widths"), [(3001, (16, 3, 0, 40)), (3, (2049, 5000, 1))], ids=str)
def test_concat(rows, widths, threads, dtype):
    zero, parts = np.dtype(dtype).type, [random((rows, width), dtype, seed=width) for width in widths]
    scales = [np.float32(2.0**-index) for index in range(len(parts))]
    operands = [value for part, scale in zip(parts, scales, strict=True) for value in (part, scale, zero(6))]
    expected = np.hstack([quantized((part - 6.0) * scale, 6, dtype) for part, scale in zip(parts, scales, strict=True)])
    actual = contrib("QLinearConcat", np.float32(1), zero(6), *operands, axis=1, threads=threads)
    np.testing.assert_array_equal(actual, expected, strict=True)


@TYPES
def test_max_pool_on_several_threads(dtype):
    x = random((3, 62, 50, 19), dtype)
    actual = contrib("NhwcMaxPool", x, kernel_shape=[2, 2], strides=[2, 2], threads=4)
    np.testing.assert_array_equal(actual, x.reshape(3, 31, 2, 25, 2, 19).max((2, 4)), strict=True)


@pytest.mark.native
@pytest.mark.parametrize("channels_last", [0, 1])
def test_global_average_of_a_huge_image(channels_last):
    x = np.empty((1, 2, 4096, 4097), np.uint8)
    x[0, 0], x[0, 1] = 255, 7
    operands = x.transpose(0, 2, 3, 1) if channels_last else x, np.float32(1), np.uint8(1), np.float32(2), np.uint8(3)
    assert contrib("QLinearGlobalAveragePool", *operands, channels_last=channels_last).ravel().tolist() == [130, 6]


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("weight_type", ["int8", "uint8"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 40, 33), (7, 3, 5), (50, 401, 270)])
def test_products_of_signed_matrices_are_exact(m, k, n, weight_type, constant):
    a, b, zero_points = random((m, k), "int8"), random((k, n), weight_type, seed=1), random(n, weight_type, seed=2)
    node = call("MatMulInteger", 13, a, b, np.int8(-77), zero_points, constants=[1] * constant)
    np.testing.assert_array_equal(node.run()[0], (a.astype(np.int32) + 77) @ (b.astype(np.int32) - zero_points))


@TYPES
@pytest.mark.parametrize("transformation", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ((2, 3, 5, 7), (1, 1, 2, 1.5)),
        ((2, 5, 7, 19), (1, 2, 3, 1)),
        ((1, 9, 8, 1), (1, 0.5, 0.75, 1)),
        ((5, 7), (2, 2)),
        ((1, 2, 3, 4, 5), (1, 1, 2, 2, 2)),
    ],
    ids=str,
)
def test_linear_resize_rounds(shape, scales, transformation, dtype):
    x, form = random(shape, dtype), {"mode": "linear", "coordinate_transformation_mode": transformation}
    actual, real = (
        call("Resize", 19, values, None, np.array(scales, np.float32), **form).run()[0]
        for values in (x, x.astype(np.float32))
    )
    assert actual.dtype == dtype
    assert np.abs(actual - real).max() < 0.501
