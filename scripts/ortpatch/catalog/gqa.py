"""Attention layers as exporters write them: three projections, two RotaryEmbeddings and a GroupQueryAttention."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from ortpatch.catalog.builder import CONTRIB, GraphBuilder
from ortpatch.catalog.builder import Array as Array

OPTIONAL_INPUTS = ("position_ids", "attention_bias", "head_sink")
"""GroupQueryAttention's inputs 9, 10 and 11."""
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Int4:
    """How a MatMulNBits holds its weight."""

    block_size: int = 32
    zero_points: Literal["none", "packed", "float"] = "none"
    g_idx: bool = False
    accuracy_level: int = 0
    bias_input: bool = False
    """The bias is the node's own input, not an Add after it."""
    flat: bool = False
    """Scales and zero points are vectors, as older quantizers write them."""


@dataclass(frozen=True)
class Layer:
    hidden: int = 96
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    dtype: str = "float32"
    int4: Int4 | None = None
    bias: str = ""
    """The projections that have a bias: any of the letters q, k and v."""
    positions: Literal["ids", "offset"] = "ids"
    """One position for each token, or one number from which they count up."""
    max_positions: int = 32
    rotary_dim: int = 0
    """0 rotates the whole head."""
    rope_theta: float = 10000.0
    interleaved: bool = False
    optional_inputs: tuple[str, ...] = ()
    attributes: Mapping[str, float | str] = field(default_factory=dict)
    """More attributes for the GroupQueryAttention node."""

    def width(self, projection: str) -> int:
        return (self.heads if projection == "q" else self.kv_heads) * self.head_size


def rotary_caches(layer: Layer) -> tuple[Array, Array]:
    """The cosines and the sines, a row for each position."""
    size = layer.rotary_dim or layer.head_size
    angles = np.outer(np.arange(layer.max_positions), layer.rope_theta ** (-np.arange(0, size, 2) / size))
    return np.cos(angles).astype(layer.dtype), np.sin(angles).astype(layer.dtype)


def _two_to_a_byte(values: Array) -> Array:
    even = np.pad(values.astype(np.uint8), [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)])
    return np.asarray(even[..., 0::2] | even[..., 1::2] << 4)


class _Decoder(GraphBuilder):
    """A graph under construction. A node has the name of its first output, and layer 3's names start with `3.`."""

    def __init__(self, layer: Layer) -> None:
        super().__init__("decoder")
        self.layer = layer
        self.input("position_ids", ["batch", "sequence"] if layer.positions == "ids" else [1], "int64")
        self.input("seqlens_k", ["batch"], "int32")
        self.input("total_sequence_length", [], "int32")
        if "attention_bias" in layer.optional_inputs:
            self.input("attention_bias", ["bias_batch", "bias_heads", "sequence", "total"])
        if "head_sink" in layer.optional_inputs:
            self.input("head_sink", [layer.heads])
        for name, cache in zip(("cos_cache", "sin_cache"), rotary_caches(layer), strict=True):
            self.constant(name, cache)

    def input(self, name: str, shape: Sequence[int | str], dtype: str | None = None) -> str:
        return self.add_input(name, dtype or self.layer.dtype, shape)

    def finish(self, output: str, shape: Sequence[int | str]) -> onnx.ModelProto:
        """The model, with `output` before the caches."""
        self.add_output(output, self.layer.dtype, shape, first=True)
        return self.to_model({"": 21, CONTRIB: 1})

    def constant(self, name: str, value: Array) -> str:
        return self.add_constant(value, name, floats=self.layer.dtype)

    def node(self, op_type: str, inputs: Sequence[str], *outputs: str, **attributes: Any) -> str:
        used = list(inputs)
        while not used[-1]:
            used.pop()
        return self.add_node(op_type, used, outputs, name=outputs[0], **attributes)

    def project(self, name: str, x: str, weight: Array, bias: Array | None = None) -> str:
        """x @ weight + bias."""
        int4 = self.layer.int4
        bias_name = "" if bias is None else self.constant(f"{name}.bias", bias)
        if int4 and (int4.bias_input or bias is None):
            return self._project_int4(name, x, weight, bias_name, int4)
        product = name if bias is None else f"{name}.product"
        if int4:
            self._project_int4(product, x, weight, "", int4)
        else:
            self.node("MatMul", [x, self.constant(f"{product}.weight", weight)], product)
        return name if bias is None else self.node("Add", [product, bias_name], name)

    def _project_int4(self, name: str, x: str, weight: Array, bias: str, int4: Int4) -> str:
        rows, columns = weight.shape
        blocks = np.pad(weight.T, [(0, 0), (0, -rows % int4.block_size)]).reshape(columns, -1, int4.block_size)
        if int4.zero_points == "none":
            scales = np.abs(blocks).max(-1) / 7 + 1e-6
            zeros = np.full_like(scales, 8)
        else:
            low = np.minimum(blocks.min(-1), 0)
            scales = (np.maximum(blocks.max(-1), 0) - low) / 15 + 1e-6
            zeros = np.rint(-low / scales)
        levels = np.clip(np.rint(blocks / scales[..., None] + zeros[..., None]), 0, 15)
        shape = (-1,) if int4.flat else (columns, -1)
        zero_points = g_idx = ""
        if int4.zero_points != "none":
            stored = _two_to_a_byte(zeros) if int4.zero_points == "packed" else zeros
            zero_points = self.constant(f"{name}.zero_points", stored.reshape(shape))
        if int4.g_idx:
            groups = np.random.default_rng(0).permutation(rows) // int4.block_size
            g_idx = self.constant(f"{name}.g_idx", groups.astype(np.int32))
        packed = self.constant(f"{name}.weight", _two_to_a_byte(levels))
        inputs = [x, packed, self.constant(f"{name}.scales", scales.reshape(shape)), zero_points, g_idx, bias]
        sizes = {"K": rows, "N": columns, "bits": 4, "block_size": int4.block_size}
        return self.node("MatMulNBits", inputs, name, domain=CONTRIB, accuracy_level=int4.accuracy_level, **sizes)

    def attend(self, index: int, q: str, k: str, v: str) -> str:
        layer = self.layer
        rotated = []
        for x, heads in ((q, layer.heads), (k, layer.kv_heads)):
            partial = {"rotary_embedding_dim": layer.rotary_dim, "num_heads": heads} if layer.rotary_dim else {}
            inputs = [x, "position_ids", "cos_cache", "sin_cache"]
            form = {"interleaved": int(layer.interleaved), **partial}
            rotated.append(self.node("RotaryEmbedding", inputs, f"{x}.rotary", domain=CONTRIB, **form))
        past, present = ([f"{index}.{when}_{kind}" for kind in ("key", "value")] for when in ("past", "present"))
        for before, after in zip(past, present, strict=True):
            self.input(before, ["batch", layer.kv_heads, "past", layer.head_size])
            self.add_output(after, layer.dtype, ["batch", layer.kv_heads, "present", layer.head_size])
        optional = [name if name in layer.optional_inputs else "" for name in OPTIONAL_INPUTS]
        return self.node(
            "GroupQueryAttention",
            [*rotated, v, *past, "seqlens_k", "total_sequence_length", "", "", *optional],
            f"{index}.attention",
            *present,
            domain=CONTRIB,
            num_heads=layer.heads,
            kv_num_heads=layer.kv_heads,
            **layer.attributes,
        )


def layer_model(layer: Layer, layers: int = 1) -> onnx.ModelProto:
    """Attention layers with seeded weights, from the input `x`. More than one needs hidden == heads * head_size."""
    random = np.random.default_rng(0)
    decoder = _Decoder(layer)
    x = decoder.input("x", ["batch", "sequence", layer.hidden])
    for index in range(layers):
        projections = []
        for name in "qkv":
            weight = random.standard_normal((layer.hidden, layer.width(name)), np.float32) / layer.hidden**0.5
            bias = random.standard_normal(layer.width(name)) if name in layer.bias else None
            projections.append(decoder.project(f"{index}.{name}", x, weight, bias))
        x = decoder.attend(index, *projections)
    return decoder.finish(x, ["batch", "sequence", layer.width("q")])


def step_feeds(layer: Layer, batch: int, sequence: int, past: int = 0, layers: int = 1) -> dict[str, Array]:
    """Seeded inputs for `sequence` new tokens after `past` old ones, except for the tokens themselves."""
    random = np.random.default_rng(1)
    total = past + sequence
    shapes: dict[str, tuple[int, ...]] = {
        f"{index}.past_{kind}": (batch, layer.kv_heads, past, layer.head_size)
        for index in range(layers)
        for kind in ("key", "value")
    }
    optional = {"attention_bias": (batch, layer.heads, sequence, total), "head_sink": (layer.heads,)}
    shapes |= {name: shape for name, shape in optional.items() if name in layer.optional_inputs}
    positions = np.tile(np.arange(past, total), (batch, 1)) if layer.positions == "ids" else np.array([past])
    return {
        "position_ids": positions.astype(np.int64),
        "seqlens_k": np.full(batch, total - 1, np.int32),
        "total_sequence_length": np.array(total, np.int32),
        **{name: random.standard_normal(shape, np.float32).astype(layer.dtype) for name, shape in shapes.items()},
    }


def layer_feeds(layer: Layer, batch: int, sequence: int, past: int = 0, layers: int = 1) -> dict[str, Array]:
    """All the inputs of `layer_model`: a prompt if `past` is 0, a decode step if `sequence` is 1."""
    x = np.random.default_rng(2).standard_normal((batch, sequence, layer.hidden)).astype(layer.dtype)
    return {"x": x, **step_feeds(layer, batch, sequence, past, layers)}


def download_smollm() -> Path:
    """The folder, in the hub's cache, that holds SmolLM2-135M's configuration, tokenizer and weights."""
    from huggingface_hub import hf_hub_download

    files = [hf_hub_download(SMOLLM, name) for name in ("config.json", "tokenizer.json", "model.safetensors")]
    return Path(files[0]).parent


def smollm_layer(folder: Path, int4: Int4 | None = None) -> tuple[Layer, int]:
    """The form of SmolLM2's attention layers, and how many there are."""
    config = json.loads((folder / "config.json").read_bytes())
    layer = Layer(
        hidden=config["hidden_size"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_size=config["hidden_size"] // config["num_attention_heads"],
        max_positions=config["max_position_embeddings"],
        rope_theta=config["rope_theta"],
        int4=int4,
    )
    return layer, config["num_hidden_layers"]


def smollm_model(folder: Path, int4: Int4 | None = None) -> onnx.ModelProto:
    """SmolLM2 in float32. It takes `input_ids` and `step_feeds`, and gives the last token's `logits` and the caches."""
    import safetensors

    config = json.loads((folder / "config.json").read_bytes())
    stored = (folder / "model.safetensors").read_bytes()
    tensors = dict(safetensors.deserialize(stored))  # type: ignore[no-untyped-call]
    layer, layers = smollm_layer(folder, int4)
    decoder = _Decoder(layer)

    def weight(name: str) -> Array:
        tensor = tensors.pop(f"model.{name}.weight")
        # NumPy has no bfloat16, which is the upper half of a float32.
        widened = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        return np.asarray(widened.view(np.float32).reshape(tensor["shape"]))

    def normalize(name: str, x: str) -> str:
        gain = decoder.constant(f"{name}.gain", weight(name))
        return decoder.node("SimplifiedLayerNormalization", [x, gain], name, epsilon=config["rms_norm_eps"], axis=-1)

    def project(index: int, block: str, name: str, x: str) -> str:
        return decoder.project(f"{index}.{name}", x, weight(f"layers.{index}.{block}.{name}_proj").T)

    embedding = decoder.constant("embedding", weight("embed_tokens"))
    x = decoder.node("Gather", [embedding, decoder.input("input_ids", ["batch", "sequence"], "int64")], "embedded")
    for index in range(layers):
        normal = normalize(f"layers.{index}.input_layernorm", x)
        attention = decoder.attend(index, *(project(index, "self_attn", name, normal) for name in "qkv"))
        x = decoder.node("Add", [x, project(index, "self_attn", "o", attention)], f"{index}.attended")
        normal = normalize(f"layers.{index}.post_attention_layernorm", x)
        gate = project(index, "mlp", "gate", normal)
        silu = decoder.node("Mul", [gate, decoder.node("Sigmoid", [gate], f"{index}.sigmoid")], f"{index}.silu")
        gated = decoder.node("Mul", [silu, project(index, "mlp", "up", normal)], f"{index}.gated")
        x = decoder.node("Add", [x, project(index, "mlp", "down", gated)], f"{index}.output")
    last = decoder.node("Gather", [normalize("norm", x), decoder.constant("last", np.array(-1))], "final", axis=1)
    logits = decoder.node("Gemm", [last, embedding], "logits", transB=1)
    return decoder.finish(logits, ["batch", config["vocab_size"]])
