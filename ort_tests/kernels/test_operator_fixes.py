"""Cases that ONNX defines, and that the kernels of old operators refused or got wrong."""

import locale
from typing import Any

import numpy as np
import pytest

from support.graphs import parse, random
from support.operators import call
from support.sessions import assert_same, run, session


@pytest.mark.parametrize("pads", [[0, -4, 0, 2], [1, 5, 0, -6], [-2, 0, 3, 1], [0, -3, 0, 0], [-1, -2, -1, 4]])
def test_pad_may_crop_all_of_the_input(pads: list[int]) -> None:
    x = random((2, 3))
    shape = np.add(x.shape, pads[:2]) + pads[2:]
    assert_same(call("Pad", 21, x, pads, np.float32(7)).run(), [np.full(shape, 7, np.float32)])


@pytest.mark.parametrize(("pads", "mode", "message"), [([-4, 0], "constant", "more than"), ([-3, 1], "edge", "mode")])
def test_pad_refuses_a_crop_that_has_no_result(pads: list[int], mode: str, message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("Pad", 21, random(3), pads, mode=mode).run()


def test_reverse_sequence_copies_a_sequence_of_length_zero() -> None:
    x = random((4, 2, 30))
    expected = x.copy()
    expected[:3, 1] = x[2::-1, 1]
    assert_same(call("ReverseSequence", 21, x, [0, 3]).run(), [expected])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64"])
def test_the_extreme_of_an_empty_set(dtype: str) -> None:
    limits = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for op_type, limit in zip(["ReduceMax", "ReduceMin"], limits, strict=True):
        assert_same(call(op_type, 20, np.zeros((2, 0), dtype), [1]).run(), [np.full((2, 1), limit, dtype)])


def test_max_unpool_of_four_spatial_axes() -> None:
    x, indices = random((1, 2, 1, 1, 1, 2)), np.array([3, 12, 32, 63]).reshape(1, 2, 1, 1, 1, 2)
    expected = np.zeros((1, 2, 2, 2, 2, 4), np.float32)
    expected.flat[indices] = x
    assert_same(call("MaxUnpool", 21, x, indices, kernel_shape=[2] * 4, strides=[2] * 4).run(), [expected])


@pytest.mark.parametrize(
    ("index", "kernel", "message"), [(2, [2], "outside"), (-1, [2], "outside"), (0, [2, 2], "axis")]
)
def test_max_unpool_refuses(index: int, kernel: list[int], message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("MaxUnpool", 21, random((1, 1, 1)), [[[index]]], kernel_shape=kernel).run()


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("op_type", "reduce"), [("MaxPool", np.nanmax), ("AveragePool", np.nanmean)])
def test_same_padding_of_a_dilated_pool(op_type: str, reduce: Any, auto_pad: str, level: str) -> None:
    # The channels are whole blocks, so that the NCHWc kernels take the pool.
    graph = f"""g (float[1, 16, 8, 9] x) => (float[1, 16, 4, 9] y) {{
        y = {op_type} <kernel_shape = [3, 2], dilations = [3, 5], strides = [2, 1], auto_pad = "{auto_pad}"> (x)
    }}"""
    x, pads = random((1, 16, 8, 9)), (2, 3) if auto_pad == "SAME_UPPER" else (3, 2)
    padded = np.pad(x, [(0, 0), (0, 0), pads, pads], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (7, 6), (2, 3))[:, :, ::2, :, ::3, ::5]
    assert_same(run(parse(graph), {"x": x}, level=level), [reduce(windows, (4, 5))], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("classes", [2, 3, 37])
def test_log_softmax_of_a_nearly_certain_class(classes: int, dtype: str) -> None:
    gaps = np.array([2, 8, 12, 20, 50, np.inf]).repeat(classes)
    x = (random((len(gaps), classes), scale=0.3) - gaps[:, None]).astype(dtype)
    best = np.arange(len(gaps)), np.arange(len(gaps)) % classes
    x[best] = -np.inf
    expected = x.astype(np.float64)
    others = np.exp(expected).sum(1, keepdims=True)
    x[best] = expected[best] = 0
    np.testing.assert_allclose(call("LogSoftmax", 13, x).run()[0], expected - np.log1p(others), rtol=1e-4, atol=0)


def test_exp_in_double_underflows() -> None:
    x = np.array([-np.inf, -1e300, -800, -720, -700, -1, 0, 709, 710, np.inf, np.nan, -np.inf])
    x = np.concatenate([x, random(600, "float64", 100), x])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(call("Exp", 13, x).run()[0], np.exp(x), rtol=1e-10, atol=0)


def test_the_tanh_form_of_gelu_is_precise_for_negative_inputs() -> None:
    x = np.concatenate([np.linspace(-9, 9, 4999), [-30, -1e10, -3e38, 30, 3e38, np.inf, np.nan]]).astype(np.float32)
    wide = x.astype(np.float64)
    with np.errstate(over="ignore"):
        expected = wide / (1 + np.exp(-np.sqrt(8 / np.pi) * (wide + 0.044715 * wide**3)))
    np.testing.assert_allclose(call("Gelu", 20, x, approximate="tanh").run()[0], expected, rtol=5e-5, atol=1e-37)


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_leaves_a_state_of_zeros(op_type: str, gates: int) -> None:
    x, w, r = random((3, 2, 5)), random((2, 4 * gates, 5), seed=1), random((2, 4 * gates, 4), seed=2)
    lengths = np.array([0, 2], np.int32)
    _, state = call(op_type, 14, x, w, r, None, lengths, outputs=2, hidden_size=4, direction="bidirectional").run()
    assert not state[:, 0].any()
    assert state[:, 1].all()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op_type", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
@pytest.mark.parametrize("lengths", [None, [5, 1, 3], [0, 0, 0]])
def test_recurrence_with_the_batch_first(lengths: Any, op_type: str, gates: int, states: int, direction: str) -> None:
    ways, hidden = 2 if direction == "bidirectional" else 1, 4
    x, initial = random((5, 3, 6)), [random((ways, 3, hidden), seed=seed) for seed in range(states)]
    weights = [random((ways, gates * hidden, width), scale=0.5, seed=width) for width in (6, hidden)]
    middle = [*weights, None, lengths and np.array(lengths, np.int32)]
    attributes = {"hidden_size": hidden, "direction": direction, "outputs": 1 + states, "constants": [1, 2]}
    y, *final = call(op_type, 14, x, *middle, *initial, **attributes).run()
    swapped = [state.swapaxes(0, 1) for state in initial]
    actual = call(op_type, 14, x.swapaxes(0, 1), *middle, *swapped, layout=1, **attributes).run()
    assert_same(actual, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in final)])


def test_recurrence_with_the_batch_first_and_only_the_last_state() -> None:
    x, w, r = random((2, 5, 3)), random((1, 12, 3), seed=1), random((1, 12, 4), seed=2)
    whole = call("GRU", 22, x, w, r, outputs=2, hidden_size=4, layout=1)
    expected = whole.reference()[1:]
    whole.model.graph.node[0].output[0] = ""
    del whole.model.graph.output[0]
    assert_same(whole.run(), expected, 1e-5)


@pytest.mark.parametrize(
    ("data", "indices", "batch_dims", "message"),
    [((0, 3), [[0]], 0, "invalid index"), ((2, 3), [[0]], 1, "batch"), ((2, 3), [[0]] * 3, 1, "batch")],
    ids=["empty-axis", "fewer-batches", "more-batches"],
)
def test_gather_nd_stays_inside_its_data(data: tuple[int, ...], indices: Any, batch_dims: int, message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("GatherND", 13, random(data), indices, batch_dims=batch_dims).run()


def test_scatter_nd_adds_every_update_on_several_threads() -> None:
    """With rows this wide, threads that share them lose an update in every other run, even on one busy core."""
    data, updates = np.zeros((1, 4096), np.int32), np.ones((2000, 4096), np.int32)
    scatter = call("ScatterND", 18, data, np.zeros((len(updates), 1), np.int64), updates, reduction="add")
    runner = session(scatter.model, intra_op_num_threads=4)
    for _ in range(30):
        assert_same(runner.run(None, scatter.feeds), [data + len(updates)])


def test_string_normalizer_needs_no_installed_locale() -> None:
    words = np.array(["The", "quick", "Fox"], object)
    actual = call("StringNormalizer", 10, words, case_change_action="UPPER", stopwords=["the"]).run()
    assert actual[0].tolist() == ["QUICK", "FOX"]


@pytest.mark.native
def test_string_normalizer_changes_the_case_of_any_letter() -> None:
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    except locale.Error:
        pytest.skip("this machine has no C.UTF-8")
    locale.setlocale(locale.LC_CTYPE, before)
    actual = call("StringNormalizer", 10, np.array(["École", "Жук"], object), case_change_action="LOWER").run()
    assert actual[0].tolist() == ["école", "жук"]


def test_string_normalizer_refuses_a_missing_locale_that_the_model_names() -> None:
    with pytest.raises(Exception, match="xx_XX"):
        call("StringNormalizer", 10, np.array(["a"], object), case_change_action="UPPER", locale="xx_XX").run()


@pytest.mark.parametrize("opset", [9, 11, 22])
def test_conv_transpose_takes_an_output_shape_with_batch_and_channels(opset: int) -> None:
    x, weight = random((2, 1, 3, 4)), random((1, 3, 2, 2))
    spatial = call("ConvTranspose", opset, x, weight, strides=[2, 2], output_shape=[5, 8]).run()
    assert spatial[0].shape == (2, 3, 5, 8)
    assert_same(call("ConvTranspose", opset, x, weight, strides=[2, 2], output_shape=[2, 3, 5, 8]).run(), spatial)


@pytest.mark.parametrize("opset", [10, 11, 24])
def test_top_k_takes_a_constant_k_of_zero(opset: int) -> None:
    graph = "g (float[2, 3] x) => (float[2, ?] y, int64[2, ?] i) <int64[1] k = {0}> { y, i = TopK (x, k) }"
    expected = [np.zeros((2, 0), np.float32), np.zeros((2, 0), np.int64)]
    assert_same(run(parse(graph, opset), {"x": random((2, 3))}), expected)


def test_an_optional_of_a_constant() -> None:
    graph = "g (float[3] x) => (float[3] y) { o = Optional (k) e = OptionalGetElement (o) y = Add (x, e) }"
    x, k = random(3), random(3, seed=1)
    assert_same(run(parse(graph, 18, k=k), {"x": x}), [x + k])


@pytest.mark.parametrize("absent", [(1,), (2,), (1, 2)], ids=["mean", "variance", "both"])
def test_batch_normalization_trains_without_its_statistics(absent):
    inputs = random((2, 3, 5)), *(np.full(3, value, np.float32) for value in (2, 1, 0.5, 3))
    node = call("BatchNormalization", 15, *inputs, outputs=3, training_mode=1)
    expected = [output for index, output in enumerate(node.reference()) if index not in absent]
    for index in reversed(absent):
        node.model.graph.node[0].output[index] = ""
        del node.model.graph.output[index]
    assert_same(node.run(), expected, 1e-5)
