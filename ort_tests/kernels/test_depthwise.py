"""Depthwise convolutions in the blocked layout, against the plain kernel."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.sessions import run


@pytest.mark.parametrize("tail", ["y = Identity (c)", "y = Relu (c)", "r = Conv (x, all) s = Add (c, r) y = Relu (s)"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (3, 3), (7, 1)])
def test_equals_the_plain_convolution(kernel: int, stride: int, tail: str) -> None:
    # The last padding is wider than the filter, so that some outputs see no input at all.
    for left, right in (0, 0), (kernel // 2, kernel // 2), (0, 1), (9, 8):
        window = f"strides = [{stride}, {stride}], pads = [{left}, {left}, {right}, {right}]"
        body = f"c = Conv <group = 32, {window}> (x, w, b) {tail.replace('Conv', f'Conv <{window}>')}"
        weights = {"w": random((32, 1, kernel, kernel)), "b": random((32,)), "all": random((32, 32, kernel, kernel))}
        model = parse(f"g (float[1, 32, 7, width] x) => (float[1, 32, ?, ?] y) {{ {body} }}", **weights)
        for width in 7, 8, 15, 45:
            feeds = {"x": random((1, 32, 7, width))}
            np.testing.assert_allclose(run(model, feeds)[0], run(model, feeds, level="none")[0], rtol=1e-4, atol=1e-3)
