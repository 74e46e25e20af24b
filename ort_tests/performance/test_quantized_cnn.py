"""An int8 CNN does the same work at every later opset as at 21."""

from ortpatch.catalog.quantized import int8_cnn
from support.cost import Cost, measure
from support.graphs import random
from support.opsets import opsets_from

SIZE = 32


def cost(opset: int) -> Cost:
    return measure(int8_cnn(opset, 1, SIZE), {"x": random((1, 3, SIZE, SIZE))})


def test_opset_22_costs_what_opset_21_does() -> None:
    assert cost(22) == cost(21)


@opsets_from(22)
def test_no_later_opset_costs_more(opset: int) -> None:
    assert cost(opset) == cost(21)


def test_values_stay_quantized_from_end_to_end() -> None:
    kernels = cost(22).kernels
    assert kernels["NhwcMaxPool"] + kernels["MaxPool"] >= 2
    assert kernels["QuantizeLinear"] == kernels["DequantizeLinear"] == 1
