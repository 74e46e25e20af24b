"""The com.microsoft operators of language models that mix attention with convolutions and recurrences."""

import numpy as np
import onnxruntime as ort
import pytest

from support.contrib import assert_close, codes, node_model, run_node
from support.graphs import Array, random
from support.sessions import assert_same, session

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])


def evaluate(op_type: str, inputs: dict[str, Array | None], outputs: int = 1, **attributes) -> list[Array]:
    return run_node(op_type, inputs, list(inputs), outputs, threads=2, **attributes)


def check(actual: list[Array], expected: list[Array], dtype: str) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == dtype
        assert_close(got, wanted, 1e-5 if dtype == "float32" else 2e-3)


def tensors(dtype: str = "float32", **shapes: tuple[int, ...] | None) -> dict[str, Array | None]:
    return {name: shape and random(shape, dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x.astype(np.float64) / 2)


@both_types
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    ("length", "taps", "dilation", "optional"),
    [(1, 4, 1, True), (1, 3, 2, True), (2, 4, 1, False), (700, 3, 2, True), (5, 1, 1, True), (0, 3, 1, True)],
)
def test_causal_conv(length, taps, dilation, optional, channels_last, dtype) -> None:
    history = (taps - 1) * dilation
    inputs = tensors(dtype, input=(2, 6, length), weight=(6, 1, taps), bias=(6,), past_state=(2, 6, history))
    x, weight, bias, past = (value.astype(np.float64) for value in inputs.values())
    window = np.concatenate([past * optional, x], 2)
    y = bias[:, None] * optional + sum(weight[..., j] * window[..., j * dilation :][..., :length] for j in range(taps))
    expected = [y * sigmoid(y) if optional else y, window[..., length:]]

    def arrange(value: Array) -> Array:
        return value.transpose(0, 2, 1).reshape(2, value.shape[2], 2, 3).copy() if channels_last else value

    inputs |= {name: arrange(inputs[name]) for name in ("input", "past_state")}
    inputs |= {} if optional else {"bias": None, "past_state": None}
    attributes = {"dilation": dilation, "channels_last": channels_last, "activation": "silu" if optional else "none"}
    check(evaluate("CausalConvWithState", inputs, 2, **attributes), [arrange(value) for value in expected], dtype)


def attention_inputs(heads=(2, 2, 2), length=5, dtype="float32", by_row=False, one_beta=False) -> dict[str, Array]:
    query_heads, key_heads, value_heads = heads
    inputs = tensors(
        dtype,
        query=(2, length, query_heads * 8),
        key=(2, length, key_heads * 8),
        value=(2, length, value_heads * 19),
        past_state=(2, value_heads, 8, 19),
        decay=(2, length, value_heads * (8 if by_row else 1)),
        beta=(2, length, 1 if one_beta else value_heads),
    )
    beta = sigmoid(inputs["beta"]).astype(dtype)
    return inputs | {"key": inputs["key"] / 4, "decay": -np.abs(inputs["decay"]), "beta": beta}


def recurrence(inputs: dict[str, Array], heads: tuple[int, ...], rule: str, scale: float) -> list[Array]:
    def split(name: str, count: int, spread: int) -> Array:
        value = inputs[name].astype(np.float64)
        return value.reshape(*value.shape[:2], count, value.shape[2] // count).repeat(spread // count, 2)

    count, output_heads = heads[2], max(heads)
    q, k, v = split("query", heads[0], output_heads), split("key", heads[1], count), split("value", count, count)
    state = np.zeros((2, count, 8, 19)) + (0 if inputs["past_state"] is None else inputs["past_state"])
    y = np.zeros((2, q.shape[1], output_heads, 19))
    for t in range(q.shape[1]):
        update = v[:, t]
        if "gated" in rule:
            state = state * np.exp(split("decay", count, count)[:, t, :, :, None])
        if "delta" in rule:
            update = inputs["beta"][:, t, :, None] * (update - np.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + k[:, t, :, :, None] * update[:, :, None]
        y[:, t] = scale * np.einsum("bhkv,bhk->bhv", state.repeat(output_heads // count, 1), q[:, t])
    return [y.reshape(2, q.shape[1], output_heads * 19), state]


@both_types
@pytest.mark.parametrize("heads", [(2, 2, 2), (4, 2, 2), (2, 2, 4), (4, 1, 2)], ids=str)
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rule, heads, dtype) -> None:
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule}
    inputs = attention_inputs(heads, 5, dtype)
    check(evaluate("LinearAttention", inputs, 2, **attributes), recurrence(inputs, heads, rule, 8**-0.5), dtype)
    inputs = attention_inputs(heads, 40, dtype, by_row=True, one_beta=True) | {"past_state": None}
    check(evaluate("LinearAttention", inputs, 2, scale=2.0, **attributes), recurrence(inputs, heads, rule, 2), dtype)


def test_no_tokens_leave_the_state() -> None:
    inputs = attention_inputs(length=0)
    y, state = evaluate("LinearAttention", inputs, 2, q_num_heads=2, kv_num_heads=2)
    assert_same([y, state], [np.zeros((2, 0, 38), np.float32), inputs["past_state"]])


@both_types
def test_linear_attention_gate(dtype) -> None:
    inputs = tensors(dtype, a=(2, 3, 5), dt_bias=(5,), decay_scale=(5,), b=(2, 3, 5))
    inputs |= tensors(dt_bias=(5,), decay_scale=(5,))
    inputs["a"][0, 0, :2] = inputs["b"][0, 0, :2] = 100, -100
    decay = inputs["decay_scale"] * np.logaddexp(0, inputs["a"].astype(np.float64) + inputs["dt_bias"])
    check(evaluate("LinearAttentionGate", inputs, 2), [decay, sigmoid(inputs["b"])], dtype)
    check(evaluate("LinearAttentionGate", inputs | {"b": None}), [decay], dtype)


@both_types
@pytest.mark.parametrize("shape", [(7,), (0, 4), (3, 100, 129)], ids=str)
def test_gated_add(shape, dtype) -> None:
    inputs = tensors(dtype, X=shape, Y=shape, gate=(*shape[:-1], 1))
    expected = inputs["X"] + inputs["Y"] * inputs["gate"]
    assert_same(evaluate("GatedAdd", inputs), [expected], 1e-6 if dtype == "float32" else 0)


@both_types
@pytest.mark.parametrize("activation", ["silu", "swish", "sigmoid"])
@pytest.mark.parametrize("shape", [(19,), (0, 19), (2, 200, 57)], ids=str)
def test_gated_rms_norm(shape, activation, dtype) -> None:
    inputs = tensors(dtype, X=shape, scale=(19,), gate=shape)
    x, gate = inputs["X"].astype(np.float64).reshape(-1, 19), inputs["gate"]
    normalized = (x / np.sqrt((x * x).mean(1, keepdims=True) + 0.25) * inputs["scale"]).reshape(shape)
    expected = normalized * sigmoid(gate) * (1 if activation == "sigmoid" else gate)
    check(evaluate("GatedRMSNorm", inputs, activation=activation, epsilon=0.25), [expected], dtype)


def rotary_inputs(shape=(2, 5, 3 * 20), dtype="float32") -> dict[str, Array]:
    inputs = tensors(dtype, input=shape, position_ids=None, cos_cache=(16, 10), sin_cache=(16, 10))
    return inputs | {"position_ids": codes((3, 2, 5), 4)}


@both_types
@pytest.mark.parametrize(("head_size", "rank"), [(20, 3), (32, 3), (20, 4)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("layout", "streams"), [(0, "0000011122"), (1, "0120120100")])
def test_multimodal_rotary(layout, streams, interleaved, head_size, rank, dtype) -> None:
    inputs, columns = rotary_inputs((2, 5, 3, head_size), dtype), np.arange(10)
    rows = inputs["position_ids"][[int(stream) for stream in streams]].transpose(1, 2, 0)
    turn = 1.5 * (inputs["cos_cache"].astype(np.float64) + 1j * inputs["sin_cache"])[rows, columns][:, :, None]
    real, imaginary = (2 * columns, 2 * columns + 1) if interleaved else (columns, columns + 10)
    expected = inputs["input"].astype(np.float64)
    turned = (expected[..., real] + 1j * expected[..., imaginary]) * turn
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag

    def arrange(value: Array) -> Array:
        return value.reshape(2, 5, -1) if rank == 3 else value.transpose(0, 2, 1, 3).copy()

    attributes = {"mrope_section": [5, 3, 2], "mrope_layout": layout, "interleaved": interleaved, "scale": 1.5}
    attributes |= {"num_heads": 3, "rotary_embedding_dim": 20 * (head_size != 20)}
    actual = evaluate("MRotaryEmbedding", inputs | {"input": arrange(inputs["input"])}, **attributes)
    check(actual, [arrange(expected)], dtype)


# The inputs, the number of outputs and the attributes of a valid node.
NODES = {
    "CausalConvWithState": (tensors(input=(2, 6, 1), weight=(6, 1, 4), bias=(6,), past_state=(2, 6, 3)), 2, {}),
    "LinearAttention": (attention_inputs(), 2, {"q_num_heads": 2, "kv_num_heads": 2}),
    "LinearAttentionGate": (tensors(a=(2, 3, 5), dt_bias=(5,), decay_scale=(5,), b=(2, 3, 5)), 2, {}),
    "GatedAdd": (tensors(X=(3, 4), Y=(3, 4), gate=(3, 1)), 1, {}),
    "GatedRMSNorm": (tensors(X=(3, 8), scale=(4,), gate=(3, 8)), 1, {}),
    "MRotaryEmbedding": (rotary_inputs(), 1, {"mrope_section": [5, 3, 2], "num_heads": 3}),
}


@pytest.mark.parametrize("op_type", ["CausalConvWithState", "LinearAttention"])
def test_the_states_may_share_a_buffer(op_type) -> None:
    inputs, outputs, attributes = NODES[op_type]
    runner = session(node_model(op_type, inputs, list(inputs), outputs, **attributes))
    values = {name: ort.OrtValue.ortvalue_from_numpy(value.copy()) for name, value in inputs.items()}
    binding = runner.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("output_0")
    binding.bind_ortvalue_output("output_1", values["past_state"])
    runner.run_with_iobinding(binding)
    assert_same([binding.copy_outputs_to_cpu()[0], values["past_state"].numpy()], runner.run(None, inputs))


@pytest.mark.internal
@pytest.mark.parametrize("op_type", NODES)
def test_every_short_input_is_refused(op_type) -> None:
    inputs, outputs, attributes = NODES[op_type]
    for name in list(inputs)[1:]:
        with pytest.raises(Exception, match=rf"Status Message: .*\b{name}\b"):
            evaluate(op_type, inputs | {name: inputs[name][:-1]}, outputs, **attributes)


@pytest.mark.internal
@pytest.mark.parametrize(
    ("op_type", "attribute", "value"),
    [
        ("CausalConvWithState", "ndim", 2),
        ("CausalConvWithState", "dilation", 0),
        ("CausalConvWithState", "activation", "relu"),
        ("CausalConvWithState", "state_window", 2),
        ("CausalConvWithState", "state_length", 5),
        ("LinearAttention", "state_window", 2),
        ("LinearAttention", "update_rule", "softmax"),
        ("LinearAttention", "kv_num_heads", 3),
        ("GatedRMSNorm", "activation", "relu"),
        ("MRotaryEmbedding", "mrope_section", [5, 5]),
        ("MRotaryEmbedding", "mrope_section", [5, 5, 5]),
        ("MRotaryEmbedding", "mrope_layout", 2),
        ("MRotaryEmbedding", "num_heads", 0),
    ],
)
def test_a_bad_attribute_is_refused(op_type, attribute, value) -> None:
    inputs, outputs, attributes = NODES[op_type]
    with pytest.raises(Exception, match=f"'{attribute}'"):
        evaluate(op_type, inputs, outputs, **attributes | {attribute: value})


@pytest.mark.internal
@pytest.mark.parametrize("position", [-1, 16])
def test_a_position_outside_the_caches_is_refused(position) -> None:
    inputs, _, attributes = NODES["MRotaryEmbedding"]
    with pytest.raises(Exception, match=f"position_ids holds {position}"):
        evaluate("MRotaryEmbedding", inputs | {"position_ids": np.full((3, 2, 5), position)}, **attributes)
