"""The Reshapes that fold a MatMul's batch into one axis go, if the same matrices meet without them."""

from collections.abc import Sequence

import numpy as np
import pytest

from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.graphs import op_counts, parse, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_valid

Shape = Sequence[int]


def counts(drawing: Drawing, opset: int = NEWEST, dtype: str = "float32") -> dict[str, int]:
    example = draw(drawing, opset, dtype)
    optimized = assert_valid(example.model, example.feeds, tolerance=1e-5 if dtype == "float32" else 1e-2)
    return {name: count for name, count in op_counts(optimized).items() if name != "Cast"}


def bmm(g: Sketch, a: str, b: str, left: Shape, right: Shape, result: Shape) -> str:
    return g("Reshape", g("MatMul", g("Reshape", a, left), g("Reshape", b, right)), result)


def scores(g: Sketch, batch: int | str = 2) -> str:
    keys = g("Transpose", g.input(batch, 3, 6, 4), perm=[0, 1, 3, 2])
    return g("Div", bmm(g, g.input(batch, 3, 5, 4), keys, [-1, 5, 4], [-1, 4, 6], [-1, 3, 5, 6]), 2.0)


@opsets_and_newest(13, 18, 22)
@pytest.mark.parametrize("batch", [1, 2, "batch"])
def test_the_transpose_and_the_scale_are_fused(batch: int | str, opset: int) -> None:
    assert counts(lambda g: scores(g, batch), opset) == {"FusedMatMul": 1}


def test_in_float16() -> None:
    assert "Reshape" not in counts(scores, dtype="float16")


def test_both_products_of_attention() -> None:
    def drawing(g: Sketch) -> str:
        return bmm(g, g("Softmax", scores(g)), g.input(2, 3, 6, 4), [6, 5, 6], [6, 6, 4], [2, 3, 5, 4])

    assert counts(drawing) == {"FusedMatMul": 1, "Softmax": 1, "MatMul": 1}


def test_shapes_that_the_graph_computes_go_too() -> None:
    graph = """g (float[n, 3, s, 4] a, float[n, 3, 4, s] b) => (float[n, 3, s, s] y)
        <float[m, s, 4] u, float[m, 4, s] v, float[m, s, s] product> {
        a_matrix = Shape <start = 2> (a)
        b_matrix = Shape <start = 2> (b)
        p = Concat <axis = 0> (rest, a_matrix)
        q = Concat <axis = 0> (rest, b_matrix)
        u = Reshape <allowzero = 1> (a, p)
        v = Reshape <allowzero = 1> (b, q)
        product = MatMul (u, v)
        first = Shape <end = 3> (a)
        last = Shape <start = 2> (v)
        r = Concat <axis = 0> (first, last)
        y = Reshape <allowzero = 1> (product, r)
    }"""
    feeds = [{"a": random((n, 3, s, 4)), "b": random((n, 3, 4, s), seed=1)} for n, s in [(2, 5), (1, 1), (0, 2)]]
    assert op_counts(assert_valid(parse(graph, 18, rest=np.array([-1])), *feeds, tolerance=1e-5)) == {"MatMul": 1}


@pytest.mark.parametrize(
    ("a", "b", "left", "right", "result", "reshapes"),
    [
        ((2, 3, 5, 4), (1, 1, 4, 6), (6, 5, 4), (4, 6), (2, 3, 5, 6), 0),
        ((1, 3, 5, 4), (3, 4, 6), (3, 5, 4), (3, 4, 6), (1, 3, 5, 6), 0),
        ((3, 5, 4), (1, 3, 4, 6), (3, 5, 4), (3, 4, 6), (3, 5, 6), 1),
        ((2, 3, 5, 4), (2, 3, 4, 6), (6, 5, 4), (6, 4, 6), (3, 2, 5, 6), 1),
        ((2, 3, 5, 4), (2, 3, 4, 6), (6, 5, 4), (6, 4, 6), (30, 6), 1),
        ((2, 3, 5, 4), (2, 3, 4, 6), (6, 5, 4), (6, 4, 6), (0, -1), 3),
        ((2, 3, 5, 4), (3, 2, 4, 6), (6, 5, 4), (6, 4, 6), (2, 3, 5, 6), 3),
        ((2, 1, 5, 4), (1, 2, 4, 6), (2, 5, 4), (2, 4, 6), (2, 1, 5, 6), 3),
        ((2, 2, 5, 4), (2, 2, 4, 6), (4, 1, 5, 4), (1, 4, 4, 6), (16, 5, 6), 3),
        ((2, 3, 4, 5), (2, 3, 4, 6), (6, 5, 4), (6, 4, 6), (2, 3, 5, 6), 3),
    ],
    ids=str,
)
def test_other_shapes(a: Shape, b: Shape, left: Shape, right: Shape, result: Shape, reshapes: int) -> None:
    assert counts(lambda g: bmm(g, g.input(*a), g.input(*b), left, right, result)).get("Reshape", 0) == reshapes


def test_an_empty_inner_axis() -> None:
    def drawing(g: Sketch) -> str:
        a, b = g("Reshape", g.input(2, 3, 5, 0), [4, 5, 0], allowzero=1), g.input(2, 3, 0, 6)
        return g("Reshape", g("MatMul", a, g("Reshape", b, [4, 0, 6], allowzero=1)), [20, 6])

    counts(drawing)


@pytest.mark.parametrize("index", range(5))
def test_a_value_in_the_middle_that_is_an_output_survives(index: int) -> None:
    counts(lambda g: [scores(g), g.graph.node[index].output[0]])


def test_one_reshape_for_both_operands() -> None:
    def drawing(g: Sketch) -> str:
        square = g("Reshape", g.input(2, 3, 4, 4), [6, 4, 4])
        return g("Reshape", g("MatMul", square, square), [2, 3, 4, 4])

    assert counts(drawing) == {"MatMul": 1}
