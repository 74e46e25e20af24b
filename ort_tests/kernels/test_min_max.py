"""Min and Max keep NaN. They do so through a NaN policy that the pinned Eigen takes only with a patch."""

import numpy as np
import pytest

from support.graphs import Array, parse, random, type_name
from support.sessions import assert_same, session


def with_nans(shape: tuple[int, ...], dtype: str, start: int) -> Array:
    values = random(shape, dtype, seed=start)
    values.reshape(-1)[start::3] = np.nan
    return values


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("opset", [12, 13])
@pytest.mark.parametrize("op", ["Min", "Max"])
def test_nan_propagates(op: str, opset: int, dtype: str) -> None:
    name = type_name(dtype)
    model = session(parse(f"g ({name}[A, B] a, {name}[C, D] b) => ({name}[E, F] y) {{ y = {op} (a, b) }}", opset))
    reference = np.minimum if op == "Min" else np.maximum
    # Lengths on either side of each vector width, since Eigen treats whole vectors and their tail apart.
    for length in (1, 2, 3, 4, 5, 8, 9, 16, 17, 67):
        array = with_nans((2, length), dtype, 0)
        others = [
            with_nans((2, length), dtype, 1),
            with_nans((1, length), dtype, 1),
            with_nans((2, 1), dtype, 1),
            np.full((1, 1), np.nan, dtype),
            np.zeros((1, 1), dtype),
        ]
        for other in others:
            for a, b in ((array, other), (other, array)):
                assert np.array_equal(model.run(None, {"a": a, "b": b})[0], reference(a, b), equal_nan=True), (a, b)


@pytest.mark.parametrize("opset", [7, 8, 13])
@pytest.mark.parametrize("op", ["Min", "Max"])
def test_nan_propagates_from_any_of_three_inputs(op: str, opset: int) -> None:
    model = parse(f"g (float[40] a, float[40] b, float[40] c) => (float[40] y) {{ y = {op} (a, b, c) }}", opset)
    inputs = random((3, 40))
    for index, row in enumerate(inputs):
        row[index::5] = np.nan
    wanted = inputs.min(0) if op == "Min" else inputs.max(0)
    assert_same(session(model).run(None, dict(zip("abc", inputs, strict=True))), [wanted])
