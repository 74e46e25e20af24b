"""GroupQueryAttention's position_ids, attention_bias and head_sink, against NumPy and the newest stock wheel."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pytest

from ortpatch.catalog.gqa import OPTIONAL_INPUTS, Layer, rotary_caches
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.attention import OUTPUTS, assert_matches, node_model, reference, run_in_place, tolerance
from support.graphs import Array, random
from support.sessions import assert_same, run, session

HEADS, KV_HEADS, HEAD_SIZE, MAX_POSITIONS = 4, 2, 32, 24
ATTRIBUTES = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
SUBSETS = [subset for size in range(4) for subset in itertools.combinations(OPTIONAL_INPUTS, size)]
# The number of new tokens, and each row's length once they are added.
STEPS = {
    "prompt": (6, [6, 6]),
    "padded-prompt": (6, [4, 6, 1]),
    "one-token-prompt": (1, [1, 1]),
    "second-prompt": (3, [9]),
    "decode": (1, [9, 9]),
    "uneven-decode": (1, [3, 19, 8]),
}

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])
every_subset = pytest.mark.parametrize("optional", SUBSETS, ids=lambda subset: "+".join(subset) or "none")
prompt_and_decode = pytest.mark.parametrize("step", ["prompt", "decode"])


def make_feeds(
    step: str, optional: Sequence[str] = OPTIONAL_INPUTS, dtype: str = "float32", rotary_dim: int = 0, spare: int = 0
) -> dict[str, Array]:
    """`spare` is the room in the past buffers beyond the longest row; without any, the present ones are longer."""
    sequence, lengths = STEPS[step]
    batch, total = len(lengths), max(lengths)
    past = (batch, KV_HEADS, total + spare if spare else total - sequence, HEAD_SIZE)
    shapes = {
        "query": (batch, sequence, HEADS * HEAD_SIZE),
        "key": (batch, sequence, KV_HEADS * HEAD_SIZE),
        "value": (batch, sequence, KV_HEADS * HEAD_SIZE),
        "past_key": past,
        "past_value": past,
        "attention_bias": (batch, HEADS, sequence, total),
        "head_sink": (HEADS,),
    }
    feeds = {name: random(shape, dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    layer = Layer(head_size=HEAD_SIZE, dtype=dtype, max_positions=MAX_POSITIONS, rotary_dim=rotary_dim)
    feeds["cos_cache"], feeds["sin_cache"] = rotary_caches(layer)
    feeds["seqlens_k"] = np.array(lengths, np.int32) - 1
    feeds["total_sequence_length"] = np.array(total, np.int32)
    # In no order, so that reading only the first, or counting from the past length, gives another result.
    feeds["position_ids"] = random((batch, sequence), np.int64) % MAX_POSITIONS
    return {name: value for name, value in feeds.items() if name in optional or name not in OPTIONAL_INPUTS}


def check(feeds: dict[str, Array], **changed: float) -> list[Array]:
    attributes = {**ATTRIBUTES, **changed}
    outputs = run(node_model(feeds, attributes), feeds)
    assert outputs[0].dtype == feeds["query"].dtype
    assert_matches(outputs, reference(feeds, attributes))
    return outputs


@both_types
@every_subset
def test_matches_numpy(optional: tuple[str, ...], dtype: str) -> None:
    model = session(node_model(make_feeds("prompt", optional, dtype), ATTRIBUTES))
    for step in STEPS:
        feeds = make_feeds(step, optional, dtype)
        assert_matches(model.run(None, feeds), reference(feeds, ATTRIBUTES))


@both_types
@pytest.mark.parametrize(
    "changed",
    [
        {"rotary_interleaved": 1},
        {"do_rotary": 0},
        {"scale": 0.3},
        {"softcap": 1.5},
        {"local_window_size": 2},
        {"smooth_softmax": 1},
        {"local_window_size": 3, "softcap": 2.0, "smooth_softmax": 1},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("optional", [OPTIONAL_INPUTS, ("attention_bias",)], ids=["all", "bias"])
def test_with_attributes(optional: tuple[str, ...], changed: dict[str, float], dtype: str) -> None:
    for step in ("prompt", "uneven-decode"):
        check(make_feeds(step, optional, dtype), **changed)


@both_types
@pytest.mark.parametrize("step", ["padded-prompt", "second-prompt", "uneven-decode"])
def test_packed_qkv(step: str, dtype: str) -> None:
    feeds = make_feeds(step, dtype=dtype)
    feeds["query"] = np.concatenate([feeds["query"], feeds.pop("key"), feeds.pop("value")], axis=-1)
    check(feeds)


@both_types
@pytest.mark.parametrize("interleaved", [0, 1])
def test_part_of_each_head_is_rotated(interleaved: int, dtype: str) -> None:
    check(make_feeds("prompt", dtype=dtype, rotary_dim=16), rotary_interleaved=interleaved)


def test_a_prompt_with_no_past_inputs() -> None:
    check({name: value for name, value in make_feeds("prompt").items() if not name.startswith("past")})


@both_types
@pytest.mark.parametrize("step", ["prompt", "second-prompt", "uneven-decode"])
@pytest.mark.parametrize("shared", [False, True], ids=["separate", "shared"])
def test_caches_longer_than_the_sequence(shared: bool, step: str, dtype: str) -> None:
    """A row of the bias is then shorter than a row of the cache."""
    feeds = make_feeds(step, dtype=dtype, spare=5)
    outputs = (run_in_place if shared else run)(node_model(feeds, ATTRIBUTES), feeds)
    assert_matches(outputs, reference(feeds, ATTRIBUTES))


@both_types
@pytest.mark.parametrize(("rows", "heads"), [(1, 1), (1, HEADS), (3, 1)])
def test_bias_broadcasts(rows: int, heads: int, dtype: str) -> None:
    for step in ("padded-prompt", "uneven-decode"):
        feeds = make_feeds(step, dtype=dtype)
        check({**feeds, "attention_bias": feeds["attention_bias"][:rows, :heads].copy()})


@both_types
@prompt_and_decode
def test_bias_can_mask(step: str, dtype: str) -> None:
    feeds = make_feeds(step, ["attention_bias"], dtype)
    feeds["attention_bias"][..., 1::3] = -np.inf
    feeds["attention_bias"][..., 2::3] = np.finfo(dtype).min / 2
    check(feeds)


@both_types
@prompt_and_decode
def test_extreme_sinks_do_not_overflow(step: str, dtype: str) -> None:
    check({**make_feeds(step, dtype=dtype), "head_sink": np.array([200, -200, 15, -np.inf], dtype)})


@prompt_and_decode
@pytest.mark.parametrize("name", OPTIONAL_INPUTS)
def test_changing_an_input_changes_the_output(name: str, step: str) -> None:
    feeds = make_feeds(step)
    changed = feeds[name].copy()
    changed.reshape(-1)[-1] += -3 if changed.reshape(-1)[-1] >= 3 else 3
    assert np.abs(check(feeds)[0] - check({**feeds, name: changed})[0]).max() > 0.01


@pytest.mark.parametrize("step", ["prompt", "second-prompt", "uneven-decode"])
def test_position_ids_may_be_longer_than_the_step(step: str) -> None:
    feeds = make_feeds(step)
    check({**feeds, "position_ids": np.pad(feeds["position_ids"], [(0, 0), (0, 3)], constant_values=-1)})


def test_the_first_and_last_positions_are_in_range() -> None:
    check({**make_feeds("decode"), "position_ids": np.array([[0], [MAX_POSITIONS - 1]])})


@both_types
def test_threads_change_nothing(dtype: str) -> None:
    feeds = make_feeds("prompt", dtype=dtype, spare=300)
    model = node_model(feeds, ATTRIBUTES)
    assert_same(run(model, feeds, intra_op_num_threads=3), run(model, feeds))


def assert_refused(step: str, name: str, value: Array) -> None:
    """The error names the input, and the session still works afterwards."""
    feeds = make_feeds(step)
    model = session(node_model(feeds, ATTRIBUTES), log_severity_level=4)
    before = model.run(None, feeds)
    with pytest.raises(Exception, match=f"Status Message:.*{name}"):
        model.run(None, {**feeds, name: value})
    assert_same(model.run(None, feeds), before)


WRONG_SHAPES = {
    "position_ids": [(), (12,), (1, 6), (3, 6), (2, 5), (2, 6, 1), (2, 0)],
    "attention_bias": [
        (),
        (4, 6, 6),
        (3, 4, 6, 6),
        (2, 2, 6, 6),
        (2, 4, 1, 6),
        (2, 4, 6, 5),
        (2, 4, 6, 7),
        (0, 4, 6, 6),
    ],
    "head_sink": [(), (1,), (2,), (5,), (4, 1)],
}


@pytest.mark.parametrize(("name", "shape"), [(n, s) for n, shapes in WRONG_SHAPES.items() for s in shapes], ids=str)
def test_a_wrong_shape_is_refused(name: str, shape: tuple[int, ...]) -> None:
    assert_refused("prompt", name, np.zeros(shape, np.int64 if name == "position_ids" else np.float32))


@prompt_and_decode
@pytest.mark.parametrize("position", [-1, MAX_POSITIONS, 2**32, -(2**63)])
def test_a_position_out_of_range_is_refused(position: int, step: str) -> None:
    positions = make_feeds(step)["position_ids"]
    positions[-1, -1] = position
    assert_refused(step, "position_ids", positions)


@pytest.mark.parametrize("lengths", [[8, 9], [8, -1], [8]], ids=str)
def test_lengths_that_leave_the_bias_are_refused(lengths: list[int]) -> None:
    assert_refused("decode", "seqlens_k", np.array(lengths, np.int32))


@pytest.mark.parametrize("lengths", [np.int32([8, 9]), np.int32([8, 8])[:1]], ids=["too-long", "too-few"])
def test_lengths_that_leave_the_cache_are_refused(lengths: Array) -> None:
    """The short array is a view, so that a kernel which reads on finds a harmless length and does not hang."""
    feeds = {**make_feeds("decode", ()), "seqlens_k": lengths}
    with pytest.raises(Exception, match=r"Status Message:.*seqlens_k"):
        run(node_model(feeds, ATTRIBUTES), feeds, log_severity_level=4)


def test_rotary_without_its_caches_is_refused() -> None:
    feeds = {name: value for name, value in make_feeds("prompt", ()).items() if not name.endswith("_cache")}
    with pytest.raises(Exception, match=r"Status Message:.*cos_cache"):
        run(node_model(feeds, ATTRIBUTES), feeds, log_severity_level=4)


def test_the_padding_of_a_prompt_attends_only_to_its_tokens() -> None:
    """With values of 1, each output is the sum of the weights that the tokens get."""
    feeds = make_feeds("padded-prompt", ())
    feeds["value"][:] = 1
    output = run(node_model(feeds, ATTRIBUTES), feeds)[0]
    assert_same([output], [np.ones_like(output)], 1e-5)


@pytest.fixture(scope="module")
def newest() -> Iterator[Runner]:
    with Runner(peers.stock("latest")) as runner:
        yield runner


@pytest.mark.native
@both_types
@every_subset
def test_matches_the_newest_stock_wheel(optional: tuple[str, ...], dtype: str, newest: Runner) -> None:
    attributes = {**ATTRIBUTES, "softcap": 2.0, "local_window_size": 4}
    for step in ("prompt", "second-prompt", "decode"):
        feeds = make_feeds(step, optional, dtype)
        if step == "prompt" and "position_ids" in feeds:
            # In a first prompt the stock wheel counts up from the first id and reads no other.
            feeds["position_ids"] = np.tile(np.arange(3, 9), (2, 1))
        model = node_model(feeds, attributes)
        theirs = newest.run(model, feeds)
        assert theirs.failure is None
        assert_same(run(model, feeds), [theirs.outputs[name] for name in OUTPUTS], tolerance(dtype))
