"""x * Sigmoid(alpha * x) becomes one QuickGelu, in float16 as in float32."""

import numpy as np
import onnx
import pytest

from support import cpu, silu
from support.cost import measure
from support.graphs import Array, attribute, nodes, op_counts, parse, random, type_name
from support.opsets import opsets_and_newest
from support.sessions import assert_valid

both_types = pytest.mark.parametrize("dtype", ["float16", "float32"])


def elementwise(dtype: str, body: str, opset: int = 21, outputs: str = "y", **constants: Array) -> onnx.ModelProto:
    tensor = f"{type_name(dtype)}[5, 7]"
    results = ", ".join(f"{tensor} {name}" for name in outputs.split())
    return parse(f"g ({tensor} x, {tensor} other) => ({results}) {{ {body} }}", opset, **constants)


def optimized(model: onnx.ModelProto, dtype: str) -> onnx.ModelProto:
    feeds = {"x": random((5, 7), dtype, scale=3), "other": random((5, 7), dtype, seed=1)}
    return assert_valid(model, feeds, tolerance=2e-3 if dtype == "float16" else 1e-5)


def only_alpha(model: onnx.ModelProto) -> float:
    assert op_counts(model) == {"QuickGelu": 1}
    return float(attribute(nodes(model)[0], "alpha", 1.702))


@both_types
@opsets_and_newest(7, 13, 22)
@pytest.mark.parametrize("operands", ["x, gate", "gate, x"])
def test_silu_is_one_kernel(dtype: str, opset: int, operands: str) -> None:
    model = elementwise(dtype, f"gate = Sigmoid (x) y = Mul ({operands})", opset)
    assert only_alpha(optimized(model, dtype)) == 1.0


@both_types
@pytest.mark.parametrize(
    ("inner", "outer", "factor"),
    [
        ("x, factor", "x, gate", 1.702),
        ("factor, x", "x, gate", 0.5),
        ("x, factor", "gate, x", -2.0),
        ("factor, x", "gate, x", [1.702]),
    ],
    ids=str,
)
def test_a_constant_factor_becomes_alpha(dtype: str, inner: str, outer: str, factor: float | list[float]) -> None:
    constant = np.array(factor, dtype)
    model = elementwise(dtype, f"scaled = Mul ({inner}) gate = Sigmoid (scaled) y = Mul ({outer})", factor=constant)
    assert only_alpha(optimized(model, dtype)) == constant.item()


@both_types
def test_a_factor_on_both_operands_stays_outside(dtype: str) -> None:
    body = "scaled = Mul (x, factor) gate = Sigmoid (scaled) y = Mul (scaled, gate)"
    (fused,) = nodes(optimized(elementwise(dtype, body, factor=np.array(3, dtype)), dtype), "QuickGelu")
    assert attribute(fused, "alpha") == 1.0


LOOKALIKES = {
    "gates-another-value": ("gate = Sigmoid (x) y = Mul (other, gate)", "y"),
    "squares-the-gate": ("gate = Sigmoid (x) y = Mul (gate, gate)", "y"),
    "adds-the-gate": ("gate = Sigmoid (x) y = Add (x, gate)", "y"),
    "gate-is-an-output": ("gate = Sigmoid (x) y = Mul (x, gate)", "y gate"),
    "gate-has-another-reader": ("gate = Sigmoid (x) y = Mul (x, gate) z = Neg (gate)", "y z"),
    "scaled-is-an-output": ("scaled = Mul (x, factor) gate = Sigmoid (scaled) y = Mul (x, gate)", "y scaled"),
    "factor-is-an-input": ("scaled = Mul (x, other) gate = Sigmoid (scaled) y = Mul (x, gate)", "y"),
    "factor-is-a-vector": ("scaled = Mul (x, factors) gate = Sigmoid (scaled) y = Mul (x, gate)", "y"),
}


@both_types
@pytest.mark.parametrize("case", LOOKALIKES)
def test_lookalikes_are_left_alone(dtype: str, case: str) -> None:
    body, outputs = LOOKALIKES[case]
    model = elementwise(dtype, body, 21, outputs, factor=np.array(2, dtype), factors=random(7, dtype))
    assert not nodes(optimized(model, dtype), "QuickGelu")


NEIGHBOURHOODS = [
    "silu",
    "silu silu",
    "gelu silu",
    "matmul silu",
    "silu matmul",
    "matmul silu matmul",
    "matmul gelu matmul",
    "matmul silu silu matmul",
    "silu matmul silu",
    "matmul silu matmul silu matmul",
    "matmul silu swiglu matmul",
    "silu residual",
    "matmul silu residual",
    "conv silu",
    "conv silu conv",
    "conv silu pool conv",
    "conv silu conv silu residual",
    "tanh silu tanh",
    "reshape silu reshape",
    "matmul reshape silu matmul",
    "matmul silu reshape matmul",
    "matmul reshape silu reshape matmul",
    "transpose silu",
    "tanh transpose silu tanh",
    "tanh silu transpose tanh",
    "float silu float",
    "float silu matmul",
]


def assert_fusion_costs_nothing(model: onnx.ModelProto) -> None:
    # On ARM the layout pass leaves a float16 MaxPool in a domain that it does not import, which the checker refuses.
    assert_valid(model, silu.feeds(), tolerance=silu.TOLERANCE, level="extended" if nodes(model, "MaxPool") else "all")
    fused, unfused = measure(model, silu.feeds()), measure(model, silu.feeds(), disabled=["QuickGeluFusion"])
    assert unfused.kernels["Sigmoid"] or unfused.kernels["Conv"], "the pass was not turned off"
    assert fused.kernels["Cast"] <= unfused.kernels["Cast"], (fused, unfused)
    assert fused.launches <= unfused.launches, (fused, unfused)


@pytest.mark.parametrize("steps", NEIGHBOURHOODS)
def test_fusion_adds_no_casts(steps: str) -> None:
    assert_fusion_costs_nothing(silu.chain(steps))


@pytest.mark.parametrize("outputs", [(1,), (2,), (1, 2)], ids=["its-input", "its-output", "both"])
def test_fusion_adds_no_casts_beside_graph_outputs(outputs: tuple[int, ...]) -> None:
    assert_fusion_costs_nothing(silu.chain("matmul silu matmul", outputs=outputs))


@pytest.mark.parametrize("steps", ["silu", "matmul silu", "silu matmul", "matmul silu matmul"])
def test_fusion_adds_no_casts_in_subgraphs(steps: str) -> None:
    assert_fusion_costs_nothing(silu.chain(steps, in_subgraph=True))


@pytest.mark.parametrize("in_subgraph", [False, True], ids=["graph", "subgraph"])
@pytest.mark.parametrize("steps", ["silu silu", "reshape silu reshape", "matmul silu", "matmul silu matmul"])
def test_float16_fuses_among_other_nodes(steps: str, in_subgraph: bool) -> None:
    counts = op_counts(assert_valid(silu.chain(steps, in_subgraph=in_subgraph), silu.feeds(), tolerance=silu.TOLERANCE))
    assert (counts["QuickGelu"], counts["Sigmoid"]) == (steps.count("silu"), 0)


@both_types
def test_transposes_cancel_through_quick_gelu(dtype: str) -> None:
    tensor = f"{type_name(dtype)}[2, 3, 4, 5]"
    graph = f"""g ({tensor} x) => ({tensor} y) {{
        last = Transpose <perm = [0, 2, 3, 1]> (x)
        active = com.microsoft.QuickGelu <alpha = 0.75> (last)
        y = Transpose <perm = [0, 3, 1, 2]> (active)
    }}"""
    result = assert_valid(parse(graph), {"x": random((2, 3, 4, 5), dtype)}, tolerance=1e-3)
    assert not nodes(result, "Transpose")
    assert [attribute(node, "alpha") for node in nodes(result, "QuickGelu")] == [0.75]


@pytest.mark.skipif(not cpu.has_float16_arithmetic(), reason="float16 Convs run in float32 on this CPU")
@opsets_and_newest(17, 22)
@pytest.mark.parametrize("steps", ["conv silu conv silu conv silu", "conv silu conv gelu conv"])
def test_conv_chain_stays_float16_and_channels_last(opset: int, steps: str) -> None:
    # The unoptimized Conv adds up in float16 too, but in another order.
    result = assert_valid(silu.chain(steps, opset), silu.feeds(), tolerance=3 * silu.TOLERANCE)
    inside = ["NhwcFusedConv" if step == "conv" else "QuickGelu" for step in steps.split()]
    assert [node.op_type for node in nodes(result)] == ["Transpose", *inside, "Transpose"]
