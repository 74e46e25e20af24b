"""float16 nodes that run in float32 skip the rounding between them, but not before a node that would show it."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.cost import measure
from support.graphs import parse
from support.sessions import assert_same, run

# The first eight products are 1 in float16, and on either side of it in float32. Others overflow and underflow.
X = np.array([3, 7, 11, 13, 1.001, 19, 25, 5, 300, -300, 1e-4, -1e-4, 3, 7, 0.1, 5], np.float16)
K = np.array([*(1 / X[:8].astype(np.float32)), 300, 300, 1e-4, 1e-4, 0.5 / 3, 1.5 / 7, 25, 0.7], np.float16)
FEEDS = {"x": X, "k": K}
CONSTANTS = {"one": np.float16(1), "big": np.float16(65504), "zero": np.array([0]), "eight": np.array([8])}
ONES = "s = Slice (p, zero, eight)"
READERS = {
    **{op: f"y = {op} (p)" for op in ("IsInf", "Sign", "Floor", "Ceil", "Round", "NonZero", "Unique")},
    **{op: f"y = {op} (p, one)" for op in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")},
    **{op: f"{ONES} y = {op} (s)" for op in ("ArgMax", "ArgMin", "Hardmax")},
    "TopK": f"{ONES} v, y = TopK (s, eight)",
    "Mod": f"{ONES} y = Mod <fmod = 1> (s, one)",
    "Shrink": "y = Shrink <lambd = 1.0> (p)",
    "IsNaN": "d = Sub (p, p) y = IsNaN (d)",
    "an-overflow-that-shrinks-again": "d = Div (p, k) y = IsInf (d)",
    "IsNaN-behind-a-float16-kernel": "n = LayerNormalization (p, k) y = IsNaN (n)",
    "widened-output-behind-a-float16-kernel": "m = Max (p, x) y = Cast <to = 1> (m)",
    "Where": "c = IsInf (p) y = Where (c, big, p)",
    "in-a-region": "n = Neg (p) r = Round (n) y = Neg (r)",
    "behind-moves": "u = Unsqueeze (p, zero) t = Transpose (u) y = Equal (t, one)",
    "cast-to-bool": "y = Cast <to = 9> (p)",
    "cast-to-integer": f"{ONES} y = Cast <to = 7> (s)",
    "cast-to-integer-through-float": f"{ONES} f = Cast <to = 1> (s) y = Cast <to = 7> (f)",
    "behind-a-cast-to-float": "f = Cast <to = 1> (p) a = Abs (f) y = IsInf (a)",
    "behind-a-cast-to-double": "f = Cast <to = 11> (p) y = IsInf (f)",
    "in-a-subgraph": """m = ReduceMax <keepdims = 0> (x) c = Greater (m, one)
        y = If (c) <then_branch = a () => (bool[16] i) { i = IsInf (p) },
                    else_branch = b () => (bool[16] n) { n = IsNaN (p) }>""",
}


def after_a_product(body: str, more_outputs: str = "") -> onnx.ModelProto:
    graph = f"g (float16[16] x, float16[16] k) => (float y {more_outputs}) {{ p = Mul (x, k) {body} }}"
    model = parse(graph, 20, **{name: value for name, value in CONSTANTS.items() if name in body})
    model.graph.output[0].ClearField("type")
    return model


def assert_as_specified(model: onnx.ModelProto) -> None:
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, FEEDS)
    for level in "none", "all":
        assert_same(run(model, FEEDS, level=level), list(expected))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("more_outputs", ["", ", float16[16] p"], ids=["inner", "also-an-output"])
def test_a_node_whose_result_jumps_reads_float16_values(reader: str, more_outputs: str) -> None:
    assert_as_specified(after_a_product(READERS[reader], more_outputs))


def test_two_outputs_agree_on_an_overflow() -> None:
    assert_as_specified(after_a_product("y = Cast <to = 1> (p)", ", float16[16] p"))


@pytest.mark.parametrize("rest", ["y = Clip (p, one)", "y = Clip (p, , one)", "c = Clip (p, one) y = Div (c, big)"])
def test_the_absent_bound_of_a_clip_is_that_of_float16(rest: str) -> None:
    model = after_a_product(rest)
    assert_same(run(model, FEEDS), run(model, FEEDS, level="none"))


@pytest.mark.internal
@pytest.mark.parametrize("level", ["none", "all"])
def test_other_readers_keep_the_precision_of_float32(level: str) -> None:
    y, _ = run(after_a_product("y = Div (p, k) f = Floor (p)", ", float16[16] f"), FEEDS, level=level)
    assert_same([y], [X])


def test_values_that_are_float16_already_are_not_rounded_again() -> None:
    model = parse("g (float16[16] x) => (bool[16] y) { a = Abs (x) y = Less (a, one) }", one=np.float16(1))
    assert measure(model, {"x": X}).kernels["Cast"] == 1


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the value stays in float32")
@pytest.mark.parametrize("reader", ["y = LayerNormalization (p, k)", "y = ThresholdedRelu (p)"])
def test_readers_that_still_see_an_unrounded_value(reader: str) -> None:
    model = after_a_product(reader)
    with np.errstate(all="ignore"):
        assert_same(run(model, FEEDS), list(ReferenceEvaluator(model).run(None, FEEDS)))
