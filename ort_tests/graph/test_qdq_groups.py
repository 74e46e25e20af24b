"""An operator between a DQ and a Q gives the same result whether or not it runs on the integers."""

import numpy as np

from support.graphs import op_counts, parse
from support.sessions import assert_valid

PARAMETERS = {"scale": np.float32(1), "zero": np.uint8(0)}
X = np.uint8([[[0, 4, 8, 20]]])


def test_an_average_pool_with_dilations_of_one_runs_on_integers() -> None:
    graph = """g (uint8[1, 1, 4] x) => (uint8[1, 1, 3] y) {
        real = DequantizeLinear (x, scale, zero)
        pooled = AveragePool <kernel_shape = [2], dilations = [1]> (real)
        y = QuantizeLinear (pooled, scale, zero)
    }"""
    assert "QLinearAveragePool" in op_counts(assert_valid(parse(graph, 19, **PARAMETERS), {"x": X}))


def test_a_weight_that_the_caller_replaces_is_not_cut_to_the_range_of_its_default() -> None:
    graph = """g (uint8[1, 1, 4] x, float[1, 1, 1] w) => (uint8[1, 1, 4] y) {
        real = DequantizeLinear (x, scale, zero)
        product = Conv (real, w)
        y = QuantizeLinear (product, scale, zero)
    }"""
    model = parse(graph, 13, w=np.float32([[[1]]]), **PARAMETERS)
    assert_valid(model, {"x": X, "w": np.float32([[[5]]])})
