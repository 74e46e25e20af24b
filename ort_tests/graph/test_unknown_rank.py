"""Constants of shape [1] must not cost a fusion just because the input, whose rank is unknown, could be a scalar."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest

from support.graphs import op_counts, parse, random, type_name
from support.sessions import assert_same, optimize, run

CONSTANTS = {
    "alpha": 1.702,
    "root": 2**0.5,
    "one": 1,
    "half": 0.5,
    "three": 3,
    "cubic": 0.044715,
    "slope": 0.7978845608,
}
FORMULAS = {
    "QuickGelu": "m = Mul (r, alpha) s = Sigmoid (m) q = Mul (r, s)",
    "Gelu": "d = Div (r, root) e = Erf (d) a = Add (e, one) m = Mul (r, a) q = Mul (m, half)",
    "FastGelu": """p = Pow (r, three) c = Mul (p, cubic) s = Add (r, c) m = Mul (s, slope) t = Tanh (m)
        a = Add (t, one) h = Mul (r, half) q = Mul (h, a)""",
    "Div": "i = Div (one, r) q = Mul (i, x)",
}


def formula(op: str, before: str, dtype: str, opset: int) -> onnx.ModelProto:
    name = type_name(dtype)
    graph = f"g ({name}[] x) => ({name}[] y) {{ {before} {FORMULAS[op]} y = Neg (q) }}"
    used = {key: np.full(1, value, dtype) for key, value in CONSTANTS.items() if re.search(rf"\b{key}\b", graph)}
    return parse(graph, opset, **used)


@pytest.mark.parametrize("op", FORMULAS)
@pytest.mark.parametrize(("dtype", "opset"), [("float32", 13), ("float32", 21), ("float16", 21)])
def test_a_formula_is_fused_and_a_scalar_gets_its_axis(op: str, dtype: str, opset: int) -> None:
    model = formula(op, "r = Neg (x)", dtype, opset)
    counts = op_counts(optimize(model))
    assert (counts[op], counts["Mul"]) == (1, 0)
    for shape in (), (1,), (2, 4), (0, 3):
        feeds = {"x": random(int(np.prod(shape)), dtype).reshape(shape)}
        assert_same(run(model, feeds), run(model, feeds, level="none"), 1e-2 if dtype == "float16" else 1e-5)


@pytest.mark.parametrize("op", FORMULAS)
def test_an_input_that_cannot_be_a_scalar_costs_no_copy(op: str) -> None:
    counts = op_counts(optimize(formula(op, "r = Sub (x, three)", "float32", 21)))
    assert (counts[op], counts["Expand"]) == (1, 0)


@pytest.mark.parametrize("scaling", ["Mul (p, half)", "Mul (half, p)", "Div (p, half)"])
@pytest.mark.parametrize(("weight_shape", "copies"), [((4, 3), 0), ((4,), 1)], ids=["matrix", "vector"])
def test_a_product_takes_its_scale(scaling: str, weight_shape: tuple[int, ...], copies: int) -> None:
    graph = f"g (float[] x) => (float[] y) {{ p = MatMul (x, w) y = {scaling} }}"
    model = parse(graph, w=random(weight_shape), half=np.full(1, 0.5, np.float32))
    assert op_counts(optimize(model)) == Counter(FusedMatMul=1, Expand=copies)
    for shape in (4,), (2, 4):
        assert_same(run(model, {"x": random(shape)}), run(model, {"x": random(shape)}, level="none"), 1e-5)
