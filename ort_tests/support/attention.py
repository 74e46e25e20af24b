"""Lone attention nodes, and what GroupQueryAttention should compute, in NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from support.graphs import Array, parse
from support.sessions import session

INPUTS = (
    "query",
    "key",
    "value",
    "past_key",
    "past_value",
    "seqlens_k",
    "total_sequence_length",
    "cos_cache",
    "sin_cache",
    "position_ids",
    "attention_bias",
    "head_sink",
    "k_scale",
    "v_scale",
    "q_norm_weight",
    "k_norm_weight",
    "query_seqlens",
)
OUTPUTS = ("output", "present_key", "present_value")


def lone_node(
    op_type: str,
    formals: Sequence[str],
    feeds: Mapping[str, Array],
    outputs: Mapping[str, Array],
    attributes: Mapping[str, Any],
    opset: int | None = None,
) -> onnx.ModelProto:
    """The node with just these inputs. They declare no shapes, so that it is the kernel which checks them.

    `outputs` gives an array of each output's type; a name that starts with `-` is an empty slot. Without an `opset` the
    operator is a contrib one.
    """
    model = parse("g () => () {}", opset or 21)
    slots = [name if name in feeds else "" for name in formals[: max(map(formals.index, feeds)) + 1]]
    results = ["" if name.startswith("-") else name for name in outputs]
    domain = "" if opset else "com.microsoft"
    model.graph.node.append(helper.make_node(op_type, slots, results, "attention", None, domain, **attributes))

    def declare(name: str, like: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), None)

    model.graph.input.extend(declare(name, value) for name, value in feeds.items())
    model.graph.output.extend(declare(name, outputs[name]) for name in results if name)
    return model


def node_model(
    feeds: Mapping[str, Array], attributes: Mapping[str, Any], outputs: Sequence[str] = OUTPUTS
) -> onnx.ModelProto:
    """A lone GroupQueryAttention."""
    query = feeds["query"]
    types = {name: feeds.get("past_key", query) if "present" in name else query for name in outputs}
    return lone_node("GroupQueryAttention", INPUTS, feeds, types, attributes)


def run_in_place(model: onnx.ModelProto, feeds: Mapping[str, Array], **options: Any) -> list[Array]:
    """Runs with each `present` output bound to a copy of its `past` input."""
    live = session(model, **options)
    values = {name: ort.OrtValue.ortvalue_from_numpy(value.copy()) for name, value in feeds.items()}
    binding = live.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in model.graph.output:
        if output.name.startswith("present"):
            binding.bind_ortvalue_output(output.name, values[output.name.replace("present", "past")])
        else:
            binding.bind_output(output.name)
    live.run_with_iobinding(binding)
    return list(binding.copy_outputs_to_cpu())


def _rotate(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    half = cos.shape[-1]
    pair = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    real, imaginary = x[..., pair[0]], x[..., pair[1]]
    rotated = x.copy()
    rotated[..., pair[0]], rotated[..., pair[1]] = real * cos - imaginary * sin, real * sin + imaginary * cos
    return rotated


def _weights(scores: Array, visible: Array, sink: Array) -> Array:
    scores = np.where(visible, scores, -np.inf)
    top = np.maximum(np.maximum(scores.max(-1, keepdims=True), sink), np.finfo(np.float64).min)
    powers = np.exp(scores - top)
    return np.asarray(powers / np.maximum(powers.sum(-1, keepdims=True) + np.exp(sink - top), 1e-300))


def cache_levels(cache: Array) -> Array:
    """The numbers that a cache holds, before any scale. uint8 holds two in a byte."""
    if cache.dtype != np.uint8:
        return cache.astype(np.float64)
    return np.stack([cache & 15, cache >> 4], -1).reshape(*cache.shape[:-1], 2 * cache.shape[-1]) - 8.0


def reference(feeds: Mapping[str, Array], attributes: Mapping[str, Any]) -> list[Array]:
    """The outputs, computed in float64. What the operator leaves undefined, behind a row's length, is NaN.

    The caches are full ones, as `cache_levels` gives them. output_qk follows if `qk_output` is set.
    """
    given: dict[str, Array] = {n: v.astype(np.float64) if v.dtype.kind == "f" else v for n, v in feeds.items()}
    heads, kv_heads = int(attributes["num_heads"]), int(attributes["kv_num_heads"])
    reads_only = "key" in given and given["key"].shape[1] == 0
    packed = np.concatenate([given[name] for name in INPUTS[: 1 if reads_only else 3] if name in given], axis=-1)
    batch, sequence, width = packed.shape
    size, total = width // (heads if reads_only else heads + 2 * kv_heads), int(given["total_sequence_length"])
    capacity = max(total, given["past_key"].shape[2] if "past_key" in given else 0)
    output = np.full((batch, sequence, heads * size), np.nan)
    present = np.full((2, batch, kv_heads, capacity, size), np.nan)
    qk = np.full((batch, heads, sequence, total), np.nan)
    sink = given.get("head_sink", np.full(heads, 0.0 if attributes.get("smooth_softmax") == 1 else -np.inf))
    bias = np.broadcast_to(given.get("attention_bias", 0.0), (batch, heads, sequence, total))
    scales = np.stack([np.resize(given.get(name, 1.0), (kv_heads, 1, size)) for name in ("k_scale", "v_scale")])

    for row, length in enumerate(given["seqlens_k"] + 1):
        new = given["query_seqlens"][row] if "query_seqlens" in given else min(sequence, length)
        past = length - new
        if kept := length if reads_only else past:
            present[:, row, :, :kept] = [cache_levels(given[name][row, :, :kept]) for name in INPUTS[3:5]]
        if not new:
            continue
        q, k, v = np.split(packed[row, :new].reshape(new, -1, size).swapaxes(0, 1), [heads, heads + kv_heads])
        if attributes.get("do_rotary"):
            positions = given["position_ids"][row, :new] if "position_ids" in given else np.arange(past, length)
            cos, sin = given["cos_cache"][positions], given["sin_cache"][positions]
            q, k = (_rotate(x, cos, sin, bool(attributes.get("rotary_interleaved"))) for x in (q, k))
        if bits := attributes.get("kv_cache_bit_width"):
            k, v = np.clip(np.rint(np.stack([k, v]) / scales), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        if not reads_only:
            present[:, row, :, past:length] = k, v
        keys, values = np.repeat(present[:, row, :, :length] * scales, heads // kv_heads, axis=1)

        scores = q @ keys.swapaxes(1, 2) * attributes.get("scale", size**-0.5)
        if cap := attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        scores += bias[row, :, :new, :length]
        age = np.arange(past, length)[:, None] - np.arange(length)
        visible = ((age >= 0) | (attributes.get("causal") == 0)) & (age < attributes.get("local_window_size", length))
        weights = _weights(scores, visible, sink[:, None, None])
        output[row, :new] = (weights @ values).swapaxes(0, 1).reshape(new, -1)
        qk[row, :, :new] = 0
        qk[row, :, :new, :length] = np.where(visible, scores, 0) if attributes.get("qk_output") == 1 else weights
    return [output, *present, *([qk] if attributes.get("qk_output") else [])]


def tolerance(dtype: str | np.dtype[np.generic]) -> float:
    return 2e-2 if np.dtype(dtype) == np.float16 else 2e-5


def assert_matches(actual: list[Array], expected: list[Array]) -> None:
    """Equal to the outputs of `reference`, wherever those are defined."""
    assert len(actual) == len(expected)
    for name, stored, wanted in zip((*OUTPUTS, "output_qk"), actual, expected, strict=False):
        got = cache_levels(stored)
        assert got.shape == wanted.shape, name
        defined, limit = ~np.isnan(wanted), tolerance(stored.dtype)
        assert defined.any(), name
        np.testing.assert_allclose(got[defined], wanted[defined], limit, limit, err_msg=name)
