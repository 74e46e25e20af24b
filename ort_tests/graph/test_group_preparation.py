"""Operators between a DQ and a Q that have an integer kernel in another form."""

import numpy as np
import pytest

from support.graphs import op_counts, parse, random
from support.opsets import opsets_and_newest
from support.sessions import assert_valid, optimize, run

TYPES = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def group(body, dtype="uint8", opset=21, shape="[N, 8, H, W]", **constants):
    zero = np.dtype(dtype).type(np.iinfo(dtype).min + 100)
    graph = f"""main (float{shape} x) => (float[A, B, C, D] y) {{ q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z) {body} p = QuantizeLinear(r, s, z) y = DequantizeLinear(p, s, z) }}"""
    return parse(graph, opset, s=np.float32(2**-4), z=zero, **constants)


X = {"x": random((2, 8, 4, 4), scale=3)}


@TYPES
@opsets_and_newest(13, 18)
@pytest.mark.parametrize("axes", [[2, 3], [-1, -2]], ids=str)
def test_a_mean_over_the_image_is_a_pool(axes, dtype, opset):
    body = "r = ReduceMean(d, axes)" if opset >= 18 else f"r = ReduceMean<axes = {axes}>(d)"
    counts = op_counts(assert_valid(group(body, dtype, opset, axes=np.array(axes)), X))
    assert counts == {"QuantizeLinear": 1, "QLinearGlobalAveragePool": 1, "DequantizeLinear": 1}


@pytest.mark.parametrize("axes", [[3], [1, 2], [1, 2, 3], [0, 2, 3]], ids=str)
def test_another_mean_stays(axes):
    assert "ReduceMean" in op_counts(assert_valid(group("r = ReduceMean(d, axes)", axes=np.array(axes)), X))


@TYPES
@opsets_and_newest(13, 21)
@pytest.mark.parametrize("clamp", ["Relu(c)", "Clip(c, low, high)", "Clip(c, high, low)"])
def test_a_conv_before_a_clamp_runs_on_integers(clamp, dtype, opset):
    body = f"f = DequantizeLinear(w, ws, wz) c = Conv(d, f) r = {clamp}"
    weights = {"w": random((8, 8, 1, 1), "int8"), "ws": np.float32(2**-8), "wz": np.int8(0)}
    model = group(body, dtype, opset, low=np.float32(-0.3), high=np.float32(1.7), **weights)
    counts = op_counts(assert_valid(model, X))
    assert (counts["QLinearConv"], counts["QuantizeLinear"], counts["DequantizeLinear"]) == (1, 1, 1)


@TYPES
@opsets_and_newest(13, 19)
def test_a_linear_resize_runs_on_integers(dtype, opset):
    model = group('r = Resize<mode = "linear">(d, , scales)', dtype, opset, scales=np.array([1, 1, 2, 2], np.float32))
    assert op_counts(assert_valid(model, X)) == {"QuantizeLinear": 1, "Resize": 1, "DequantizeLinear": 1}


def test_an_antialiased_resize_stays_in_float():
    body = 'r = Resize<mode = "linear", antialias = 1>(d, , scales)'
    model = group(body, scales=np.array([1, 1, 0.5, 0.5], np.float32))
    assert op_counts(optimize(model))["DequantizeLinear"] == 2
    np.testing.assert_array_equal(run(model, X), run(model, X, level="none"))
