"""MultiHeadAttention's masks, its cache of fixed size, its beams and its output qk, against NumPy."""

from typing import Any

import numpy as np
import onnx
import pytest

from support.attention import lone_node, run_in_place
from support.graphs import Array, random
from support.sessions import assert_same, run, session

INPUTS = (
    *("query", "key", "value", "bias", "key_padding_mask", "attention_bias"),
    *("past_key", "past_value", "past_sequence_length", "cache_indirection"),
)
OUTPUTS = ("output", "present_key", "present_value", "qk")
BATCH, BEAMS, HEADS, SIZE, ROWS = 4, 2, 3, 8, 9


def make_feeds(tokens: int = 1, past: int = 4, *optional: str) -> dict[str, Array]:
    shapes = dict.fromkeys(INPUTS[:3], (BATCH, tokens, HEADS * SIZE))
    shapes |= dict.fromkeys(INPUTS[6:8], (BATCH, HEADS, ROWS, SIZE))
    feeds = {name: random(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    more = {
        "bias": random(3 * HEADS * SIZE),
        "key_padding_mask": np.int32(random((BATCH, past + tokens)) > -0.5) | np.int32(np.arange(past + tokens) == 0),
        "attention_bias": random((1, HEADS, tokens, past + tokens)),
        "cache_indirection": random((BATCH // BEAMS, BEAMS, ROWS), np.int32) % BEAMS,
    }
    return {**feeds, "past_sequence_length": np.int32([past]), **{name: more[name] for name in optional}}


def model_of(feeds: dict[str, Array], outputs: tuple[str, ...] = OUTPUTS, **attributes: Any) -> onnx.ModelProto:
    types = dict.fromkeys(outputs, feeds["query"])
    return lone_node("MultiHeadAttention", INPUTS, feeds, types, {"num_heads": HEADS, **attributes})


def reference(feeds: dict[str, Array], unidirectional: int = 0) -> list[Array]:
    def heads_first(x: Array, bias: Array) -> Array:
        return x if x.ndim == 4 else (x + bias).reshape(BATCH, x.shape[1], HEADS, -1).swapaxes(1, 2)

    biases = np.split(feeds["bias"], 3) if "bias" in feeds else np.float32([0, 0, 0])
    q, *presents = (heads_first(feeds[name], bias) for name, bias in zip(INPUTS[:3], biases, strict=True))
    past = int(feeds["past_sequence_length"][0]) if "past_sequence_length" in feeds else 0
    total = past + presents[0].shape[2]
    if "past_key" in feeds:
        pairs = zip(map(feeds.get, INPUTS[6:8]), presents, strict=True)
        presents = [np.concatenate([old[:, :, :past], new, old[:, :, total:]], 2) for old, new in pairs]

    sources = np.repeat(np.arange(BATCH)[:, None], total, 1)
    if "cache_indirection" in feeds:
        sources[:, :past] += feeds["cache_indirection"].reshape(BATCH, -1)[:, :past] - sources[:, :past] % BEAMS
    k, v = (present[sources, :, np.arange(total)].swapaxes(1, 2) for present in presents)
    qk = q @ k.swapaxes(2, 3) * SIZE**-0.5 + feeds.get("attention_bias", 0)
    if (mask := feeds.get("key_padding_mask")) is not None:
        visible = np.arange(total) < mask[:, None] if mask.ndim == 1 else mask != 0
        qk -= np.float32(10000) * ~visible.reshape(BATCH, 1, -1, total)
    if unidirectional:
        qk[..., np.arange(total) > np.arange(past, total)[:, None]] = np.finfo(np.float32).min
    weights = np.exp(qk - qk.max(-1, keepdims=True))
    output = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(BATCH, q.shape[2], -1)
    return [output, *presents, qk]


@pytest.mark.parametrize("runner", [run, run_in_place])
@pytest.mark.parametrize(("tokens", "past"), [(1, 0), (1, 4), (1, ROWS - 1), (3, 0), (3, 4)])
@pytest.mark.parametrize(
    "optional",
    [
        (),
        ("cache_indirection",),
        ("attention_bias",),
        ("bias", "key_padding_mask", "attention_bias", "cache_indirection"),
    ],
    ids="+".join,
)
def test_matches_numpy(optional: tuple[str, ...], tokens: int, past: int, runner: Any) -> None:
    feeds = make_feeds(tokens, past, *optional)
    expected = reference(feeds, unidirectional=1)
    assert_same(runner(model_of(feeds, unidirectional=1), feeds), expected, 2e-5)
    assert_same(runner(model_of(feeds, OUTPUTS[:3], unidirectional=1), feeds), expected[:3], 2e-5)


@pytest.mark.parametrize("shape", [(BATCH, HEADS, 300, SIZE), (BATCH, 6, HEADS * SIZE)], ids=str)
def test_qk_of_a_cross_attention(shape: tuple[int, ...]) -> None:
    feeds = {"query": random((BATCH, 2, HEADS * SIZE)), "key": random(shape, seed=1), "value": random(shape, seed=2)}
    expected = reference(feeds)
    assert_same(run(model_of(feeds), feeds), expected, 2e-5)
    assert_same(run(model_of(feeds, ("output", "-key", "-value", "qk")), feeds), expected[::3], 2e-5)


def without_cache(tokens: int, *optional: str) -> dict[str, Array]:
    return {name: value for name, value in make_feeds(tokens, 0, *optional).items() if not name.startswith("past")}


@pytest.mark.parametrize("tokens", [3, 50])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", ["none", "lengths", "keys", "pairs"])
def test_masks_and_biases(mask: str, unidirectional: int, tokens: int) -> None:
    feeds = without_cache(tokens, "bias")
    pairs = np.int32(random((BATCH, tokens, tokens)) > 0) | np.int32(np.arange(tokens) == 0)
    masks = {"lengths": np.int32([tokens, 1, 2, tokens - 1]), "keys": pairs[:, 0], "pairs": pairs}
    feeds |= {"key_padding_mask": masks[mask]} if mask in masks else {}
    for shape in None, (BATCH, 1, 1, tokens), (1, HEADS, 1, tokens), (1, HEADS, tokens, tokens):
        feeds |= {"attention_bias": random(shape, seed=7)} if shape else {}
        actual = run(model_of(feeds, OUTPUTS[:1], unidirectional=unidirectional), feeds)
        assert_same(actual, reference(feeds, unidirectional)[:1], 2e-5)


@pytest.mark.parametrize("tokens", [3, 50])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_a_query_with_no_open_key(hidden: float, unidirectional: int, tokens: int) -> None:
    """-inf for every key gives NaN. Later tokens have the lowest float, and share the weight with others that do."""
    feeds = without_cache(tokens)
    bias = feeds["attention_bias"] = np.zeros((BATCH, 1, tokens, tokens), np.float32)
    bias[1, 0, 1, : 2 if unidirectional else None] = hidden
    with np.errstate(invalid="ignore"):
        expected = reference(feeds, unidirectional)[0]
    assert np.isnan(expected).any() == (hidden == -np.inf and not unidirectional)
    for outputs in OUTPUTS[:1], OUTPUTS:
        assert_same(run(model_of(feeds, outputs, unidirectional=unidirectional), feeds)[:1], [expected], 2e-5)


def test_qk_with_a_growing_cache() -> None:
    feeds = make_feeds(2, ROWS, "attention_bias")
    expected = reference(feeds)
    del feeds["past_sequence_length"]
    assert_same(run(model_of(feeds), feeds), expected, 2e-5)


def test_declared_shapes_do_not_make_the_cache_grow() -> None:
    feeds = make_feeds()
    model = model_of(feeds)
    for value in (*model.graph.input, *model.graph.output[1:3]):
        for size in feeds[value.name.replace("present", "past")].shape:
            value.type.tensor_type.shape.dim.add(dim_value=size)
    assert session(model).get_outputs()[1].shape == [BATCH, HEADS, ROWS, SIZE]
    assert_same(run(model, feeds), reference(feeds), 2e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("past_sequence_length", np.int32(length)) for length in ([-1], [ROWS], [2**31 - 1], [1, 1])),
        *(("cache_indirection", np.zeros(shape, np.int32)) for shape in ((BATCH, ROWS), (2, 2, 5), (1, 2, ROWS))),
        *(("cache_indirection", np.full((2, 2, ROWS), beam, np.int32)) for beam in (-1, BEAMS)),
        ("key_padding_mask", np.full(BATCH, -1, np.int32)),
        ("value", random((BATCH, 1, HEADS * 4))),
        *(("attention_bias", random(shape)) for shape in ((1, 1, 1, 1), (1, 1, 2, 5), (2, 1, 1, 5), (1, 5))),
    ],
)
def test_bad_inputs_are_refused(name: str, value: Array) -> None:
    feeds = {**make_feeds(), name: value}
    with pytest.raises(Exception, match=f"Status Message:.*{name}"):
        session(model_of(feeds), log_severity_level=4).run(None, feeds)
