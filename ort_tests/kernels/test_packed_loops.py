"""Types with several elements in a byte, among the later outputs of a Loop."""

import numpy as np
import onnx
import pytest

from support.graphs import parse
from support.sessions import assert_same, run


@pytest.mark.parametrize("width", [1, 3, 4])
@pytest.mark.parametrize(("kind", "opset"), [("uint4", 21), ("int4", 21), ("uint2", 25)])
def test_loop_collects_packed_elements(kind: str, opset: int, width: int) -> None:
    graph = f"""g (float[3,{width}] x, int64 turns) => (float[3,{width}] rows, float[3,{width}] y) {{
        rows, packed = Loop(turns, "") <body = b (int64 turn, bool go) => (bool again, float[W] row, {kind}[W] q) {{
            again = Identity(go)
            row = Gather(x, turn)
            q = QuantizeLinear<output_dtype = {onnx.TensorProto.DataType.Value(kind.upper())}>(row, one)
        }}>
        y = DequantizeLinear(packed, one)
    }}"""
    x = (np.arange(1, 3 * width + 1, dtype=np.float32) % 3 + 1).reshape(3, width) - 2 * (kind == "int4")
    assert_same(run(parse(graph, opset, one=np.float32(1)), {"x": x, "turns": np.array(3)}), [x, x])
