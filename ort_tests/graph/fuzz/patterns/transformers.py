"""The embedding and attention blocks of BERT."""

from typing import Any

import numpy as np
from onnx import helper

from ..builder import Builder, code, typed
from .registry import pattern

_HEADS, _HIDDEN = 2, 8


def _normalized(g: Builder, x: str) -> str:
    """LayerNormalization, or before opset 17 the nodes that are fused into it."""
    gain, bias = g.weight([_HIDDEN]), g.weight([_HIDDEN])
    if g.opset >= 17:
        return g.op("LayerNormalization", x, gain, bias, epsilon=0.5)
    centered = g.op("Sub", x, g.reduce("ReduceMean", x, [-1]), private=True)
    variance = g.reduce("ReduceMean", g.op("Pow", centered, g.constant(2), private=True), [-1])
    root = g.op("Sqrt", g.op("Add", variance, g.constant(0.5), private=True), private=True)
    return g.op("Add", g.op("Mul", g.op("Div", centered, root, private=True), gain, private=True), bias)


def _small(g: Builder, *shape: int) -> str:
    return g.constant(g.values(shape) / 8)


def _standard_attention(g: Builder, x: str, batch: int, length: int) -> str:
    """Attention and RotaryEmbedding of opset 23, which have the names of contrib operators that passes look for."""
    query, key = x, x if g.pick("key is input", True, False) else g.op("MatMul", x, _small(g, _HIDDEN, _HIDDEN))
    if g.pick("rotary", True, False):
        tables = [g.weight([length, _HIDDEN // _HEADS // 2]) for _ in range(2)]
        positions = g.given(typed(np.tile(range(length), (batch, 1)), "int64"))
        form: dict[str, Any] = {"num_heads": _HEADS, "interleaved": g.pick("interleaved", None, 1)}
        query, key = (g.op("RotaryEmbedding", each, *tables, positions, **form) for each in (query, key))
    mask = None
    if g.pick("masked", True, False):
        mask = g.constant(np.where(np.tri(length), 0, g.pick("penalty", -4, -np.inf)))
    causal = g.pick("is_causal", None, 1)
    return g.op("Attention", query, key, x, mask, q_num_heads=_HEADS, kv_num_heads=_HEADS, is_causal=causal)


@pattern("EmbedLayerNormFusion")
def embeddings(g: Builder) -> list[str]:
    batch, length, index = g.pick("batch", 1, 2), 3, g.pick("index type", "int64", "int32")

    def looked_up(rows: int, shape: list[int]) -> str:
        ids = g.rng.integers(g.vary("negative ids", 0, -rows), rows, shape)
        return g.op("Gather", g.weight([rows, _HIDDEN]), g.given(typed(ids, index)))

    positions = g.values([batch if g.twist("positions differ by row") else 1, length, _HIDDEN])
    x = g.op("Add", looked_up(5, [batch, length]), g.constant(np.broadcast_to(positions, [batch, length, _HIDDEN])))
    x = _normalized(g, g.op("Add", x, looked_up(2, [g.vary("segments broadcast", batch, 1), length])))
    if g.opset >= 23 and g.twist("ONNX's own Attention", 2):
        return [g.op("Add", x, _standard_attention(g, x, batch, length))]
    weights = _small(g, _HIDDEN, 3 * _HIDDEN), _small(g, 3 * _HIDDEN)
    (y,) = g.node("com.microsoft.Attention", x, *weights, num_heads=_HEADS)
    g.graph.value_info.append(helper.make_tensor_value_info(y, code("float"), [batch, length, _HIDDEN]))
    return [g.op("Add", x, y)]


@pattern()
def attention(g: Builder) -> str:
    """For AttentionFusion, which in stock ONNX Runtime matches at no opset above 12."""
    batch, length = g.pick("batch", 1, 2), g.pick("length", 2, 4)
    x = _normalized(g, g.input([batch, length, _HIDDEN]))

    def heads(perm: list[int]) -> str:
        projected = g.op("Add", g.op("MatMul", x, _small(g, _HIDDEN, _HIDDEN)), _small(g, _HIDDEN))
        return g.op("Transpose", g.op("Reshape", projected, g.integers([0, 0, _HEADS, _HIDDEN // _HEADS])), perm=perm)

    scores = g.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    scores = g.op("Div", scores, g.constant(g.vary("divisor", 2, 1)))
    kept = g.rng.integers(0, 2, [g.vary("mask broadcasts", batch, 1), length])
    soft = g.twist("soft mask")
    mask = g.given(typed(kept / 2, "float") if soft else typed(kept, g.pick("mask type", "int64", "int32")))
    for axis in (1, g.vary("masks queries", 2, 3)):
        mask = g.op("Unsqueeze", mask, g.integers([axis]))
    penalty = g.op("Mul", g.op("Sub", g.constant(1), g.cast(mask, "float")), g.constant(g.vary("penalty", -10000, -1)))
    weights = g.op("Softmax", g.op("Add", scores, penalty), axis=g.vary("Softmax axis", g.pick("last axis", 3, -1), 2))
    mixed = g.op("Transpose", g.op("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    mixed = g.op("Reshape", mixed, g.integers([0, 0, _HIDDEN]))
    return g.op("Add", g.op("Add", g.op("MatMul", mixed, _small(g, _HIDDEN, _HIDDEN)), _small(g, _HIDDEN)), x)


@pattern(since=23, share=2)
def decoder_block(g: Builder) -> str:
    """A layer as exporters write it from opset 23, where old fusions meet the new operators at every edge."""
    g.element("float16")
    batch, length = g.size(), g.pick("length", 1, 3)
    x = g.op("Add", g.input([batch, length, _HIDDEN]), g.input([batch, length, _HIDDEN]))
    x = g.op("RMSNormalization", x, g.constant(g.values([_HIDDEN]) / 4), epsilon=0.5)
    x = g.op("Add", x, _standard_attention(g, x, batch, length))
    gate, value = (g.op("MatMul", x, _small(g, _HIDDEN, _HIDDEN)) for _ in range(2))
    form = g.pick("gate", "Sigmoid", *g.since(24, "Swish"), *g.since(28, "SwiGLU"))
    if form == "SwiGLU":
        return g.op(form, gate, value)
    return g.op("Mul", g.op(form, gate) if form == "Swish" else g.op("Mul", gate, g.op(form, gate)), value)
