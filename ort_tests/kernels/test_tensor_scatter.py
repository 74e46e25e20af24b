"""TensorScatter, against onnx.reference."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.attention import lone_node, run_in_place
from support.graphs import Array, parse, random
from support.sessions import assert_same, run, session

INPUTS = ("past_cache", "update", "write_indices")
NARROW = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu int4 uint4 float4_e2m1fn"
TYPES = [*map(np.dtype, "?bBhHiIlLefdO"), *(np.dtype(getattr(ml_dtypes, name)) for name in NARROW.split())]


def make_feeds(axis: int = 2, length: int = 2, indices: list[int] | None = None) -> dict[str, Array]:
    shape = [2, 3, 5, 3]
    feeds = {"past_cache": random(shape)}
    shape[axis] = length
    feeds["update"] = random(shape, seed=1)
    return feeds if indices is None else {**feeds, "write_indices": np.array(indices)}


def model_of(feeds: dict[str, Array], **attributes: Any) -> onnx.ModelProto:
    return lone_node("TensorScatter", INPUTS, feeds, {"present_cache": feeds["past_cache"]}, attributes, 24)


def expected(feeds: dict[str, Array], **attributes: Any) -> list[Array]:
    return list(ReferenceEvaluator(model_of(feeds, **attributes)).run(None, feeds))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type(dtype: np.dtype[Any]) -> None:
    """Rows of three put 4-bit elements on both halves of a byte."""
    feeds = make_feeds(indices=[4, 1])
    for name in INPUTS[:2]:
        small = np.rint(np.abs(feeds[name]) * 2)
        feeds[name] = (
            small.astype(str).astype(object) if dtype.kind == "O" else (small + (dtype.kind != "b")).astype(dtype)
        )
    (actual,), (wanted,) = run(model_of(feeds, mode="circular"), feeds), expected(feeds, mode="circular")
    if actual.dtype == np.uint8:  # As run() returns float8e4m3fn.
        wanted = wanted.view(np.uint8)
    assert actual.dtype == wanted.dtype
    assert actual.tolist() == wanted.tolist()


@pytest.mark.parametrize("runner", [run, run_in_place])
@pytest.mark.parametrize(
    ("axis", "length", "indices", "mode"),
    [
        (-2, 2, None, "linear"),
        (2, 2, [3, 0], "linear"),
        (2, 5, [0, 0], "linear"),
        (2, 0, [5, 1], "linear"),
        (1, 1, [2, 1], "linear"),
        (-1, 2, [1, 0], "linear"),
        (2, 5, [3, 14], "circular"),
        (3, 2, [-1, 2**62], "circular"),
    ],
    ids=str,
)
def test_positions(axis: int, length: int, indices: list[int] | None, mode: str, runner: Any) -> None:
    feeds = make_feeds(axis, length, indices)
    wanted = expected(feeds, axis=axis, mode=mode)
    assert_same(runner(model_of(feeds, axis=axis, mode=mode), feeds), wanted)


def test_a_cache_that_others_read_is_not_overwritten() -> None:
    graph = """g (float[2, 3, 5, 3] past_cache, float[2, 3, 2, 3] update) => (float[2, 3, 5, 3] y) {
        cache = Neg (past_cache)
        first = TensorScatter (cache, update)
        second = TensorScatter (first, update, late)
        y = Sub (second, cache)
    }"""
    model, feeds = parse(graph, 24, late=np.array([3, 2])), make_feeds()
    assert_same(run(model, feeds), ReferenceEvaluator(model).run(None, make_feeds()))
    assert_same(list(feeds.values()), list(make_feeds().values()))


@pytest.mark.parametrize("shape", [(0, 4, 2), (2, 0, 2)], ids=str)
def test_an_empty_cache(shape: tuple[int, ...]) -> None:
    feeds = {"past_cache": random(shape), "update": random(shape), "write_indices": np.ones(shape[0], np.int64)}
    assert_same(run(model_of(feeds, mode="circular"), feeds), [feeds["past_cache"]])


REFUSED: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("mode", {}, {"mode": "ring"}),
    *(("axis", {}, {"axis": axis}) for axis in (0, -4, 4, -5)),
    *(("update", {"update": random(shape)}, {}) for shape in ((2, 3, 6, 3), (2, 3, 2, 2), (2, 3, 2))),
    *(("write_indices", {"write_indices": np.array(i)}, {}) for i in ([0], [[0, 0]], [0, 4], [-1, 0], [0, 2**63 - 1])),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), REFUSED, ids=[case[0] for case in REFUSED])
def test_bad_inputs_are_refused(name: str, inputs: dict[str, Array], attributes: dict[str, Any]) -> None:
    feeds = {**make_feeds(), **inputs}
    other_words = {
        "update": r"|update sequence_length .* exceeds|vs update=",
        "write_indices": r"|write_indices\[\d+\]",
    }
    with pytest.raises(Exception, match=f"{name} (must|has){other_words.get(name, '')}"):
        session(model_of(feeds, **attributes), log_severity_level=4).run(None, feeds)
