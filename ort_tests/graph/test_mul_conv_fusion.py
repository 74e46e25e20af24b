"""A constant scale for each channel joins the weight of the Conv that reads the product."""

from typing import Any

import numpy as np
import pytest

from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.graphs import Array, op_counts, parse, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_valid


def optimized(drawing: Drawing, opset: int = NEWEST, dtype: str = "float32") -> dict[str, int]:
    """Without the blocked layout, which would take the Mul as well."""
    example = draw(drawing, opset, dtype)
    tolerance = 1e-2 if dtype == "float16" else 1e-4
    return op_counts(assert_valid(example.model, example.feeds, tolerance=tolerance, level="extended"))


def scaled(scale: Array, shape: tuple[int | str, ...] = ("batch", 6, 5, 7), **form: Any) -> Drawing:
    return lambda g: g.conv(g("Mul", g.input(*shape), scale), 6, 12, **form)


@opsets_and_newest(11, 13, 22)
@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize("shape", [(), (1,), (6, 1, 1), (1, 6, 1, 1)], ids=str)
def test_a_scale_joins_the_weight(shape: tuple[int, ...], group: int, opset: int) -> None:
    assert optimized(scaled(np.asarray(random(shape)), group=group), opset) == {"Conv": 1}


@pytest.mark.parametrize("spatial", [1, 3])
def test_other_ranks_with_the_scale_first_and_an_activation(spatial: int) -> None:
    def drawing(g: Sketch) -> str:
        x = g("Mul", g.weight(3, *[1] * spatial), g("Tanh", g.input(2, 3, *[4] * spatial)))
        return g("Relu", g("Conv", x, g.weight(5, 3, *[2] * spatial)))

    assert optimized(drawing) == {"Tanh": 1, "FusedConv": 1}


def test_two_convs_that_share_a_weight() -> None:
    def drawing(g: Sketch) -> str:
        weight = g.weight(4, 4, 1, 1)
        return g("Conv", g("Mul", g("Tanh", g("Conv", g.input(1, 4, 3, 3), weight)), g.weight(4, 1, 1)), weight)

    assert "Mul" not in optimized(drawing)


def test_an_empty_batch() -> None:
    assert optimized(scaled(random((6, 1, 1)), (0, 6, 5, 7))) == {"Conv": 1}


def test_float16_keeps_its_result() -> None:
    optimized(scaled(np.full((6, 1, 1), 1 / 255, np.float16)), dtype="float16")


@pytest.mark.parametrize("shape", [(7,), (5, 1), (6, 1, 7), (2, 6, 1, 1)], ids=str)
def test_a_scale_along_another_axis_is_left_alone(shape: tuple[int, ...]) -> None:
    assert "Mul" in optimized(scaled(random(shape), (2, 6, 5, 7)))


@pytest.mark.parametrize("shape", [(1, 1, 5, 7), (5, 7), (6, 5, 7)], ids=str)
def test_a_scale_that_widens_the_image_is_left_alone(shape: tuple[int, ...]) -> None:
    assert "Mul" in optimized(scaled(random((1, 6, 1, 1)), shape))


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e-42])
def test_an_extreme_scale_is_left_alone(value: float) -> None:
    assert "Mul" in optimized(scaled(np.array([1, 2, value, 4, 5, 6], np.float32).reshape(6, 1, 1)))


def test_a_product_that_others_read_is_left_alone() -> None:
    def drawing(g: Sketch) -> list[str]:
        x = g("Mul", g.input(1, 6, 5, 7), g.weight(6, 1, 1))
        return [g.conv(x, 6, 4), x]

    assert "Mul" in optimized(drawing)


def test_the_last_mul_of_a_gelu_belongs_to_the_gelu() -> None:
    def drawing(g: Sketch) -> str:
        x = g.input(1, 6, 5, 7)
        gate = g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)
        return g.conv(g("Mul", g("Mul", x, gate), 0.5), 6, 4)

    assert optimized(drawing, 17) == {"Gelu": 1, "Conv": 1}


@pytest.mark.parametrize("inner", [True, False])
def test_a_subgraph_copies_no_outer_weight(inner: bool) -> None:
    weight = "<float[1, 2, 1] own = {3, -4}>" if inner else ""
    graph = f"""g (float[1, 2, 4] x, bool c) => (float[1, ?, 4] y) {{
        y = If <then_branch = t () => (float[1, 1, 4] a) {weight} {{
                    m = Mul (x, k) a = Conv (m, {"own" if inner else "w"}) }},
                else_branch = e () => (float[1, 1, 4] b) {{ b = Conv (x, w) }}> (c)
    }}"""
    model = parse(graph, 17, k=random((2, 1)), w=random((1, 2, 1)))
    saved = assert_valid(model, {"x": random((1, 2, 4)), "c": np.array(True)}, tolerance=1e-5, level="extended")
    assert ("Mul" in op_counts(saved)) != inner
