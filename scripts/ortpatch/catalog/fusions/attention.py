"""The embeddings and one attention block of BERT, DistilBERT and GPT-2, as PyTorch's exporter writes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, numpy_helper

from ortpatch.catalog.fusions.cleanup import dimension, reshape
from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.normalization import HIDDEN, layer_norm
from ortpatch.catalog.fusions.sketch import Sketch

_HEADS = 2
_HEAD_SIZE = HIDDEN // _HEADS
_WORDS, _POSITIONS = 11, 8
_MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
_END = 2**63 - 1


def _linear(g: Sketch, x: str) -> str:
    return g("Add", g("MatMul", x, g.weight(HIDDEN, HIDDEN)), g.weight(HIDDEN))


def _split_heads(g: Sketch, q: str, k: str, v: str) -> tuple[str, str, str]:
    rows, columns = [0, 2, 1, 3], [0, 2, 3, 1]
    return g("Transpose", q, perm=rows), g("Transpose", k, perm=columns), g("Transpose", v, perm=rows)


@dataclass(frozen=True)
class Bert:
    """The defaults give the pattern that fuses. Other values give its near misses."""

    embedding: str = "range"
    """How positions are counted: "range" or "nonzero". With "none", the input is already embedded."""
    lowest_id: int = 0
    softmax: Mapping[str, int] = field(default_factory=lambda: {"axis": 3})
    mask_axes: tuple[int, int] = (1, 2)
    shape_window: Mapping[str, int] = field(default_factory=dict)
    allowzero: int = 0

    def __call__(self, g: Sketch) -> str:
        x = layer_norm(g, self._embed(g))
        total = g("Add", self._attend(g, x), x)
        return layer_norm(g, g.declare(total, "batch", "sequence", HIDDEN))

    def _ids(self, g: Sketch, count: int) -> str:
        values = g.random.integers(0, count, _MASK.shape, np.int64)
        values[0, 1] = self.lowest_id
        return g.input("batch", "sequence", values=values)

    def _words_and_positions(self, g: Sketch) -> str:
        ids = self._ids(g, _WORDS)
        length = g("Gather", g("Shape", ids, **self.shape_window), 1, axis=0)
        if self.embedding == "range":
            positions = g("Range", 0, g("Cast", length, to=TensorProto.INT64), 1)
        else:
            one = numpy_helper.from_array(np.ones(1, np.int64))
            ones = g("ConstantOfShape", g("Unsqueeze", length, axes=[0]), value=one)
            positions = g("Squeeze", g("Transpose", g("NonZero", ones), perm=[1, 0]), axes=[1])
        positions = g("Expand", g("Unsqueeze", positions, axes=[0]), g("Shape", ids))
        words = g("Gather", g.weight(_WORDS, HIDDEN), ids)
        return g("Add", words, g("Gather", g.weight(_POSITIONS, HIDDEN), positions))

    def _embed(self, g: Sketch) -> str:
        if self.embedding == "none":
            return g.input("batch", "sequence", HIDDEN)
        return g("Add", self._words_and_positions(g), g("Gather", g.weight(2, HIDDEN), self._ids(g, 2)))

    def _reshape(self, g: Sketch, x: str, *dimensions: str | int) -> str:
        return reshape(g, x, *dimensions, **({"allowzero": self.allowzero} if g.opset >= 14 else {}))

    def _view(self, g: Sketch, x: str, *tail: int) -> str:
        return self._reshape(g, x, *(dimension(g, x, axis, **self.shape_window) for axis in (0, 1)), *tail)

    def _mask_bias(self, g: Sketch) -> str:
        mask = g.input("batch", "sequence", values=_MASK.astype(np.int64))
        for axis in self.mask_axes:
            mask = g("Unsqueeze", mask, axes=[axis])
        return g("Mul", g("Sub", 1.0, g("Cast", mask, to=g.element_type)), -10000.0)

    def _context(self, g: Sketch, scores: str, v: str) -> str:
        return g("Transpose", g("MatMul", g("Softmax", scores, **self.softmax), v), perm=[0, 2, 1, 3])

    def _attend(self, g: Sketch, x: str) -> str:
        q, k, v = _split_heads(g, *(self._view(g, _linear(g, x), _HEADS, _HEAD_SIZE) for _ in "qkv"))
        scores = g("Add", g("Div", g("MatMul", q, k), math.sqrt(_HEAD_SIZE)), self._mask_bias(g))
        return _linear(g, self._view(g, self._context(g, scores, v), HIDDEN))


class DistilBert(Bert):
    def _embed(self, g: Sketch) -> str:
        return super()._embed(g) if self.embedding == "none" else self._words_and_positions(g)

    def _attend(self, g: Sketch, x: str) -> str:
        def size(axis: int) -> str:
            return dimension(g, x, axis, **self.shape_window)

        q, k, v = _split_heads(g, *(g("Reshape", _linear(g, x), [0, -1, _HEADS, _HEAD_SIZE]) for _ in "qkv"))
        scores = g("MatMul", g("Div", q, math.sqrt(_HEAD_SIZE)), k)
        hidden = g("Equal", g.input("batch", "sequence", values=_MASK.astype(np.float32)), np.float32(0))
        hidden = g("Expand", self._reshape(g, hidden, size(0), 1, 1, size(1)), g("Shape", scores))
        context = self._context(g, g("Where", hidden, -math.inf, scores), v)
        return _linear(g, self._reshape(g, context, size(0), -1, HIDDEN))


class Gpt2(Bert):
    def __call__(self, g: Sketch) -> str:
        x = g("Add", g.input("batch", "sequence", HIDDEN), g.weight(HIDDEN))
        return g.declare(g("Add", x, self._attend(g, layer_norm(g, x))), "batch", "sequence", HIDDEN)

    def _size(self, g: Sketch, x: str, start: int, end: int) -> str:
        return g("Squeeze", g("Slice", g("Shape", x), [start], [end], [0]), axes=[0])

    def _project(self, g: Sketch, x: str, width: int) -> str:
        rows = self._reshape(g, x, -1, g("Unsqueeze", self._size(g, x, -1, _END), axes=[0]))
        product = g("Gemm", rows, g.weight(HIDDEN, width), g.weight(width))
        return self._reshape(g, product, dimension(g, x, 0), dimension(g, x, 1), width)

    def _causal(self, g: Sketch, scores: str) -> str:
        keys, queries = self._size(g, scores, -1, _END), self._size(g, scores, -2, -1)
        first, end = (g("Unsqueeze", value, axes=[0]) for value in (g("Sub", keys, queries), keys))
        triangle = np.tri(_POSITIONS, dtype=np.uint8)[None, None]
        visible = g("Slice", g("Slice", triangle, first, end, [2], [1]), [0], end, [3], [1])
        return g("Where", g("Cast", visible, to=TensorProto.BOOL), scores, -10000.0)

    def _attend(self, g: Sketch, x: str) -> str:
        parts = g.outputs(3, "Split", self._project(g, x, 3 * HIDDEN), axis=2, split=[HIDDEN] * 3)
        q, k, v = _split_heads(g, *(g("Reshape", part, [0, 0, _HEADS, -1]) for part in parts))
        scores = self._causal(g, g("Div", g("MatMul", q, k), math.sqrt(_HEAD_SIZE)))
        context = self._context(g, g("Add", scores, self._mask_bias(g)), v)
        return self._project(g, g("Reshape", context, [0, 0, -1]), HIDDEN)


def _attention(name: str, block: Bert, since: int = 12) -> Fusion:
    return Fusion(name, "AttentionFusion", block, "Attention", "Softmax", since)


def _embedding(name: str, block: Bert) -> Fusion:
    return Fusion(name, "EmbedLayerNormFusion", block, "EmbedLayerNormalization Attention", "Gather Softmax")


FUSIONS = (
    _attention("bert-attention", Bert("none")),
    _attention("bert-attention-last-axis", Bert("none", softmax={"axis": -1}), since=13),
    _attention("bert-attention-default-axis", Bert("none", softmax={}), since=13),
    _attention("distilbert-attention", DistilBert("none")),
    _attention("distilbert-attention-last-axis", DistilBert("none", softmax={"axis": -1}), since=13),
    _attention("gpt2-attention", Gpt2()),
    _embedding("bert-embedding", Bert()),
    _embedding("bert-embedding-nonzero", Bert("nonzero")),
    _embedding("distilbert-embedding", DistilBert()),
)
