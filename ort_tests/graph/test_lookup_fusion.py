"""Elementwise operators between two 8-bit tensors become one table, with the same bits."""

import numpy as np
import pytest

from support.graphs import op_counts, parse
from support.opsets import opsets_and_newest
from support.sessions import assert_same, assert_valid, run

pytestmark = pytest.mark.internal

TYPES = pytest.mark.parametrize("dtype", ["uint8", "int8"])
CHAINS = {
    "silu": "g = Sigmoid(d) r = Mul(d, g)",
    "quantized silu": """g = Sigmoid(d) q = QuantizeLinear(g, unit, low) h = DequantizeLinear(q, unit, low)
        r = Mul(d, h)""",
    "hard swish": "r = HardSwish(d)",
    "gelu": "a = Div(d, root) e = Erf(a) b = Add(e, one) c = Mul(d, b) r = Mul(c, half)",
    "relu": "r = Relu(d)",
    "clip": "r = Clip(d, , one)",
    "mish": "p = Softplus(d) t = Tanh(p) r = Mul(d, t)",
    "quantized constant": "c = DequantizeLinear(code, s, z) r = Sub(c, d)",
    "infinities": "r = Reciprocal(d)",
    "another scale": "r = Neg(d)",
}


def chain(body, dtype="uint8", shape="[N, 256]", opset=21, outputs="", inputs="", **constants):
    low = np.dtype(dtype).type(np.iinfo(dtype).min)
    numbers = {"s": 0.037, "t_s": 0.021, "unit": 1 / 256, "root": 2**0.5, "one": 1, "half": 0.5}
    values = {name: np.float32(value) for name, value in numbers.items()}
    values |= {"z": low + 111, "t_z": low + 20, "low": low, "code": low + 9, **constants}
    graph = f"""chain ({dtype}{shape} x {inputs}) => ({dtype}{shape} y {outputs})
        {{ d = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(r, t_s, t_z) }}"""
    return parse(graph, opset, **values)


def every_value(dtype="uint8", rows=3):
    return {"x": np.arange(rows * 256).astype(dtype).reshape(rows, 256)}


@TYPES
@opsets_and_newest(14, 21)
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_table(name, dtype, opset):
    model = chain(CHAINS[name], dtype, opset=opset)
    optimized = assert_valid(model, every_value(dtype), every_value(dtype, 0))
    assert op_counts(optimized) == {"QLookup": 1}


def test_the_table_has_the_bits_of_the_integer_kernels():
    model = chain(CHAINS["quantized silu"])
    assert_same(run(model, every_value()), run(model, every_value(), disabled=["QDQLookupFusion"]))


def test_the_two_types_may_differ():
    model = chain("r = Tanh(d)", t_z=np.int8(-3))
    model.graph.output[0].type.tensor_type.elem_type = 3
    assert op_counts(assert_valid(model, every_value())) == {"QLookup": 1}


def test_a_float_result_on_the_way_is_still_computed():
    model = chain("g = Tanh(d) r = Abs(g)", outputs=", float[N, 256] g")
    assert op_counts(assert_valid(model, every_value())) == {"DequantizeLinear": 1, "Tanh": 1, "QLookup": 1}


def test_a_quantized_result_on_the_way_gets_a_table_of_its_own():
    model = chain(CHAINS["quantized silu"], outputs=", uint8[N, 256] q")
    counts = op_counts(assert_valid(model, every_value()))
    assert counts["QLookup"] + counts["QLinearSigmoid"] == counts.total() == 2


def test_a_chain_in_a_subgraph_reads_outer_values():
    branch = "g () => (uint8[N, 256] {0}) {{ {0}d = DequantizeLinear(x, s, z) {0}r = {1}({0}d) "
    branch += "{0} = QuantizeLinear({0}r, s, z) }}"
    model = parse(
        f"""main (uint8[N, 256] x, bool c) => (uint8[N, 256] y)
        {{ y = If(c) <then_branch = {branch.format("a", "Tanh")}, else_branch = {branch.format("b", "Abs")}> }}""",
        s=np.float32(0.02),
        z=np.uint8(128),
    )
    feeds = [{**every_value(), "c": np.array(condition)} for condition in (True, False)]
    assert op_counts(assert_valid(model, *feeds)) == {"If": 1, "QLookup": 2}


@pytest.mark.parametrize(
    ("body", "form", "feeds"),
    [
        ("r = Sub(d, row)", {"row": np.arange(256, dtype=np.float32) / 99}, {}),
        ("r = Sub(d, other)", {"inputs": ", float other"}, {"other": np.array(0.3, np.float32)}),
        ("r = Tanh(d)", {"inputs": ", float s"}, {"s": np.array(0.1, np.float32)}),
        ("e = DequantizeLinear(w, s, z) r = Sub(d, e)", {"inputs": ", uint8[1] w"}, {"w": np.array([7], np.uint8)}),
        ("r = Tanh(d)", {"s": np.linspace(0.01, 0.02, 256, dtype=np.float32), "z": np.zeros(256, np.uint8)}, {}),
    ],
    ids=["a vector", "an input", "a scale that is fed", "two tensors", "per axis"],
)
def test_what_is_no_function_of_one_tensor_stays(body, form, feeds):
    assert "QLookup" not in op_counts(assert_valid(chain(body, **form), every_value() | feeds))


def test_a_constant_that_adds_axes_stays():
    model = chain("r = Sub(d, cube)", cube=np.ones((1, 1, 1), np.float32))
    model.graph.output[0].type.tensor_type.shape.dim.insert(0, model.graph.output[0].type.tensor_type.shape.dim[0])
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    assert "QLookup" not in op_counts(assert_valid(model, every_value()))
