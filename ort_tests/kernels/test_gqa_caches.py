"""GroupQueryAttention's windows, quantized and sliding caches, padded chunks and optional outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from ortpatch.catalog.gqa import Layer, rotary_caches
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.attention import OUTPUTS, assert_matches, cache_levels, node_model, reference, run_in_place, tolerance
from support.graphs import Array, random
from support.sessions import assert_same, run, session

HEADS, KV_HEADS, SIZE = 6, 2, 16
BASE = {"num_heads": HEADS, "kv_num_heads": KV_HEADS}
WITH_QK = (*OUTPUTS, "output_qk")
# The number of new tokens, each row's length once they are added, and the rows of the past cache.
STEPS = [(5, [5, 2], 0), (3, [7], 4), (1, [9, 4], 8), (1, [9, 4], 12)]

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])
shared_or_not = pytest.mark.parametrize("runner", [run, run_in_place])


def make_feeds(tokens: int, lengths: list[int], rows: int, dtype: str = "float32", **more: Array) -> dict[str, Array]:
    batch = len(lengths)
    shapes = {
        "query": (batch, tokens, HEADS * SIZE),
        "key": (batch, tokens, KV_HEADS * SIZE),
        "value": (batch, tokens, KV_HEADS * SIZE),
        "past_key": (batch, KV_HEADS, rows, SIZE),
        "past_value": (batch, KV_HEADS, rows, SIZE),
    }
    feeds = {name: random(shape, dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    feeds["cos_cache"], feeds["sin_cache"] = rotary_caches(Layer(dtype=dtype, max_positions=max(lengths) + tokens))
    return {**feeds, "seqlens_k": np.int32(lengths) - 1, "total_sequence_length": np.array(max(lengths), "i"), **more}


def quantized(feeds: dict[str, Array], bits: int, kind: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """Scales are powers of two, so that NumPy rounds the same numbers. The smaller ones saturate."""
    shape = (1, KV_HEADS, 1, SIZE) if kind == "PER_CHANNEL" else (1,)
    cache = (*feeds["past_key"].shape[:3], SIZE * bits // 8)
    changed = {}
    for seed, name in enumerate(("key", "value")):
        changed[f"past_{name}"] = random(cache, np.int8 if bits == 8 else np.uint8, seed=seed)
        changed[f"{name[0]}_scale"] = np.float32(2.0 ** (1 - bits + random(shape, np.uint8, seed=seed) % 3 * 1.0))
    return {**feeds, **changed}, {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}


def check(feeds: dict[str, Array], runner: Any = run, **changed: Any) -> list[Array]:
    attributes = {**BASE, **changed}
    outputs = runner(node_model(feeds, attributes, WITH_QK if changed.get("qk_output") else OUTPUTS), feeds)
    assert_matches(outputs, reference(feeds, attributes))
    return list(outputs)


def test_a_window_counts_the_token_itself() -> None:
    feeds = make_feeds(5, [5], 0)
    own_values = np.repeat(feeds["value"].reshape(1, 5, KV_HEADS, SIZE), HEADS // KV_HEADS, axis=2).reshape(1, 5, -1)
    assert_same(check(feeds, local_window_size=1)[:1], [own_values], 1e-6)
    check(feeds, local_window_size=3)


def test_a_window_of_nothing_gives_zeros() -> None:
    assert not check(make_feeds(5, [5], 0), local_window_size=0)[0].any()


@both_types
@pytest.mark.parametrize("changed", [{}, {"local_window_size": 530}, {"smooth_softmax": 1}], ids="+".join)
@pytest.mark.parametrize("step", [(1, [1100, 3], 1100), (40, [560], 520)], ids=["decode", "prompt"])
def test_long_sequences(step: tuple[int, list[int], int], changed: dict[str, int], dtype: str) -> None:
    feeds = make_feeds(*step, dtype)
    outputs = check(feeds, do_rotary=1, **changed)
    assert_same(run(node_model(feeds, {**BASE, "do_rotary": 1, **changed}), feeds, intra_op_num_threads=3), outputs)


@both_types
def test_a_wholly_masked_row_is_zero(dtype: str) -> None:
    bias = np.zeros((1, 1, 4, 4), dtype)
    bias[..., :2] = -np.inf
    output = check(make_feeds(4, [4], 0, dtype, attention_bias=bias))[0]
    assert not output[0, :2].any()
    assert output[0, 2:].all()


@both_types
def test_without_causality(dtype: str) -> None:
    for step in STEPS:
        check(make_feeds(*step, dtype), causal=0, do_rotary=1)


@both_types
@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("changed", [{}, {"local_window_size": 2, "softcap": 1.5}, {"causal": 0}], ids="+".join)
def test_output_qk(changed: dict[str, float], stage: int, dtype: str) -> None:
    for tokens, lengths, rows in STEPS:
        more = {"attention_bias": random((1, HEADS, tokens, max(lengths)), dtype), "head_sink": random(HEADS, dtype)}
        check(make_feeds(tokens, lengths, rows, dtype, **more), qk_output=stage, **changed)


@both_types
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_caches(bits: int, kind: str, dtype: str) -> None:
    for step in [*STEPS, (1, [600], 599)]:
        feeds, attributes = quantized(make_feeds(*step, dtype), bits, kind)
        check(feeds, run_in_place if step[2] >= max(step[1]) else run, **attributes)


def test_keys_are_rotated_before_they_are_quantized() -> None:
    feeds, attributes = quantized(make_feeds(3, [7], 4), 8, "PER_CHANNEL")
    check(feeds, do_rotary=1, **attributes)


@both_types
@shared_or_not
@pytest.mark.parametrize("tokens", [1, 4])
def test_padded_chunks(tokens: int, runner: Any, dtype: str) -> None:
    """One entry starts, one goes on with a whole chunk, one with a part, and one is idle."""
    feeds = make_feeds(tokens, [1, 9, 6, 5], 14, dtype, query_seqlens=np.int32([1, tokens, min(tokens, 2), 0]))
    feeds["total_sequence_length"] = np.array(10, np.int32)
    feeds["key"][0, 1:] = feeds["value"][3] = np.nan
    check(feeds, runner, do_rotary=1, local_window_size=4)


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_the_presents_may_be_left_out(step: tuple[int, list[int], int]) -> None:
    feeds = make_feeds(*step)
    output, _, _, qk = check(feeds, qk_output=2)
    assert_same(run(node_model(feeds, BASE, ["output"]), feeds), [output], 1e-6)
    gaps = node_model(feeds, {**BASE, "qk_output": 2}, ["output", "-key", "-value", "output_qk"])
    assert_same(run(gaps, feeds), [output, qk])


@both_types
@pytest.mark.parametrize("step", [(5, [5, 2], 5), (3, [7], 7), (1, [9, 4], 12)], ids=str)
def test_a_layer_may_bring_no_keys_of_its_own(step: tuple[int, list[int], int], dtype: str) -> None:
    feeds = make_feeds(*step, dtype)
    feeds |= {name: feeds[name][:, :0] for name in ("key", "value")}
    output = check(feeds, do_rotary=1)[0]
    assert_same(run(node_model(feeds, {**BASE, "do_rotary": 1}, ["output"]), feeds), [output])


def test_empty_slots_at_the_end() -> None:
    feeds = make_feeds(3, [7], 4)
    model = node_model(feeds, BASE)
    model.graph.node[0].input.extend([""] * 8)
    assert_matches(run(model, feeds), reference(feeds, BASE))


def resident(length: int, capacity: int, window: int) -> int:
    """How many tokens a sliding cache holds after `length` single steps."""
    count = 0
    for _ in range(length):
        count = window if count == capacity else count + 1
    return count


@shared_or_not
@pytest.mark.parametrize("form", ["float32", "float16", "int4"])
@pytest.mark.parametrize(("window", "capacity"), [(1, 1), (3, 3), (3, 7)])
def test_a_sliding_cache_decodes_as_a_full_one(window: int, capacity: int, form: str, runner: Any) -> None:
    chunks, dtype = [9, 1, 1, 2, 1, 5, 1, 1, 1, 8], "float32" if form == "int4" else form
    whole, attributes = make_feeds(30, [30], 0, dtype, attention_bias=random((1, 1, 30, 30), dtype)), {"do_rotary": 1}
    if form == "int4":
        whole, more = quantized(whole, 4, "PER_CHANNEL")
        attributes |= more
    attributes |= {**BASE, "local_window_size": window}
    output, *full = reference(whole, attributes)

    empty = whole["past_key"]
    caches, start = [np.zeros((1, KV_HEADS, capacity, empty.shape[3]), empty.dtype)] * 2, 0
    for end in np.cumsum(chunks):
        feeds = {**whole, **{name: whole[name][:, start:end].copy() for name in ("query", "key", "value")}}
        feeds |= {"past_key": caches[0], "past_value": caches[1], "seqlens_k": np.int32([end - 1])}
        feeds["total_sequence_length"] = np.array(end, np.int32)
        feeds["attention_bias"] = whole["attention_bias"][..., start:end, :end].copy()
        got, *caches = runner(node_model(feeds, {**attributes, "sliding_window_cache": 1}), feeds)
        count = resident(end, capacity, window)
        assert caches[0].shape[2] == capacity
        expected = [output[:, start:end], *(cache[:, :, end - count : end] for cache in full)]
        assert_matches([got, *(cache[:, :, :count] for cache in caches)], expected)
        start = end


@shared_or_not
def test_each_entry_of_a_sliding_cache_has_its_own_range(runner: Any) -> None:
    window, capacity, lengths, counts = 3, 5, [2, 13, 8, 7], [2, 4, 1, 0]
    full = make_feeds(4, lengths, 17, query_seqlens=np.int32(counts))
    attributes = {**BASE, "local_window_size": window, "do_rotary": 1}
    output, *presents = reference(full, attributes)

    def slide(cache: Array, ends: Array) -> Array:
        result = np.full((*cache.shape[:2], capacity, SIZE), np.nan, cache.dtype)
        for row, end in enumerate(ends):
            count = resident(end, capacity, window)
            result[row, :, :count] = cache[row, :, end - count : end]
        return result

    feeds = {**full, **{name: slide(full[name], np.subtract(lengths, counts)) for name in ("past_key", "past_value")}}
    outputs = runner(node_model(feeds, {**attributes, "sliding_window_cache": 1}), feeds)
    assert_matches(outputs, [output, *(slide(present, np.array(lengths)) for present in presents)])


INT8 = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
SLIDING = {"sliding_window_cache": 1, "local_window_size": 3}
ONE = np.float32([1])
BYTES = {"past_key": np.zeros((1, KV_HEADS, 4, SIZE), np.int8), "past_value": np.zeros((1, KV_HEADS, 4, SIZE), np.int8)}
REFUSED: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("q_norm_weight", {"q_norm_weight": random(SIZE), "k_norm_weight": random(SIZE)}, {}),
    ("causal", {}, {"causal": 2}),
    ("local_window_size", {}, {"causal": 0, "local_window_size": 2}),
    ("local_window_size", {}, {"sliding_window_cache": 1}),
    ("local_window_size", {}, {**SLIDING, "local_window_size": 5}),
    ("qk_output", {}, {"qk_output": 3}),
    ("output_qk", {}, {"qk_output": 1}),
    ("qk_output", {}, {**SLIDING, "qk_output": 1}),
    ("k_quant_type", {}, {"k_quant_type": "PER_TOKEN"}),
    ("v_quant_type", BYTES, {**INT8, "v_quant_type": "PER_CHANNEL"}),
    ("kv_cache_bit_width", BYTES, {**INT8, "kv_cache_bit_width": 2}),
    ("k_scale", BYTES, INT8),
    ("k_scale", {"k_scale": ONE, "v_scale": ONE}, {}),
    ("v_scale", {**BYTES, "k_scale": ONE, "v_scale": random(2)}, INT8),
    ("query_seqlens", {"query_seqlens": np.int32([4])}, {}),
    ("query_seqlens", {"query_seqlens": np.int32([-1])}, {}),
    ("query_seqlens", {"query_seqlens": np.int32([1, 1])}, {}),
    ("past_key", {"query_seqlens": np.int32([2])}, {}),
    ("past_key", {"past_key": random((1, KV_HEADS, 3, SIZE)), "past_value": random((1, KV_HEADS, 3, SIZE))}, {}),
    ("past_value", {"past_value": random((1, KV_HEADS, 4, 8))}, {}),
    ("'key'", {"key": random((1, 3, SIZE)), "value": random((1, 3, SIZE))}, {}),
    ("seqlens_k", {"seqlens_k": np.int32([2**31 - 1])}, SLIDING),
    ("cos_cache", {"cos_cache": random((6, 8)), "sin_cache": random((6, 8))}, {"do_rotary": 1}),
    ("total_sequence_length", {"total_sequence_length": np.array(-1, np.int32)}, {}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), REFUSED, ids=[case[0] for case in REFUSED])
def test_what_cannot_run_is_refused_by_name(name: str, inputs: dict[str, Array], attributes: dict[str, Any]) -> None:
    feeds = make_feeds(3, [7], 4, **inputs)
    with pytest.raises(Exception, match=f"(Status Message|was false).*{name}"):
        session(node_model(feeds, {**BASE, **attributes}), log_severity_level=4).run(None, feeds)


@pytest.fixture(scope="module")
def newest() -> Iterator[Runner]:
    with Runner(peers.stock("latest")) as runner:
        yield runner


@pytest.mark.native
@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantized_cache_has_the_bytes_of_the_newest_stock_wheel(bits: int, newest: Runner) -> None:
    """Every value is near the middle of two levels, where dividing by the scale would round otherwise."""
    feeds, attributes = quantized(make_feeds(40, [44], 4), bits, "PER_TENSOR")
    feeds["v_scale"] = np.float32([0.0137])
    feeds["value"] = np.float32(np.rint(feeds["value"] * 4) + 0.5) * feeds["v_scale"]
    model = node_model(feeds, {**BASE, **attributes})
    ours, theirs = run(model, feeds), newest.run(model, feeds)
    assert theirs.failure is None
    assert_same(ours, [theirs.outputs[name] for name in OUTPUTS], tolerance("float32"))
    assert np.ptp(cache_levels(ours[2][:, :, 4:])) > 10
