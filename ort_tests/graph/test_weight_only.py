"""A MatMul or Gemm whose weight alone is quantized becomes MatMulNBits, and keeps its precision."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.graphs import Array, attribute, nodes, op_counts, parse, random
from support.opsets import NEWEST
from support.sessions import assert_same, assert_valid, optimize, run

TYPES = ["int8", "uint8", "int4", "uint4", *(["int2", "uint2"] if NEWEST >= 25 else [])]
LEVEL = "session.qdq_matmulnbits_accuracy_level"


def integers(g: Sketch, dtype: str, shape: Sequence[int]) -> Array:
    count = 2 ** int(dtype[-1])
    values = np.asarray(g.random.integers(0, count, shape) - (0 if dtype[0] == "u" else count // 2))
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(dtype.upper())))


def weight(g: Sketch, dtype: str, shape: Sequence[int], axis: int | None, block: int = 0, zero: bool = True) -> str:
    """Without an axis, it has one scale."""
    scales = [] if axis is None else [shape[axis]]
    if block and axis is not None:
        scales = list(shape)
        scales[axis] = -(-shape[axis] // block)
    scale = np.asarray(g.random.uniform(0.5, 1, scales) / 2 ** int(dtype[-1]), g.dtype)
    zeros = [integers(g, dtype, scales)] if zero else []
    return g("DequantizeLinear", integers(g, dtype, shape), scale, *zeros, axis=axis, block_size=block or None)


def checked(drawing: Drawing, opset: int = NEWEST, dtype: str = "float32") -> onnx.ModelProto:
    example = draw(drawing, opset, dtype)
    return assert_valid(example.model, example.feeds, tolerance=1e-4 if dtype == "float32" else 2e-2)


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize(("axis", "block"), [(None, 0), (1, 0), (-1, 0), (-2, 16), (0, 48), (0, 512), (0, 1000)])
@pytest.mark.parametrize("dtype", TYPES)
def test_matmul(dtype: str, axis: int | None, block: int, zero: bool) -> None:
    optimized = checked(lambda g: g("MatMul", g.input("batch", 3, 531), weight(g, dtype, (531, 35), axis, block, zero)))
    assert op_counts(optimized) == {"MatMulNBits": 1}


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("bias", [None, (5,), (1, 5), (3, 1), (3, 5), (), (1,)], ids=str)
@pytest.mark.parametrize(("dtype", "block"), [("int4", 32), ("uint4", 0), ("int8", 16)])
def test_gemm(dtype: str, block: int, bias: tuple[int, ...] | None, transposed: int) -> None:
    def drawing(g: Sketch) -> str:
        w = weight(g, dtype, (5, 71) if transposed else (71, 5), transposed if block else 1 - transposed, block)
        return g("Gemm", g.input(3, 71), w, *([] if bias is None else [g("Neg", g.input(*bias))]), transB=transposed)

    assert set(op_counts(checked(drawing))) - {"Neg", "Add"} == {"MatMulNBits"}


@pytest.mark.parametrize("opset", sorted({21, NEWEST}))
@pytest.mark.parametrize("rows", [(2,), (2, 3), ("batch", 3)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "axis", "block"), [("uint4", 0, 32), ("int4", 1, 0), ("int8", 0, 16), ("uint8", 1, 0)]
)
def test_float16_with_a_bias(dtype: str, axis: int, block: int, rows: tuple[int | str, ...], opset: int) -> None:
    def drawing(g: Sketch) -> str:
        x = g.input(*rows, 32, values=np.sign(random((2, 3, 32) if len(rows) == 2 else (2, 32), "float16")))
        return g("Add", g("MatMul", x, weight(g, dtype, (32, 5), axis, block)), g.weight(5))

    counts = op_counts(checked(drawing, opset, "float16"))
    assert (counts["MatMulNBits"], counts["DequantizeLinear"]) == (1, 0)


@pytest.mark.parametrize("opset", [10, 13, 19])
def test_older_opsets(opset: int) -> None:
    optimized = checked(
        lambda g: g("MatMul", g.input(3, 20), weight(g, "int8", (20, 5), 1 if opset > 10 else None)), opset
    )
    assert op_counts(optimized) == {"MatMulNBits": 1}


@pytest.mark.parametrize(("rows", "k", "n"), [((), 7, 3), ((0,), 7, 3), ((2, 0), 7, 3), ((1,), 1, 1), ((70,), 130, 67)])
@pytest.mark.parametrize("dtype", TYPES[::2])
def test_sizes(dtype: str, rows: tuple[int, ...], k: int, n: int) -> None:
    assert nodes(checked(lambda g: g("MatMul", g.input(*rows, k), weight(g, dtype, (k, n), 1))), "MatMulNBits")


@pytest.mark.parametrize("rows", [1, 3, 70])
@pytest.mark.parametrize("dtype", TYPES)
def test_infinities_and_nan_stay_what_and_where_they_are(dtype: str, rows: int) -> None:
    x = random((rows, 37))
    x[0, 0] = np.inf
    x[1:2, 36], x[2:3, 0] = -np.inf, np.nan
    checked(lambda g: g("MatMul", g.input(rows, 37, values=x), weight(g, dtype, (37, 19), 1)))


NEAR_MISSES: dict[str, Drawing] = {
    "scale for each row": lambda g: g("MatMul", g.input(3, 32), weight(g, "int8", (32, 32), 0)),
    "blocks along the rows": lambda g: g("MatMul", g.input(3, 32), weight(g, "int8", (32, 32), 1, 16)),
    "transposed blocks": lambda g: g("Gemm", g.input(3, 32), weight(g, "int4", (32, 32), 0, 16), transB=1),
    "transposed scales": lambda g: g("Gemm", g.input(3, 32), weight(g, "int4", (32, 32), 1), transB=1),
    "odd block": lambda g: g("MatMul", g.input(3, 48), weight(g, "int8", (48, 5), 0, 24)),
    "rank 3": lambda g: g("MatMul", g.input(3, 32), weight(g, "int8", (2, 32, 5), 2)),
    "vector": lambda g: g("MatMul", g.input(3, 32), weight(g, "int8", (32,), None)),
    "empty": lambda g: g("MatMul", g.input(3, 32), weight(g, "int8", (32, 0), None)),
    "on the left": lambda g: g("MatMul", weight(g, "int8", (32, 32), 1), g.input(32, 3)),
    "transA": lambda g: g("Gemm", g.input(32, 32), weight(g, "int8", (32, 5), 1), transA=1),
    "alpha": lambda g: g("Gemm", g.input(3, 32), weight(g, "int8", (32, 5), 1), alpha=0.5),
    "beta": lambda g: g("Gemm", g.input(3, 32), weight(g, "int8", (32, 5), 1), g.weight(5), beta=0.5),
    "input": lambda g: g("MatMul", g.input(3, 32), g("DequantizeLinear", g.input(32, 5, dtype="int8"), 0.01)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_left_alone(name: str) -> None:
    assert not nodes(checked(NEAR_MISSES[name]), "MatMulNBits")


@pytest.mark.parametrize(("dtype", "fused"), [("uint16", "MatMulNBits"), ("uint8", "MatMulIntegerToFloat")])
def test_a_quantized_input_gets_an_integer_kernel_if_there_is_one(dtype: str, fused: str) -> None:
    def drawing(g: Sketch) -> str:
        x = g("DequantizeLinear", g.input(3, 32, values=random((3, 32), "uint8").astype(dtype) // 2), 0.01)
        return g("MatMul", x, weight(g, "int8", (32, 5), 1))

    assert nodes(checked(drawing, 21), fused)


def test_a_weight_with_two_readers_that_is_an_output_too() -> None:
    def drawing(g: Sketch) -> list[str]:
        w = weight(g, "int8", (32, 32), 1)
        return [g("MatMul", g("MatMul", g.input(3, 32), w), w), w]

    assert op_counts(checked(drawing)) == {"MatMulNBits": 2, "DequantizeLinear": 1}


def test_a_subgraph_reads_the_weight_of_the_graph_around_it() -> None:
    graph = """g (float[3, 32] x, bool c) => (float[3, 5] y) {
        y = If <then_branch = t () => (float[3, 5] a) { u = DequantizeLinear (w, scale) a = MatMul (x, u) },
                else_branch = e () => (float[3, 5] b) { v = DequantizeLinear (w, scale) b = Gemm (x, v, scale) }> (c)
    }"""
    model = parse(graph, w=random((32, 5), "int8"), scale=random(5, scale=0.01))
    feeds = [{"x": random((3, 32)), "c": np.array(c)} for c in (True, False)]
    assert op_counts(assert_valid(model, *feeds, tolerance=1e-4)) == {"If": 1, "MatMulNBits": 2}


def test_weights_in_an_external_file(tmp_path: Path) -> None:
    example = draw(lambda g: g("MatMul", g.input(3, 64), weight(g, "int8", (64, 40), 1)), 21)
    expected = run(example.model, example.feeds, level="none")
    onnx.save(example.model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_same(run(tmp_path / "model.onnx", example.feeds), expected, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "config", "level"),
    [("int4", {}, 4), ("int8", {}, 0), ("int8", {LEVEL: "4"}, 4), ("int4", {LEVEL: "1"}, 1)],
)
def test_the_accuracy_level(dtype: str, config: dict[str, Any], level: int) -> None:
    """By default only the form that has always been fused rounds its input."""
    example = draw(lambda g: g("MatMul", g.input(3, 32), weight(g, dtype, (32, 5), 0, 16)), 21)
    (node,) = nodes(optimize(example.model, config=config), "MatMulNBits")
    assert attribute(node, "accuracy_level") == level
    assert_same(run(example.model, example.feeds, config=config), run(example.model, example.feeds, level="none"), 3e-2)
