import numpy as np
import onnx
import pytest

from ortpatch.errors import InputError
from ortpatch.exports.small import FOLDER
from ortpatch.runtime.inputs import default_shapes, parse_shapes, seeded_inputs
from support.graphs import parse, random

MODEL = parse(
    """g (float16[B,S,4] x, int64[B,S] ids, int64[B,S] attention_mask, int32[64] divisor, float[3] table)
      => (float[N] y) {
        flat = Flatten(ids)
        y = Gather(table, flat)
    }""",
    table=np.zeros(3, np.float32),
)


def test_values_suit_their_use() -> None:
    feeds = seeded_inputs(MODEL, {"ids": (4, 16)})
    assert list(feeds) == ["x", "ids", "attention_mask", "divisor"]
    assert (feeds["x"].shape, feeds["x"].dtype) == ((4, 16, 4), np.float16)
    assert feeds["x"].min() < 0 < feeds["x"].max()
    assert set(feeds["ids"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].all()
    assert feeds["divisor"].all() and feeds["divisor"].min() < 0


def test_values_depend_on_the_seed_and_not_on_other_inputs() -> None:
    first = seeded_inputs(MODEL)
    assert first["x"].shape == (1, 8, 4)
    assert np.array_equal(first["divisor"], seeded_inputs(MODEL, {"ids": (2, 2)})["divisor"])
    assert not np.array_equal(first["x"], seeded_inputs(MODEL, seed=1)["x"])


def test_given_values_are_kept_and_set_named_dimensions() -> None:
    ids = np.zeros((2, 5), np.int64)
    feeds = seeded_inputs(MODEL, given={"ids": ids})
    assert feeds["ids"] is ids and feeds["x"].shape == (2, 5, 4)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("z:1", "no input 'z'"),
        ("x:1x2", r"does not fit input 'x', which is \[B, S, 4\]"),
        ("x:1x2x5", "does not fit"),
        ("x:999999x999999x4", "too large"),
        ("x:1x-2x4", "bad shape"),
        ("1x2x4", "bad shape"),
    ],
)
def test_bad_shapes(shape: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        seeded_inputs(MODEL, parse_shapes([shape]))


def test_ways_to_write_a_shape() -> None:
    assert parse_shapes(["in:0:1x3", "b:[2, 4]", "c=5", "d:[]"]) == {"in:0": (1, 3), "b": (2, 4), "c": (5,), "d": ()}


def shapes(model, **given):
    return {name: list(value.shape) for name, value in seeded_inputs(model, given).items()}


@pytest.mark.parametrize("name", ["llama-genai", "llama-genai-int4", "llama-torch", "llama-torch-opset23"])
@pytest.mark.parametrize(
    ("given", "length", "past"),
    [
        ({}, 8, 8),
        ({"input_ids": (1, 1)}, 1, 8),
        ({"input_ids": (1, 1), "attention_mask": (1, 129)}, 1, 128),
        ({"attention_mask": (1, 5)}, 5, 0),
        ({"attention_mask": (1, 5), "past_key_values.1.value": (1, 1, 3, 16)}, 2, 3),
    ],
)
def test_a_decoders_caches_and_mask_agree(name, given, length, past):
    found = shapes(onnx.load(FOLDER / f"{name}.onnx"), **given)
    assert (found.pop("input_ids"), found.pop("attention_mask")) == ([1, length], [1, past + length])
    assert list(found.values()) == [[1, 1, past, 16]] * 4


def test_a_cache_takes_its_heads_from_what_is_appended_and_positions_go_on_from_it():
    graph = """g (float[?, ?, 6] x, int64[?, ?] position_ids, int64[?, ?] mask, int64[?, ?] encoder_mask,
                  float[?, ?, ?, ?] past, bool[1] use_cache_branch) => (float[?, ?, ?, ?] present) {
        heads = Reshape(x, split)
        new = Transpose<perm = [0, 2, 1, 3]>(heads)
        present = Concat<axis = -2>(past, new)
    }"""
    for seed in range(4):
        feeds = seeded_inputs(parse(graph, split=np.array([0, 0, 2, 3])), seed=seed)
        assert [feeds[name].shape for name in ("past", "mask", "encoder_mask")] == [(1, 2, 8, 3), (1, 16), (1, 8)]
        assert feeds["position_ids"].tolist() == [list(range(8, 16))]
        assert feeds["use_cache_branch"].tolist() == [True]


@pytest.mark.parametrize(
    ("formula", "size"), [("2*n + 1", 11), ("n//2", 2), ("32*h", 256), ("n//0", 8), ("seq-len", 8), ("Dim.0", 8)]
)
def test_a_dimension_that_is_named_by_a_formula(formula, size):
    model = parse("g (float[1, m] a, float[1, n] b) => (float[1, n] y) { y = Neg(b) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = formula
    assert shapes(model, b=(1, 5))["a"] == [1, size]


def test_an_image_has_its_convs_channels_and_divides_by_the_strides():
    graph = """g (float[N, C, H, W] x) => (float[N, 2, ?, ?] y) {
        a = Conv<strides = [4, 4]>(x, w)
        b = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(a)
        up = Resize(b, "", three)
        sum = Add(a, up)
        y = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(sum)
    }"""
    model = parse(graph, w=random([2, 3, 1, 1]), three=np.float32([1, 1, 3, 3]))
    assert shapes(model) == default_shapes(model) == {"x": [1, 3, 24, 24]}


def test_a_matmul_fixes_the_width_and_a_recurrence_the_batch_of_its_state():
    graph = """g (float[?, ?, ?] x, float[2, ?, 4] state) => (float[?, ?, ?, ?] y) {
        a = MatMul(x, w)
        h = Gather(state, first)
        y = GRU<hidden_size = 4>(a, u, r, "", "", h)
    }"""
    model = parse(graph, w=random([5, 3]), first=np.array([0]), u=random([1, 12, 3]), r=random([1, 12, 4]))
    assert shapes(model) == {"x": [1, 8, 5], "state": [2, 1, 4]}


def test_the_settings_of_a_speech_model():
    graph = """g (float[B, T] audio, int64[B, P] text, int64[B] text_lengths, int32[B] length, int64 hertz,
                  int64 sample_rate, float[3] scales) => (bool y) { y = Equal(hertz, rate) }"""
    for seed in range(4):
        feeds = seeded_inputs(parse(graph, rate=np.int64(22050)), {"audio": (2, 100), "text": (2, 7)}, seed)
        values = [feeds[name].tolist() for name in ("text_lengths", "length", "hertz", "sample_rate")]
        assert values == [[7, 7], [100, 100], 22050, 16000]
        assert (feeds["length"].dtype, feeds["scales"].dtype) == (np.int32, np.float32)
        assert 0.5 < feeds["scales"].min() <= feeds["scales"].max() <= 1


def test_attributes_of_the_wrong_type_are_left_for_the_runtime_to_refuse():
    graph = 'g (float[N, C, H] x) => (float[?, ?, ?] y) { y = Conv<strides = "two", group = [0.5]>(x, w) }'
    assert shapes(parse(graph, w=random([2, 3, 1]))) == {"x": [1, 3, 8]}
