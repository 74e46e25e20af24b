"""GreedySearch, BeamSearch and Sampling, around a decoder whose logits depend on the last token alone."""

import numpy as np
import pytest

from kernels.nodes.recipes.contrib_generation import decoder
from support.sessions import assert_same
from support.variants import Node, ones, variants

LOGITS = 60 * np.eye(4)[[1, 2, 0, 0]]  # Counts 0, 1, 2, 0 and so on, and never takes the last token.
ATTRIBUTES = {"decoder": decoder(LOGITS), "eos_token_id": 3, "pad_token_id": 3}
PROMPT = {"ids": np.int32([[0, 1], [1, 2]]), "max_length": np.int32([4]), "min_length": np.int32([3])}
PENALTY = {"penalty": np.float32([1.25])}
GREEDY = Node("GreedySearch", PROMPT | PENALTY, ATTRIBUTES)
SAMPLING = Node(
    "Sampling",
    PROMPT | PENALTY | dict.fromkeys(["mask", "prefix", "attention", "presence"]),
    ATTRIBUTES | {"top_p": 0.5},
)
BEAMS = Node(
    "BeamSearch",
    PROMPT | {"beams": np.int32([2]), "returned": np.int32([1]), "length_penalty": ones(1)} | PENALTY,
    ATTRIBUTES,
)


@variants(
    (GREEDY, "out of range", {"ids": np.int32([[0, -1]])}),
    (GREEDY, "out of range", {"eos_token_id": 100_000}),
    (GREEDY, "empty", {"ids": ones(1, 0, dtype="int32")}),
    (GREEDY, "empty", {"max_length": np.int32([])}),
    (BEAMS, "empty", {"beams": np.int32([])}),
    (BEAMS, "negative", {"no_repeat_ngram_size": -1}),
)
def test_a_search_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


@variants(
    (GREEDY, "vocab_size", {"vocab_size": 100_000}),
    (SAMPLING, "min_tokens_to_keep", {"min_tokens_to_keep": 5}),
)
def test_a_count_of_tokens_must_fit_the_vocabulary(node, message, changes) -> None:
    node.refuses(message, changes)


@pytest.mark.parametrize("node", [GREEDY, BEAMS, SAMPLING], ids=lambda node: node.op_type)
def test_logits_beyond_the_vocabulary_are_left_out(node) -> None:
    padded = decoder(np.pad(LOGITS, [(0, 0), (0, 3)], constant_values=99))
    (tokens,) = node.run(decoder=padded, vocab_size=4)
    assert_same([tokens.reshape(2, 4)], [np.int32([[0, 1, 2, 0], [1, 2, 0, 1]])])


def test_the_presence_penalty_falls_on_the_marked_tokens() -> None:
    (tokens,) = SAMPLING.run(presence=np.int32([[1, 0, 1, 1]] * 2), presence_penalty=200.0)
    assert_same([tokens[:, 2:]], [ones(2, 2, dtype="int32")])
