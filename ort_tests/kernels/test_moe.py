"""MoE and QMoE, against NumPy."""

from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.contrib import assert_close, codes, node_model, pack, run_node
from support.graphs import Array, random
from support.sessions import assert_same, run

EXPERTS = 4
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
FORMS = {
    **{name: {"activation_type": name} for name in ("relu", "gelu", "silu", "identity")},
    "qwen": SWIGLU,
    "gpt-oss": GPT_OSS,
}
# The CPU kernels of 1.32.0 refuse these, so they follow its schema.
FURTHER_FORMS = {
    "relu2": {"activation_type": "relu2"},
    "halves": GPT_OSS | {"swiglu_fusion": 2},
    "unfused": GPT_OSS | {"swiglu_fusion": 0, "fc3": True},
    "late-limit": GPT_OSS | {"swiglu_limit_after_activation": 1},
    "gemma": {"activation_type": "geglu", "swiglu_fusion": 1},
    "mixtral": {"activation_type": "silu", "fc3": True},
}


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def activate(gate: Array, linear: Array | None, attributes: dict[str, Any]) -> Array:
    name, fusion = attributes.get("activation_type", "relu"), attributes.get("swiglu_fusion", 0)
    if fusion:
        gate, linear = (gate[::2], gate[1::2]) if fusion == 1 else np.split(gate, 2)
    if name == "swiglu":
        limit = attributes.get("swiglu_limit", np.inf)
        before, after = (np.inf, limit) if attributes.get("swiglu_limit_after_activation") else (limit, np.inf)
        gate = np.minimum(gate, before)
        gate = np.minimum(gate / (1 + np.exp(-attributes.get("activation_alpha", 1) * gate)), after)
        return gate * (linear.clip(-limit, limit) + attributes.get("activation_beta", 0))
    relu = np.maximum(gate, 0)
    results = {"relu": relu, "relu2": relu**2, "silu": gate / (1 + np.exp(-gate)), "identity": gate}
    return results.get(name, gelu(gate)) * (1 if linear is None else linear)


@dataclass
class Mixture:
    """A node's inputs and attributes, and the weights and biases of each layer that they stand for."""

    op_type: str
    inputs: dict[str, Array | None]
    attributes: dict[str, Any]
    layers: list[tuple[Array, Array]] = field(default_factory=list)

    def run(self, fed=("input", "router_probs"), **options) -> Array:
        return run_node(self.op_type, self.inputs, fed, **self.attributes | options)[0]

    def expected(self, normalize: bool | None = None, shares: Array | None = None) -> Array:
        x, logits = self.inputs["input"].astype(np.float64), self.inputs["router_probs"].astype(np.float64)
        if shares is None:
            shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        if normalize is None:
            normalize = self.attributes["normalize_routing_weights"]
        tokens = x.reshape(-1, x.shape[-1])
        y = np.zeros_like(tokens)
        for t, token in enumerate(tokens):
            chosen = np.argsort(logits[t], kind="stable")[-self.attributes["k"] :]
            for e in chosen:
                fc1, fc2, *fc3 = ((weights[e], bias[e]) for weights, bias in self.layers)
                inner = activate(
                    fc1[0] @ token + fc1[1], fc3[0][0] @ token + fc3[0][1] if fc3 else None, self.attributes
                )
                y[t] += shares[t, e] / (shares[t, chosen].sum() if normalize else 1) * (fc2[0] @ inner + fc2[1])
        return y.reshape(x.shape)


def mixture(
    bits=None, tokens=(5,), hidden=32, inter=96, dtype="float32", fc3=False, bias=True, zero_points=False, **attributes
) -> Mixture:
    """MoE without `bits`, and otherwise QMoE."""
    attributes = {"k": 2, "normalize_routing_weights": 1} | attributes | ({"expert_weight_bits": bits} if bits else {})
    inputs = {
        "input": random((*tokens, hidden)).astype(dtype),
        "router_probs": random((int(np.prod(tokens)), EXPERTS), seed=1).astype(dtype),
    }
    case, last_inputs = Mixture("QMoE" if bits else "MoE", inputs, attributes), {}
    shapes = [(inter * (2 if attributes.get("swiglu_fusion") else 1), hidden), (hidden, inter), (inter, hidden)]
    for layer, (n, k) in enumerate(shapes, 1):
        biases = random((EXPERTS, n), seed=10 + layer).astype(dtype) * bias
        if bits:
            width, block_size = attributes.get(f"fc{layer}_expert_weight_bits", bits), attributes.get("block_size")
            values = codes((EXPERTS, n, k), width, seed=layer)
            shape = (EXPERTS, n, -(-k // block_size)) if block_size else (EXPERTS, n)
            scales = np.abs(random(shape, scale=0.3 / 2**width, seed=layer)).astype(dtype)
            zeros = codes(shape, width, seed=20 + layer) if zero_points else np.full(shape, 2 ** (width - 1))
            spread = [v.astype(np.float64).reshape(EXPERTS, n, -1).repeat(block_size or k, 2) for v in (zeros, scales)]
            weights = (values - spread[0][..., :k]) * spread[1][..., :k]
            tensors = {"experts_weights": pack(values, width), "scales": scales}
            last_inputs[f"fc{layer}_zero_points"] = pack(zeros, width) if zero_points and (layer < 3 or fc3) else None
        else:
            weights = random((EXPERTS, n, k), dtype, 0.15, seed=layer)
            tensors = {"experts_weights": weights}
        tensors["experts_bias"] = biases.astype(dtype) if bias else None
        inputs |= {f"fc{layer}_{name}": value if layer < 3 or fc3 else None for name, value in tensors.items()}
        if layer < 3 or fc3:
            case.layers.append((weights.astype(np.float64), biases.astype(np.float64)))
    inputs |= last_inputs
    return case


both_operators = pytest.mark.parametrize("bits", [None, 4], ids=["MoE", "QMoE"])


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_float_experts(form, normalize) -> None:
    case = mixture(normalize_routing_weights=normalize, bias=bool(normalize), **FORMS[form])
    assert_close(case.run(), case.expected(), 1e-5)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("blocks", [{}, {"block_size": 16}, {"block_size": 32}], ids=["rows", "16", "32"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantized_experts(bits, blocks, zero_points) -> None:
    case = mixture(bits, zero_points=zero_points, **blocks, **GPT_OSS)
    assert_close(case.run(), case.expected(), 3e-2 if bits == 8 and blocks else 1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_quantized_experts_in_every_form(form) -> None:
    case = mixture(4, block_size=32, bias=False, **FORMS[form])
    assert_close(case.run(), case.expected(), 1e-5)


@both_operators
@pytest.mark.parametrize("form", FURTHER_FORMS)
def test_further_forms(form, bits) -> None:
    case = mixture(bits, zero_points=True, **FURTHER_FORMS[form])
    assert_close(case.run(), case.expected(), 1e-5)


@both_operators
def test_float16(bits) -> None:
    case = mixture(bits, dtype="float16", **GPT_OSS)
    actual = case.run()
    assert actual.dtype == np.float16
    assert_close(actual, case.expected(), 2e-3)


def test_bfloat16() -> None:
    """NumPy has no bfloat16, so every input is a constant and a Cast follows."""
    case = mixture(4, dtype=ml_dtypes.bfloat16, block_size=32, **GPT_OSS)
    model = node_model("QMoE", case.inputs, [], **case.attributes)
    model.graph.node.append(onnx.helper.make_node("Cast", ["output_0"], ["y"], to=onnx.TensorProto.FLOAT))
    model.graph.output[0].name = "y"
    assert_close(run(model, {}, level="none")[0], case.expected(), 1e-2)


def test_3_bits() -> None:
    case = mixture(3, dtype="float16", block_size=32, weights_prepacked=0, normalize_routing_weights=0, **SWIGLU)
    assert_close(case.run(), case.expected(), 3e-3)


def test_each_layer_has_its_width() -> None:
    widths = {"fc1_expert_weight_bits": 2, "fc3_expert_weight_bits": 8}
    case = mixture(3, fc3=True, zero_points=True, block_size=64, accuracy_level=1, **widths)
    assert_close(case.run(), case.expected(), 1e-5)


def test_accuracy_level_4_rounds_the_activations() -> None:
    case = mixture(4, block_size=32, **SWIGLU)
    actual = case.run(accuracy_level=4)
    assert_close(actual, case.expected(), 3e-2)
    assert np.abs(actual - case.run()).max() > 1e-4


def test_qmoe_normalizes_even_if_it_is_not_asked_to() -> None:
    """As the CPU kernel of 1.32.0 does."""
    case = mixture(4, normalize_routing_weights=0)
    assert_close(case.run(), case.expected(normalize=True), 1e-5)


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights_mix_what_router_probs_chose(normalize) -> None:
    case = mixture(4, normalize_routing_weights=normalize)
    shares = case.inputs["router_weights"] = np.abs(random((5, EXPERTS), seed=7))
    assert_close(case.run(), case.expected(shares=shares), 1e-5)


@both_operators
def test_sparse_mixer(bits) -> None:
    """Phi-3.5-MoE weighs each of its two choices against those that remain and are within 2% of it."""
    case = mixture(bits, (2,), fc3=True, activation_type="silu", use_sparse_mixer=1, normalize_routing_weights=0)
    case.inputs["router_probs"] = np.float32([[1, 5, 3, 0], [10, 9.875, 9.75, 2]])
    close = 1 / (1 + np.exp(-0.125))
    assert_close(case.run(), case.expected(shares=np.array([[0, 1, 1, 0], [close, close, 0, 0]])), 1e-5)


@both_operators
@pytest.mark.parametrize("k", [1, 3, 4])
def test_the_later_of_equal_experts_wins(k, bits) -> None:
    case = mixture(bits, k=k)
    case.inputs["router_probs"] = case.inputs["router_probs"].round()
    assert_close(case.run(), case.expected(), 1e-5)


@both_operators
def test_special_values_stay_with_their_token(bits) -> None:
    case = mixture(bits, **SWIGLU)
    case.inputs["router_probs"][2, 1:] = -np.inf
    expected = case.expected()
    case.inputs["router_probs"][0, 1] = case.inputs["input"][1, 3] = expected[:2] = np.nan
    assert_close(case.run(), expected, 1e-5)


@both_operators
@pytest.mark.parametrize("tokens", [(0,), (1,), (2, 40)], ids=str)
def test_any_number_of_tokens_on_several_threads(tokens, bits) -> None:
    case = mixture(bits, tokens, hidden=70, inter=262, **SWIGLU)
    assert_close(case.run(threads=3), case.expected(), 1e-5)


@pytest.mark.parametrize("fed", ["experts_weights", "scales", "zero_points", "fc"])
def test_weights_that_are_not_constant(fed) -> None:
    case = mixture(4, block_size=32, zero_points=True, **SWIGLU)
    assert_same([case.run(["input", *(name for name in case.inputs if fed in name)])], [case.run()], 1e-5)


@pytest.mark.parametrize("bits", [None, 8], ids=["MoE", "QMoE"])
def test_older_models_swap_two_dimensions(bits) -> None:
    case = mixture(bits, **SWIGLU)
    for name in ("fc1_experts_weights", "fc2_experts_weights"):
        experts, n, k = case.inputs[name].shape
        case.inputs[name] = case.inputs[name].reshape(experts, k, n)
    assert_close(case.run(), case.expected(), 1e-5)


@pytest.mark.internal
@pytest.mark.parametrize("constant", [False, True])
@both_operators
def test_every_short_input_is_refused(bits, constant) -> None:
    case = mixture(bits, fc3=True, zero_points=True, **({"block_size": 16} if bits else {}))
    whole = dict(case.inputs)
    for name, value in whole.items():
        for short in [value[:-1]] + ([value[:, :-1]] if name.startswith(("fc1", "fc3")) else []):
            case.inputs = whole | {name: short}
            with pytest.raises(Exception, match=f"{'router_probs' if name == 'input' else name} must have the shape"):
                case.run(["input"] if constant else list(whole))


@pytest.mark.internal
@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("k", 0),
        ("k", 5),
        ("activation_type", "tanh"),
        ("swiglu_fusion", 0),
        ("swiglu_fusion", 3),
        ("block_size", 24),
        ("expert_weight_bits", 5),
        ("fc1_expert_weight_bits", 8),
        ("quant_type", "fp4"),
        ("weights_prepacked", 1),
    ],
)
def test_a_bad_attribute_is_refused(attribute, value) -> None:
    with pytest.raises(Exception, match=f"'{attribute}'"):
        mixture(4, **SWIGLU).run(**{attribute: value})


@pytest.mark.internal
def test_a_global_scale_is_refused() -> None:
    case = mixture(4)
    case.inputs |= {"router_weights": None, "fc1_global_scale": np.ones(EXPERTS, np.float32)}
    with pytest.raises(Exception, match="fc1_global_scale"):
        case.run()
