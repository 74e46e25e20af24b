"""QuantizeLinear on float16."""

import numpy as np
import pytest

from support.graphs import parse
from support.sessions import run


@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("uint8", 100)])
def test_float16_rounds_to_nearest_even(dtype: str, zero: int) -> None:
    graph = f"g (float16[n] x) => ({dtype}[n] y) {{ y = QuantizeLinear (x, scale, zero) }}"
    model = parse(graph, 21, scale=np.array(0.5, np.float16), zero=np.array(zero, dtype))
    x = np.append(np.arange(-100, 100, 0.125), [60000, -60000]).astype(np.float16)
    expected = np.clip(np.rint(x.astype(np.float64) / 0.5) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(run(model, {"x": x}, level="none")[0], expected)
