"""Pools at the edge of the image, and on the lowest values."""

from typing import Any

import numpy as np
import pytest

from support.cpu import IS_ARM
from support.graphs import Array, nodes, parse, random, type_name
from support.operators import call
from support.sessions import assert_same, optimize, run


def averaged(x: Array, kernel: int, stride: int, pads: Any) -> Array:
    """With ceil_mode and count_include_pad. A slice stops at the end of the padding, and so does the divisor."""
    y = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *[pads] * (x.ndim - 2)])
    for axis in range(2, x.ndim):
        size = y.shape[axis]
        starts = range(0, min(size - kernel + stride, size - pads[1]), stride)
        y = np.stack([y.take(range(start, min(start + kernel, size)), axis).mean(axis) for start in starts], axis)
    return y.astype(x.dtype)


@pytest.mark.parametrize("opset", [10, 18, 19])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(2, 3, 8), (2, 3, 8, 6), (2, 16, 6, 8), (1, 2, 6, 7, 8)], ids=str)
def test_average_of_a_window_that_overhangs_the_padding(shape: tuple[int, ...], dtype: str, opset: int) -> None:
    x, rank, kind = random(shape, dtype), len(shape) - 2, type_name(dtype)
    for kernel, stride, pads in [(3, 2, (0, 0)), (3, 2, (1, 1)), (4, 3, (2, 1))]:
        expected = averaged(x, kernel, stride, pads)
        graph = f"""g ({kind}{list(shape)} x) => ({kind}{list(expected.shape)} y) {{
            y = AveragePool <kernel_shape = {[kernel] * rank}, strides = {[stride] * rank}, ceil_mode = 1,
                             pads = {np.repeat(pads, rank).tolist()}, count_include_pad = 1> (x)
        }}"""
        assert_same(run(parse(graph, opset), {"x": x}), [expected], 1e-5 if dtype == "float32" else 1e-2)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("value", [-np.inf, np.finfo(np.float32).min, np.nan])
def test_index_of_a_window_of_lowest_values(value: float, rank: int) -> None:
    x = np.full((1, 2, *[1] * rank), value, np.float32)
    pool = call("MaxPool", 12, x, outputs=2, kernel_shape=[2] * rank, pads=[1] * rank + [0] * rank)
    assert_same(pool.run(), [x, np.arange(2).reshape(x.shape)])


@pytest.mark.skipif(IS_ARM, reason="there is no NCHWc layout")
def test_overhanging_average_runs_in_the_blocked_layout() -> None:
    graph = """g (float[1, 16, 6, 6] x) => (float[1, 16, 4, 4] y) {
        y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,
                         count_include_pad = 1> (x)
    }"""
    (pool,) = nodes(optimize(parse(graph, 19)), "AveragePool")
    assert pool.domain == "com.microsoft.nchwc"
