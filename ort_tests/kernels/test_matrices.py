"""Einsum, Gemm and the MatMuls with empty axes, unusual equations and zero points."""

from typing import Any

import numpy as np
import pytest

from support.graphs import random
from support.operators import call
from support.sessions import assert_same


def check_einsum(equation: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    operands = [np.round(random(shape, scale=4)).astype(dtype) for shape in shapes]
    assert_same(call("Einsum", 17, *operands, equation=equation).run(), [np.einsum(equation, *operands)])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc->ca", [(2, 3, 4)]),
        ("abcd->db", [(2, 3, 4, 5)]),
        ("a...b->b...", [(2, 3, 4, 5)]),
        ("iijk->kj", [(2, 2, 3, 4)]),
    ],
)
def test_einsum_sums_and_transposes_one_operand(equation: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    check_einsum(equation, shapes, dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("equation", "shapes"), [("aB", [(2, 3)]), ("Zi,iA", [(2, 3), (3, 4)])])
def test_einsum_with_upper_case_labels_and_no_output(equation: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    check_einsum(equation, shapes, dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ik,jk->ji", [(2, 0), (3, 0)]),
        ("bik,bjk->bij", [(0, 2, 3), (1, 4, 3)]),
        ("iji->j", [(0, 2, 0)]),
        ("i,j,k->ij", [(2,), (3,), (0,)]),
    ],
)
def test_einsum_with_an_empty_operand(equation: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    check_einsum(equation, shapes, dtype)


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("bias_shape", [(), (3,), (3, 1), (3, 3)])
@pytest.mark.parametrize(("inner", "beta"), [(0, -2.0), (0, 0.0), (2, 1.0)])
def test_gemm_scales_its_bias(inner: int, beta: float, bias_shape: Any, dtype: str, constants: Any) -> None:
    a, bias = np.ones((3, inner), dtype), np.round(random(bias_shape, dtype, 20))
    node = call("Gemm", 13, a, a.T, bias, beta=beta, constants=constants)
    assert_same(node.run(), [(a @ a.T + beta * bias).astype(dtype)])


@pytest.mark.parametrize(("left", "right"), [((2, 0), (0, 3)), ((1, 2, 0), (4, 0, 3)), ((0,), (0,))])
def test_an_empty_inner_axis(left: tuple[int, ...], right: tuple[int, ...]) -> None:
    a, b, scale, zero = np.zeros(left, np.uint8), np.zeros(right, np.uint8), np.float32(1), np.uint8(7)
    zeros = np.asarray(a @ b)
    assert_same(call("MatMul", 13, a.astype("float32"), b.astype("float32")).run(), [zeros.astype("float32")])
    assert_same(call("MatMulInteger", 13, a, b, zero, zero).run(), [zeros.astype("int32")])
    assert_same(
        call("QLinearMatMul", 13, a, scale, zero, b, scale, zero, scale, zero).run(), [np.asarray(zeros + zero)]
    )


def test_vectors_of_different_lengths_are_refused() -> None:
    with pytest.raises(Exception, match="dimension mismatch"):
        call("MatMul", 13, random(5), random(3)).run()


ROW_SHAPES = [
    ((5, 19), (5,), (19, 7)),
    ((5, 19), (5, 1), (2, 19, 7)),
    ((2, 5, 19), (2, 5, 1), (19, 7)),
    ((2, 5, 19), (5, 1), (2, 19, 7)),
    ((2, 5, 19), (2, 5, 1), (19,)),
]


def check_row_zero_points(left: Any, rows: Any, right: Any, left_type: str, right_type: str, constants: Any) -> None:
    # Weights of 7 bits, because x86 without VNNI adds pairs of products in 16 bits.
    a, b = random(left, left_type), random(right, right_type, seed=1) // 2
    a_zero = random(rows, left_type, seed=2)
    b_zero = random((*right[:-2], 1, 7) if len(right) > 1 else (), right_type, seed=3)
    expected = (a.astype("int32") - (a_zero[:, None] if len(rows) == 1 else a_zero)) @ (b.astype("int32") - b_zero)
    assert_same(call("MatMulInteger", 13, a, b, a_zero, b_zero, constants=constants).run(), [expected])


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize(("left_type", "right_type"), [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")])
@pytest.mark.parametrize(("left", "rows", "right"), ROW_SHAPES)
def test_matmul_integer_with_row_zero_points(
    left: Any, rows: Any, right: Any, left_type: str, right_type: str, constants: Any
) -> None:
    check_row_zero_points(left, rows, right, left_type, right_type, constants)


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize(("left", "rows", "right"), ROW_SHAPES)
def test_int8_by_uint8_with_row_zero_points(left: Any, rows: Any, right: Any, constants: Any) -> None:
    check_row_zero_points(left, rows, right, "int8", "uint8", constants)


def test_matmul_integer_refuses_zero_points_of_another_count() -> None:
    a = random((3, 3), "uint8")
    with pytest.raises(Exception, match="zero point must be a scalar"):
        call("MatMulInteger", 13, a, a, a[0, :2]).run()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("depth", "columns"), [(1, 64), (5, 63), (256, 65), (300, 128), (513, 1000)])
@pytest.mark.parametrize("beta", [0.0, 1.0, 0.5])
def test_one_row_gives_what_it_gives_in_a_batch(depth, columns, beta, threads):
    a, b, c = random((3, depth)), random((depth, columns), seed=1), random((columns,), seed=2)
    b[0, [1, -1]] = np.inf, np.nan
    row, batch = (
        call("Gemm", 13, rows, b, c, constants=[1, 2], alpha=0.3, beta=beta).run(intra_op_num_threads=threads)[0]
        for rows in (a[:1], a)
    )
    np.testing.assert_array_equal(row, batch[:1], strict=True)
    np.testing.assert_allclose(row, 0.3 * a[:1].astype(np.float64) @ b + beta * c, atol=1e-4)
