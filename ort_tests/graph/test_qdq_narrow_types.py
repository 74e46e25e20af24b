"""The Q/DQ passes give no operator a type of 8 bits or fewer that it does not take, and change no value of one."""

import numpy as np
import onnx
import pytest

from support.graphs import parse, random
from support.opsets import NEWEST
from support.sessions import assert_valid

pytestmark = pytest.mark.native

SINCE = {"FLOAT8E5M2": 19, "FLOAT8E4M3FN": 19, "INT4": 21, "UINT4": 21, "FLOAT4E2M1": 23, "INT2": 25, "UINT2": 25}
TYPES = [(name, opset) for name, since in SINCE.items() for opset in sorted({since, NEWEST}) if since <= NEWEST]
STEPS = {
    "nothing": "Identity (real)",
    "Slice": "Slice (real, zero_index, one_index)",
    "Reshape": "Reshape (real, shape)",
    "Unsqueeze": "Unsqueeze (real, zero_index)",
    "Transpose": "Transpose <perm = [0, 2, 3, 1]> (real)",
    "MaxPool": "MaxPool <kernel_shape = [2, 2]> (real)",
    "ReduceMax": "ReduceMax (real, one_index)",
    "Concat": "Concat <axis = 1> (real, real)",
    "two Transposes": "Transpose <perm = [0, 3, 1, 2]> (magnitude)",
}


@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("name", "opset"), TYPES)
def test_the_result_stays(name: str, opset: int, step: str, requantized: bool) -> None:
    """The first Q lets an infinity through where the type has one. The second saturates it."""
    before = "turned = Transpose <perm = [0, 2, 3, 1]> (real) magnitude = Abs (turned)" if "two" in step else ""
    after = "again = QuantizeLinear (moved, scale, zero) last = DequantizeLinear (again, scale, zero)"
    graph = f"""g (float[2, 4, 2, 2] x) => (float[?, ?] y) {{
        codes = QuantizeLinear <saturate = {int(name != "FLOAT8E5M2")}> (x, scale, zero)
        real = DequantizeLinear (codes, scale, zero)
        {before}
        moved = {STEPS[step]}
        {after if requantized else "last = Neg (moved)"}
        y = Flatten (last)
    }}"""
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name)))
    indices = {"zero_index": np.array([0]), "one_index": np.array([1]), "shape": np.array([4, 8])}
    x = random((2, 4, 2, 2))
    x[0, 0, 0] = 1e9, -1e9
    assert_valid(parse(graph, opset, scale=np.float32(0.5), zero=zero, **indices), {"x": x})
