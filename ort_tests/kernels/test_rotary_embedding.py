"""ONNX's RotaryEmbedding, against onnx.reference."""

from typing import Any

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.attention import lone_node
from support.graphs import Array, op_counts, random
from support.sessions import assert_same, optimize, run, session

INPUTS = ("X", "cos_cache", "sin_cache", "position_ids")


def make_feeds(size: int = 8, rotated: int = 8, ids: bool = True, rows: int = 2, dtype: str = "f") -> dict[str, Array]:
    """Two entries of five tokens, with three heads. `rows` entries have angles of their own."""
    angles = random((11, rotated // 2) if ids else (rows, 5, rotated // 2), scale=3)
    feeds = {"X": random((2, 3, 5, size), dtype), "cos_cache": np.cos(angles), "sin_cache": np.sin(angles)}
    feeds = {name: value.astype(dtype) for name, value in feeds.items()}
    return {**feeds, "position_ids": random((rows, 5), np.int64) % 11} if ids else feeds


def model_of(feeds: dict[str, Array], **attributes: int) -> onnx.ModelProto:
    return lone_node("RotaryEmbedding", INPUTS, feeds, {"Y": feeds["X"]}, attributes, 23)


def check(feeds: dict[str, Array], threads: int = 1, **attributes: int) -> None:
    model = model_of(feeds, **attributes)
    limit = 5e-3 if feeds["X"].dtype == np.float16 else 1e-6
    assert_same(run(model, feeds, intra_op_num_threads=threads), ReferenceEvaluator(model).run(None, feeds), limit)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_matches_the_reference(interleaved: int, dtype: str) -> None:
    """The sizes leave every remainder that the vector kernels can have."""
    for size in (*range(2, 36, 2), 64, 262):
        check(make_feeds(size, size, dtype=dtype), interleaved=interleaved)
    assert op_counts(optimize(model_of(make_feeds(dtype=dtype)))) == {"RotaryEmbedding": 1}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("rows", [1, 2])
def test_layouts_and_angles(rows: int, ids: bool, dtype: str) -> None:
    feeds = make_feeds(21, 12, ids, rows, dtype)
    check(feeds, rotary_embedding_dim=12)
    check({**feeds, "X": feeds["X"].reshape(2, 5, -1)}, rotary_embedding_dim=12, num_heads=3, interleaved=1)


def test_several_threads() -> None:
    check({**make_feeds(64, 64), "X": random((2, 300, 5, 64))}, threads=3)


def test_no_tokens() -> None:
    feeds = {**make_feeds(), "X": random((2, 3, 0, 8)), "position_ids": np.zeros((2, 0), np.int64)}
    assert_same(run(model_of(feeds), feeds), [feeds["X"]])


REFUSED: list[tuple[str, dict[str, Any], dict[str, int]]] = [
    ("X must", {"X": random((5, 8))}, {}),
    ("num_heads", {"X": random((2, 5, 24))}, {}),
    ("num_heads", {"X": random((2, 5, 24))}, {"num_heads": 5}),
    ("rotary_embedding_dim", {"X": random((2, 3, 5, 9))}, {}),
    ("rotary_embedding_dim", {}, {"rotary_embedding_dim": 10}),
    ("rotary_embedding_dim", {}, {"rotary_embedding_dim": -2}),
    ("cos_cache", {}, {"rotary_embedding_dim": 4}),
    ("sin_cache", {"sin_cache": random((10, 4))}, {}),
    ("position_ids", {"position_ids": np.zeros((2, 4), np.int64)}, {}),
    ("position_ids", {"position_ids": np.zeros(5, np.int64)}, {}),
    ("position_ids", {"position_ids": np.full((2, 5), 11)}, {}),
    ("position_ids", {"position_ids": np.full((2, 5), -1)}, {}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), REFUSED, ids=[case[0] for case in REFUSED])
def test_bad_inputs_are_refused(name: str, inputs: dict[str, Array], attributes: dict[str, int]) -> None:
    feeds = {**make_feeds(), **inputs}
    cause = "X must|'x' is expected to have 3 or 4 dimensions" if name == "X must" else name
    with pytest.raises(Exception, match=cause):
        session(model_of(feeds, **attributes), log_severity_level=4).run(None, feeds)
