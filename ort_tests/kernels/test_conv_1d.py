"""Convolutions along one axis. The values are small integers, whose sums are exact in any order."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.sessions import run


def integers(*shape):
    return np.rint(random(shape, scale=2))


def conv(x, w, bias, stride, dilation, pads, after="y = Identity (c)"):
    text = f"""g (float[N, {x.shape[1]}, L] x) => (float[N, {len(w)}, M] y) {{
        c = Conv <group = {x.shape[1] // w.shape[1]}, strides = [{stride}], dilations = [{dilation}],
                  pads = {list(pads)}> (x, w, bias) {after} }}"""
    return parse(text, w=w, bias=bias)


def exact(x, w, bias, stride, dilation, pads):
    groups, span = x.shape[1] // w.shape[1], (w.shape[2] - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), pads]), span, 2)
    windows = windows[:, :, ::stride, ::dilation]
    grouped = windows.reshape(len(x), groups, w.shape[1], *windows.shape[2:])
    with np.errstate(invalid="ignore"):
        sums = np.einsum("ngctk,gmck->ngmt", grouped, w.reshape(groups, -1, *w.shape[1:]))
    return sums.reshape(len(x), len(w), windows.shape[2]) + bias[:, None]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("signal", "filters", "stride", "dilation", "pads"),
    [
        ((1, 8, 531), (13, 8, 3), 1, 1, (1, 1)),
        ((2, 70, 67), (31, 70, 7), 1, 3, (18, 0)),
        ((1, 6, 1030), (7, 6, 3), 2, 1, (1, 1)),
        ((1, 4, 700), (5, 4, 4), 2, 2, (0, 5)),
        ((1, 1, 1500), (9, 1, 10), 5, 1, (0, 0)),
        ((3, 20, 35), (20, 1, 31), 1, 1, (15, 15)),
        ((2, 12, 1), (24, 1, 4), 1, 1, (3, 0)),
        ((1, 6, 40), (8, 3, 2), 1, 1, (600, 300)),
        ((1, 3, 300), (4, 3, 2), 1, 256, (256, 0)),
        ((1, 2, 700), (3, 2, 513), 1, 1, (0, 0)),
        ((0, 8, 64), (8, 8, 3), 1, 1, (1, 1)),
    ],
    ids=str,
)
def test_each_sum_is_exact(signal, filters, stride, dilation, pads, threads):
    layer = integers(*signal), integers(*filters), integers(filters[0]), stride, dilation, pads
    (y,) = run(conv(*layer), {"x": layer[0]}, intra_op_num_threads=threads)
    np.testing.assert_array_equal(y, exact(*layer), strict=True)


def test_the_activation_comes_after_all_channels():
    layer = integers(1, 200, 40), integers(7, 200, 3), integers(7), 1, 1, (1, 1)
    (y,) = run(conv(*layer, after="y = Relu (c)"), {"x": layer[0]})
    np.testing.assert_array_equal(y, np.maximum(exact(*layer), 0))


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_value_that_is_not_finite_reaches_only_its_own_windows(value, stride):
    layer = integers(2, 4, 301), integers(6, 2, 3), integers(6), stride, 2, (2, 1)
    layer[0][0, 1, -1] = layer[0][1, 2, 256] = value
    (y,) = run(conv(*layer), {"x": layer[0]})
    np.testing.assert_array_equal(y, exact(*layer))
