"""The ways in which the attention kernel divides its work, at the sizes where it changes from one to another."""

from typing import Any

import numpy as np
import pytest

from support.attention import assert_matches, lone_node, node_model, reference, run_in_place
from support.graphs import Array, random
from support.sessions import assert_same, run

INPUTS = ("Q", "K", "V", "attn_mask", "past_key", "past_value")
TOLERANCES = {"float32": 2e-5, "float16": 2e-3}
# Query heads, key heads, queries, keys and head size.
SHAPES = {
    "one-row": (2, 2, 1, 70, 64),
    "rows-of-an-odd-size": (7, 1, 2, 301, 37),
    "few-rows-and-few-keys": (2, 2, 5, 9, 32),
    "one-panel-with-divided-keys": (3, 1, 7, 600, 19),
    "step-of-a-tall-group": (71, 1, 1, 300, 8),
    "panels-and-blocks": (3, 1, 43, 261, 13),
    "two-tiles": (7, 1, 59, 59, 4),
    "keys-far-apart": (4, 4, 53, 130, 128),
}


def attend(feeds: dict[str, Array], outputs: int = 1, threads: int = 1, **attributes: Any) -> list[Array]:
    types = dict.fromkeys(("Y", "present_key", "present_value")[:outputs], feeds["Q"])
    return run(lone_node("Attention", INPUTS, feeds, types, attributes, 25), feeds, intra_op_num_threads=threads)


def expected(q: Array, k: Array, v: Array, mask: Any, softcap: float = 0) -> Array:
    """Of operands with their heads first."""
    k, v = (x.astype(float).repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return np.asarray(powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v, q.dtype)


def side_by_side(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def masks(heads: int, queries: int, keys: int) -> dict[str, Array]:
    causal = np.where(np.tri(queries, keys, keys - queries), 0, -np.inf)
    noise = random((heads, queries, keys), seed=4)
    row = np.arange(queries)[:, None] % 3
    return {
        "causal": causal,
        "window": np.where(np.tri(queries, keys, keys - queries - 20), -np.inf, causal),
        "one-row-for-all": np.where(noise[0, :1] > 1, -np.inf, noise[0, :1].round()),
        "one-for-each-head": np.where(noise > 1, -np.inf, noise),
        "open-soft-and-closed-rows": np.select([row == 0, row == 1], [causal, noise[0]], -np.inf),
    }


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_through_the_kernel(shape: str, dtype: str) -> None:
    heads, kv_heads, queries, keys, size = SHAPES[shape]
    q = random((1, heads, queries, size), dtype)
    k, v = random((2, 1, kv_heads, keys, size), dtype, seed=1)
    feeds = dict(zip("QKV", map(side_by_side, (q, k, v)), strict=True))
    counts: dict[str, Any] = {"q_num_heads": heads, "kv_num_heads": kv_heads}

    assert_same(attend({"Q": q, "K": k, "V": v}), [expected(q, k, v, 0)], TOLERANCES[dtype])
    for index, mask in enumerate(masks(heads, queries, keys).values()):
        masked, softcap = {**feeds, "attn_mask": mask.astype(dtype)}, index % 2 * 1.5
        actual = attend(masked, softcap=softcap, **counts)
        assert_same(actual, [side_by_side(expected(q, k, v, masked["attn_mask"], softcap))], TOLERANCES[dtype])
        assert_same(attend(masked, threads=3, softcap=softcap, **counts), actual)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("queries", [2, 50])
def test_a_bad_key_spoils_only_the_rows_that_see_it(queries: int, bad: float) -> None:
    q = np.abs(random((1, 1, queries, 8)))
    k, v = random((2, 1, 1, queries, 8), seed=1)
    causal = np.where(np.tri(queries), 0, -np.inf).astype(np.float32)
    wanted = expected(q, k, v, causal)
    k[0, 0, -1, 0], wanted[0, 0, -1] = bad, np.nan
    assert_same(attend({"Q": q, "K": k, "V": v}, is_causal=1), [wanted], 2e-5)
    assert_same(attend({"Q": q, "K": k, "V": v, "attn_mask": causal + 1}), [wanted], 2e-5)


@pytest.mark.parametrize("seen", [(0, 1100), (300, 700), (1099, 1100), (0, 0)], ids=str)
@pytest.mark.parametrize(("queries", "size"), [(1, 8), (1, 61), (0, 8), (20, 8)])
def test_a_step_copies_its_whole_past(queries: int, size: int, seen: tuple[int, int]) -> None:
    """Also the keys that it does not see. With a head size of 61, the past is large enough to bypass the caches."""
    q = random((2, 2, queries, size))
    k, v = random((2, 2, 1, 1100, size), seed=1)
    mask = np.full((2, 1, 1, 1100), -np.inf, np.float32)
    mask[0, ..., slice(*seen)] = mask[1] = 0
    feeds = {"Q": q, "K": k[:, :, -1:], "V": v[:, :, -1:], "past_key": k[:, :, :-1], "past_value": v[:, :, :-1]}
    output, *presents = attend({**feeds, "attn_mask": mask}, 3, threads=2)
    assert_same(presents, [k, v])
    assert_same([output], [expected(q, k, v, mask)], 2e-5)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("window", [{}, {"local_window_size": 300}], ids=["all", "window"])
def test_a_copied_cache_gives_what_a_shared_one_gives(window: dict[str, int], dtype: str) -> None:
    lengths = np.int32([1500, 700, 1])
    past = random((2, 3, 2, 1500, 64), dtype, seed=1)
    feeds = {"query": random((3, 1, 10 * 64), dtype), "past_key": past[0], "past_value": past[1]}
    feeds |= {"seqlens_k": lengths - 1, "total_sequence_length": np.array(1500, np.int32)}
    attributes = {"num_heads": 6, "kv_num_heads": 2, **window}
    copied = run(node_model(feeds, attributes), feeds)
    assert_matches(copied, reference(feeds, attributes))
    assert_same(copied[:1], run_in_place(node_model(feeds, attributes), feeds)[:1])
