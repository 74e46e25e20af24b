"""A lone GroupQueryAttention node, and what it should compute, in NumPy."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from support.graphs import Array, parse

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
)
OUTPUTS = ("output", "present_key", "present_value")


def node_model(feeds: Mapping[str, Array], attributes: Mapping[str, float]) -> onnx.ModelProto:
    """The node with just these inputs. They declare no shapes, so that it is the kernel which checks them."""
    model = parse("g () => () {}")
    slots = [name if name in feeds else "" for name in INPUTS[: max(map(INPUTS.index, feeds)) + 1]]
    node = helper.make_node("GroupQueryAttention", slots, OUTPUTS, "attention", None, "com.microsoft", **attributes)  # type: ignore[arg-type]
    model.graph.node.append(node)

    def declare(name: str, like: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), None)

    model.graph.input.extend(declare(name, value) for name, value in feeds.items())
    model.graph.output.extend(declare(name, feeds["query"]) for name in OUTPUTS)
    return model


def _rotate(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    half = cos.shape[-1]
    pair = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    real, imaginary = x[..., pair[0]], x[..., pair[1]]
    rotated = x.copy()
    rotated[..., pair[0]], rotated[..., pair[1]] = real * cos - imaginary * sin, real * sin + imaginary * cos
    return rotated


def _weights(scores: Array, visible: Array, sink: Array) -> Array:
    scores = np.where(visible, scores, -np.inf)
    top = np.maximum(scores.max(-1, keepdims=True), sink)
    powers = np.exp(scores - top)
    return np.asarray(powers / (powers.sum(-1, keepdims=True) + np.exp(sink - top)))


def reference(feeds: Mapping[str, Array], attributes: Mapping[str, float]) -> list[Array]:
    """The three outputs, computed in float64. What the operator leaves undefined, behind a row's length, is NaN."""
    given: dict[str, Array] = {n: v.astype(np.float64) if v.dtype.kind == "f" else v for n, v in feeds.items()}
    heads, kv_heads = int(attributes["num_heads"]), int(attributes["kv_num_heads"])
    packed = np.concatenate([given[name] for name in INPUTS[:3] if name in given], axis=-1)
    batch, sequence, width = packed.shape
    size, total = width // (heads + 2 * kv_heads), int(given["total_sequence_length"])
    capacity = max(total, given["past_key"].shape[2] if "past_key" in given else 0)
    output = np.full((batch, sequence, heads * size), np.nan)
    present = np.full((2, batch, kv_heads, capacity, size), np.nan)
    sink = given.get("head_sink", np.full(heads, 0.0 if attributes.get("smooth_softmax") else -np.inf))
    bias = np.broadcast_to(given.get("attention_bias", 0.0), (batch, heads, sequence, total))

    for row, length in enumerate(given["seqlens_k"] + 1):
        past = 0 if sequence == total else length - sequence
        new = length - past
        q, k, v = np.split(packed[row, :new].reshape(new, -1, size).swapaxes(0, 1), [heads, heads + kv_heads])
        if attributes.get("do_rotary"):
            positions = given["position_ids"][row, :new] if "position_ids" in given else np.arange(past, length)
            cos, sin = given["cos_cache"][positions], given["sin_cache"][positions]
            q, k = (_rotate(x, cos, sin, bool(attributes.get("rotary_interleaved"))) for x in (q, k))
        if past:
            present[:, row, :, :past] = given["past_key"][row, :, :past], given["past_value"][row, :, :past]
        present[:, row, :, past:length] = k, v
        keys, values = np.repeat(present[:, row, :, :length], heads // kv_heads, axis=1)

        scores = q @ keys.swapaxes(1, 2) * attributes.get("scale", size**-0.5)
        if cap := attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        # In 1.21.0 a window of n is n earlier tokens and the token itself. Later releases count the token in n.
        age = np.arange(past, length)[:, None] - np.arange(length)
        visible = (age >= 0) & (age <= attributes.get("local_window_size", length))
        weights = _weights(scores + bias[row, :, :new, :length], visible, sink[:, None, None])
        output[row, :new] = (weights @ values).swapaxes(0, 1).reshape(new, -1)
    return [output, *present]


def tolerance(dtype: str | np.dtype[np.generic]) -> float:
    return 2e-2 if np.dtype(dtype) == np.float16 else 2e-5


def assert_matches(actual: list[Array], expected: list[Array]) -> None:
    """Equal to the outputs of `reference`, wherever those are defined."""
    for name, got, wanted in zip(OUTPUTS, actual, expected, strict=True):
        assert got.shape == wanted.shape, name
        defined, limit = ~np.isnan(wanted), tolerance(got.dtype)
        assert defined.any(), name
        np.testing.assert_allclose(got[defined].astype(np.float64), wanted[defined], limit, limit, err_msg=name)
