"""Convolutions: automatic padding, outputs of a given size, and the inputs of the quantized form."""

from typing import Any

import numpy as np
import pytest

from support.graphs import Array, op_counts, parse, random
from support.operators import Call, call
from support.sessions import assert_same, optimize, run

SCALE = np.float32(0.02)


def small(shape: Any, dtype: str, seed: int = 0) -> Array:
    """Codes that no kernel saturates on."""
    return random(shape, dtype, seed=seed) // 4


def quantized(x: Array, w: Array, w_zero: Array, *bias: Array, **keywords: Any) -> Call:
    zero, scales = x.dtype.type(3), np.full(w_zero.shape, SCALE)
    return call("QLinearConv", 10, x, SCALE, zero, w, scales, w_zero, SCALE * 2, zero, *bias, **keywords)


def convolution(kind: str, **attributes: Any) -> Call:
    if kind == "QLinearConv":
        w = small((16, 16, 3, 2), "int8")
        return quantized(small((1, 16, 7, 6), "uint8"), w, np.array(0, np.int8), constants=range(1, 8), **attributes)
    if kind == "ConvInteger":
        return call(kind, 10, small((1, 2, 7, 6), "uint8"), small((3, 2, 3, 2), "int8"), np.uint8(3), **attributes)
    return call("Conv", 22, random((1, 2, 7, 6), kind), random((3, 2, 3, 2), kind, seed=1), **attributes)


@pytest.mark.parametrize("kind", ["float32", "float16", "ConvInteger", "QLinearConv"])
@pytest.mark.parametrize(
    ("mode", "strides", "dilations", "pads"),
    [
        ("SAME_UPPER", [1, 1], [2, 3], [2, 1, 2, 2]),
        ("SAME_LOWER", [2, 6], [3, 1], [3, 0, 3, 0]),
        ("SAME_LOWER", [1, 3], [1, 5], [1, 2, 1, 1]),
    ],
)
def test_same_padding(kind: str, mode: str, strides: list[int], dilations: list[int], pads: list[int]) -> None:
    steps = {"strides": strides, "dilations": dilations}
    assert_same(convolution(kind, auto_pad=mode, **steps).run(), convolution(kind, pads=pads, **steps).run())


@pytest.mark.parametrize("level", ["extended", "all"])
@pytest.mark.parametrize("group", [1, 16])
def test_same_padding_of_a_fused_convolution(level: str, group: int) -> None:
    graph = """g (float[1, 16, 7, 6] x) => (float[1, 16, 7, 6] y) {{
        sums = Conv <{}, dilations = [2, 3], group = {}> (x, w)
        y = Relu (sums)
    }}"""
    w, feeds = random((16, 16 // group, 3, 2)), {"x": random((1, 16, 7, 6))}
    same, explicit = (parse(graph.format(p, group), 17, w=w) for p in ('auto_pad = "SAME_UPPER"', "pads = [2,1,2,2]"))
    assert op_counts(optimize(same, level=level))["Relu"] == 0
    assert_same(run(same, feeds, level=level), run(explicit, feeds, level="none"), 1e-4)


@pytest.mark.parametrize("attributes", [{"output_padding": [1, 1]}, {"output_shape": [6, 7]}], ids=str)
def test_transposed_output_beyond_the_last_window(attributes: dict[str, Any]) -> None:
    x, w = random((1, 2, 3, 4)), random((2, 3, 2, 2), seed=1)
    (plain,) = call("ConvTranspose", 11, x, w, dilations=[2, 2]).run()
    wider = call("ConvTranspose", 11, x, w, dilations=[2, 2], **attributes)
    assert_same(wider.run(), [np.pad(plain, [(0, 0), (0, 0), (0, 1), (0, 1)])], 1e-6)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_transposed_input_without_pixels_gives_the_bias(rank: int) -> None:
    x, w, bias = random((2, 2, *[0] * rank)), random((2, 3, *[3] * rank)), random(3)
    zeros = np.zeros((2, 3, *[2] * rank), np.float32)
    assert_same(call("ConvTranspose", 11, x, w).run(), [zeros])
    assert_same(call("ConvTranspose", 11, x, w, bias).run(), [zeros + bias.reshape(3, *[1] * rank)])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("group", [1, 16])
def test_quantized_bias_that_is_not_constant(group: int, dtype: str) -> None:
    inputs = small((1, 16, 4, 4), dtype), small((16, 16 // group, 3, 3), "int8"), np.array(0, np.int8)
    bias = np.arange(16, dtype=np.int32) * 400
    fed, constant = (quantized(*inputs, bias, constants=range(1, end), group=group) for end in (8, 9))
    assert_same(fed.run(), constant.run())


@pytest.mark.parametrize("types", [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")], ids="-".join)
@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize("constants", [(), range(1, 8)], ids=["fed", "packed"])
def test_quantized_filters_with_their_own_zero_points(types: tuple[str, str], group: int, constants: Any) -> None:
    x, w, zeros = small((2, 6, 4, 3), types[0]), small((6, 6 // group, 2, 2), types[1]), small(6, types[1], seed=1)
    form = {"group": group, "pads": [1, 0, 0, 1], "constants": constants}
    (y,) = quantized(x, w, zeros, **form).run()
    for index, zero in enumerate(zeros):
        np.testing.assert_array_equal(y[:, index], quantized(x, w, np.array(zero), **form).run()[0][:, index])


@pytest.mark.parametrize(
    ("attributes", "blocks"), [({"strides": [2, 1, 2]}, 12), ({"dilations": [1, 2, 2]}, 6), ({"pads": [1, 0] * 3}, 48)]
)
def test_col2im_in_three_dimensions(attributes: dict[str, Any], blocks: int) -> None:
    image = [4, 4, 3] if "dilations" in attributes else [4, 4, 4] if "strides" in attributes else [3, 4, 4]
    node = call("Col2Im", 18, random((2, 16, blocks)), image, [2, 2, 2], **attributes)
    assert_same(node.run(), node.reference(), 1e-5)
