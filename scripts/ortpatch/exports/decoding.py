"""Greedy decoding with SmolLM2."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from ortpatch.catalog import hub
from ortpatch.exports import recipes
from ortpatch.runtime.runner import Runner, Values

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMPTY_CACHE = (1, 3, 0, 64)
PROMPT = (504, 3575, 282, 4649, 314)  # "The capital of France is"
NEW_TOKENS = 32
# In nats for each token. The model's own text has about 1, and random tokens have more than 10.
MOST_SURPRISE = 2.5

_GENAI = """
import json, sys, onnxruntime_genai as genai

model, prompt = genai.Model(sys.argv[1]), json.loads(sys.argv[2])
settings = genai.GeneratorParams(model)
settings.set_search_options(max_length=int(sys.argv[3]))
generator = genai.Generator(model, settings)
generator.append_tokens(prompt)
while not generator.is_done():
    generator.generate_next_token()
print(json.dumps(generator.get_sequence(0).tolist()))
"""

_TOKENIZE = """
import pathlib, sys, tokenizers

print(tokenizers.Tokenizer.from_file(sys.argv[1]).encode(pathlib.Path(sys.argv[2]).read_text("utf-8")).ids)
"""


def _feeds(tokens: Sequence[int], past: int, caches: Values) -> Values:
    mask = np.ones((1, len(tokens)), np.int64)
    return {"input_ids": np.array([tokens[past:]], np.int64), "attention_mask": mask, **caches}


def _empty_caches(folder: Path) -> Values:
    model = recipes.outline(folder)
    names = recipes.cache_names(model)
    kind = next(value.type.tensor_type.elem_type for value in model.graph.input if value.name in names)
    return dict.fromkeys(names, np.zeros(EMPTY_CACHE, onnx.helper.tensor_dtype_to_np_dtype(kind)))


def greedy(runner: Runner, folder: Path) -> list[int]:
    """The prompt and the tokens that follow it."""
    tokens, past, caches = list(PROMPT), 0, _empty_caches(folder)
    with runner.load(folder / recipes.MODEL) as session:
        for _ in range(NEW_TOKENS):
            outputs = session.run(_feeds(tokens, past, caches))
            past = len(tokens)
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            caches = {name: outputs[name.replace("past_key_values", "present")] for name in caches}
    return tokens


def greedy_by_genai(python: Path, folder: Path) -> list[int]:
    """The same from onnxruntime-genai's runtime, which calls the wheel's C library."""
    length = str(len(PROMPT) + NEW_TOKENS)
    return list(json.loads(recipes.call(python, "-c", _GENAI, folder, json.dumps(PROMPT), length)))


def surprise(runner: Runner, folder: Path, tokens: Sequence[int], count: int = NEW_TOKENS) -> float:
    """The mean negative log-likelihood of the last tokens under the model in `folder`."""
    with runner.load(folder / recipes.MODEL) as session:
        logits = session.run(_feeds(tokens[:-1], 0, _empty_caches(folder)), ["logits"])["logits"][0, -count:]
    chosen = logits[np.arange(count), tokens[-count:]]
    return float(np.mean(np.logaddexp.reduce(logits, axis=1, dtype=np.float64) - chosen))


def perplexity(runner: Runner, folder: Path, tokens: Sequence[int]) -> float:
    return math.exp(surprise(runner, folder, tokens, len(tokens) - 1))


def prose(python: Path) -> list[int]:
    """The first 1,024 tokens of the model's own card on the hub."""
    files = (hub.download(SMOLLM, name) for name in ("tokenizer.json", "README.md"))
    return list(json.loads(recipes.call(python, "-c", _TOKENIZE, *files))[:1024])


def repeats_itself(tokens: Sequence[int]) -> bool:
    """A loop of a few tokens surprises no model, and is what a broken cache gives."""
    return len(set(tokens[-NEW_TOKENS:])) < NEW_TOKENS // 3


def text(tokens: Sequence[int]) -> str:
    vocabulary = json.loads(hub.download(SMOLLM, "tokenizer.json").read_bytes())["model"]["vocab"]
    words = {number: word for word, number in vocabulary.items()}
    # In a byte-level vocabulary, these stand for a space and a line break.
    return "".join(words[token] for token in tokens).replace("Ġ", " ").replace("Ċ", "\n")
