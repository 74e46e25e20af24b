"""Pad against numpy.pad, with pads that are wider than their axis."""

import itertools

import numpy as np
import pytest

from support.graphs import random
from support.operators import call
from support.sessions import assert_same


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8"])
@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_wide_pads_on_any_axis(mode: str, dtype: str) -> None:
    x = random((3, 1, 2, 4), dtype)
    for axis, widths in itertools.product(range(4), [(9, 0), (0, 9), (4, 3), (2, 2)]):
        pads = np.zeros((4, 2), np.int64)
        pads[0], pads[axis] = (1, 1), widths
        assert_same(call("Pad", 19, x, pads.T.ravel(), mode=mode).run(), [np.pad(x, pads, mode)])


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_only_what_a_negative_pad_leaves_is_repeated(mode: str) -> None:
    x = random((4, 5))
    assert_same(call("Pad", 19, x, [3, -3, -2, 4], mode=mode).run(), [np.pad(x[:2, 3:], [(3, 0), (0, 4)], mode)])


def test_wrapping_an_empty_batch() -> None:
    assert call("Pad", 19, random((0, 3)), [0, 1, 0, 5], mode="wrap").run()[0].shape == (0, 9)


def test_pads_whose_sum_overflows_are_refused() -> None:
    with pytest.raises(Exception, match="overflow"):
        call("Pad", 19, random((3,)), [2**63 - 1, 2**63 - 1]).run()
