"""ORT's own quantized operators, on inputs that are unusual or wrong."""

import numpy as np
import pytest

from support.graphs import random
from support.sessions import assert_same
from support.variants import Node, ones, variants

A, B, ZERO = random((2, 3), "uint8"), random((3, 4), "uint8", seed=1), np.uint8(0)
TO_FLOAT = Node(
    "MatMulIntegerToFloat",
    {"a": A, "b": B, "a_scale": ones(), "b_scale": ones(), "a_zero_point": None, "b_zero_point": None, "bias": None},
)
DYNAMIC = Node("DynamicQuantizeMatMul", {"a": ones(2, 3), "b": B, "b_scale": ones(), "zero_point": None, "bias": None})
GEMM = Node(
    "QGemm",
    {"a": A, "a_scale": ones(), "a_zero_point": ZERO, "b": B, "b_scale": ones(), "b_zero_point": ZERO, "c": None}
    | {"y_scale": ones(), "y_zero_point": ZERO},
)
BNB4 = Node(
    "MatMulBnb4",
    {"a": np.eye(8, dtype="float32"), "b": random((16,), "uint8"), "absmax": np.float32([1, 2])},
    {"K": 8, "N": 4, "block_size": 16, "quant_type": 1},
)


@variants(
    (TO_FLOAT, "does not broadcast", {"a_scale": ones(64, 2, 1)}),
    (DYNAMIC, "does not broadcast", {"b_scale": ones(64, 1, 4)}),
    (GEMM, "needs a scale", {"y_scale": None}),
)
def test_a_product_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (TO_FLOAT, "bias", {"bias": ones(1)}),
    (TO_FLOAT, "bias", {"bias": ones(3), "a_scale": ones(2, 1)}),
    (DYNAMIC, "bias", {"bias": ones(0)}),
    (BNB4, "B is too short|b_quant .* too small", {"b": ones(15, dtype="uint8")}),
    (BNB4, "absmax .*too (short|small)", {"absmax": ones(1)}),
    (BNB4, "negative|N must be positive", {"N": -4}),
)
def test_a_product_refuses_a_short_bias_or_weight(node, message, changes) -> None:
    node.refuses(message, changes)


def test_the_bias_is_not_scaled() -> None:
    rows, bias = np.float32([[0.5], [2]]), np.float32([1, 2, 3, 4])
    assert_same(TO_FLOAT.run(a_scale=rows, bias=bias), [TO_FLOAT.run()[0] * rows + bias])
    assert_same(DYNAMIC.run(b_scale=rows, bias=bias), [DYNAMIC.run()[0] * rows + bias], 1e-6)


@pytest.mark.parametrize("node", [TO_FLOAT, DYNAMIC], ids=lambda node: node.op_type)
def test_an_empty_sum_leaves_the_bias(node) -> None:
    empty = {"a": ones(3, 2, 0, dtype=node.inputs["a"].dtype), "b": ones(3, 0, 4, dtype="uint8")}
    assert_same(node.run(**empty, b_scale=ones(3, 1, 4), bias=ones(4)), [ones(3, 2, 4)])


@pytest.mark.parametrize("bias", [None, np.int32([1, 2, 3, 4])])
def test_qgemm_with_an_empty_sum(bias) -> None:
    empty = {"a": ones(2, 0, dtype="uint8"), "b": ones(0, 4, dtype="uint8"), "c": bias}
    expected = np.zeros((2, 4)) + (0 if bias is None else bias)
    assert_same(GEMM.run(**empty, y_zero_point=np.uint8(9)), [np.uint8(expected + 9)])
    assert_same(GEMM.run(**empty, y_scale=None, y_zero_point=None), [np.float32(expected)])


def test_bnb4_without_transposing() -> None:
    assert_same(BNB4.run(a=np.eye(4, dtype="float32"), transB=0), [BNB4.run()[0].T])


def operand(name: str, codes=None):
    return ({} if codes is None else {name: codes}) | {f"{name}_scale": np.float32(0.5), f"{name}_zero_point": ZERO}


IMAGE = random((1, 2, 4, 4), "uint8")
UNARY = operand("x", IMAGE) | operand("y")
POOL = Node("QLinearAveragePool", UNARY, {"kernel_shape": [2, 2]})
SOFTMAX = Node("QLinearSoftmax", UNARY, {"opset": 13})
CONCAT = Node("QLinearConcat", operand("y") | operand("a", A) | operand("b", A), {"axis": 0})
WHERE = Node("QLinearWhere", {"condition": A > 9} | operand("x", A) | operand("y", A) | operand("z"))


@variants(
    (SOFTMAX, "one element", {"x_scale": ones(0)}),
    (SOFTMAX, "one element", {"y_zero_point": ones(0, dtype="uint8")}),
    (CONCAT, "one element", {"a_scale": ones(0)}),
    (CONCAT, "optional", {"a_scale": None}),
    (CONCAT, "Wrong input type", {"a": ones(2, 3), "b": ones(2, 3)}),
    (WHERE, "one element", {"z_zero_point": ones(0, dtype="uint8")}),
)
def test_a_qlinear_operator_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (POOL, "kernel_shape", {"kernel_shape": [2, 2, 2]}),
    (POOL, "kernel_shape", {"kernel_shape": [2]}),
    (Node("NhwcMaxPool", {"x": IMAGE}, {"kernel_shape": [2, 2]}), "kernel_shape", {"kernel_shape": [2]}),
)
def test_a_window_needs_the_rank_of_the_image(node, message, changes) -> None:
    node.refuses(message, changes)


@pytest.mark.parametrize(
    "node",
    [
        Node("QLinearSigmoid", UNARY),
        Node("QLinearLeakyRelu", UNARY),
        Node("QLinearAdd", operand("x", A) | operand("b", A) | operand("y")),
        Node("QLinearMul", operand("x", A) | operand("b", A) | operand("y")),
        POOL,
    ],
    ids=lambda node: node.op_type,
)
def test_zero_points_default_to_zero(node) -> None:
    assert_same(node.run(x_zero_point=None, y_zero_point=None), node.run())


def test_a_window_larger_than_the_image_gives_nothing() -> None:
    (y,) = POOL.run(x=ones(1, 1, 8, dtype="uint8"), kernel_shape=[3], pads=[1, 0], channels_last=1)
    assert y.shape == (1, 0, 8)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_an_average_counts_nothing_beyond_the_padding(rank, channels_last) -> None:
    x = np.full((1, *[4] * (rank + 1)), 216, np.uint8)
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
    (y,) = POOL.run(x=x, **window, ceil_mode=1, count_include_pad=1, channels_last=channels_last)
    # The three windows of an axis hold a pad and two values, three values, and a value and a pad.
    shares = np.prod(np.meshgrid(*[[2 / 3, 1, 1 / 2]] * rank), 0)
    assert_same([y[0, ..., 0] if channels_last else y[0, 0]], [np.rint(216 * shares).astype(np.uint8)])
