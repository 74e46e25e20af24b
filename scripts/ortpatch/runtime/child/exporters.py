"""Writes one model with torch or with onnxruntime's own tools, at their defaults: `exporters.py RECIPE SOURCE OUTPUT`.

It runs as a script, in an environment that has the tools. A recipe is a function's name and its arguments, joined by
colons. The source is a transformers model, on the hub or in a folder, or the ONNX file to convert.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def _export(
    model: Any,
    call: Callable[..., Any],
    inputs: dict[str, tuple[Any, dict[int, str]]],
    outputs: list[str],
    path: Path,
    opset: str | None,
) -> None:
    """`inputs` gives an example of each argument of `call`, and the names of its dynamic axes."""
    import torch

    class Exported(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *arguments: Any) -> Any:
            return call(*arguments)

    examples, axes = zip(*inputs.values(), strict=True)
    torch.onnx.export(
        Exported().eval(),
        examples,
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=(axes,) if any(axes) else None,
        opset_version=int(opset) if opset else None,
    )


def text_encoder(source: str, path: Path, opset: str | None = None) -> None:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(source)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    inputs = {name: (torch.ones(2, 16, dtype=torch.int64), {0: "batch", 1: "length"}) for name in names}

    def call(*arguments: Any) -> Any:
        return model(**dict(zip(names, arguments, strict=True))).last_hidden_state

    _export(model, call, inputs, ["last_hidden_state"], path, opset)


def speech_encoder(source: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(source).encoder
    features = torch.zeros(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    inputs: dict[str, Any] = {"input_features": (features, {})}
    _export(model, lambda x: model(x).last_hidden_state, inputs, ["last_hidden_state"], path, None)


def classifier(source: str, path: Path, side: str, batch: str = "1") -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    inputs: dict[str, Any] = {"pixel_values": (torch.zeros(int(batch), 3, int(side), int(side)), {})}
    _export(model, lambda x: model(x).logits, inputs, ["logits"], path, None)


def text_detector(source: str, path: Path, side: str) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForObjectDetection.from_pretrained(source)
    inputs: dict[str, Any] = {"x": (torch.zeros(1, 3, int(side), int(side)), {})}
    _export(model, lambda x: model(x).last_hidden_state, inputs, ["probabilities"], path, None)


def vocoder(source: str, path: Path) -> None:
    """The part of a VITS model, such as Piper, that turns frames into sound. The rest draws random numbers."""
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(source).decoder
    inputs = {"frames": (torch.zeros(1, model.config.flow_size, 9), {2: "length"})}
    _export(model, model, inputs, ["waveform"], path, None)


def decoder(source: str, path: Path, opset: str | None = None) -> None:
    """With the inputs and outputs that the genai builder's models have, so that one loop decodes with both."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    config = model.config
    caches = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.int64), {0: "batch", 1: "length"}),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
    }
    for name in caches:
        past = torch.zeros(2, config.num_key_value_heads, 5, config.head_dim)
        inputs[f"past_key_values.{name}"] = past, {0: "batch", 2: "past"}

    def call(tokens: Any, mask: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(config.num_hidden_layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    _export(model, call, inputs, ["logits", *(f"present.{name}" for name in caches)], path, opset)


def quantize_dynamic(source: str, path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, path)


def quantize_static(source: str, path: Path, activations: str = "QInt8") -> None:
    """Calibrated on the inputs that lie beside the source."""
    from onnxruntime import quantization

    samples = iter([dict(np.load(Path(source).with_name("inputs.npz")))])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(samples, None)

    quantization.quantize_static(source, path, Reader(), activation_type=quantization.QuantType[activations])


def quantize_weights(source: str, path: Path, bits: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(source, bits=int(bits))
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def float16(source: str, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source)), path)


def random_weights(settings: str, folder: Path, architecture: str) -> None:
    """Not an export, but a source for one. No bias is zero and no gain one, so that none can be optimized away."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**json.loads(settings)))
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(*((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.7, 1.3)))
    model.save_pretrained(folder)
    # The genai builder wants a tokenizer.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


if __name__ == "__main__":
    recipe, *parameters = sys.argv[1].split(":")
    globals()[recipe](sys.argv[2], Path(sys.argv[3]), *parameters)
