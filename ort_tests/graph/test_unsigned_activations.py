"""int8 activations run on the integer kernels whatever reads them, and the model's own types stay."""

import numpy as np
import pytest

from support.graphs import op_counts, parse, random
from support.opsets import opsets_and_newest
from support.sessions import assert_valid

X = {"x": random((2, 8, 4, 4), scale=4)}
CODES = {"x": random((2, 8, 4, 4), "int8")}
# The scales are powers of two, and the zero points even, so that float and integer arithmetic round alike.
CONSTANTS = {
    "s": np.float32(2**-4),
    "t": np.float32(2**-2),
    "z": np.int8(-6),
    "zero": np.int8(0),
    "ws": np.float32(2**-8),
    "w": random((8, 8, 1, 1), "int8"),
}
QUANTIZE = "q = QuantizeLinear(x, s, z)"


def conv(source, result, parameters="s, z"):
    return f"""{result}_x = DequantizeLinear({source}, {parameters}) {result}_w = DequantizeLinear(w, ws, zero)
        {result}_y = Conv({result}_x, {result}_w) {result} = QuantizeLinear({result}_y, t, z)"""


def counts(body, source="float", results="float[N, C, H, W] y", feeds=X, opset=21, extra="", **constants):
    model = parse(f"main ({source}[2, 8, 4, 4] x {extra}) => ({results}) {{ {body} }}", opset, **CONSTANTS | constants)
    return op_counts(assert_valid(model, feeds))


@opsets_and_newest(13, 21)
def test_a_residual_block(opset):
    body = f"""{QUANTIZE} {conv("q", "a")} b = DequantizeLinear(a, t, z) c = DequantizeLinear(q, s, z)
        d = Add(b, c) e = QuantizeLinear(d, s, z) y = DequantizeLinear(e, s, z)"""
    found = counts(body, opset=opset)
    assert (found["QLinearConv"], found["QLinearAdd"], found["DequantizeLinear"], found["QLookup"]) == (1, 1, 1, 0)


@pytest.mark.parametrize(
    "move",
    [
        "m = Transpose<perm = [0, 1, 3, 2]>(q)",
        "m = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(q)",
        "m = Concat<axis = 2>(q, q)",
        "a, b = Split<axis = 1, num_outputs = 2>(q) m = Concat<axis = 1>(b, a)",
        "m = Resize(q, , scales)",
        "m = Tile(q, repeats)",
    ],
)
def test_operators_that_move_the_values_take_no_conversion(move):
    body = f"{QUANTIZE} {move} {conv('m', 'c')} y = DequantizeLinear(c, t, z)"
    found = counts(body, scales=np.array([1, 1, 2, 2], np.float32), repeats=np.array([1, 1, 2, 1]))
    assert (found["QLinearConv"], found["QLookup"]) == (1, 0)


def test_an_input_and_an_output_stay_int8():
    assert counts(conv("x", "y"), "int8", "int8[N, C, H, W] y", CODES)["QLinearConv"] == 1


@pytest.mark.parametrize(
    ("reader", "result"),
    [
        ("", "int8[2, 8, 4, 4] q"),
        ("o = Cast<to = 6>(q)", "int32[2, 8, 4, 4] o"),
        ("o = Pad(q, pads)", "int8[A, B, D, E] o"),
        ("o = Concat<axis = 0>(q, more)", "int8[3, 8, 4, 4] o"),
        ("c = Concat<axis = 0>(q, more) o = DequantizeLinear(c, s, z)", "float[3, 8, 4, 4] o"),
        (
            """o = If(given) <then_branch = g () => (int8[2, 8, 4, 4] r) { r = Neg(q) },
                else_branch = h () => (int8[2, 8, 4, 4] i) { i = Identity(q) }>""",
            "int8[2, 8, 4, 4] o",
        ),
    ],
    ids=["an output", "Cast", "Pad", "Concat", "Concat with a constant", "a subgraph"],
)
def test_another_reader_still_gets_int8(reader, result):
    body = f"{QUANTIZE} {conv('q', 'a')} y = DequantizeLinear(a, t, z) {reader}"
    constants = {"pads": np.array([0, 0, 1, 1] * 2), "more": random((1, 8, 4, 4), "int8")}
    feeds = X | {"given": np.array(True)}
    found = counts(body, results=f"float[N, C, H, W] y, {result}", feeds=feeds, extra=", bool given", **constants)
    assert found["QLinearConv"] == 1


def test_absent_zero_points():
    body = f"""q = QuantizeLinear<output_dtype = 3>(x, s) {conv("q", "a", "s")}
        y = DequantizeLinear(a, t, z) o = DequantizeLinear(q, s)"""
    assert counts(body, results="float[N, C, H, W] y, float[N, C, H, W] o")["QLinearConv"] == 1


def test_a_constant_that_is_a_weight_and_a_summand():
    body = f"""{QUANTIZE} {conv("q", "a")} b = DequantizeLinear(a, t, z) c = DequantizeLinear(w, t, zero)
        d = Add(b, c) e = QuantizeLinear(d, t, z) y = DequantizeLinear(e, t, z)"""
    found = counts(body, w=random((1, 8, 1, 1), "int8") // 2)
    assert (found["QLinearConv"], found["QLinearAdd"]) == (1, 1)


@pytest.mark.parametrize("quantized", [True, False])
def test_a_product_that_ran_in_float_does_not_overflow(quantized):
    ending = "r = QuantizeLinear(p, t, z) y = DequantizeLinear(r, t, z)" if quantized else "y = Abs(p)"
    body = f"{QUANTIZE} o = DequantizeLinear(q, s, z) m = DequantizeLinear(w, ws, zero) p = MatMul(o, m) {ending}"
    results, feeds = "float[N, C, H, W] y, float[N, C, H, W] o", {"x": np.abs(X["x"]) + 5}
    assert "MatMul" not in counts(body, results=results, feeds=feeds, w=np.full((4, 4), 127, np.int8))
