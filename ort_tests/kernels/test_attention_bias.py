"""The bias of ORT's own Attention, in each shape that broadcasts to the scores."""

import numpy as np
import pytest

from support.graphs import Array, parse, random
from support.sessions import assert_same, run

BATCH, HEADS, TOKENS, HEAD_SIZE = 3, 2, 4, 2
HIDDEN = HEADS * HEAD_SIZE
X = random((BATCH, TOKENS, HIDDEN))
WEIGHTS = {"w": random((HIDDEN, 3 * HIDDEN), seed=1), "b": random(3 * HIDDEN, seed=2)}


def attend(bias: Array, past: Array | None = None, attributes: str = "") -> Array:
    cache, present = ("", "") if past is None else ("past", ", present")
    graph = f"""g (float[?, ?, ?] x, float[?, ?, ?, ?] bias) => (float[?, ?, ?] y) {{
        y {present} = com.microsoft.Attention <num_heads = {HEADS} {attributes}> (x, w, b, "", "{cache}", bias) }}"""
    constants = WEIGHTS if past is None else {**WEIGHTS, "past": past}
    return run(parse(graph, 21, **constants), {"x": X, "bias": bias})[0]


def expected(bias: Array, past: Array | None = None, later_score: float | None = None) -> Array:
    q, k, v = (X @ WEIGHTS["w"] + WEIGHTS["b"]).reshape(BATCH, TOKENS, 3, HEADS, HEAD_SIZE).transpose(2, 0, 3, 1, 4)
    if past is not None:
        k, v = np.concatenate([past, [k, v]], axis=3)
    scores = q @ k.swapaxes(2, 3) / HEAD_SIZE**0.5
    if later_score is not None:
        scores = np.where(np.tri(TOKENS, k.shape[2], k.shape[2] - TOKENS, bool), scores, later_score)
    powers = np.exp(scores + bias)
    return np.asarray((powers / powers.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(X.shape), np.float32)


@pytest.mark.parametrize("batch", [1, BATCH])
@pytest.mark.parametrize("heads", [1, HEADS])
@pytest.mark.parametrize("matrix", [(TOKENS, TOKENS), (1, TOKENS), (1, 1)], ids=str)
def test_a_bias_broadcasts(batch: int, heads: int, matrix: tuple[int, int]) -> None:
    bias = random((batch, heads, *matrix), seed=3)
    assert_same([attend(bias)], [expected(bias)], 1e-4)


@pytest.mark.parametrize("later_score", [None, -1.5])
def test_a_bias_for_the_keys_covers_the_past_too(later_score: float | None) -> None:
    past, bias = random((2, BATCH, HEADS, 3, HEAD_SIZE), seed=4), random((BATCH, 1, 1, 3 + TOKENS), seed=3)
    attributes = "" if later_score is None else f", unidirectional = 1, unidirectional_score = {later_score}"
    assert_same([attend(bias, past, attributes)], [expected(bias, past, later_score)], 1e-4)


@pytest.mark.parametrize(
    "shape", [(2, 1, 1, TOKENS), (1, 3, 1, TOKENS), (1, 1, 1, 3), (1, 1, TOKENS, 1), (1, 1, 1, 0)], ids=str
)
def test_any_other_shape_is_refused(shape: tuple[int, ...]) -> None:
    with pytest.raises(Exception, match="attention_bias"):
        attend(random(shape))
