"""A pass that rewrites a graph and its subgraphs gives no name twice, and hides no value of the model."""

import numpy as np
import onnx
import pytest

from support.graphs import Array, parse, random, type_name
from support.sessions import assert_same, assert_valid, optimize, run

# Each turns {x} into {y}, both of shape [1, 4, 2, 2]. The other values of one copy end in {n}.
BLOCKS = {
    "convolution": "{y} = Conv ({x}, w)",
    "pool": "c{n} = Conv ({x}, w) m{n} = GlobalAveragePool (c{n}) {y} = Add (c{n}, m{n})",
    "linear": "m{n} = MatMul ({x}, matrix) {y} = Add (m{n}, bias)",
    "reshapes": "r{n} = Reshape ({x}, flat) u{n} = Reshape (r{n}, shape) {y} = Softmax (u{n})",
    "transposes": "t{n} = Transpose <perm = [0, 1, 3, 2]> ({x}) a{n} = Add (t{n}, matrix) "
    "{y} = Transpose <perm = [0, 1, 3, 2]> (a{n})",
    "shared weight": "{y} = Pow (positive, {x})",
}


def nested(block: str, dtype: str, inner_name: str = "inner", outer_name: str = "outer") -> onnx.ModelProto:
    """The block before an If, in both of its branches, in an If within that, and after it."""
    kind = f"{type_name(dtype)}[1, 4, 2, 2]"

    def step(x: str, y: str) -> str:
        return BLOCKS[block].format(x=x, y=y, n=f"_{y}")

    def branch(x: str, y: str) -> str:
        quarter = "13312" if dtype == "float16" else "0.25"  # The text syntax gives the bits of a float16.
        own = f"w_{y} = Constant <value = {type_name(dtype)}[4, 4, 1, 1] {{{', '.join([quarter] * 16)}}}> ()"
        return f"{y}_graph () => ({kind} {y}) {{ {own} {step(x, y).replace(', w)', f', w_{y})')} }}"

    graph = f"""g ({kind} x, bool c) => ({kind} y, {kind} {outer_name}) {{
        {step("x", outer_name)}
        chosen = If <then_branch = middle () => ({kind} deep) {{
            {step(outer_name, inner_name)}
            deep = If <then_branch = {branch(inner_name, "a")}, else_branch = {branch(outer_name, "b")}> (c)
        }}, else_branch = {branch(outer_name, "d")}> (c)
        {step("chosen", "y")}
    }}"""
    weights: dict[str, Array] = {
        "w": random((4, 4, 1, 1), dtype, 0.5),
        "matrix": random((2, 2), dtype),
        "bias": random(2, dtype),
        "positive": np.full(2, 0.75, dtype),
    }
    model = parse(graph, 17, flat=np.array([4, 4]), shape=np.array([1, 4, 2, 2]), **weights)
    # ARM's float16 pools are in this domain. ORT does not add it to a saved model, and the checker wants it.
    model.opset_import.append(onnx.helper.make_opsetid("com.ms.internal.nhwc", 17))
    return model


def feeds(dtype: str) -> list[dict[str, Array]]:
    return [{"x": random((1, 4, 2, 2), dtype), "c": np.array(c)} for c in (True, False)]


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("block", BLOCKS)
def test_the_saved_model_loads_again(block: str, dtype: str, level: str) -> None:
    assert_valid(nested(block, dtype), *feeds(dtype), tolerance=2e-2 if dtype == "float16" else 1e-4, level=level)


@pytest.mark.parametrize("name", ["reorder", "reorder_token_0", "reorder_token_1", "reorder_token_2"])
@pytest.mark.parametrize("place", ["inner_name", "outer_name"])
def test_the_model_has_a_name_that_a_pass_would_choose(place: str, name: str) -> None:
    assert_valid(nested("convolution", "float32", **{place: name}), *feeds("float32"), tolerance=1e-4)


def test_a_saved_model_that_has_grown_is_optimized_again() -> None:
    """The names of the first round are now the model's own."""
    graph = "g (float[1, 4, 2] x) => (float[1, 4, 2] y) { m = MatMul (x, matrix) y = Add (m, bias) }"
    model = optimize(parse(graph, 17, matrix=random((2, 2)), bias=random(2)), level="basic")
    for node in model.graph.node:
        node.name = ""
    model.graph.node.append(onnx.helper.make_node("MatMul", ["y", "matrix"], ["product"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["product", "bias"], ["z"]))
    model.graph.output[0].name = "z"
    feed = {"x": random((1, 4, 2))}
    assert_same(run(model, feed), run(model, feed, level="none"), 1e-5)
