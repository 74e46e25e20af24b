"""Greedy decoding with SmolLM2, in a folder that the genai builder wrote."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ortpatch.exports import recipes
from ortpatch.runtime.runner import Runner

# In a byte-level vocabulary, these stand for a space and a line break.
_SPACE, _NEWLINE = "Ġ", "Ċ"
_PROMPT = "The capital of France is"
_ANSWER = f"{_SPACE}Paris"
NEW_TOKENS = 32


def greedy(runner: Runner, folder: Path) -> list[str]:
    """The tokens that follow the prompt."""
    numbers: dict[str, int] = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    tokens = [numbers[word] for word in _PROMPT.replace(" ", f" {_SPACE}").split()]
    sizes = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    empty = np.zeros((1, sizes["num_key_value_heads"], 0, sizes["head_size"]), np.float32)
    caches = dict.fromkeys(recipes.cache_names(recipes.outline(folder)), empty)
    past = 0
    with runner.load(folder / recipes.MODEL) as session:
        for _ in range(NEW_TOKENS):
            mask = np.ones((1, len(tokens)), np.int64)
            outputs = session.run({"input_ids": np.array([tokens[past:]], np.int64), "attention_mask": mask, **caches})
            past = len(tokens)
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            caches = {name: outputs[name.replace("past_key_values", "present")] for name in caches}
    words = {number: word for word, number in numbers.items()}
    return [words[token] for token in tokens[-NEW_TOKENS:]]


def text(tokens: Sequence[str]) -> str:
    return _PROMPT + "".join(tokens).replace(_SPACE, " ").replace(_NEWLINE, "\n")


def is_sensible(tokens: Sequence[str]) -> bool:
    """A broken kernel loses the answer, and a broken cache soon repeats a few tokens."""
    return _ANSWER in tokens and len(set(tokens)) > len(tokens) // 3
