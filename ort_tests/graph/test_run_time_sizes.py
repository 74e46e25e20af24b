"""Fusions on symbolic sizes that turn out to be 0 or 1."""

import numpy as np
import onnx
import pytest

from support.graphs import op_counts, parse, random, type_name
from support.sessions import assert_valid

_INTEGERS = {name: np.int64(value) for value, name in enumerate(["zero", "one", "two", "three"])}


def _reshaped(inputs: str, size: str, pieces: str, opset: int = 13) -> onnx.ModelProto:
    """Reshapes x to `pieces`, among which are its own `batch` and the scalar `size` as `computed`."""
    graph = f"""g ({inputs}) => (float[{",".join("?" for _ in pieces.split(","))}] y) {{
        sizes = Shape(x)
        first = Gather(sizes, zero)
        batch = Unsqueeze(first, axes)
        {size}
        computed = Unsqueeze(size, axes)
        shape = Concat<axis = 0>({pieces})
        y = Reshape(x, shape)
    }}"""
    return parse(graph, opset, axes=np.int64([0]), tail=np.int64([3]), **_INTEGERS)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("declared", "size", "pieces", "shapes"),
    [
        ("N,6", "s = Gather(sizes, one) size = Div(s, three)", "batch, computed, tail", [(0, 6), (2, 6)]),
        ("N,W", "s = Gather(sizes, one) size = Div(s, three)", "batch, tail, computed", [(0, 9), (2, 6)]),
        (
            "N,S,W",
            "s = Gather(sizes, one) w = Gather(sizes, two) size = Mul(s, w)",
            "batch, computed",
            [(0, 4, 6), (0, 0, 6), (2, 0, 6), (2, 4, 6)],
        ),
    ],
    ids=["split", "split symbolic", "merged"],
)
def test_a_fused_reshape_takes_an_empty_batch(
    declared: str, size: str, pieces: str, shapes: list[tuple[int, ...]], opset: int
) -> None:
    model = _reshaped(f"float[{declared}] x", size, pieces, opset)
    assert op_counts(assert_valid(model, *({"x": random(shape)} for shape in shapes))) == {"Reshape": 1}


@pytest.mark.parametrize(
    ("other", "size"),
    [("int64 n", "size = Abs(n)"), ("int64[M] n", "s = Shape(n) size = Gather(s, zero)")],
    ids=["value", "shape"],
)
def test_a_size_from_another_input_is_kept_for_an_empty_batch(other: str, size: str) -> None:
    model = _reshaped(f"float[N,6] x, {other}", size, "batch, computed")

    def feeds(batch: int, width: int) -> dict[str, np.ndarray]:
        return {"x": random((batch, 6)), "n": np.zeros(width, np.int64) if "[" in other else np.array(width)}

    assert_valid(model, feeds(2, 6), feeds(0, 6), feeds(0, 5))


def _normalized(kind: str, dtype: str, opset: int, residual: bool) -> onnx.ModelProto:
    """The nodes that exporters write for a normalization whose gain has four elements."""
    mean = "ReduceMean({}, last)" if opset >= 18 else "ReduceMean<axes = [-1]>({})"
    centered = kind == "layer"
    graph = f"""g ({type_name(dtype)}[B,S,W] x, {type_name(dtype)}[B,S,W] skip) => ({type_name(dtype)}[B,S,4] y) {{
        h = {"Add(x, skip)" if residual else "Neg(x)"}
        {f"m = {mean.format('h')} d = Sub(h, m)" if centered else "d = Neg(h)"}
        p = Pow(d, two)
        v = {mean.format("p")}
        e = Add(v, epsilon)
        r = Sqrt(e)
        q = Div(d, r)
        {"g = Mul(q, gain) y = Add(g, bias)" if centered else "y = Mul(q, gain)"}
    }}"""
    values = {"two": 2, "epsilon": 0.5, "gain": [1, 2, -1, 0.5], "bias": [0.5, 0, -1, 2]}
    return parse(graph, opset, last=np.int64([-1]), **{name: np.array(v, dtype) for name, v in values.items()})


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("kind", ["layer", "root mean square"])
def test_a_fused_normalization_broadcasts_a_last_size_of_one(kind: str, residual: bool, dtype: str, opset: int) -> None:
    shapes = (2, 3, 4), (2, 3, 1), (0, 3, 1)
    feeds = [{"x": random(shape, dtype), "skip": random(shape, dtype, seed=1)} for shape in shapes]
    model = _normalized(kind, dtype, opset, residual)
    optimized = assert_valid(model, *feeds, tolerance=1e-2 if dtype == "float16" else 1e-5)
    assert op_counts(optimized)["Sqrt"] == 0


@pytest.mark.parametrize("declared", ["float[1] gain", "float[G] gain"])
def test_a_gain_that_broadcasts_is_not_given_to_skip_layer_normalization(declared: str) -> None:
    graph = f"""g (float[2,3,4] x, float[2,3,4] skip, {declared}) => (float[2,3,4] y) {{
        h = Add(x, skip)
        y = LayerNormalization(h, gain)
    }}"""
    feeds = {"x": random((2, 3, 4)), "skip": random((2, 3, 4), seed=1), "gain": np.float32([2])}
    assert_valid(parse(graph, 17), feeds, tolerance=1e-5)
