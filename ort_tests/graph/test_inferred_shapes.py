"""The shapes that a session infers are those that its kernels give."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.graphs import parse, random
from support.sessions import assert_same, run


def _assert_shape(model: onnx.ModelProto, x: np.ndarray, shape: list[int]) -> None:
    """Also once ONNX's own inference has written its shapes into the model, as exporters have it do."""
    for each in model, onnx.shape_inference.infer_shapes(model):
        for level in "none", "all":
            assert run(each, {"x": x}, level=level)[0].tolist() == shape


@pytest.mark.parametrize(
    ("op", "opset"), [("MaxPool", 10), ("MaxPool", 21), ("AveragePool", 11), ("AveragePool", 19), ("LpPool", 18)]
)
def test_a_pool_with_ceil_mode_has_the_shape_that_it_computes(op: str, opset: int) -> None:
    graph = f"""g (float[1,1,5,4] x) => (int64[4] sizes) {{
        y = {op}<kernel_shape = [2, 3], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1>(x)
        sizes = Shape(y)
    }}"""
    _assert_shape(parse(graph, opset), random((1, 1, 5, 4)), [1, 1, 3, 2])


@pytest.mark.parametrize(("dtype", "end"), [("int64", 2**63 - 1), ("int64", 2**31 - 1), ("int32", 2**31 - 1)])
def test_a_reversing_slice_has_the_shape_that_it_computes(dtype: str, end: int) -> None:
    graph = "g (float[5,4] x) => (int64[2] sizes) { y = Slice(x, starts, ends, axes, steps) sizes = Shape(y) }"
    inputs = {"starts": [-1, 1], "ends": [end, end], "axes": [0, 1], "steps": [-2, 1]}
    model = parse(graph, 13, **{name: np.array(values, dtype) for name, values in inputs.items()})
    _assert_shape(model, random((5, 4)), [3, 3])


@pytest.mark.parametrize("level", ["none", "all"])
def test_every_tensor_may_be_external(tmp_path: Path, level: str) -> None:
    graph = """g (float[2,6] x) => (float[1,1,2,4] y) {
        moved = Reshape(x, shape)
        image = Unsqueeze(moved, axes)
        large = Resize(image, "", scales)
        y = Slice(large, starts, ends, last)
    }"""
    integers = {"shape": [1, 3, 4], "axes": [0], "starts": [1, 2], "ends": [3, 6], "last": [2, 3]}
    model = parse(graph, 18, scales=np.float32([1, 1, 2, 2]), **{name: np.int64(v) for name, v in integers.items()})
    feeds = {"x": random((2, 6))}
    expected = run(model, feeds, level="none")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_same(run(tmp_path / "model.onnx", feeds, level=level), expected)
