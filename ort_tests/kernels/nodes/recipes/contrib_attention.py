"""ORT's own attention and rotary operators."""

from typing import Any

import numpy as np

from ..draft import Draft
from ..values import Array
from .contrib_common import contrib, floats, or_zero, perhaps


def _heads(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _attend(q: Array, k: Array, v: Array, scale: float, bias: Any, cap: float = 0, sink: Any = -np.inf) -> Any:
    """The output and the scores. Heads come before tokens in q, k and v. A row that is masked wholly gives zeros."""
    k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = (cap * np.tanh(scores / cap) if cap else scores) + bias
    top = np.maximum(scores.max(-1, keepdims=True, initial=-1e300), sink)
    powers = np.exp(scores - top)
    y = powers / np.maximum(powers.sum(-1, keepdims=True) + np.exp(sink - top), 1e-300) @ v
    return y.swapaxes(1, 2).reshape(len(q), q.shape[2], q.shape[1] * v.shape[3]), scores


def _rotated(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    half = cos.shape[-1]
    real, imaginary = (np.s_[: 2 * half : 2], np.s_[1 : 2 * half : 2]) if interleaved else np.s_[:half, half : 2 * half]
    y, a, b = x.copy(), x[..., real], x[..., imaginary]
    y[..., real], y[..., imaginary] = a * cos - b * sin, a * sin + b * cos
    return y


def _padding_mask(n: Draft, slot: str, batch: int, tokens: int, total: int, *forms: str) -> Any:
    """Gives a mask that leaves each row its first key, or none. Returns what it adds to the scores."""
    form = n.pick("none", *forms)
    if form == "none" or not total:
        return 0
    if form in ("ends", "ends and starts"):
        ends = n.array("int32", [batch], 1, total)
        n.give(slot, ends if form == "ends" else np.concatenate([ends, 0 * ends]))
        visible = np.arange(total) < ends[:, None]
    else:
        visible = n.array(bool, (batch, total) if form == "keys" else (batch, tokens, total))
        visible[..., 0] = True
        n.give(slot, visible)
    hidden = n.maybe("mask_filter_value", -10000.0, -np.inf, -30.0)
    return np.where(visible, 0, hidden).reshape(batch, 1, tokens if form == "pairs" else 1, total)


def _bias(n: Draft, batch: int, heads: int, tokens: int, total: int, *, hides: bool) -> None:
    if n.chance():
        bias = n.array(n.dtype("attention_bias"), (n.pick(1, batch), n.pick(1, heads), tokens, total), -2, 2)
        if hides and n.chance(0.3):
            bias[n.array(bool, bias.shape)] = -np.inf
        n.give("attention_bias", bias)


def _leave_hidden_rows_open(n: Draft, mask: Any, heads: int, width: int) -> None:
    bias = n.inputs.get(n.position("attention_bias")) if n.has("attention_bias") else None
    if bias is not None:
        hidden = (mask + bias.astype(float) + np.zeros((heads, 1, 1)) <= -9000).all(-1)
        n.undefined(hidden.swapaxes(1, 2).repeat(width, 2), reason="a query that may see no key", output=0)


def _causal(tokens: int, past: int, total: int) -> Array:
    return np.where(np.arange(total) <= past + np.arange(tokens)[:, None], 0, -np.inf)


@contrib("Attention", "QAttention")
def attention(n: Draft) -> None:
    quantized = n.op == "QAttention"
    batch, tokens, width, heads = n.size(most=3), n.size(most=17), n.size(empty=False, most=33), n.integer(1, 3)
    past = n.size(most=5) if n.chance(0.3) else None
    sizes = [heads * n.size(empty=False, most=9)] * 3
    if past is None and n.wants("qkv_hidden_sizes"):
        sizes[2] = heads * n.integer(1, 9)
        n.set(qkv_hidden_sizes=sizes)
    n.set(num_heads=heads)
    causal, scale, total = n.maybe("unidirectional", 0, 1), n.maybe("scale", 0.0, 0.25), tokens + (past or 0)
    if quantized:
        n.input(0, (batch, tokens, width), 0, 20)
        n.input(1, (width, sum(sizes)), -10, 10)
        n.input("input_scale", (), 0.02, 0.05)
        n.input("weight_scale", n.pick((), [sum(sizes)]), 0.02, 0.05)
        for name, shape in ("input_zero_point", ()), ("weight_zero_point", n.pick((), [sum(sizes)])):
            if n.chance():
                n.input(name, shape, 0, 9)
    else:
        floats(n, 0, batch, tokens, width)
        floats(n, 1, width, sum(sizes), limit=0.4)
    if n.wants("bias", 0.8):
        floats(n, "bias", sum(sizes))
    if past is not None:
        floats(n, "past", 2, batch, heads, past, sizes[0] // heads)
    elif not quantized:
        _bias(n, batch, heads, tokens, total, hides=not causal)
    mask = _padding_mask(n, "mask_index", batch, tokens, total, "ends", "ends and starts", "keys", "pairs")
    _leave_hidden_rows_open(n, mask, heads, sizes[2] // heads)
    n.outputs = [True, past is not None or (sizes[0] == sizes[2] and n.chance())]

    def plain(x, weight, bias, _, before, scores_bias, *__):
        q, k, v = (_heads(each, heads) for each in np.split(x @ weight + or_zero(bias), np.cumsum(sizes[:2]), -1))
        if before is not None:
            k, v = np.concatenate([before, [k, v]], 3)
        added = mask + or_zero(scores_bias) + (_causal(tokens, past or 0, total) if causal else 0)
        return _attend(q, k, v, scale, added)[0], np.stack([k, v]) if n.outputs[1] else None

    def dequantized(x, weight, bias, x_scale, weight_scale, _, x_zero, weight_zero, before):
        x, weight = x.astype(float) - or_zero(x_zero), weight.astype(float) - or_zero(weight_zero)
        return plain(x * x_scale, weight * weight_scale, bias, None, before, None)

    n.expect(dequantized if quantized else plain)
    n.within(magnitude=2)


@contrib("MultiHeadAttention")
def multi_head_attention(n: Draft) -> None:
    batch, tokens, keys, heads = n.size(most=3), n.size(most=33), n.size(most=33), n.integer(1, 3)
    form, size = n.pick("plain", "plain", "cross", "past", "shared"), n.size(empty=False, most=17)
    value_size = n.pick(size, n.integer(1, 9)) if form == "plain" else size
    past, causal = n.size(most=9) if form in ("past", "shared") else 0, n.maybe("unidirectional", 0, 1)
    keys = tokens if causal else keys
    n.set(num_heads=heads)
    scale = n.maybe("scale", 0.0, 0.25)
    floats(n, "query", batch, tokens, heads * size)
    for name, width in ("key", size), ("value", value_size):
        floats(n, name, *((batch, heads, keys, width) if form == "cross" else (batch, keys, heads * width)))
    perhaps(n, "bias", heads * (2 * size + value_size))
    if form in ("past", "shared"):
        rows = past + (keys + n.integer(0, 2) if form == "shared" else 0)
        floats(n, "past_key", batch, heads, rows, size)
        floats(n, "past_value", batch, heads, rows, size)
    if form == "shared":
        n.give("past_sequence_length", [past])
    mask = _padding_mask(n, "key_padding_mask", batch, tokens, past + keys, "ends", "keys", "pairs")
    _bias(n, batch, heads, n.pick(tokens, tokens, 1), past + keys, hides=not causal)
    _leave_hidden_rows_open(n, mask, heads, value_size)
    n.outputs = [True, *n.pick([True] * 2, [False] * 2, n.outputs[1:3]), not causal and n.chance(0.2)]

    def reference(q, k, v, bias, _, scores_bias, past_key, past_value, *__):
        shifts = (0, 0, 0) if bias is None else np.split(bias, [heads * size, 2 * heads * size])
        if form != "cross":
            k, v = _heads(k + shifts[1], heads), _heads(v + shifts[2], heads)
        if past_key is not None:
            pairs = (past_key, k), (past_value, v)
            k, v = (np.concatenate([old[:, :, :past], new, old[:, :, past + keys :]], 2) for old, new in pairs)
        added = mask + or_zero(scores_bias) + (_causal(tokens, past, past + keys) if causal else 0)
        y, scores = _attend(_heads(q + shifts[0], heads), k[:, :, : past + keys], v[:, :, : past + keys], scale, added)
        return y, k, v, scores

    n.expect(reference)
    n.within(magnitude=2)


@contrib("DecoderMaskedMultiHeadAttention")
def decoder_attention(n: Draft) -> None:
    cross, heads, size, past = n.chance(0.3), n.integer(1, 3), n.size(empty=False, most=17), n.integer(0, 6)
    beams = 1 if cross else n.integer(1, 3)
    batch, rows, scale = n.integer(1, 2) * beams, past + n.integer(1, 3), n.maybe("scale", 0.0, 0.25)
    n.outputs = [True, not cross, not cross, n.chance()]
    n.set(num_heads=heads, past_present_share_buffer=int(not cross), output_qk=int(n.outputs[3]))
    floats(n, "query", batch, 1, heads * size)
    for name in "key", "value":
        floats(n, name, *((batch, heads, past + 1, size) if cross else (batch, 1, heads * size)))
        if not cross:
            floats(n, f"past_{name}", batch, heads, rows, size)
    if not cross:
        n.give("past_sequence_length", [past])
        # With beams, the kernels of all providers take one bias for each group of beams.
        _bias(n, batch if beams == 1 else 1, heads, 1, past + 1, hides=True)
    if beams > 1:
        n.give("beam_width", [beams])
        n.input("cache_indirection", (batch // beams, beams, rows), 0, beams - 1)
    perhaps(n, "bias", 3 * heads * size)
    mask = _padding_mask(n, "mask_index", batch, 1, past + 1, "keys")
    _leave_hidden_rows_open(n, mask, heads, size)

    def reference(q, k, v, _, scores_bias, past_key, past_value, __, ___, sources, bias):
        shifts = (0, 0, 0) if bias is None else np.split(bias, 3)
        if not cross:
            entries = np.arange(batch)[:, None]
            entries = entries - entries % beams + (0 if sources is None else sources.reshape(batch, rows)[:, :past])
            seen = []
            for cache, new in (past_key, k + shifts[1]), (past_value, v + shifts[2]):
                cache[:, :, past : past + 1] = _heads(new, heads)
                earlier = cache[entries, :, np.arange(past)].swapaxes(1, 2)
                seen.append(np.concatenate([earlier, _heads(new, heads)], 2))
            k, v = seen
        y, scores = _attend(_heads(q + shifts[0], heads), k, v, scale, mask + or_zero(scores_bias))
        return y, past_key, past_value, scores

    n.expect(reference)
    n.within(magnitude=2)


@contrib("GroupQueryAttention", "SparseAttention")
def grouped_attention(n: Draft) -> None:
    sparse, kv_heads, size = n.op == "SparseAttention", n.integer(1, 2), n.pick(16, 32)
    heads, tokens, prompt = kv_heads * n.integer(1, 3), n.size(empty=False, most=17), n.chance()
    batch = n.integer(1, 3) if sparse or prompt or tokens == 1 else 1
    pasts = n.array("int32", [batch], 0 if prompt else 1, 0 if prompt else 9)
    total = int(pasts.max()) + tokens
    rows = n.pick(total, total + 2, *([] if sparse else [total - tokens]))
    n.set(num_heads=heads, kv_num_heads=kv_heads)
    n.dtype("T_CACHE" if not sparse else "T", n.dtype("T", "float32", "float16"))
    packed = n.chance(0.3)
    floats(n, "query", batch, tokens, (heads + 2 * kv_heads * packed) * size)
    for name in "key", "value":
        if not packed:
            floats(n, name, batch, tokens, kv_heads * size)
        floats(n, f"past_{name}", batch, kv_heads, rows, size)
    n.give("total_sequence_length", total)
    if rotates := n.maybe("do_rotary", 0, 1):
        angles = n.array("float64", (total, n.pick(8, size // 2)), -4, 4)
        n.give("cos_cache", np.cos(angles))
        n.give("sin_cache", np.sin(angles))
    interleaved, scale, cap = n.maybe("rotary_interleaved", 0, 1), n.maybe("scale", 0.0, 0.2), n.maybe("softcap", 0, 2)
    positions = pasts[:, None] + np.arange(tokens)
    ages = positions[:, None, :, None] - np.arange(total)
    reach = n.maybe("local_window_size", -1, 1, 3)
    visible = (ages >= 0) & (ages < (reach if reach > 0 else total))
    smooth = n.maybe("smooth_softmax", 0, 1)
    if sparse:
        visible = visible & _block_layouts(n, heads, total)[:, positions].swapaxes(0, 1)
        n.give("key_total_sequence_lengths", pasts + tokens)
    else:
        n.give("seqlens_k", pasts + tokens - 1)
        _bias(n, batch, heads, tokens, total, hides=True)
        perhaps(n, "head_sink", heads)
    n.outputs = [True] * 3

    def reference(*inputs):
        given = {parameter.name: value for parameter, value in zip(n.schema.inputs, inputs, strict=True)}
        joined = _heads(np.concatenate(inputs[: 1 if packed else 3], -1), heads + 2 * kv_heads)
        q, k, v = np.split(joined, [heads, heads + kv_heads], 1)
        if rotates:
            cos, sin = given["cos_cache"][positions][:, None], given["sin_cache"][positions][:, None]
            q, k = _rotated(q, cos, sin, interleaved), _rotated(k, cos, sin, interleaved)
        caches = np.pad(inputs[3:5], [(0, 0)] * 3 + [(0, max(total - rows, 0)), (0, 0)])
        for entry, past in enumerate(pasts):
            caches[:, entry, :, past : past + tokens] = k[entry], v[entry]
        sink = given.get("head_sink")
        sink = (0 if smooth else -np.inf) if sink is None else sink[:, None, None]
        added = np.where(visible, or_zero(given.get("attention_bias")), -np.inf)
        return _attend(q, *caches[..., :total, :], scale, added, cap, sink)[0], *caches

    n.expect(reference)
    n.within(magnitude=2)
    for output in 1, 2:
        unused = np.arange(max(rows, total))[:, None] >= (pasts + tokens)[:, None, None, None]
        n.undefined(unused, reason="a cache's rows behind the last token", output=output)


def _block_layouts(n: Draft, heads: int, total: int) -> Array:
    """Gives SparseAttention its layouts. Returns which keys each head and position sees."""
    block, count = n.pick(1, 2, 4), n.pick(1, heads)
    blocks = -(-total // block)
    layouts = np.tril(n.array(bool, (count, blocks, blocks))) | np.eye(blocks, dtype=bool)
    columns = [layout.nonzero()[1] for layout in layouts]
    n.set(sparse_block_size=block)
    n.give("block_row_indices", np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]))
    n.give("block_col_indices", [np.pad(each, (0, max(map(len, columns)) - len(each))) for each in columns])
    return layouts.repeat(block, 1).repeat(block, 2)[np.arange(heads) % count, :total, :total]


@contrib("RotaryEmbedding", "MRotaryEmbedding")
def rotary(n: Draft) -> None:
    multimodal, half = n.op == "MRotaryEmbedding", n.size(empty=False, most=33)
    batch, tokens, heads, rest = n.size(most=3), n.size(most=9), n.integer(1, 3), n.pick(0, 0, 2, 6)
    limit, flat, interleaved = tokens + n.integer(1, 4), n.chance(), n.maybe("interleaved", 0, 1)
    size = 2 * half + rest
    floats(n, 0, *((batch, tokens, heads * size) if flat else (batch, heads, tokens, size)))
    floats(n, "cos_cache", limit, half, limit=1)
    floats(n, "sin_cache", limit, half, limit=1)
    n.set(rotary_embedding_dim=2 * half if rest else None)
    n.set(num_heads=heads if rest or multimodal or n.chance() else None)
    streams = np.sort(n.array("int64", [half], 0, 2))
    n.set(mrope_section=np.bincount(streams, minlength=3))
    if multimodal:
        n.input("position_ids", (3, batch, tokens), 0, limit - 1)
    elif n.chance():
        n.input("position_ids", (batch, tokens), 0, limit - 1)
    else:
        n.input("position_ids", n.pick((), [1]), 0, limit - max(tokens, 1))

    def reference(x, ids, cos, sin):
        if multimodal:
            rows = ids[streams].transpose(1, 2, 0)
        else:
            rows = (ids if ids.ndim == 2 else ids.reshape(1, 1) + np.arange(tokens))[..., None]
        cos, sin = (cache[rows, np.arange(half)][:, None] for cache in (cos, sin))
        y = _rotated(_heads(x, heads) if flat else x, cos, sin, interleaved)
        return y.swapaxes(1, 2).reshape(x.shape) if flat else y

    n.expect(reference)
    n.within(magnitude=1)


@contrib("LinearAttention")
def linear_attention(n: Draft) -> None:
    batch, tokens, heads, size, width = (
        n.size(most=3),
        n.size(most=9),
        n.integer(1, 2),
        n.integer(1, 9),
        n.integer(1, 19),
    )
    readers, rule = heads * n.integer(1, 2), n.maybe("update_rule", "gated_delta", "linear", "gated", "delta")
    n.set(q_num_heads=readers, kv_num_heads=heads)
    scale = n.maybe("scale", 0.0, 0.5) or size**-0.5
    n.dtype("S", n.dtype("T"))
    floats(n, "query", batch, tokens, readers * size)
    floats(n, "key", batch, tokens, heads * size, limit=0.3)
    floats(n, "value", batch, tokens, heads * width)
    perhaps(n, "past_state", batch, heads, size, width)
    if "gated" in rule:
        n.input("decay", (batch, tokens, heads * n.pick(1, size)), -1, 0)
    if "delta" in rule:
        n.input("beta", (batch, tokens, n.pick(1, heads)), 0, 1)

    def reference(q, k, v, state, decay, beta):
        q, k, v = _heads(q, readers), _heads(k, heads), _heads(v, heads)
        state, y = np.zeros((batch, heads, size, width)) + or_zero(state), np.zeros((batch, tokens, readers, width))
        for t in range(tokens):
            update = v[:, :, t]
            if decay is not None:
                state = state * np.exp(_heads(decay, heads)[:, :, t, :, None])
            if beta is not None:
                update = beta[:, t, :, None] * (update - np.einsum("bhkv,bhk->bhv", state, k[:, :, t]))
            state = state + k[:, :, t, :, None] * update[:, :, None]
            y[:, t] = scale * np.einsum("bhkv,bhk->bhv", state.repeat(readers // heads, 1), q[:, :, t])
        return y.reshape(batch, tokens, readers * width), state

    n.expect(reference)
    n.within(magnitude=1)
