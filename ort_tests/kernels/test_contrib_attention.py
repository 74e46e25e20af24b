"""ORT's own attention, rotary and embedding operators, on inputs that are unusual or wrong."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.operators import call
from support.sessions import assert_same, session
from support.variants import Node, ones, variants

HEADS = {"num_heads": 2}
ATTENTION = Node(
    "Attention", {"x": random((2, 3, 4)), "weights": random((4, 12), seed=1), "bias": ones(12), "mask": None}, HEADS
)
QUANTIZED = Node(
    "QAttention",
    {"x": ones(2, 3, 4, dtype="uint8"), "weights": ones(4, 12, dtype="int8"), "bias": ones(12), "x_scale": ones()}
    | {"scale": ones(12), "mask": None, "x_zero_point": None, "zero_point": None},
    HEADS,
)


@variants(
    (ATTENTION, "negative length|mask_index .* is negative", {"mask": np.int32([3, -100_000])}),
    (ATTENTION, "(multiple of|divisible by) num_heads", {"num_heads": 3}),
    (ATTENTION, "narrowing", {"num_heads": 2**32}),
    (ATTENTION, "qkv_hidden_sizes", {"qkv_hidden_sizes": [-2, -2, 16]}),
    (ATTENTION, "qkv_hidden_sizes|Q/K/V hidden", {"qkv_hidden_sizes": [2**20] * 3, "constants": ["weights"]}),
    (QUANTIZED, "each column|'weight_scale' must", {"scale": ones(2)}),
    (QUANTIZED, "each column|'weight_zero_point' must", {"zero_point": ones(2, dtype="int8")}),
)
def test_attention_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (ATTENTION, "'present' expects", {"qkv_hidden_sizes": [2, 2, 8], "outputs": (0, 1)}),
    (ATTENTION, "'present' expects", {"outputs": (0, 1), "qkv_hidden_sizes": [5, 5, 2], "num_heads": 1}),
)
def test_a_present_state_needs_keys_and_values_of_one_size(node, message, changes) -> None:
    node.refuses(message, changes)


@pytest.mark.parametrize("constants", [[], ["weights"]])
def test_attention_without_a_bias(constants) -> None:
    assert_same(ATTENTION.run(constants, bias=None), ATTENTION.run(constants, bias=0 * ones(12)))


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4)])
def test_attention_on_nothing(shape) -> None:
    assert_same(ATTENTION.run(x=ones(*shape)), [ones(*shape)])
    assert_same(QUANTIZED.run(x=ones(*shape, dtype="uint8")), [ones(*shape)])


TOKEN = {name: random((2, 1, 4), seed=seed) for seed, name in enumerate(["query", "key", "value"])}
PAST = {"past_key": random((2, 2, 3, 2), seed=3), "past_value": random((2, 2, 3, 2), seed=4)}
MULTI_HEAD = Node("MultiHeadAttention", TOKEN | dict.fromkeys(["bias", "mask", "scores", *PAST]), HEADS)
DECODER = Node(
    "DecoderMaskedMultiHeadAttention",
    {**TOKEN, "mask": None, "scores": None, **PAST, "length": np.int32([2]), "beams": np.int32([2])}
    | {"sources": np.int32([[[0, 0, 0], [1, 1, 1]]])},
    {**HEADS, "past_present_share_buffer": 1},
    outputs=(0, 1, 2),
)


@variants(
    (MULTI_HEAD, "multiples of num_heads", {"num_heads": 8}),
    (MULTI_HEAD, "multiples of num_heads", {"value": ones(2, 1, 5), "bias": ones(13)}),
    (MULTI_HEAD, "head size of 'past_value'", {**PAST, "value": ones(2, 1, 64), "outputs": (0, 1, 2)}),
    (DECODER, "present_value", {"outputs": (0,)}),
    (DECODER, "Packed QKV", {"query": ones(2, 1, 12), "key": None, "value": None}),
)
def test_multi_head_attention_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (DECODER, "past_sequence_length", {"length": np.int32([3])}),
    (DECODER, "past_sequence_length", {"length": np.int32([-1])}),
    (DECODER, "beam_width", {"beams": np.int32([0])}),
    (DECODER, "beam_width", {"beams": np.int32([3])}),
    (DECODER, "cache_indirection", {"sources": np.int32([[[0, 2, 0], [1, 1, 1]]])}),
    (DECODER, "cache_indirection", {"sources": np.int32([[[0], [1]]])}),
)
def test_the_decoder_stays_within_its_cache(node, message, changes) -> None:
    node.refuses(message, changes)


@pytest.mark.parametrize("outputs", [(0,), (0, 1), (0, 2)])
def test_the_past_counts_without_both_presents(outputs) -> None:
    whole = MULTI_HEAD.run(outputs=(0, 1, 2), **PAST)
    assert_same(MULTI_HEAD.run(outputs=outputs, **PAST), [whole[index] for index in outputs], 1e-5)


@pytest.mark.parametrize("bias", [None, ones(12)])
def test_multi_head_attention_without_queries_or_keys(bias) -> None:
    assert_same(MULTI_HEAD.run(query=ones(2, 0, 4), bias=bias), [ones(2, 0, 4)])
    inputs = ones(2, 0, 4), TOKEN["key"], TOKEN["value"], bias, np.int32([0, 0])
    masked = call("MultiHeadAttention", 21, *inputs, outputs=4, domain="com.microsoft", **HEADS)
    masked.model.graph.node[0].output[1:3] = ["", ""]
    del masked.model.graph.output[1:3]
    masked.model.graph.output[1].type.CopyFrom(masked.model.graph.input[0].type)  # No input binds the type of qk.
    assert_same(masked.run(), [ones(2, 0, 4), ones(2, 2, 0, 1)])
    assert_same(MULTI_HEAD.run(key=ones(2, 0, 4), value=ones(2, 0, 4), bias=bias), [0 * ones(2, 1, 4)])


def test_the_decoders_first_token_sees_only_itself() -> None:
    assert_same(DECODER.run(length=np.int32([0]), beams=None, sources=None)[:1], [TOKEN["value"]], 1e-6)


def test_beams_share_one_bias_among_their_heads() -> None:
    batch = {name: np.concatenate([value, -value]) for name, value in (TOKEN | PAST).items()}
    batch["sources"], scores = np.zeros((2, 2, 3), np.int32), random((4, 1, 1, 3))
    assert_same(DECODER.run(**batch, scores=scores), DECODER.run(**batch, scores=scores.repeat(2, 1)))


CACHES = {"past_key": ones(1, 1, 4, 16), "past_value": ones(1, 1, 4, 16)}
GROUPED = Node(
    "GroupQueryAttention",
    {"query": ones(1, 1, 64), "key": None, "value": None, **CACHES, "last": np.int32([2]), "total": np.int32(3)},
    {**HEADS, "kv_num_heads": 1},
    outputs=(0, 1, 2),
)
SPARSE = Node(
    "SparseAttention",
    {"query": ones(1, 1, 32), "key": ones(1, 1, 16), "value": ones(1, 1, 16), **CACHES}
    | {"rows": np.int32([[0, 1, 2]]), "columns": np.int32([[0, 1]]), "total": np.int32(3), "lengths": np.int32([3])},
    {**HEADS, "kv_num_heads": 1, "sparse_block_size": 2},
    outputs=(0, 1, 2),
)


@variants(
    (GROUPED, "narrowing", {"kv_num_heads": 2**32}),
    (SPARSE, "sparse_block_size", {"sparse_block_size": 0}),
    (SPARSE, "multiple of kv_num_heads", {"kv_num_heads": 3}),
)
def test_grouped_attention_refuses(node, message, changes) -> None:
    """The valid nodes run in tests of their own, since SparseAttention may need an I/O binding for that."""
    with pytest.raises(Exception, match=message):
        node.run(**changes)


@variants(
    (GROUPED, "positive", {"kv_num_heads": -1, "constants": ["query"]}),
    (SPARSE, "key_total_sequence_lengths", {"lengths": np.int32([100_000])}),
    (SPARSE, "key_total_sequence_lengths", {"lengths": np.int32([0])}),
    (SPARSE, "key_total_sequence_lengths", {"lengths": np.int32([])}),
    (SPARSE, "block_row_indices", {"rows": np.int32([[0, 1, 100_000]])}),
    (SPARSE, "block_row_indices", {"rows": ones(0, 3, dtype="int32")}),
    (SPARSE, "block_col_indices", {"columns": np.int32([[0, 2]])}),
)
def test_grouped_attention_checks_its_counts_and_indices(node, message, changes) -> None:
    with pytest.raises(Exception, match=message):
        node.run(**changes)


def test_grouped_attention_runs_on_packed_inputs() -> None:
    assert_same(GROUPED.run()[:1], [ones(1, 1, 32)], 1e-6)


def test_sparse_attention_copies_a_cache_that_is_not_shared() -> None:
    past = random((1, 1, 4, 16))
    present = past.copy()
    present[:, :, 2] = 1
    assert_same(SPARSE.run(past_key=past), [ones(1, 1, 32), present, CACHES["past_value"]], 1e-6)


ROTARY = Node("RotaryEmbedding", {"x": ones(1, 2, 8), "ids": np.int64([[0, 3]]), "cos": ones(4, 2), "sin": ones(4, 2)})


@variants(
    (ROTARY, "position_ids", {"ids": np.int64([[0, 4]])}),
    (ROTARY, "position_ids", {"ids": np.int64([[-1, 0]])}),
    (ROTARY, "position_ids", {"ids": np.int64([[2**32, 0]])}),
    (ROTARY, "position_ids", {"ids": np.int64([3])}),
    (ROTARY, "hidden.size", {"num_heads": 1000}),
    (ROTARY, "hidden.size", {"x": ones(1, 2, 6)}),
    (ROTARY, "hidden size|head_size must be greater", {"cos": ones(4, 0), "sin": ones(4, 0)}),
)
def test_rotary_embedding_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


def test_the_rotated_width_must_be_even() -> None:
    ROTARY.refuses("even", {"rotary_embedding_dim": 1, "num_heads": 2})


IDS = {"ids": np.int32([[0, 2]]), "segment_ids": np.int32([[0, 1]])}
TABLES = {"words": (3, 4), "positions": (3, 4), "segments": (2, 4), "gamma": (4,), "beta": (4,)}
EMBEDDING = Node(
    "EmbedLayerNormalization",
    IDS
    | {name: random(shape, seed=seed) for seed, (name, shape) in enumerate(TABLES.items())}
    | {"mask": None, "position_ids": np.int32([[1, 2]])},
    outputs=(0, 1),
)
QUANTIZED_EMBEDDING = Node(
    "QEmbedLayerNormalization",
    IDS
    | {name: ones(*shape, dtype="int8") for name, shape in TABLES.items()}
    | {"mask": None}
    | {f"{name}_scale": ones() for name in TABLES}
    | {f"{name}_zero_point": np.int8(0) for name in TABLES},
    outputs=(0, 1),
)


@variants(
    (EMBEDDING, "2 dimensions", {"position_ids": np.int32([0, 1])}),
    (EMBEDDING, "segment_embedding", {"segment_ids": None, "segments": ones(0, 4)}),
    (QUANTIZED_EMBEDDING, "Gamma scale", {"gamma_scale": ones(0)}),
)
def test_embedding_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (EMBEDDING, "out of range", {"position_ids": np.int32([[0, -4]])}),
    (EMBEDDING, "beta", {"beta": ones(), "constants": [*IDS, *TABLES]}),
    (QUANTIZED_EMBEDDING, "segment_embedding", {"segments": None}),
    (QUANTIZED_EMBEDDING, "needs a scale|segment_embedding_scale, .* all be provided", {"segments_scale": None}),
)
def test_embedding_stays_within_its_tables(node, message, changes) -> None:
    node.refuses(message, changes)


def test_a_negative_position_counts_from_the_back() -> None:
    assert_same(EMBEDDING.run(position_ids=np.int32([[-2, -1]])), EMBEDDING.run())


@pytest.mark.parametrize("constants", [["ids"], ["ids", *TABLES]])
@pytest.mark.parametrize(("outputs", "mask_index_type"), [((0,), 1), ((0, 1), 0)])
def test_embedding_with_fewer_outputs(outputs, mask_index_type, constants) -> None:
    assert_same(EMBEDDING.run(constants, outputs, mask_index_type=mask_index_type)[:1], EMBEDDING.run()[:1])


def test_skip_layer_normalization_refuses_a_scalar() -> None:
    graph = """g (float x, float skip, float[1] gain) => (float[] y) {
        y, mean = com.microsoft.SkipLayerNormalization (x, skip, gain)
    }"""
    with pytest.raises(Exception, match=r"not be a scalar|rank >= 1"):
        session(parse(graph))


def test_an_empty_name_is_not_an_output() -> None:
    """From opset 25, ONNX's Attention refuses nonpad_kv_seqlen together with the present outputs."""
    q, k, v = (random((1, 1, 3, 4), seed=seed) for seed in range(3))
    results = []
    for opset in 24, 25:
        layer = call("Attention", opset, q, k, v, None, None, None, np.int64([2]), outputs=4)
        layer.model.graph.node[0].output[1:3] = ["", ""]
        del layer.model.graph.output[1:3]
        results.append(layer.run())
    assert_same(*results)
