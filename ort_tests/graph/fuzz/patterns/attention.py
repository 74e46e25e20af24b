"""Attention and the layers around it, as torch's exporters write them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..builder import Builder, Shape, typed
from .parts import LARGEST
from .registry import pattern

_SWAP = [0, 2, 1, 3]


def _sizes(g: Builder, value: str, *sizes: int | tuple[int]) -> str:
    """A computed shape. A size in a tuple is an axis of `value`."""
    shape = g.node("Shape", value)[0]
    parts = [
        g.node("Gather", shape, g.initializer(typed(s, "int64")))[0] if isinstance(s, tuple) else g.integers([s])
        for s in sizes
    ]
    return g.node("Concat", *parts, axis=0)[0]


def _reshaped(g: Builder, x: str, shape: Shape, *computed: int | tuple[int]) -> str:
    """`computed` is the same shape, in terms of the axes of `x`."""
    if g.pick("computed shape", True, False) or 0 in shape:
        keeps_zeros = g.opset >= 14 and (g.pick("allowzero", True, False) or 0 in shape)
        return g.op("Reshape", x, _sizes(g, x, *computed), allowzero=1 if keeps_zeros else None)
    return g.op("Reshape", x, g.integers(shape))


def _split_heads(g: Builder, batch: int, heads: int, tokens: int, width: int) -> str:
    form = g.vary("heads come", "merged", "split", "first", "after the tokens' axis", "by a Reshape alone")
    if form == "first":
        return g.input([batch, heads, tokens, width])
    if form == "after the tokens' axis":
        return g.op("Transpose", g.input([tokens, batch, heads, width]), perm=[1, 2, 0, 3])
    if form == "split":
        return g.op("Transpose", g.input([batch, tokens, heads, width]), perm=_SWAP)
    x = g.input([batch, tokens, heads * width])
    if form == "by a Reshape alone":
        return _reshaped(g, x, [batch, heads, tokens, width], (0,), heads, (1,), width)
    return g.op("Transpose", _reshaped(g, x, [batch, tokens, heads, width], (0,), (1,), heads, width), perm=_SWAP)


def _rotated(g: Builder, x: str, shape: Shape) -> str:
    batch, _, tokens, width = shape
    half = width // 2
    if g.pick("halves by", "Slice", "Slice", "Split") == "Split":
        first, second = g.ops("Split", x, g.integers([half, half]), outputs=2, axis=g.axis(3, 4))
    else:
        bounds = {"": [(0, half, 1), (half, LARGEST, 1)], "from the end": [(-width, -half, 1), (-half, width, 1)]}
        bounds |= {"alternate": [(0, width, 2), (1, width, 2)], "first twice": [(0, half, 1)] * 2}
        first, second = (
            g.op("Slice", x, *(g.integers([n]) for n in (start, end, g.axis(3, 4), step)))
            for start, end, step in bounds[g.vary("halves", *bounds)]
        )
    parts = [g.op("Neg", second), first]
    turned = g.op("Concat", *(parts[::-1] if g.twist("halves stay") else parts), axis=g.axis(3, 4))
    tables = {"": [1, 1, tokens, width], "batched": [batch, 1, tokens, width], "matrix": [tokens, width]}
    tables |= {"whole": list(shape), "row": [width], "column": [tokens, 1]}
    cos, sin = (g.input(tables[g.vary("table", *tables, weight=2)]) for _ in range(2))
    return g.op("Add", g.op("Mul", x, cos), g.op("Mul", turned, sin))


@dataclass
class _Heads:
    """Writes the operands of an attention, with shape [batch, heads, tokens, width]."""

    g: Builder

    def __post_init__(self) -> None:
        g = self.g
        size = partial(g.size, empty=g.opset >= 14)  # Before, Reshape cannot be asked for a size of 0.
        self.batch, self.queries, self.width = size("batch"), size("queries"), g.pick("width", 2, 4, 4, 16)
        self.groups, self.repeats = g.pick("groups", 1, 2, 2, 3), g.pick("repeats", 1, 1, 2, 3)
        self.heads = self.groups * self.repeats
        self.added = size("keys") if g.twist("cross attention", 2) else self.queries
        self.past = size("past") if g.pick("cache", True, False) else None
        self.keys = self.added + (self.past or 0)
        self.rotary = g.pick("rotary", "", "nodes", *g.since(23, "operator"))

    def _turned(self, x: str, shape: Shape) -> str:
        g = self.g
        if self.rotary == "operator":
            tables = [g.input([shape[0], shape[2], self.width // 2]) for _ in range(2)]
            return g.op("RotaryEmbedding", x, *tables, interleaved=g.pick("interleaved", None, 1))
        return _rotated(g, x, shape) if self.rotary else x

    def query(self, *, broadcasts: bool) -> str:
        shape = [self.batch, self.heads, self.queries, self.width]
        if broadcasts and (axis := self.g.vary("Q broadcasts", 0, 1, 2, 3)):
            shape[axis - 1] = 1
        return self._turned(_split_heads(self.g, *shape), shape)

    def key_or_value(self, *, key: bool, broadcasts: bool) -> str:
        g, groups, repeats, width = self.g, self.groups, self.repeats, self.width
        batch = g.vary("K or V has batch", self.batch, 1) if broadcasts else self.batch
        if broadcasts and g.twist("K or V has its own groups", 0.5):
            groups, repeats = g.pick("own groups", (1, 1), (1, self.heads), (self.heads, 1))
        x = _split_heads(g, batch, groups, self.added, width)
        x = self._turned(x, [batch, groups, self.added, width]) if key else x
        if self.past is not None:
            parts = [g.input([batch, groups, self.past, width]), x]
            x = g.op("Concat", *(parts[::-1] if g.twist("cache last") else parts), axis=g.axis(2, 4))
            g.outputs += [x] * (not g.twist("cache is dropped"))
        if repeats == 1:
            return x
        axis = g.vary("repeated axis", 2, 1)
        wide = g.op("Unsqueeze", x, g.integers([axis]))
        counts = [repeats if index == axis else 1 for index in range(5)]
        if g.pick("repeated by", "Expand", "Expand", "Tile") == "Tile":
            wide = g.op("Tile", wide, g.integers(counts))
        else:
            whole = _sizes(g, wide, *(repeats if index == axis else (index,) for index in range(5)))
            wide = g.op("Expand", wide, whole if g.pick("whole shape", True, False) else g.integers(counts))
        return _reshaped(g, wide, [batch, groups * repeats, self.keys, width], (0,), groups * repeats, (3,), width)

    def kept(self, *, broadcasts: bool) -> np.ndarray:
        """A mask, which may close whole rows."""
        g, full = self.g, [self.batch, self.heads, self.queries, self.keys]
        shapes = {"": [self.batch, 1, *full[2:]], "padding": [self.batch, 1, 1, self.keys], "matrix": full[2:]}
        shapes |= {"whole": full, "for each head": full[1:]}
        if broadcasts:
            shapes |= {"column": [self.queries, 1], "row": full[3:], "scalar": []}
        shape = shapes[g.vary("mask shape", *shapes, weight=4)]
        if len(shape) > 1 and g.pick("causal", True, False):
            return np.broadcast_to(np.tri(*shape[-2:], g.pick("diagonal", -1, 0, 2), bool), shape).copy()
        return np.asarray(g.rng.random(shape) < 0.7)

    def merged(self, y: str) -> str:
        g = self.g
        # ONNX does not define -1 beside a size of 0.
        hidden = g.pick("hidden size", self.heads * self.width, *[-1] * bool(self.batch * self.queries))
        form = g.vary("result", "merged", "first", "split", "a matrix", "by a Reshape alone", "another order")
        if form == "by a Reshape alone":
            return g.op("Reshape", y, _sizes(g, y, (0,), (2,), hidden)) if self.queries else y
        y = y if form == "first" else g.op("Transpose", y, perm=[2, 0, 1, 3] if form == "another order" else _SWAP)
        if form == "merged":
            return g.op(
                "Reshape",
                y,
                _sizes(g, y, (0,), (1,), hidden) if g.pick("computed", True, False) else g.integers([0, 0, hidden]),
            )
        return g.op("Flatten", y, axis=2) if form == "a matrix" else y


def _scaled(g: Builder, x: str, label: str, chance: int) -> str:
    if g.pick(f"{label} is scaled", *range(chance)):
        return x
    op = g.pick("scaled by", "Mul", "Div")
    return g.op(op, x, g.constant(g.vary("scale", 0.25 if op == "Mul" else 4, -0.5, 0), other=0.125))


def _masked(g: Builder, scores: str, kept: np.ndarray) -> str:
    penalty = g.pick("penalty", np.finfo(g.dtype if g.dtype != "float" else "float32").min, -np.inf, -1e4, -2)
    form = g.pick("mask", "", "added", "added", "chosen", "soft", "keeps", "hides")
    if form in ("keeps", "hides"):
        pair = [scores, g.constant(penalty)]
        return (
            g.op("Where", g.given(kept), *pair)
            if form == "keeps"
            else g.op("Where", g.given(np.asarray(~kept)), *pair[::-1])
        )
    if form == "chosen":
        return g.op("Add", scores, g.op("Where", g.given(kept), g.constant(0), g.constant(penalty)))
    if form == "added":
        return g.op("Add", scores, g.given(typed(np.where(kept, 0, penalty), g.dtype)))
    return g.op("Add", scores, g.input(kept.shape)) if form else scores


def _weights(g: Builder, scores: str, *, four_axes: bool) -> str:
    widens = g.dtype == "float16" and g.pick("Softmax in float", True, False)
    axis = g.vary("Softmax axis", g.pick("last axis", None, -1, *[3] * four_axes), -2)
    weights = g.op("Softmax", g.cast(scores, "float") if widens else scores, axis=axis)
    weights = g.cast(weights, g.dtype) if widens else weights
    if g.pick("NaN becomes 0", True, False):
        return g.op("Where", g.op("IsNaN", weights), g.constant(g.vary("NaN becomes", 0, 1)), weights)
    return weights


@pattern("DotProductAttentionFusion", share=4)
def dot_product_attention(g: Builder) -> str:
    g.element("float16", "double")
    heads = _Heads(g)
    query, key = _scaled(g, heads.query(broadcasts=True), "Q", 2), heads.key_or_value(key=True, broadcasts=True)
    if g.pick("K is transposed at rank 3", True, False) and heads.batch * heads.keys:
        flat = g.op(
            "Transpose", g.op("Reshape", key, _sizes(g, key, -1, (2,), (3,))), perm=g.vary("perm", [0, 2, 1], [2, 0, 1])
        )
        key = g.op("Reshape", flat, _sizes(g, key, (0,), (1,), (3,), (2,)))
    else:
        key = g.op("Transpose", key, perm=[0, 1, 3, 2])
    scores = _scaled(g, g.op("MatMul", query, _scaled(g, key, "K", 2)), "the product", 2)
    if g.twist("softcap", 2):
        scores = g.op("Mul", g.op("Tanh", scores), g.constant(g.vary("cap", 4, -4)))
    for _ in range(g.pick("masks", 1, 1, 2, 3)):
        scores = _scaled(g, _masked(g, scores, heads.kept(broadcasts=True)), "the sum", 8)
    value = heads.key_or_value(key=False, broadcasts=True)
    return heads.merged(g.op("MatMul", _weights(g, scores, four_axes=True), value))


@pattern("DotProductAttentionFusion")
def batched_attention(g: Builder) -> str:
    """The heads are a part of the batch, or there is only one."""
    g.element("float16")
    batch, queries, keys, width = g.size(), g.size(), g.size(), g.size(empty=False)
    query = g.input([g.vary("Q has batch", batch, 1), queries, width])
    shape, perm = g.pick("K", ([batch, keys, width], [0, 2, 1]), ([keys, batch, width], [1, 2, 0]))
    scores = _scaled(g, g.op("MatMul", query, g.op("Transpose", g.input(shape), perm=perm)), "the product", 2)
    mask = g.broadcast("mask", [batch, queries, keys], [batch, queries, keys])
    scores = _masked(g, scores, np.asarray(g.rng.random(mask) < 0.7))
    return g.op("MatMul", _weights(g, scores, four_axes=False), g.input([batch, keys, g.size()]))


@pattern("DotProductAttentionFusion", since=14)
def folded_attention(g: Builder) -> str:
    """As in BART and CLIP: the heads are a part of the batch, except where a mask is added."""
    g.element("float16")
    heads = _Heads(g)
    batch, count, queries, keys = heads.batch, heads.heads, heads.queries, heads.keys

    def reshaped(x: str, *shape: int) -> str:
        return g.op("Reshape", x, g.integers(shape), allowzero=1)

    query = reshaped(heads.query(broadcasts=False), batch * count, queries, heads.width)
    key, value = (
        reshaped(heads.key_or_value(key=key, broadcasts=False), batch * count, keys, heads.width)
        for key in (True, False)
    )
    scores = g.op("MatMul", _scaled(g, query, "Q", 2), g.op("Transpose", key, perm=[0, 2, 1]))
    for _ in range(g.pick("masks", 1, 1, 2)):
        shapes = {"": [batch, count, queries, keys], "heads first": [count, batch, queries, keys]}
        shapes |= {"transposed": [batch, count, keys, queries], "folded": [batch * count, queries, keys]}
        shape = shapes[g.vary("masked as", *shapes, weight=2)]
        kept = g.rng.random([shape[0], *[1] * (len(shape) - 3), *shape[-2:]]) < 0.7
        scores = reshaped(_masked(g, reshaped(scores, *shape), kept), batch * count, queries, keys)
    y = g.op("MatMul", _weights(g, scores, four_axes=False), value)
    return heads.merged(reshaped(y, batch, count, queries, heads.width))


@pattern("AttentionLayoutFusion", since=23, share=2)
def attention_layout(g: Builder) -> str:
    g.element("float16")
    heads = _Heads(g)
    operands = [
        heads.query(broadcasts=False),
        *(heads.key_or_value(key=key, broadcasts=False) for key in (True, False)),
    ]
    mask = g.given(heads.kept(broadcasts=False)) if g.pick("masked", True, False) else None
    options = {"is_causal": g.vary("is_causal", None, 1, weight=3), "scale": g.pick("scale", None, 0.25)}
    if g.twist("present outputs"):
        y, *others = g.ops("Attention", *operands, outputs=3, **options)
        g.outputs += others
        return heads.merged(y)
    return heads.merged(g.op("Attention", *operands, mask, **options))


@pattern("RotaryEmbeddingFusion")
def rotary_embedding(g: Builder) -> str:
    g.element("float16", "double")
    shape = [g.size(), g.size(), g.size(), 2 * g.size(empty=False)]
    narrow = g.vary("x broadcasts", 0, 1, 2, 3, weight=2)
    return _rotated(g, g.input([1 if axis + 1 == narrow else size for axis, size in enumerate(shape)]), shape)


@pattern("RmsNormFusion", share=2)
def torch_rms_norm(g: Builder) -> str:
    g.element("float16", "double")
    shape, dtype = g.shape(2, 3, 4, odd=[1]), g.dtype
    x = g.input(shape)
    if widens := dtype == "float16" and g.pick("in float", True, False):
        x, g.dtype = g.cast(x, "float"), "float"
    other = g.input(shape) if g.twist("the mean of another") else x
    square = (
        g.op("Pow", other, g.scalar("power", 2, 4, like=shape)) if g.pick("Pow", True, False) else g.op("Mul", other, x)
    )
    mean = g.reduce("ReduceMean", square, [g.axis(g.vary("axis", len(shape) - 1, 0), len(shape))])
    total = g.op("Add", mean, g.scalar("epsilon", 0.5, 0, -0.125, like=shape))
    form = g.pick("inverse", "Reciprocal", "Reciprocal", "one over", "Pow", "none")
    root = g.op("Pow", total, g.scalar("root", -0.5, 0.5, like=shape)) if form == "Pow" else g.op("Sqrt", total)
    if form == "Reciprocal":
        root = g.op(form, root)
    elif form == "one over":
        root = g.op("Div", g.scalar("one", 1, 2, like=shape), root)
    y = g.op("Div" if form == "none" else "Mul", x, root)
    if widens and g.pick("narrows before the gain", True, False):
        y, g.dtype = g.cast(y, dtype), dtype
    if not g.twist("no gain", 2):
        y = g.op("Mul", g.weight(g.broadcast("gain", shape[-1:], shape)), y)
    g.dtype = dtype
    return y


@pattern("ResidualNormFusion", since=17)
def residual_norm(g: Builder) -> list[str]:
    g.element("float16", "double")
    shape = g.shape(3, odd=[2, 4], empty=False)
    shape[0] = g.size()
    x = g.input(shape)
    if g.pick("bias", True, False):
        x = g.op("Add", x, g.weight(g.broadcast("bias", shape[-1:], shape)))
    total = g.op("Add", x, g.input(g.broadcast("skip", shape, shape)))
    gain = (
        g.reduce("ReduceMax", total, [0, 1], keepdims=0)
        if len(shape) == 3 and g.twist("gain from the sum")
        else g.weight(shape[-1:])
    )
    op = g.pick("norm", "LayerNormalization", *g.since(23, "RMSNormalization"))
    shift = g.weight(shape[-1:]) if op == "LayerNormalization" and g.pick("shift", True, False) else None
    y = g.op(op, total, gain, shift, epsilon=g.pick("epsilon", None, 0.5), axis=g.vary("axis", None, -2))
    return [g.op("Add", y, total)]


@pattern("SwiGluFusion")
def gated_unit(g: Builder) -> str:
    g.element("float16", "double")
    shape = g.shape(2, 3, odd=[1, 4])
    x = g.input(shape)
    if g.pick("gate", "Sigmoid", *g.since(24, "Swish")) == "Swish":
        gate = g.op("Swish", x, alpha=g.pick("alpha", None, 1.5))
    else:
        gate = g.op("Mul", x, g.op("Sigmoid", g.op("Mul", x, g.constant(1.5)) if g.twist("alpha", 2) else x))
    return g.op("Mul", gate, g.vary("factor", "", x, gate) or g.input(g.broadcast("factor", shape, shape)))
