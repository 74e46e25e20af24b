"""Writes the small exports of the tests: the real models' architectures with random weights, from the real tools.

Beside each model lie its inputs and what the newest stock wheel makes of them.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.exports import recipes
from ortpatch.exports.recipes import Recipe
from ortpatch.files import default_cache_dir, project_root
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.models.graphs import all_nodes
from ortpatch.progress import say
from ortpatch.runtime.runner import Options, Runner

FOLDER = project_root() / "ort_tests/graph/exports"
EXPECTED = "expected."  # The prefix of an output's name in the .npz file.

_TRANSFORMER = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "max_position_embeddings": 32}
# The class in transformers, and its configuration.
_SOURCES: dict[str, tuple[str, dict[str, Any]]] = {
    "bert-weights": ("BertModel", {**_TRANSFORMER, "num_hidden_layers": 1, "vocab_size": 16}),
    "llama-weights": (
        "LlamaForCausalLM",
        {**_TRANSFORMER, "num_hidden_layers": 2, "vocab_size": 32, "num_key_value_heads": 1}
        | {"tie_word_embeddings": True},
    ),
    "whisper-weights": (
        "WhisperModel",
        {"d_model": 16, "num_mel_bins": 8, "max_source_positions": 20, "encoder_ffn_dim": 32, "encoder_layers": 2}
        | {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "decoder_layers": 1, "decoder_ffn_dim": 8},
    ),
    "resnet-weights": (
        "ResNetForImageClassification",
        {"embedding_size": 16, "hidden_sizes": [32, 48], "depths": [2, 1], "num_labels": 10},
    ),
    "pp-ocr-weights": (
        "PPOCRV6SmallDetForObjectDetection",
        {
            "neck_out_channels": 16,
            "layer_list_out_channels": [8, 8, 16, 16],
            "dilated_kernel_size": 3,
            "backbone_config": {
                "model_type": "pp_lcnet_v4",
                "stem_channels": [3, 4, 8],
                "out_indices": [1, 2, 3, 4],
                # For each stage: the kernel, the channels in and out, the stride, and squeeze-and-excite.
                "block_configs": [
                    [[3, 8, 8, 1, True]],
                    [[3, 8, 8, 2, False]],
                    [[3, 8, 16, 2, False]],
                    [[3, 16, 16, 2, True]],
                ],
            },
        },
    ),
    "vits-weights": (
        "VitsModel",
        {"flow_size": 8, "upsample_initial_channel": 16, "upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4]}
        | {"resblock_kernel_sizes": [3, 5], "resblock_dilation_sizes": [[1, 2], [2, 6]], "hidden_size": 8},
    ),
}

_SENTENCES: dict[str, Any] = {
    "shapes": {"input_ids": (2, 7)},
    "given": {"attention_mask": np.array([[1] * 7, [1] * 4 + [0] * 3])},
}
_STEP: dict[str, Any] = {"shapes": {"input_ids": (1, 3), "attention_mask": (1, 7)}, "past": (1, 1, 4, 16)}

RECIPES = (
    Recipe("bert", "text_encoder", "bert-weights", **_SENTENCES),
    Recipe("bert-opset23", "text_encoder:23", "bert-weights", **_SENTENCES),
    Recipe("bert-dynamic", "quantize_dynamic", "bert", 1e-2, **_SENTENCES),
    Recipe("bert-static", "quantize_static", "bert", 3e-2, **_SENTENCES),
    Recipe("bert-int4-weights", "quantize_weights:4", "bert", **_SENTENCES),
    Recipe("bert-int8-weights", "quantize_weights:8", "bert", **_SENTENCES),
    Recipe("bert-float16", "float16", "bert", 5e-3, **_SENTENCES),
    Recipe("whisper-encoder", "speech_encoder", "whisper-weights"),
    Recipe("resnet", "classifier:32", "resnet-weights"),
    Recipe("resnet-static", "quantize_static", "resnet", 2e-2),
    Recipe("llama-genai", "genai:fp32", "llama-weights", **_STEP),
    Recipe("llama-genai-int4", "genai:int4", "llama-weights", 2e-2, **_STEP),
    Recipe("llama-torch", "decoder", "llama-weights", **_STEP),
    Recipe("llama-torch-opset23", "decoder:23", "llama-weights", **_STEP),
    Recipe("pp-ocr", "text_detector:32", "pp-ocr-weights"),
    Recipe("vits-vocoder", "vocoder", "vits-weights", shapes={"frames": (1, 8, 11)}),
)


def _without_origins(model: onnx.ModelProto) -> onnx.ModelProto:
    """torch notes a stack trace, with the machine's paths, for each node."""
    graph = model.graph
    parts: list[Any] = [model, graph, *all_nodes(graph), *graph.initializer]
    for part in *parts, *graph.input, *graph.output, *graph.value_info:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def _write(recipe: Recipe, scratch: Path, python: Path, runner: Runner) -> None:
    if recipe.source in _SOURCES and not (scratch / recipe.source).exists():
        architecture, settings = _SOURCES[recipe.source]
        steps = f"random_weights:{architecture}"
        recipes.call(python, recipes.SCRIPT, steps, json.dumps(settings), scratch / recipe.source)
    model = _without_origins(onnx.load(recipes.make(recipe, scratch, python) / recipes.MODEL))
    inputs = recipe.inputs(model)
    # Unoptimized, a Q/DQ model is computed in float, and gives the same on every processor.
    result = runner.run(model, inputs, Options("none") if recipe.steps == "quantize_static" else recipe.options)
    if result.failure:
        raise BuildError(f"the newest stock wheel does not run {recipe.name}: {result.failure}")
    onnx.save(model, FOLDER / f"{recipe.name}.onnx")
    outputs = {EXPECTED + name: value for name, value in result.outputs.items()}
    np.savez_compressed(FOLDER / f"{recipe.name}.npz", **inputs, **outputs)


@signals_as_interrupt()
def main() -> int:
    try:
        python = recipes.tools(default_cache_dir())
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch, Runner(python) as runner:
            for recipe in RECIPES:
                _write(recipe, Path(scratch), python, runner)
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
