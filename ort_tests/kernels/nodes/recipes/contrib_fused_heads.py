"""The operators that the fusions of attention write."""

import numpy as np

from ..draft import Draft
from ..values import Array
from .contrib_common import contrib, floats, or_zero


def _operand(n: Draft, slot: int, attribute: str, batch: int, heads: int, tokens: int, width: int) -> None:
    """With the heads on an axis of their own, or merged."""
    if n.chance():
        floats(n, slot, batch, heads, tokens, width)
    else:
        n.set(**{attribute: heads})
        floats(n, slot, batch, tokens, heads * width)


def _split(x: Array, width: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], x.shape[2] // width, width).swapaxes(1, 2)


def _merged(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


@contrib("FusedRotaryEmbedding")
def fused_rotary_embedding(n: Draft) -> None:
    shape = n.size(most=3), n.integer(1, 3), n.size(most=9)
    half = n.size(empty=False, most=40)
    _operand(n, 0, "num_heads", *shape, 2 * half)
    for slot in 1, 2:
        floats(n, slot, *n.broadcastable(shape), 2 * half)

    def reference(x, cos, sin):
        heads = _split(x, 2 * half)
        y = heads * cos + np.concatenate([-heads[..., half:], heads[..., :half]], -1) * sin
        return y if x.ndim == 4 else _merged(y)

    n.expect(reference)
    n.within(magnitude=3)


@contrib("FusedAttention")
def fused_attention(n: Draft) -> None:
    batch, groups, repeats = n.size(most=3), n.integer(1, 2), n.maybe("head_repeats", 1, 2, 3)
    queries, added, width, value_width = n.size(most=70), n.size(most=70), n.integer(1, 20), n.integer(1, 20)
    _operand(n, 0, "q_num_heads", batch, groups * repeats, queries, width)
    _operand(n, 1, "k_num_heads", batch, groups, added, width)
    _operand(n, 2, "v_num_heads", n.pick(batch, batch, 1), groups, added, value_width)
    past = n.size(most=70) if n.chance() else None
    if past is not None:
        floats(n, 5, batch, groups, past, width)
        floats(n, 6, len(n.inputs[2]), groups, past, value_width)
    n.outputs = [True, past is not None, past is not None]
    scores = batch, groups * repeats, queries, added + (past or 0)
    if n.chance():
        floats(n, 3, *n.broadcastable(scores))
    if n.chance():
        n.input(4, n.broadcastable(scores))
    scale, cap = n.maybe("scale", 1.0, 0.25, -0.5), n.maybe("softcap", 0.0, 2.0)
    hides, early, merges = (n.maybe(name, 0, 1) for name in ("mask_hides", "mask_before_bias", "merge_heads"))
    fill, zero_nan = n.maybe("mask_value", 0.0, -3.0, -np.inf), n.maybe("zero_nan", 0, 1)

    def reference(q, k, v, bias=None, mask=None, past_k=None, past_v=None):
        cache = [_split(k, width), _split(v, value_width)]
        if past is not None:
            cache = [np.concatenate(pair, 2) for pair in zip([past_k, past_v], cache, strict=True)]
        k, v = (np.repeat(each, repeats, 1) for each in cache)
        s = _split(q, width) @ k.swapaxes(2, 3) * scale
        s = (cap * np.tanh(s / cap) if cap else s) + or_zero(bias)
        if mask is not None:
            s = np.where(mask == hides, fill + or_zero(bias) * early, s)
        weights = np.exp(s - s.max(-1, keepdims=True, initial=-np.inf))
        weights /= weights.sum(-1, keepdims=True)
        y = (np.nan_to_num(weights) if zero_nan else weights) @ v
        return (_merged(y) if merges else y, *cache)

    n.expect(reference)
    n.within(magnitude=width + 2, output=0)
