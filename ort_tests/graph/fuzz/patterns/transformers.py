"""The embedding and attention blocks of BERT."""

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


@pattern("EmbedLayerNormFusion")
def embeddings(g: Builder) -> list[str]:
    batch, length, index = g.pick("batch", 1, 2), 3, g.pick("index type", "int64", "int32")

    def looked_up(rows: int, shape: list[int]) -> str:
        ids = g.rng.integers(g.vary("negative ids", 0, -rows), rows, shape)
        return g.op("Gather", g.weight([rows, _HIDDEN]), g.given(typed(ids, index)))

    positions = g.values([batch if g.twist("positions differ by row") else 1, length, _HIDDEN])
    x = g.op("Add", looked_up(5, [batch, length]), g.constant(np.broadcast_to(positions, [batch, length, _HIDDEN])))
    x = _normalized(g, g.op("Add", x, looked_up(2, [g.vary("segments broadcast", batch, 1), length])))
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
    kept = g.rng.integers(0, 2, [batch, length])
    kept[:, 0] = 1
    mask = g.given(typed(kept, g.pick("mask type", "int64", "int32")))
    for axis in (1, g.vary("masks queries", 2, 3)):
        mask = g.op("Unsqueeze", mask, g.integers([axis]))
    penalty = g.op("Mul", g.op("Sub", g.constant(1), g.cast(mask, "float")), g.constant(g.vary("penalty", -10000, -1)))
    g.rounding = 1e-2  # Scores lose their low bits beside the penalty.
    weights = g.op("Softmax", g.op("Add", scores, penalty), axis=g.vary("Softmax axis", g.pick("last axis", 3, -1), 2))
    mixed = g.op("Transpose", g.op("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    mixed = g.op("Reshape", mixed, g.integers([0, 0, _HIDDEN]))
    return g.op("Add", g.op("Add", g.op("MatMul", mixed, _small(g, _HIDDEN, _HIDDEN)), _small(g, _HIDDEN)), x)
