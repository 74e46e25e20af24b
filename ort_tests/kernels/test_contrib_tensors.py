"""ORT's own operators on plain tensors, tokens and sequences, on inputs that are unusual or wrong."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.operators import call
from support.sessions import assert_same, session
from support.variants import Node, ones, variants

EXPAND = Node("ExpandDims", {"x": ones(2, 3), "axis": np.int32(0)})
INVERSE = Node("Inverse", {"x": np.eye(2, dtype="float32")})
RANGE = Node("Range", {"start": np.int64(0), "limit": np.int64(3)})


@variants(
    (EXPAND, "Axis must be", {"axis": np.int32(5)}),
    (EXPAND, "one element|single int32", {"axis": np.int32([]), "constants": ["x", "axis"]}),
    (INVERSE, "square|rank must be", {"x": ones(2)}),
    (RANGE, "one element|smaller than the element", {"start": np.int64([]), "constants": ["start", "limit"]}),
)
def test_a_tensor_operator_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


def test_only_a_square_matrix_has_an_inverse() -> None:
    INVERSE.refuses("square", {"x": ones(2, 5)})


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("float[2, 3, 4] x, float[4, N] w, float[N] b", "Attention <num_heads = 2> (x, w, b)", [2, 3, None]),
        ("float[2, 3] x, int64[4, N] indices", "GatherND (x, indices)", []),
        (
            "float[1, 16] x, uint8[1, 1, 8] w, float[1] scale, float[N] b",
            'MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (x, w, scale, "", "", b)',
            [1, 1],
        ),
    ],
    ids=["Attention", "GatherND", "MatMulNBits"],
)
def test_inference_does_not_take_an_unknown_size_for_zero(inputs, node, shape) -> None:
    model = parse(f"g ({inputs}) => (float[] y) {{ y = com.microsoft.{node} }}")
    assert session(model, level="none").get_outputs()[0].shape == shape


@pytest.mark.parametrize("constants", [[], ["x", "axis"]])
@pytest.mark.parametrize(("shape", "axis"), [((2, 3), -1), ((2, 3), -3), ((1, 1), 2), ((0, 3), 1)])
def test_expand_dims(shape, axis, constants) -> None:
    assert_same(EXPAND.run(constants, x=ones(*shape), axis=np.int32(axis)), [np.expand_dims(ones(*shape), axis)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs"),
    [("DynamicSlice", [ones(2), [0]], 1), ("DynamicSlice", [ones(2), None, [1]], 1), ("Affine", [ones(2)], 0)],
)
def test_an_experimental_operator_needs_its_arguments(op_type, inputs, outputs) -> None:
    with pytest.raises(Exception, match="lacks a required"):
        call(op_type, 9, *inputs, outputs=outputs).run()


WORDS = Node(
    "WordConvEmbedding",
    {"words": np.int32([[1, 2, 0], [0, 0, 0]]), "w": ones(2, 1, 2, 4), "b": ones(2), "letters": ones(3, 4)},
)
BIFURCATION = Node(
    "BifurcationDetector",
    {"source": np.int64([1, 2]), "current": np.int64([1]), "match": np.int64(1), "predicted": np.int64([2, 3])},
    outputs=(0, 1),
)
NGRAMS = Node("NGramRepeatBlock", {"ids": np.int64([[0, 1]]), "scores": ones(1, 2)}, {"ngram_size": 1})


@variants(
    (WORDS, "longer than a word|exceed word length", {"words": np.int32([[1]])}),
    (WORDS, "dimensions|weight rank", {"w": ones(2, 4)}),
    (WORDS, "each filter|bias B must", {"b": ones(1)}),
    (BIFURCATION, "negative", {"match": np.int64(-1), "predicted": np.int64([0, 1, 2, 3])}),
    (BIFURCATION, "one element", {"match": np.int64([])}),
    (BIFURCATION, "1 dimension|1-D", {"current": np.int64(1)}),
    (NGRAMS, "out of range", {"ids": np.int64([[0, -1]])}),
)
def test_a_token_operator_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (WORDS, "out of range", {"words": np.int32([[1, 3, 0]])}),
    (WORDS, "out of range", {"words": np.int32([[1, -1, 0]])}),
)
def test_a_letter_must_be_in_the_table(node, message, changes) -> None:
    node.refuses(message, changes)


def test_an_empty_word_gives_zeros() -> None:
    assert_same(WORDS.run(), [np.float32([[1, 1], [0, 0]])], 1e-6)


def test_a_separator_may_match_nothing(capfd) -> None:
    node = Node("Tokenizer", {"x": np.array(["ab"], object)}, {"mark": 0, "mincharnum": 1, "pad_value": "#"})
    assert node.run(separators=["$"])[0].tolist() == [["ab"]]
    assert "invalid startpos" not in capfd.readouterr().err  # RE2 logs a search that starts past the end.


STEPS, UNUSED = random((3, 2, 2)), dict.fromkeys(["b", "lengths", "h", "c", "p"])
SHAPES = {"w": (1, 4, 5), "r": (1, 4, 1), "qw": (1, 1, 2), "mw": (1, 3, 2), "v": (1, 2), "m": (2, 4, 3)}
ATTENDING = Node(
    "AttnLSTM",
    {"x": STEPS, "w": None, "r": None, **UNUSED} | {name: random(shape) for name, shape in SHAPES.items()},
    {"hidden_size": 1},
    outputs=(0, 1),
)
QUANTIZED = Node(
    "DynamicQuantizeLSTM",
    {"x": STEPS, "w": ones(1, 2, 4, dtype="int8"), "r": ones(1, 1, 4, dtype="int8"), **UNUSED}
    | {"w_scale": ones(1), "w_zero_point": np.int8([0]), "r_scale": ones(1), "r_zero_point": np.int8([0])},
    {"hidden_size": 1},
)


@variants(
    (ATTENDING, "must be given", {"m": None}),
    (ATTENDING, "3 dimensions", {"x": ones(3)}),
    (ATTENDING, "not be empty", {"x": ones(0, 2, 2)}),
)
def test_the_attending_lstm_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (QUANTIZED, "Input W", {"w": ones(1, 1, 4, dtype="int8")}),
    (QUANTIZED, "Input R", {"r": ones(4, dtype="int8")}),
    (QUANTIZED, "R_scale", {"r_scale": ones(0)}),
    (QUANTIZED, "R_zero_point", {"r_zero_point": np.int8([])}),
)
def test_the_quantized_lstm_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


def test_the_attending_lstm_gives_its_last_state_alone() -> None:
    assert_same(ATTENDING.run(outputs=(1,)), ATTENDING.run()[1:])
