"""A QuantizeLinear with saturate = 0 gives NaN or an infinity for a value out of range, so its place matters."""

import numpy as np
import pytest

from support.graphs import parse
from support.sessions import assert_valid


@pytest.mark.parametrize("kind", ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2fnuz"])
def test_a_value_that_a_maxpool_discards_is_not_quantized(kind: str) -> None:
    graph = f"""g (float[1,1,2,2] x) => (float[1,1,1] y) <float scale = {{0.5}}, {kind} zero = {{0}}> {{
        pooled = MaxPool<kernel_shape = [2, 2]>(x)
        moved = Squeeze(pooled, axes)
        q = QuantizeLinear<saturate = 0>(moved, scale, zero)
        y = DequantizeLinear(q, scale, zero)
    }}"""
    assert_valid(parse(graph, 19, axes=np.int64([0])), {"x": np.float32([[[[1, -1e6], [-1e6, -1e6]]]])})
