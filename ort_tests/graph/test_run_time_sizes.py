"""Fusions on symbolic sizes that turn out to be 0 or 1."""

import numpy as np
import onnx
import pytest

from support.graphs import op_counts, parse, random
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
