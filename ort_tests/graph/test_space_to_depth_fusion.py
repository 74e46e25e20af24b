"""Strided Slices that a Concat stacks along the channels become SpaceToDepth, and nothing else does."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx
import pytest

from ortpatch.catalog.fusions.sketch import Sketch, draw
from support.graphs import op_counts, parse, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_valid

END = np.iinfo(np.int64).max
ROWS_FIRST = [(0, 0), (0, 1), (1, 0), (1, 1)]
YOLOX = [(0, 0), (1, 0), (0, 1), (1, 1)]


def parts(g: Sketch, x: str, order: Sequence[tuple[int, int]], form: str = "one", **changes: Any) -> list[str]:
    step, end = changes.get("step", 2), changes.get("end", END)
    axes = changes.get("axes", [2, 3])

    def part(row: int, column: int) -> str:
        if form == "chained":
            return g("Slice", g("Slice", x, [row], [end], [2], [step]), [column], [end], [-1], [step])
        if form == "all axes":
            return g("Slice", x, [0, 0, row, column], [END, END, end, end], "", [1, 1, step, step])
        if form == "int32":
            return g("Slice", x, *np.array([[column, row], [2**31 - 1] * 2, [-1, -2], [step] * 2], np.int32))
        return g("Slice", x, [row, column], [end] * 2, axes, [step] * 2)

    return [part(*offsets) for offsets in order]


def focus(shape: Sequence[int | str], order: Sequence[tuple[int, int]] = YOLOX, **form: Any) -> dict[str, int]:
    opset, dtype, axis = form.pop("opset", NEWEST), form.pop("dtype", "float32"), form.pop("axis", 1)
    example = draw(lambda g: g("Concat", *parts(g, g.input(*shape), order, **form), axis=axis), opset, dtype)
    counts = op_counts(assert_valid(example.model, example.feeds, level="basic"))
    return {name: count for name, count in counts.items() if name != "Cast"}


@opsets_and_newest(11, 13, 22)
@pytest.mark.parametrize("form", ["one", "chained", "all axes", "int32"])
def test_each_way_to_write_it(form: str, opset: int) -> None:
    assert focus((2, 3, 4, 6), ROWS_FIRST, form=form, opset=opset) == {"SpaceToDepth": 1}
    assert focus((2, 3, 4, 6), YOLOX, form=form, opset=opset, axis=-3) == {"SpaceToDepth": 1, "Gather": 1}


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int8", "int32", "bool"])
def test_types(dtype: str) -> None:
    assert ("SpaceToDepth" in focus((1, 3, 4, 6), dtype=dtype)) == (dtype not in ("int32", "bool"))


@pytest.mark.parametrize("step", [3, 4])
def test_larger_blocks(step: int) -> None:
    order = list(product(range(step), repeat=2))
    assert focus((1, 2, 12, 24), order, step=step) == {"SpaceToDepth": 1}
    assert focus((1, 2, 12, 24), order[::-1], step=step, end=24) == {"SpaceToDepth": 1, "Gather": 1}


@pytest.mark.parametrize("shape", [(0, 3, 4, 6), (1, 0, 4, 6), (1, 3, 0, 6), (1, 3, 4, 0), (1, 1, 2, 2)], ids=str)
def test_small_and_empty_images(shape: tuple[int, ...]) -> None:
    assert focus(shape, ROWS_FIRST) == {"SpaceToDepth": 1}
    focus(shape, YOLOX)


@pytest.mark.parametrize("channels", [3, "channels"])
@pytest.mark.parametrize("end", [END, 6])
def test_sizes_that_are_not_known(end: int, channels: int | str) -> None:
    g = Sketch(NEWEST)
    x = g.input("n", channels, "h", "w", values=random((1, 3, 4, 6)))
    model = g.finish(g("Concat", *parts(g, x, YOLOX, end=end), axis=1)).model
    optimized = assert_valid(model, {x: random((1, 3, 4, 6))}, {x: random((2, 3, 10, 8))})
    assert ("SpaceToDepth" in op_counts(optimized)) == (end == END and channels == 3)


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((1, 3, 6, 6), {"end": 4}),
        ((1, 3, 5, 5), {"end": 4}),
        ((1, 3, 6, 6), {"end": -2}),
        ((1, 3, 6, 6), {"step": 3}),
        ((1, 4, 6, 6), {"axes": [1, 2]}),
        ((1, 3, 6, 6), {"axis": 0}),
        ((1, 3, 6, 6), {"axis": 3}),
        ((1, 3, 6, 6, 2), {}),
        ((1, 3, 6, 6), {"order": [(0, 0), (0, 1), (1, 0), (1, 0)]}),
        ((1, 3, 6, 6), {"order": YOLOX[:3]}),
    ],
    ids=str,
)
def test_near_misses_are_left_alone(shape: tuple[int, ...], form: dict[str, Any]) -> None:
    assert "SpaceToDepth" not in focus(shape, **form)


def test_parts_of_two_images_are_left_alone() -> None:
    def drawing(g: Sketch) -> str:
        return g("Concat", *parts(g, g.input(1, 3, 4, 4), YOLOX[:2]), *parts(g, g.input(1, 3, 4, 4), YOLOX[2:]), axis=1)

    example = draw(drawing, NEWEST)
    assert "SpaceToDepth" not in op_counts(assert_valid(example.model, example.feeds))


@pytest.mark.parametrize("index", [0, 1])
def test_a_slice_that_is_an_output_survives(index: int) -> None:
    def drawing(g: Sketch) -> list[str]:
        stacked = g("Concat", *parts(g, g.input(1, 3, 4, 4), YOLOX, "chained"), axis=1)
        return [stacked, g.graph.node[index].output[0]]

    example = draw(drawing, NEWEST)
    assert_valid(example.model, example.feeds)


def test_in_a_subgraph_with_the_constants_outside() -> None:
    slices = " ".join(f"p{i} = Slice (x, start{i}, ends, axes, steps)" for i in range(4))
    graph = f"""g (float[1, 3, 4, 4] x, bool c) => (float[1, ?, ?, ?] y) {{
        y = If <then_branch = t () => (float[1, 12, 2, 2] a) {{ {slices} a = Concat <axis = 1> (p0, p1, p2, p3) }},
                else_branch = e () => (float[1, 3, 4, 4] b) {{ b = Neg (x) }}> (c)
    }}"""
    starts = {f"start{i}": np.array(offsets) for i, offsets in enumerate(YOLOX)}
    model: onnx.ModelProto = parse(
        graph, 17, ends=np.full(2, END), axes=np.array([2, 3]), steps=np.full(2, 2), **starts
    )
    assert op_counts(assert_valid(model, {"x": random((1, 3, 4, 4)), "c": np.array(True)}))["SpaceToDepth"] == 1
