"""QuantizeLinear on values beyond int32, on empty tensors and with huge blocks."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import parse, type_name
from support.operators import call
from support.sessions import assert_same, run


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("code", ["int4", "uint4", "int8", "uint16"])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [("axis = 0", (3,)), ("axis = 0, block_size = 2", (2, 5)), ("axis = 1, block_size = 3", (3, 2))],
)
def test_large_values_saturate(attributes: str, shape: Any, code: str, dtype: str) -> None:
    to = onnx.TensorProto.DataType.Value(code.upper())
    graph = f"""g ({type_name(dtype)}[3, 5] x) => ({type_name(dtype)}[3, 5] y) {{
        codes = QuantizeLinear <{attributes}, output_dtype = {to}> (x, scale)
        y = DequantizeLinear <{attributes}> (codes, scale)
    }}"""
    x = np.resize(np.array([np.inf, 60000, -np.inf, -60000], dtype), (3, 5))
    scale, info = 2.0**-16, ml_dtypes.iinfo(code)
    expected = np.where(x > 0, info.max, info.min) * scale
    assert_same(run(parse(graph, scale=np.full(shape, scale, dtype)), {"x": x}, level="none"), [expected.astype(dtype)])


@pytest.mark.parametrize(("shape", "blocks"), [((2, 0), (2, 0)), ((0, 4), (0, 2))])
def test_an_empty_tensor_in_blocks(shape: Any, blocks: Any) -> None:
    node = call("QuantizeLinear", 21, np.ones(shape, "float32"), np.ones(blocks, "float32"), block_size=2)
    assert_same(node.run(), [np.ones(shape, "uint8")])


def test_a_block_may_be_longer_than_any_axis() -> None:
    x, scale = np.full((2, 3), 6, "float32"), np.array([[2], [3]], "float32")
    assert_same(call("QuantizeLinear", 21, x, scale, block_size=2**63 - 1).run(), [(x / scale).astype("uint8")])


def test_a_block_may_be_longer_than_any_axis_with_a_scale_of_another_type() -> None:
    x, scale = np.full((2, 3), 6, "float32"), np.array([[2], [3]], "float16")
    assert_same(call("QuantizeLinear", 23, x, scale, block_size=2**63 - 1).run(), [(x / scale).astype("uint8")])


def test_a_vector_in_one_block() -> None:
    x, scale = np.array([2, 4, 6], "float32"), np.array([2], "float32")
    codes = call("QuantizeLinear", 21, x, scale, axis=0, block_size=4).run()
    assert_same(codes, [np.array([1, 2, 3], "uint8")])
    assert_same(call("DequantizeLinear", 21, codes[0], scale, axis=0, block_size=4).run(), [x])
