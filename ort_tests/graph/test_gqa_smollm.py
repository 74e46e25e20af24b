"""Greedy decoding with SmolLM2-135M's real weights gives the same tokens fused, unfused and on the newest wheel."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.catalog import gqa
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.cost import measure
from support.graphs import Array
from support.sessions import session

pytestmark = pytest.mark.native

PROMPT = ["The", "Ġcapital", "Ġof", "ĠFrance", "Ġis"]
NEW_TOKENS = 16

Step = Callable[[dict[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class SmolLM:
    path: Path
    layer: gqa.Layer
    layers: int
    vocabulary: dict[str, int]

    def feeds(self, tokens: list[int], past: int) -> dict[str, Array]:
        return {"input_ids": np.array([tokens]), **gqa.step_feeds(self.layer, 1, len(tokens), past, self.layers)}

    def decode(self, step: Step) -> list[int]:
        tokens = [self.vocabulary[word] for word in PROMPT]
        past = 0
        caches: dict[str, Array] = {}
        for _ in range(NEW_TOKENS):
            outputs = step({**self.feeds(tokens[past:], past), **caches})
            past = len(tokens)
            tokens.append(int(outputs.pop("logits").argmax()))
            caches = {name.replace("present", "past"): value for name, value in outputs.items()}
        return tokens[len(PROMPT) :]

    def decode_here(self, *disabled: str) -> list[int]:
        model = session(self.path, disabled=disabled)
        names = [output.name for output in model.get_outputs()]
        return self.decode(lambda feeds: dict(zip(names, model.run(None, feeds), strict=True)))


@pytest.fixture(scope="module")
def smollm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SmolLM]:
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        folder = gqa.download_smollm()
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the hub is unreachable: {error}")
    path = tmp_path_factory.mktemp("smollm") / "model.onnx"
    onnx.save(gqa.smollm_model(folder), path, save_as_external_data=True, location="weights")
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    yield SmolLM(path, *gqa.smollm_layer(folder), vocabulary)
    # pytest keeps the folders of its last three runs, and this one holds half a gigabyte.
    shutil.rmtree(path.parent)


@pytest.fixture(scope="module")
def tokens(smollm: SmolLM) -> list[int]:
    return smollm.decode_here()


def test_every_layer_fuses(smollm: SmolLM) -> None:
    kernels = measure(smollm.path, smollm.feeds([1, 2, 3], past=0)).kernels
    # Besides the packed one, a layer has the attention's output projection and the MLP's three.
    assert (kernels["MatMul"], kernels["RotaryEmbedding"]) == (5 * smollm.layers, 0)


def test_the_model_knows_the_answer(smollm: SmolLM, tokens: list[int]) -> None:
    """A wrongly wired model would repeat one token, and then any two runs would agree."""
    assert tokens[0] == smollm.vocabulary["ĠParis"]
    assert len(set(tokens)) > NEW_TOKENS // 2


def test_unfused_gives_the_same_tokens(smollm: SmolLM, tokens: list[int]) -> None:
    assert smollm.decode_here("GroupQueryAttentionFusion") == tokens


def test_the_newest_stock_wheel_gives_the_same_tokens(smollm: SmolLM, tokens: list[int]) -> None:
    with Runner(peers.stock("latest"), timeout=300) as runner, runner.load(smollm.path) as model:
        assert smollm.decode(model.run) == tokens
