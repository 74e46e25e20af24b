"""Trained models from huggingface.co, kept in the hub's own cache."""

from pathlib import Path

import numpy as np

from ortpatch.catalog.network import Array
from ortpatch.errors import BuildError


class HubError(BuildError):
    """The file is not in the cache, and the hub does not give it."""


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # Which errors these are depends on the HTTP client of the library's release.
        reason = str(error).partition("\n")[0]
        raise HubError(f"cannot download {name} of {repository} from huggingface.co: {reason}") from None


def resnet18_weights() -> dict[str, Array]:
    from safetensors.numpy import load_file

    return load_file(download("timm/resnet18.a1_in1k", "model.safetensors"))


def minilm() -> Path:
    """all-MiniLM-L6-v2, as exported by Xenova."""
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feeds(batch: int = 1, sequence: int = 128) -> dict[str, Array]:
    tokens = np.random.default_rng(0).integers(1000, 30000, (batch, sequence), np.int64)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
