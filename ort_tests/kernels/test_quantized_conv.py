"""QLinearConv with constant, symmetric weights, against sums in 64 bits.

The weights have the type of the input, for which every sum is exact. Without VNNI, uint8 by int8 may overflow.
"""

import numpy as np
import pytest

from support.graphs import random
from support.operators import call

TYPES = pytest.mark.parametrize("dtype", ["uint8", "int8"])


def exact(x, zero_point, w, bias, *, group=1, strides=None, dilations=None, pads=None):
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    padded = np.pad(x.astype(np.int64) - zero_point, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    shape = windows.shape[2 : 2 + rank]
    windows = windows.reshape(len(x), group, w.shape[1], np.prod(shape), -1)
    weights = w.astype(np.int64).reshape(group, len(w) // group, w.shape[1], -1)
    sums = np.einsum("ngcpk,gmck->ngmp", windows, weights).reshape(len(x), len(w), *shape)
    return sums + bias.reshape(-1, *[1] * rank)


def check(x, w, *, zero_point=3, per_channel=True, known_rank=True, threads=1, mixed=False, **attributes):
    limits, bias = np.iinfo(x.dtype), random(len(w), "int16").astype(np.int32)
    sums = exact(x, zero_point, w, bias, **attributes)
    # Powers of two, so that the expected values do not depend on the order of the multiplications.
    scale = np.float32(2.0 ** -np.ceil(np.log2(np.abs(sums).max(initial=1) / 100)))
    scales = scale * 2.0 ** -(np.arange(len(w)) % 3).astype(np.float32) if per_channel else scale
    middle, one = x.dtype.type(limits.min + 127), np.float32(1)
    stored, zeros = (
        part if mixed or x.dtype == np.int8 else part.view(np.uint8) ^ np.uint8(128)
        for part in (w, np.zeros(scales.shape, np.int8))
    )
    operands = x, one, x.dtype.type(zero_point), stored, scales, zeros, one, middle, bias
    node = call("QLinearConv", 13, *operands, constants=range(1, 9), **attributes)
    if known_rank:  # It then runs with the channels last.
        for _ in x.shape:
            node.model.graph.input[0].type.tensor_type.shape.dim.add()
    scaled = sums.astype(np.float32) * np.reshape(scales, (-1, *[1] * (x.ndim - 2)))
    expected = (np.rint(scaled) + middle).clip(limits.min, limits.max)
    np.testing.assert_array_equal(node.run(intra_op_num_threads=threads)[0], expected.astype(x.dtype), strict=True)


@TYPES
@pytest.mark.parametrize("channels", [1, 3, 8, 18])
@pytest.mark.parametrize("filters", [1, 16, 24, 40, 70])
def test_channel_counts(channels, filters, dtype):
    check(random((2, channels, 5, 7), dtype), random((filters, channels, 3, 3), "int8"), pads=[1, 1, 1, 1])


@TYPES
@pytest.mark.parametrize("channels", [2, 31, 32, 72, 130])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2), (5, 1)])
def test_depthwise(channels, kernel, stride, dtype):
    x, w = random((2, channels, 6, 5), dtype), random((channels, 1, kernel, kernel), "int8")
    check(x, w, group=channels, strides=[stride] * 2, pads=[kernel // 2] * 4)


@TYPES
@pytest.mark.parametrize("known_rank", [True, False])
@pytest.mark.parametrize(
    ("size", "kernel", "attributes"),
    [
        ((9, 8), (1, 1), {}),
        ((9, 8), (1, 1), {"strides": [2, 3]}),
        ((9, 8), (1, 1), {"pads": [0, 0, 2, 1]}),
        ((9, 8), (2, 3), {"dilations": [3, 2], "pads": [4, 0, 0, 5]}),
        ((9, 8), (3, 2), {"group": 2, "strides": [4, 1]}),
        ((9, 8), (3, 3), {"group": 8, "pads": [1, 1, 1, 1]}),
        ((1, 1), (3, 3), {"strides": [5, 5], "pads": [7, 7, 7, 7]}),
        ((30,), (4,), {"strides": [2], "dilations": [3], "pads": [2, 5]}),
    ],
    ids=str,
)
def test_windows(size, kernel, attributes, known_rank, dtype):
    w = random((16, 8 // attributes.get("group", 1), *kernel), "int8")
    check(random((2, 8, *size), dtype), w, known_rank=known_rank, per_channel=known_rank, **attributes)


@TYPES
@pytest.mark.parametrize("weight", [-128, -65, 65, 127])
@pytest.mark.parametrize("group", [1, 32])
def test_the_largest_products_do_not_overflow(weight, group, dtype):
    x = np.full((1, 32, 4, 4), np.iinfo(dtype).max, dtype)
    check(x, np.full((32, 32 // group, 3, 3), weight, np.int8), group=group)


def test_uint8_by_int8_is_exact_if_few_weights_are_large():
    w = random((64, 64, 3, 3), "int8") // 4
    w[::16, :2] = 127
    check(np.full((1, 64, 4, 4), 255, np.uint8), w, mixed=True)


@pytest.mark.parametrize(("weight", "group"), [((32, 3, 3, 3), 1), ((32, 1, 3, 3), 32)], ids=["first", "depthwise"])
def test_uint8_by_int8_is_exact_in_a_layer_of_few_channels(weight, group):
    check(random((1, weight[1] * group, 5, 5), "uint8"), random(weight, "int8"), group=group, mixed=True)


def test_uint8_by_int8_with_many_large_weights():
    check(random((1, 64, 4, 4), "uint8") // 2, random((64, 64, 3, 3), "int8"), mixed=True)


@pytest.mark.native
@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize(
    ("image", "weight", "group"),
    [((1, 3, 150, 131), (32, 3, 3, 3), 1), ((1, 96, 7, 7), (330, 96, 3, 3), 1), ((3, 72, 50, 41), (72, 1, 3, 3), 72)],
    ids=["strips", "panels", "depthwise"],
)
def test_threads_share_the_work(image, weight, group, threads):
    check(random(image, "uint8"), random(weight, "int8"), group=group, pads=[1, 1, 1, 1], threads=threads)


def test_an_empty_batch():
    operands = [np.zeros((0, 4, 5, 5), np.uint8), np.float32(1), np.uint8(0), np.ones((8, 4, 3, 3), np.int8)]
    operands += [np.float32(1), np.int8(0), np.float32(1), np.uint8(0)]
    assert call("QLinearConv", 13, *operands, constants=range(1, 8)).run()[0].shape == (0, 8, 3, 3)


@pytest.mark.parametrize("filters", [16, 70])
def test_any_number_of_pixels(filters):
    for pixels in range(1, 34):
        check(random((1, 8, 1, pixels), "uint8"), random((filters, 8, 1, 1), "int8"))


@pytest.mark.parametrize("scale", [np.nextafter(np.float32(1), 0, dtype=np.float32), 1, 1.5])
def test_the_largest_sums_saturate_with_any_scale(scale):
    operands = [np.zeros((1, 1, 1, 1), np.uint8), np.float32(scale), np.uint8(0), np.ones((2, 1, 1, 1), np.int8)]
    operands += [np.float32(1), np.int8(0), np.float32(1), np.uint8(0), np.array([2**31 - 1, -(2**31)], np.int32)]
    assert call("QLinearConv", 13, *operands, constants=range(1, 9)).run()[0].ravel().tolist() == [255, 0]


def test_a_huge_scale_saturates():
    operands = [np.array([[[[0, 1, 2]]]], np.uint8), np.float32(1e20), np.uint8(1), np.ones((1, 1, 1, 1), np.int8)]
    operands += [np.float32(1e10), np.int8(0), np.float32(1), np.uint8(9)]
    assert call("QLinearConv", 13, *operands, constants=range(1, 8)).run()[0].ravel().tolist() == [0, 9, 255]
