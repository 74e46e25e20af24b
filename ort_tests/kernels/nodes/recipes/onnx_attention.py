"""ONNX's own Attention, RotaryEmbedding and TensorScatter."""

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from . import recipe

_FLOAT_SCALE = known_fault("Attention", "On doubles, some forms are only as accurate as a float.")


def _mask(n: Draft, shape: tuple[int, ...], shortest: int) -> None:
    rows, columns = n.pick(shape[2], shape[2], 1), n.pick(shape[3], n.integer(shortest, shape[3]))
    shape = (*n.broadcastable(shape[:2]), rows, columns)
    seen = n.rng.random(shape) < n.pick(0.3, 0.9)
    if n.dtype("U", n.pick(np.dtype(bool), n.dtype("T1"))).kind == "b":
        n.give("attn_mask", seen)
    else:
        n.give("attn_mask", np.where(seen, n.array(float, shape, -2, 2), n.pick(-np.inf, -5)))


@recipe("Attention")
def attention(n: Draft) -> None:
    n.dtype("T2", n.dtype("T1"))
    batch, kv_heads, group = n.pick(1, 2), n.pick(1, 2), n.pick(1, 1, 3)
    queries, keys, size, value_size = (n.size(empty=False, most=33) for _ in range(4))
    flat = n.chance()
    n.set(**({"q_num_heads": kv_heads * group, "kv_num_heads": kv_heads} if flat else {}))
    for name, heads, length, width in (
        ("Q", kv_heads * group, queries, size),
        ("K", kv_heads, keys, size),
        ("V", kv_heads, keys, value_size),
    ):
        n.input(name, (batch, length, heads * width) if flat else (batch, heads, length, width), -1, 1)
    past, shortest = n.pick(None, None, n.size(most=17), n.integer(100, 600)), 1
    if past is not None:
        n.input("past_key", (batch, kv_heads, past, size), -1, 1)
        n.input("past_value", (batch, kv_heads, past, value_size), -1, 1)
    elif n.wants("nonpad_kv_seqlen"):
        shortest = max(1, int(n.input("nonpad_kv_seqlen", [batch], 0, keys).max()))
    n.outputs[1:3] = [past is not None] * 2
    if n.wants("attn_mask"):
        total = keys + (past or 0)
        _mask(n, (batch, kv_heads * group, queries, total), shortest if n.version > 23 else total)
    causal = n.maybe("is_causal", 0, 1)
    if causal and 3 in n.inputs and n.inputs[3].shape[-2] < queries:
        n.expect(None, "onnx.reference makes a mask causal before it broadcasts it over the queries")
    n.maybe("left_window_size", -1, 0, 2)
    n.maybe("right_window_size", -1, 0, 0 if causal else 2)
    mode, cap = n.maybe("qk_matmul_output_mode", 0, 1, 2, 3), n.maybe("softcap", 0.0, 0.5)
    if n.outputs[3] and mode == 0 and cap:
        n.expect(None, "onnx.reference caps the scores of mode 0, which the specification gives before the softcap")
    n.set(scale=n.pick(None, 0.25))
    n.within(magnitude=1)  # Weights that are rounded to the type multiply values of up to 1.
    if n.dtype("T1") == np.float64:
        n.known(_FLOAT_SCALE)


@recipe("RotaryEmbedding")
def rotary(n: Draft) -> None:
    batch, heads, length, half = n.size(most=3), n.pick(1, 2, 3), n.size(most=9), n.size(empty=False, most=33)
    flat = n.chance()
    n.input(0, (batch, length, heads * 2 * half) if flat else (batch, heads, length, 2 * half), extreme=False)
    n.set(num_heads=heads if flat else None)
    n.maybe("interleaved", 0, 1)
    turned = n.maybe("rotary_embedding_dim", 0, 2 * n.integer(1, half)) // 2 or half
    rows = (batch, length)
    if n.wants("position_ids"):
        rows = (n.integer(1, 20),)
        n.input("position_ids", (batch, length), 0, rows[0] - 1)
    for name in ("cos_cache", "sin_cache"):
        n.input(name, (*rows, turned), -1, 1)


@recipe("TensorScatter")
def tensor_scatter(n: Draft) -> None:
    shape = list(n.input(0, n.shape(3, 4, most=300)).shape)
    axis = n.maybe("axis", -2, n.integer(1, len(shape) - 1), -1)
    room, circular = shape[axis], n.maybe("mode", "linear", "circular") == "circular"
    shape[axis] = n.integer(0, room)
    n.input(1, shape)
    if n.wants("write_indices"):
        n.input("write_indices", shape[:1], 0, 3 * room if circular else room - shape[axis])
    n.exact()
