"""ONNX's Attention, against onnx.reference."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.attention import lone_node
from support.graphs import Array, op_counts, random
from support.sessions import assert_same, optimize, run, session

INPUTS = ("Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen")
OUTPUTS = ("Y", "present_key", "present_value", "qk_matmul_output")
TOLERANCES = {"float64": 1e-6, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}
LOWEST = np.finfo(np.float32).min

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])


def make_feeds(
    queries: int = 5,
    keys: int = 7,
    past: int | None = None,
    heads: tuple[int, int] = (4, 2),
    sizes: tuple[int, int] = (8, 5),
    batch: int = 2,
    dtype: Any = "float32",
) -> dict[str, Array]:
    shapes = {"Q": (heads[0], queries, sizes[0]), "K": (heads[1], keys, sizes[0]), "V": (heads[1], keys, sizes[1])}
    if past is not None:
        shapes |= {"past_key": (heads[1], past, sizes[0]), "past_value": (heads[1], past, sizes[1])}
    return {name: random((batch, *shape), seed=seed).astype(dtype) for seed, (name, shape) in enumerate(shapes.items())}


def model_of(feeds: dict[str, Array], outputs: int = 1, opset: int = 25, **attributes: Any) -> onnx.ModelProto:
    types = {name: feeds["V" if name == "present_value" else "Q"] for name in OUTPUTS[:outputs]}
    return lone_node("Attention", INPUTS, feeds, types, attributes, opset)


def expected(feeds: dict[str, Array], outputs: int = 1, opset: int = 25, **attributes: Any) -> list[Array]:
    exact = {name: value if value.dtype.kind in "bi" else value.astype(np.float64) for name, value in feeds.items()}
    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(model_of(exact, outputs, opset, **attributes)).run(None, exact))


def check(feeds: dict[str, Array], outputs: int = 1, opset: int = 25, **attributes: Any) -> list[Array]:
    actual = run(model_of(feeds, outputs, opset, **attributes), feeds)
    assert actual[0].dtype == feeds["Q"].dtype
    wide = [value.astype(np.float64) for value in actual]
    assert_same(wide, expected(feeds, outputs, opset, **attributes), TOLERANCES[feeds["Q"].dtype.name])
    return actual


SHAPES: dict[str, dict[str, Any]] = {
    "small": {},
    "one-of-each": {"queries": 1, "keys": 1, "heads": (1, 1), "sizes": (1, 1), "batch": 1},
    "more-queries-than-keys": {"queries": 9, "keys": 3},
    "empty-past": {"past": 0},
    "step": {"queries": 1, "keys": 1, "past": 37, "heads": (9, 3), "sizes": (64, 64)},
    "step-of-a-large-group": {"queries": 1, "keys": 1, "past": 20, "heads": (7, 1)},
    "step-with-divided-keys": {"queries": 2, "keys": 2, "past": 1100, "batch": 1},
    "several-tiles-and-blocks": {"queries": 101, "keys": 101, "past": 430, "batch": 1},
    "group-taller-than-a-tile": {"queries": 2, "heads": (200, 1), "batch": 1},
}
BANDS: dict[str, dict[str, Any]] = {
    "all": {},
    "causal": {"is_causal": 1},
    "causal-window": {"is_causal": 1, "left_window_size": 3, "right_window_size": 2},
    "two-sided": {"left_window_size": 300, "right_window_size": 1},
    "left-only": {"left_window_size": 0},
    "huge": {"left_window_size": 2**63 - 1, "right_window_size": 2**63 - 1},
    "scaled-and-capped": {"scale": 0.9, "softcap": 1.5},
}


@both_types
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_the_reference(shape: str, dtype: str) -> None:
    feeds = make_feeds(**SHAPES[shape], dtype=dtype)
    for attributes in BANDS.values():
        check(feeds, 3, **attributes)


@both_types
@pytest.mark.parametrize("opset", [23, 24, 25])
def test_every_revision_has_the_kernel(opset: int, dtype: str) -> None:
    feeds = make_feeds(past=2, dtype=dtype)
    check(feeds, 1, opset, is_causal=1)
    assert op_counts(optimize(model_of(feeds, 3, opset))) == {"Attention": 1}


@both_types
@pytest.mark.parametrize(("past", "outputs"), [(None, 1), (None, 3), (3, 1), (3, 4)])
def test_heads_side_by_side(past: int | None, outputs: int, dtype: str) -> None:
    feeds = make_feeds(past=past, dtype=dtype)
    feeds |= {name: feeds[name].swapaxes(1, 2).reshape(2, feeds[name].shape[2], -1) for name in "QKV"}
    check(feeds, outputs, q_num_heads=4, kv_num_heads=2, is_causal=1)


@pytest.mark.parametrize(("first", "second"), [(ml_dtypes.bfloat16,) * 2, ("float32", "float16"), ("float64",) * 2])
def test_other_types(first: Any, second: Any) -> None:
    feeds = make_feeds(past=2, dtype=first)
    check({**feeds, **{name: feeds[name].astype(second) for name in ("V", "past_value")}}, 3, 23, is_causal=1)


@pytest.mark.parametrize("kind", ["bool", "float32", "float16"])
@pytest.mark.parametrize("shape", [(7,), (5, 7), (4, 1, 7), (2, 1, 1, 7), (2, 1, 5, 7), (2, 4, 5, 7), (5, 4), (5, 1)])
def test_masks(shape: tuple[int, ...], kind: str) -> None:
    noise = random(shape, seed=9)
    mask = noise > -0.3 if kind == "bool" else np.where(noise > -0.3, noise, -np.inf).astype(kind)
    feeds = {**make_feeds(dtype="float32" if kind == "bool" else kind), "attn_mask": mask}
    check(feeds)
    check(feeds, is_causal=1, left_window_size=2)


@pytest.mark.parametrize("hidden", [False, -np.inf, LOWEST, -5.0], ids=str)
@pytest.mark.parametrize("causal", [0, 1])
def test_masks_that_are_one_open_run(causal: int, hidden: float) -> None:
    """The kernel turns such a row into a range of keys. Some are empty, and some are open only in the future."""
    begin, length = (random((2, 1, 60, 1), np.uint16, seed=seed) % limit for seed, limit in enumerate((280, 90)))
    length[:, :, ::7] = 0
    is_open = (np.arange(300) >= begin) & (np.arange(300) < begin + length)
    mask = is_open if hidden is False else np.where(is_open, 0, hidden).astype(np.float32)
    check({**make_feeds(60, 60, past=240), "attn_mask": mask}, is_causal=causal)


def test_a_mask_of_one_column_broadcasts_in_opset_23() -> None:
    feeds, column = make_feeds(), random((2, 1, 5, 1)) > 0
    actual = run(model_of({**feeds, "attn_mask": column}, opset=23), {**feeds, "attn_mask": column})
    assert_same(actual, check({**feeds, "attn_mask": np.repeat(column, 7, -1)}))


@both_types
@pytest.mark.parametrize("band", ["all", "causal", "causal-window"])
def test_a_cache_outside_the_node(band: str, dtype: str) -> None:
    feeds = {**make_feeds(3, 9, batch=4, dtype=dtype), "nonpad_kv_seqlen": np.array([7, 0, 2, 3])}
    clean = check(feeds, **BANDS[band])
    check({**feeds, "attn_mask": random((3, 7), dtype)}, **BANDS[band])
    for row, length in enumerate(feeds["nonpad_kv_seqlen"]):
        feeds["K"][row, :, length:] = feeds["V"][row, :, length:] = np.nan
    assert_same(run(model_of(feeds, **BANDS[band]), feeds), clean)


@both_types
@pytest.mark.parametrize("mode", [0, 1, 2, 3])
def test_scores(mode: int, dtype: str) -> None:
    feeds = make_feeds(past=300, dtype=dtype)
    mask = random((2, 1, 5, 305)) > 0
    mask[0, 0, 1] = False
    # With a softcap, onnx.reference gives the capped scores in mode 0 too. The specification does not.
    attributes = {"qk_matmul_output_mode": mode, "softcap": 2.0 if mode else 0.0}
    check(feeds, 4, **attributes)
    check({**feeds, "attn_mask": mask}, 4, is_causal=1, left_window_size=4, **attributes)

    feeds = {**make_feeds(dtype=dtype), "nonpad_kv_seqlen": np.array([0, 4])}
    types = dict.fromkeys(("Y", "-key", "-value", "scores"), feeds["Q"])
    actual = run(lone_node("Attention", INPUTS, feeds, types, {"is_causal": 1, **attributes}, 24), feeds)
    wanted = [value.astype(dtype) for value in expected(feeds, 4, is_causal=1, **attributes)[::3]]
    assert_same(actual, wanted, TOLERANCES[dtype])


def test_mode_0_is_before_the_softcap() -> None:
    feeds = make_feeds()
    output, _, _, scores = run(model_of(feeds, 4, softcap=0.5), feeds)
    assert_same([output, scores], [check(feeds, softcap=0.5)[0], check(feeds, 4)[3]], 1e-6)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("direction", [1, -1])
def test_scores_far_apart_do_not_overflow(direction: int, queries: int) -> None:
    feeds = make_feeds(queries, 1200, heads=(1, 1), sizes=(1, 3), batch=1)
    feeds["Q"][:] = direction
    feeds["K"][0, 0, :, 0] = np.arange(1200) * 4 - 3000
    check(feeds)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_query_spoils_only_its_own_row(value: float) -> None:
    feeds = make_feeds(keys=300)
    feeds["Q"][1, 2, 3, 0] = value
    assert np.isnan(check(feeds)[0]).sum() == 5


def test_a_wholly_masked_row_is_zero_whatever_it_holds() -> None:
    feeds = {**make_feeds(), "attn_mask": random((2, 4, 5, 7))}
    feeds["attn_mask"][:, :, 1] = -np.inf
    feeds["Q"][:, :, 1] = np.nan
    assert not check(feeds)[0][:, :, 1].any()


@pytest.mark.parametrize("empty", [{"batch": 0}, {"queries": 0}, {"keys": 0}, {"sizes": (8, 0)}], ids=str)
def test_empty_tensors(empty: dict[str, Any]) -> None:
    feeds = make_feeds(**empty)
    output, key, value, scores = run(model_of(feeds, 4), feeds)
    assert_same(
        [output, key, value], [np.zeros((*feeds["Q"].shape[:3], feeds["V"].shape[3]), "f"), *map(feeds.get, "KV")]
    )
    assert scores.shape == (*feeds["Q"].shape[:3], feeds["K"].shape[2])


@pytest.mark.parametrize("shape", ["step-with-divided-keys", "several-tiles-and-blocks"])
def test_threads_change_nothing(shape: str) -> None:
    feeds = make_feeds(**SHAPES[shape], sizes=(32, 32))
    model = model_of(feeds, 3, is_causal=1)
    assert_same(run(model, feeds, intra_op_num_threads=3), run(model, feeds))


_PEAK_KILOBYTES = """
import sys, numpy, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
for tokens in (8, 8000):
    session.run(None, dict.fromkeys("QKV", numpy.ones((1, 1, tokens, 8), "f")))
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.native
def test_the_score_matrix_is_never_whole(tmp_path: Path) -> None:
    """It would take 256 MB."""
    onnx.save(model_of(make_feeds(), is_causal=1), tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, "-c", _PEAK_KILOBYTES, tmp_path / "model.onnx"])
    short, long = map(int, printed.split())
    assert long - short < 20_000


PAST = {"past_key": random((2, 2, 3, 8)), "past_value": random((2, 2, 3, 5))}
REFUSED: list[tuple[str, dict[str, Array], dict[str, Any]]] = [
    ("Q must", {"Q": random((5, 8))}, {}),
    ("q_num_heads", {"Q": random((2, 5, 32))}, {}),
    ("q_num_heads", {"Q": random((2, 5, 32))}, {"q_num_heads": 5}),
    ("q_num_heads", {"Q": random((2, 3, 5, 8))}, {}),
    ("Q and K", {"K": random((2, 2, 7, 4))}, {}),
    ("Q and K", {"Q": random((3, 4, 5, 8))}, {}),
    ("K and V", {"V": random((2, 2, 6, 5))}, {}),
    ("attn_mask", {"attn_mask": random((5, 8))}, {}),
    ("attn_mask", {"attn_mask": random((2, 5, 7))}, {}),
    ("attn_mask", {"attn_mask": random((1, 1, 1, 5, 7))}, {}),
    ("past_value", {"past_key": PAST["past_key"]}, {}),
    ("past_key", {**PAST, "past_key": random((2, 2, 3))}, {}),
    ("past_value", {**PAST, "past_value": random((2, 2, 2, 5))}, {}),
    ("nonpad_kv_seqlen", {**PAST, "nonpad_kv_seqlen": np.array([1, 1])}, {}),
    ("nonpad_kv_seqlen", {"nonpad_kv_seqlen": np.array([1])}, {}),
    ("nonpad_kv_seqlen", {"nonpad_kv_seqlen": np.array([1, 8])}, {}),
    ("nonpad_kv_seqlen", {"nonpad_kv_seqlen": np.array([-1, 1])}, {}),
    ("left_window_size", {}, {"left_window_size": -2}),
    ("qk_matmul_output_mode", {}, {"qk_matmul_output_mode": 4}),
    ("softmax_precision", {}, {"softmax_precision": 7}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), REFUSED, ids=[case[0] for case in REFUSED])
def test_bad_inputs_are_refused(name: str, inputs: dict[str, Array], attributes: dict[str, Any]) -> None:
    feeds = {**make_feeds(), **inputs}
    with pytest.raises(Exception, match=name):
        session(model_of(feeds, **attributes), log_severity_level=4).run(None, feeds)
