"""A bfloat16 node without a kernel of its own runs in float, and its outputs are rounded to bfloat16."""

from typing import Any

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

from support.graphs import Array, op_counts, parse, random
from support.operators import call
from support.sessions import assert_same, assert_valid, optimize, run


def values(*shape: int, seed: int = 0) -> Array:
    return random(shape, seed=seed).astype(bfloat16)


X, SKIP, GAIN, BIAS = values(2, 3, 8), values(2, 3, 8, seed=1), values(8, seed=2), values(8, seed=3)
MICROSOFT = {"domain": "com.microsoft"}
NODES: dict[str, tuple[str, int, list[Any], dict[str, Any]]] = {
    "Add": ("Add", 14, [X, GAIN], {}),
    "Less": ("Less", 13, [X, SKIP], {}),
    "Where": ("Where", 16, [X > 0, X, GAIN], {}),
    "MatMul": ("MatMul", 13, [X, values(8, 5)], {"constants": [1]}),
    "Conv": ("Conv", 22, [X, values(4, 3, 3), None], {}),
    "Softmax": ("Softmax", 13, [X], {}),
    "TopK": ("TopK", 24, [X, np.array([2])], {"outputs": 2}),
    "Einsum": ("Einsum", 28, [X, SKIP], {"equation": "bik,bjk->bij"}),
    "Expm1": ("Expm1", 29, [X], {}),
    "LayerNormalization": ("LayerNormalization", 17, [X, GAIN, BIAS], {"outputs": 3}),
    "LayerNormalization-1": ("LayerNormalization", 16, [X, GAIN, BIAS], {}),
    "Simplified": ("SimplifiedLayerNormalization", 21, [X, GAIN], {}),
    "Skip": ("SkipLayerNormalization", 21, [X, SKIP, GAIN, BIAS], MICROSOFT),
    "SkipSimplified": ("SkipSimplifiedLayerNormalization", 21, [X, SKIP, GAIN], MICROSOFT),
}


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("name", NODES)
def test_a_node_gives_the_float_result_rounded(name: str, level: str) -> None:
    op_type, opset, inputs, attributes = NODES[name]
    widened = [x.astype(np.float32) if x is not None and x.dtype == bfloat16 else x for x in inputs]
    first, *rest = call(op_type, opset, *widened, **attributes).run(level="none")
    expected = [first.astype(bfloat16) if first.dtype == np.float32 else first, *rest]
    assert_same(call(op_type, opset, *inputs, **attributes).run(level=level), expected)


def test_each_node_rounds_and_an_input_is_widened_once() -> None:
    graph = """g (bfloat16[8] x) => (bfloat16[8] y) {
        sum = Add (x, large)
        difference = Sub (sum, large)
        y = Mul (difference, x)
    }"""
    large = np.array(64, bfloat16)
    model = parse(graph, large=large)
    assert_same(run(model, {"x": GAIN}), [(GAIN + large - large) * GAIN])
    assert op_counts(assert_valid(model, {"x": GAIN}))["Cast"] == 7


def test_nodes_in_a_subgraph_read_values_from_outside() -> None:
    graph = """g (bool c, bfloat16[8] x) => (bfloat16[8] y) {
        square = Mul (x, x)
        y = If <
            then_branch = a () => (bfloat16[8] t) { t = Add (square, x) },
            else_branch = b () => (bfloat16[8] e) { e = Neg (square) }
        > (c)
    }"""
    for choice, expected in (True, GAIN * GAIN + GAIN), (False, -(GAIN * GAIN)):
        assert_same(run(parse(graph), {"c": np.array(choice), "x": GAIN}), [expected])


def test_an_attribute_may_ask_for_bfloat16() -> None:
    assert_same(call("EyeLike", 22, random((2, 3)), dtype=TensorProto.BFLOAT16).run(), [np.eye(2, 3, dtype=bfloat16)])
    [window] = call("HannWindow", 17, 8).run()
    assert_same(call("HannWindow", 17, 8, output_datatype=TensorProto.BFLOAT16).run(), [window.astype(bfloat16)])


def test_a_node_with_a_kernel_gets_no_casts() -> None:
    assert op_counts(optimize(call("Transpose", 21, X).model)) == {"Transpose": 1}
