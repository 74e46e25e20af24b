"""Swish and SwiGLU, which run on the QuickGelu kernels."""

import numpy as np
import pytest

from support import cpu
from support.graphs import op_counts, parse, random, type_name
from support.sessions import optimize, run

both_types = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float16", 1e-3)])
SPECIAL = [np.inf, -np.inf, np.nan, 0, 6e4, -6e4]


def swish(x, alpha):
    with np.errstate(all="ignore"):
        return x.astype(np.float64) / (1 + np.exp(-alpha * x.astype(np.float64)))


def model(op_type, dtype, attributes=""):
    name = type_name(dtype)
    inputs = ["a", "b"] if op_type == "SwiGLU" else ["a"]
    declared = ", ".join(f"{name}[{each.upper()}] {each}" for each in inputs)
    return parse(f"g ({declared}) => ({name}[A] y) {{ y = {op_type} {attributes} ({', '.join(inputs)}) }}", opset=28)


@both_types
@pytest.mark.parametrize("kernel", cpu.quick_gelu_kernels())
@pytest.mark.parametrize(("attributes", "alpha"), [("", 1), ("<alpha = 0.5>", 0.5)])
@pytest.mark.parametrize("size", [0, 7, 70001])
def test_values(size, attributes, alpha, kernel, dtype, tolerance):
    a, b = random([size], dtype, 3), random([size], dtype, 0.2, seed=1)
    a[: len(SPECIAL)] = SPECIAL[:size]
    options = {"level": "none", "config": {"mlas.quickgelu_kernel": kernel}, "intra_op_num_threads": 2}
    y = run(model("Swish", dtype, attributes), {"a": a}, **options)[0]
    np.testing.assert_allclose(y, swish(a, alpha), tolerance, 1e-7)
    y = run(model("SwiGLU", dtype, attributes), {"a": a, "b": b}, **options)[0]
    np.testing.assert_allclose(y, swish(a, alpha) * b, tolerance, 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op_type", ["Swish", "SwiGLU"])
def test_it_is_one_node(op_type, dtype):
    assert op_counts(optimize(model(op_type, dtype), level="none")) == {op_type: 1}


def test_double_runs_by_the_function_body():
    a, b = random([9], np.float64), random([9], np.float64, seed=1)
    np.testing.assert_allclose(run(model("SwiGLU", "float64"), {"a": a, "b": b})[0], swish(a, 1) * b, 1e-12)


def test_swiglu_does_not_broadcast():
    with pytest.raises(Exception, match="one shape"):
        run(model("SwiGLU", "float32"), {"a": random([8]), "b": random([1])})


@both_types
def test_swish_joins_a_conv_as_silu_does(dtype, tolerance):
    name, weights, x = type_name(dtype), random([32, 32, 3, 3], dtype, 0.1), random([1, 32, 8, 8], dtype)
    head = f"g ({name}[1, 32, 8, 8] x) => ({name}[1, 32, 6, 6] y) {{ c = Conv (x, w) "
    one = parse(head + "y = Swish (c) }", opset=24, w=weights)
    two = parse(head + "s = Sigmoid (c) y = Mul (c, s) }", opset=24, w=weights)
    assert op_counts(optimize(one)) == op_counts(optimize(two))
    np.testing.assert_allclose(run(one, {"x": x})[0], run(two, {"x": x})[0], tolerance)
