"""MaxPool on integers gives the Indices that it gives on the same values as floats."""

import numpy as np
import pytest

from support.graphs import Array, parse, random, type_name
from support.sessions import run


def indices(x: Array) -> Array:
    dims, window = ", ".join("?" * x.ndim), [2] * (x.ndim - 2)
    tensor = f"{type_name(x.dtype)}[{dims}]"
    pool = f"MaxPool <kernel_shape = {window}, pads = {[1] * 2 * len(window)}>"
    return run(parse(f"g ({tensor} x) => ({tensor} y, int64[{dims}] i) {{ y, i = {pool} (x) }}"), {"x": x})[1]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("shape", [(2, 2, 9), (2, 2, 5, 4), (2, 2, 3, 4, 5)], ids=["1d", "2d", "3d"])
def test_a_window_of_lowest_values_has_an_index(shape: tuple[int, ...], dtype: str) -> None:
    x = random(shape, dtype)
    x[:, 1] = np.iinfo(dtype).min
    np.testing.assert_array_equal(indices(x), indices(x.astype(np.float32)))
