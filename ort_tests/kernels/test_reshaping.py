"""The kernels that change only the shape of a tensor."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.sessions import assert_same, run

RESHAPE = parse("g (float[N,W] x, int64[3] shape) => (float[?,?,?] y) { y = Reshape(x, shape) }")


def test_reshape_infers_a_size_beside_a_copied_zero() -> None:
    assert run(RESHAPE, {"x": random((0, 6)), "shape": np.int64([0, -1, 3])})[0].shape == (0, 2, 3)
    with pytest.raises(Exception, match="cannot be reshaped"):
        run(RESHAPE, {"x": random((0, 7)), "shape": np.int64([0, -1, 3])})


def test_reshape_refuses_sizes_whose_product_wraps_around() -> None:
    with pytest.raises(Exception, match="overflow"):
        run(RESHAPE, {"x": random((2, 4)), "shape": np.int64([2**62 + 1, 4, -1])})


@pytest.mark.parametrize("opset", [13, 21])
def test_squeeze_takes_an_empty_name_for_its_axes(opset: int) -> None:
    model = parse('g (float[1,3,1] x) => (float[3] y) { y = Squeeze(x, "") }', opset)
    x = random((1, 3, 1))
    assert_same(run(model, {"x": x}, level="none"), [x.ravel()])
