"""ORT's own activations, normalizations, fused products, recurrences and mixtures of experts."""

import math

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from . import EXEMPT, recipe
from .contrib_common import contrib, fast_gelu, floats, gelu, normalized, or_zero, perhaps, sigmoid

EXEMPT["com.microsoft::SparseToDenseMatMul"] = "Its input is a sparse tensor. See test_sparse_matmul.py."
_GELU_OVERFLOWS = known_fault("com.microsoft::FastGelu", "A double above half of the largest gives infinity.")


@contrib("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def gelus(n: Draft) -> None:
    biased = n.op == "BiasGelu" or n.wants("bias")
    x = n.input(0, n.shape(int(biased)))
    if biased:
        floats(n, 1, x.shape[-1])
    if n.op == "FastGelu" and x.dtype == "float64" and (np.isfinite(x) & (x > np.finfo(float).max / 2)).any():
        n.known(_GELU_OVERFLOWS)
    alpha = float(np.float32(n.maybe("alpha", 1.702, 1.0, -0.5, 30.0)))
    function = {"FastGelu": fast_gelu, "QuickGelu": lambda x: x * sigmoid(alpha * x)}.get(n.op, gelu)
    n.expect(lambda x, bias=None: function(x + or_zero(bias)))
    size = np.nan_to_num(np.abs(x.astype(float)), posinf=0) + biased  # It multiplies a sum that cancels.
    n.within(magnitude=size, absolute=1e-6 * size * (n.op == "FastGelu"))  # FastGelu's constants have six digits.


@recipe("Affine", "Scale", "ScaledTanh", "ParametricSoftplus")
def experimental_activations(n: Draft) -> None:
    n.input(0, n.shape())
    alpha, beta = n.pick(1.0, 0.5, -2.0), n.pick(1.0, 0.25, -0.5)
    n.set(alpha=alpha, beta=beta, scale=alpha)
    functions = {
        "Affine": lambda x: alpha * x + beta,
        "Scale": lambda x: alpha * x,
        "ScaledTanh": lambda x: alpha * np.tanh(beta * x),
        "ParametricSoftplus": lambda x: alpha * np.logaddexp(0, beta * x),
    }
    n.expect(functions[n.op])
    n.within(magnitude=int(n.op == "ParametricSoftplus"))  # The logarithm of a sum that is near 1.


@recipe("SimplifiedLayerNormalization")
def simplified_layer_norm(n: Draft) -> None:
    shape = n.shape(1, empty=False)
    axis, epsilon = n.maybe("axis", -1, n.axis(len(shape))) % len(shape), n.maybe("epsilon", 1e-5, 0.25)
    n.dtype("V", n.dtype("T"))
    floats(n, 0, *shape)
    floats(n, 1, *shape[axis:])
    axes = tuple(range(axis, len(shape)))

    def reference(x, scale):
        inverse = ((x * x).mean(axes, keepdims=True) + epsilon) ** -0.5
        return x * inverse * scale, inverse

    n.expect(reference)
    n.within(ulps=16 + math.prod(shape[axis:]) / 8, absolute=1e-7 * (n.dtype() == "float64"))


@contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_norm(n: Draft) -> None:
    shape, epsilon, centred = n.shape(2, 3), n.maybe("epsilon", 1e-12, 0.25), "Simplified" not in n.op
    offset = n.pick(0, 0, 100) if n.dtype() == "float32" else 0
    n.input(0, shape, offset - 2, offset + 2)
    floats(n, "skip", *n.pick(shape, shape[-2:], (1,) * (len(shape) - 2) + shape[-2:]))
    floats(n, "gamma", shape[-1])
    for name in "beta", "bias":
        if n.wants(name):
            floats(n, name, shape[-1])

    def reference(x, skip, gamma, *shifts):
        total = x + skip + or_zero(shifts[-1])
        mean = total.mean(-1, keepdims=True) * centred
        inverse = (((total - mean) ** 2).mean(-1, keepdims=True) + epsilon) ** -0.5
        return (total - mean) * inverse * gamma + (or_zero(shifts[0]) if centred else 0), mean, inverse, total

    n.expect(reference)
    n.within(magnitude=1)
    n.outputs[1:3] = [shape[-1] > 0 and n.chance(0.2) for _ in range(2)]


@contrib("EmbedLayerNormalization", "QEmbedLayerNormalization")
def embed_layer_norm(n: Draft) -> None:
    batch, tokens, width, quantized = n.size(most=3), n.size(most=9), n.integer(2, 33), n.op[0] == "Q"
    shapes = {2: (7, width), 3: (tokens + 1, width), 5: [width], 6: [width]}
    n.input(0, (batch, tokens), 0, 6)
    if n.chance():
        n.input(1, (batch, tokens), 0, 1)
        shapes[4] = (2, width)
    for slot, shape in shapes.items():
        n.input(slot, shape, *((-100, 100) if quantized else (-2, 2)))
        if quantized:
            n.input(slot + 6, (), 0.01, 0.02)
            n.input(slot + 11, (), 0, 50)
    if n.chance():
        n.give(7, np.arange(tokens) < n.array("int32", (batch, 1), 0, tokens))
    if n.wants("position_ids"):
        n.input("position_ids", (n.pick(1, batch), tokens), 0, tokens)
    epsilon = n.maybe("epsilon", 1e-12, 0.25)

    def reference(*inputs):
        ids, segments, mask = inputs[0], inputs[1], inputs[7]
        tables = {
            slot: (inputs[slot].astype(float) - inputs[slot + 11]) * inputs[slot + 6] if quantized else inputs[slot]
            for slot in shapes
        }
        positions = np.arange(tokens) if quantized or inputs[8] is None else inputs[8]
        total = tables[2][ids] + tables[3][positions] + (0 if segments is None else tables[4][segments])
        lengths = np.zeros(batch) if mask is None else mask.sum(1)
        return normalized(total, epsilon) * tables[5] + tables[6], lengths, total

    n.expect(reference)
    n.within(magnitude=2)


@contrib("FusedSwiGLU")
def fused_swiglu(n: Draft) -> None:
    shape, alpha = n.shape(), float(np.float32(n.maybe("alpha", 1.0, 1.702, -0.5)))
    for slot in range(2):
        floats(n, slot, *shape)
    n.expect(lambda a, b: a * sigmoid(alpha * a) * b)
    n.within(magnitude=1)


@contrib("GatedAdd")
def gated_add(n: Draft) -> None:
    shape = n.shape(1, empty=False)
    for slot, each in enumerate([shape, shape, (*shape[:-1], 1)]):
        floats(n, slot, *each)
    n.expect(lambda x, y, gate, _: x + y * gate)


@contrib("GatedRMSNorm")
def gated_rms_norm(n: Draft) -> None:
    width, activation = n.size(empty=False), n.maybe("activation", "silu", "sigmoid")
    shape, epsilon = (*n.shape(0, 2, most=10), width * n.integer(1, 2)), n.maybe("epsilon", 1e-5, 0.25)
    for slot, each in enumerate([shape, [width], shape]):
        floats(n, slot, *each)

    def reference(x, scale, gate):
        y = (normalized(x.reshape(-1, width), epsilon, centred=False) * scale).reshape(shape)
        return y * sigmoid(gate) * (gate if activation == "silu" else 1)

    n.expect(reference)


@contrib("LinearAttentionGate")
def linear_attention_gate(n: Draft) -> None:
    shape = (n.size(most=3), n.size(most=9), n.size(empty=False))
    for slot, each in enumerate([shape, shape[2:], shape[2:]]):
        floats(n, slot, *each)
    if n.outputs[1]:
        floats(n, "b", *shape)
    n.expect(lambda a, bias, scale, b: (scale * np.logaddexp(0, a + bias), sigmoid(or_zero(b))))


@contrib("CausalConvWithState")
def causal_conv(n: Draft) -> None:
    batch, channels, length, taps = n.size(most=3), n.integer(1, 9), n.size(most=33), n.integer(1, 4)
    dilation, activation = n.maybe("dilation", 1, 2), n.maybe("activation", "none", "silu")
    history = (taps - 1) * dilation
    floats(n, 0, batch, channels, length)
    floats(n, 1, channels, 1, taps)
    perhaps(n, "bias", channels)
    perhaps(n, "past_state", batch, channels, history)
    n.outputs = [True, True]

    def reference(x, weight, bias, past):
        line = np.concatenate([np.zeros((batch, channels, history)) + or_zero(past), x], 2)
        y = sum(weight[..., tap] * line[..., tap * dilation :][..., :length] for tap in range(taps))
        y = y + (0 if bias is None else bias[:, None])
        return y * sigmoid(y) if activation == "silu" else y, line[..., length:]

    n.expect(reference)
    n.within(magnitude=1)


@contrib("FusedMatMul", "TransposeMatMul", "MatMulInteger16", "NarrowWeightMatMul")
def fused_matmul(n: Draft) -> None:
    batch, (rows, inner, columns) = n.shape(0, 2, most=6), (n.size(most=33) for _ in range(3))
    alpha, orders = n.maybe("alpha", 1.0, -0.5), []
    if n.op != "NarrowWeightMatMul":
        n.dtype(1, n.dtype(0, *(["int16"] if n.op == "MatMulInteger16" else [])))
    for name, matrix in ("A", (rows, inner)), ("B", (inner, columns)):
        order = list(range(len(batch) + 2))
        if n.maybe(f"trans{name}", 0, 1):
            order[-2:] = order[-1], order[-2]
        if batch and n.maybe(f"transBatch{name}", 0, 1):
            order.insert(0, order.pop(-2))
        n.input(name, [(*batch, *matrix)[axis] for axis in order], -2, 2)
        orders.append(np.argsort(order))
    n.expect(lambda a, b: alpha * (a.transpose(orders[0]).astype(float) @ b.transpose(orders[1])))


@contrib("FusedGemm", "NarrowWeightGemm")
def fused_gemm(n: Draft) -> None:
    rows, inner, columns = (n.size(most=33) for _ in range(3))
    flip_a, flip_b = n.maybe("transA", 0, 1), n.maybe("transB", 0, 1)
    alpha, beta = n.maybe("alpha", 1.0, 0.5), n.maybe("beta", 1.0, -2.0, 0.0)
    n.dtype("T", "float32")
    floats(n, 0, *(rows, inner)[:: 1 - 2 * flip_a])
    floats(n, 1, *(inner, columns)[:: 1 - 2 * flip_b])
    perhaps(n, 2, *n.broadcastable((rows, columns)))
    functions = {
        "Relu": lambda y: np.maximum(y, 0),
        "Tanh": np.tanh,
        "Sigmoid": sigmoid,
        "LeakyRelu": lambda y: np.maximum(y, y / 4),
        "HardSigmoid": lambda y: np.clip(y / 4 + 0.5, 0, 1),
    }
    name = n.pick(*functions)
    n.set(activation=name, activation_alpha=0.25, activation_beta=0.5)
    n.expect(
        lambda a, b, c: functions[name](alpha * (a.T if flip_a else a) @ (b.T if flip_b else b) + beta * or_zero(c))
    )
    n.within(magnitude=1)


@contrib("MoE", "QMoE")
def experts(n: Draft) -> None:
    tokens, count, hidden, inner = n.size(most=9), n.integer(2, 4), n.pick(16, 32), n.pick(16, 48)
    name, chosen = n.maybe("activation_type", "relu", "gelu", "silu", "identity", "swiglu"), n.integer(1, 2)
    quantized, bits = n.op == "QMoE", n.maybe("expert_weight_bits", 4, 8)
    n.set(k=chosen, normalize_routing_weights=1, swiglu_fusion=int(name == "swiglu"))
    n.dtype("T", "float32", "float16")
    floats(n, "input", tokens, hidden)
    n.give("router_probs", n.array("float64", (tokens, count)).argsort(1) / 2)  # No ties.
    layers = []
    for layer, (rows, columns) in enumerate([(inner * (1 + (name == "swiglu")), hidden), (hidden, inner)], 1):
        slot = f"fc{layer}_experts_weights"
        if quantized:
            n.dtype("T1", "uint8")
            n.dtype("T2", n.dtype("T"))
            codes = n.array("uint8", (count, rows, columns), 0, 2**bits - 1)
            n.give(slot, codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4)
            scales = n.input(f"fc{layer}_scales", (count, rows), 0.2 / 2**bits, 0.5 / 2**bits)
            weights = (codes - 2.0 ** (bits - 1)) * scales[..., None]
        else:
            weights = floats(n, slot, count, rows, columns, limit=0.25).astype(float)
        layers.append((weights, np.zeros((count, rows)) + or_zero(perhaps(n, f"fc{layer}_experts_bias", count, rows))))
    functions = {
        "relu": lambda h: np.maximum(h, 0),
        "gelu": fast_gelu,
        "silu": lambda h: h * sigmoid(h),
        "identity": lambda h: h,
        "swiglu": lambda h: h[..., ::2] * sigmoid(h[..., ::2]) * h[..., 1::2],
    }

    def reference(x, logits, *_):
        shares = np.exp(logits) * (logits >= np.sort(logits)[:, -chosen, None])
        h = functions[name](np.einsum("th,eih->tei", x, layers[0][0]) + layers[0][1])
        y = np.einsum("tei,ehi->teh", h, layers[1][0]) + layers[1][1]
        return np.einsum("te,teh->th", shares / shares.sum(1, keepdims=True), y)

    n.expect(reference)
    n.within(magnitude=2)


@contrib("AttnLSTM", "DynamicQuantizeLSTM")
def recurrences(n: Draft) -> None:
    steps, batch, width, hidden, memory, depth = (n.integer(1, 4) for _ in range(6))
    sides = 1 + (n.maybe("direction", "forward", "reverse", "bidirectional") == "bidirectional")
    n.set(hidden_size=hidden)
    n.dtype("T", "float32")
    floats(n, "X", steps, batch, width)
    perhaps(n, "B", sides, 8 * hidden)
    perhaps(n, "P", sides, 3 * hidden)
    for name in "initial_h", "initial_c":
        perhaps(n, name, sides, batch, hidden)
    if n.chance():
        n.input("sequence_lens", [batch], 1, steps)
    if n.op == "AttnLSTM":
        floats(n, "W", sides, 4 * hidden, width + memory)
        floats(n, "R", sides, 4 * hidden, hidden)
        floats(n, "QW", sides, hidden, depth)
        floats(n, "MW", sides, memory, depth)
        floats(n, "V", sides, depth)
        floats(n, "M", batch, 3, memory)
        perhaps(n, "AW", sides, memory + hidden, memory)
        if n.chance():
            n.input("memory_seq_lens", [batch], 1, 3)
    else:
        shape = n.pick([sides], (sides, 4 * hidden))
        for name, rows in ("W", width), ("R", hidden):
            n.input(name, (sides, rows, 4 * hidden), -50, 50)
            n.input(f"{name}_scale", shape, 0.01, 0.02)
            n.give(f"{name}_zero_point", np.full(shape, 25 * (n.dtype(name) == "uint8")))
    n.expect(None)
    n.within(magnitude=1, absolute=0.02 * (n.op != "AttnLSTM"))  # A rounding may move the quantized state by a step.
