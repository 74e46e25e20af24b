"""SparseAttention, against GroupQueryAttention's model with the blocks as a bias."""

import numpy as np
import pytest

from ortpatch.catalog.gqa import Layer, rotary_caches
from support.attention import OUTPUTS, assert_matches, lone_node, reference, run_in_place
from support.graphs import random

INPUTS = (
    *("query", "key", "value", "past_key", "past_value", "block_row_indices", "block_col_indices"),
    *("total_sequence_length", "key_total_sequence_lengths", "cos_cache", "sin_cache"),
)
HEADS, KV_HEADS, SIZE, BLOCK = 4, 2, 16, 4
LAYOUT = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]])


def check(tokens: int, lengths: list[int], dtype: str, packed: bool = False) -> None:
    batch, total, rows = len(lengths), max(lengths), len(LAYOUT) * BLOCK
    shapes = [(batch, tokens, heads * SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    shapes += [(batch, KV_HEADS, rows, SIZE)] * 2
    feeds = {INPUTS[slot]: random(shape, dtype, seed=slot) for slot, shape in enumerate(shapes)}
    if packed:
        feeds["query"] = np.concatenate([feeds["query"], feeds.pop("key"), feeds.pop("value")], -1)
    feeds["cos_cache"], feeds["sin_cache"] = rotary_caches(Layer(dtype=dtype))
    feeds["total_sequence_length"] = np.array(total, np.int32)
    attributes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}

    mask = np.where(np.kron(LAYOUT, np.ones((BLOCK, BLOCK))), 0, -np.inf)
    bias = np.stack([mask[length - tokens : length, :total] for length in lengths])[:, None]
    expected = reference({**feeds, "seqlens_k": np.int32(lengths) - 1, "attention_bias": bias}, attributes)

    feeds["block_row_indices"] = np.int32([[0, *LAYOUT.sum(1).cumsum()]])
    feeds["block_col_indices"] = np.int32([LAYOUT.nonzero()[1]])
    feeds["key_total_sequence_lengths"] = np.int32(lengths)
    types = dict.fromkeys(OUTPUTS, feeds["query"])
    model = lone_node("SparseAttention", INPUTS, feeds, types, {**attributes, "sparse_block_size": BLOCK})
    assert_matches(run_in_place(model, feeds), expected)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("tokens", "lengths"), [(11, [11, 11]), (1, [10, 10])], ids=["prompt", "decode"])
def test_float16(tokens: int, lengths: list[int], packed: bool) -> None:
    check(tokens, lengths, "float16", packed)


def test_a_batch_of_unequal_lengths() -> None:
    check(1, [12, 5, 9], "float32")


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [1, 1, 1]), (3, [12, 5, 9])], ids=["prompt", "chunk"])
def test_each_entry_is_rotated_by_its_own_positions(tokens: int, lengths: list[int]) -> None:
    check(tokens, lengths, "float32")
