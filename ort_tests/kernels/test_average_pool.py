"""AveragePool against NumPy, with pads that differ on every side."""

import itertools
from collections.abc import Sequence

import numpy as np
import pytest

from ortpatch.catalog.fusions.sketch import Sketch
from support.graphs import Array, random
from support.sessions import assert_same, run

KERNEL = 4
PADS = [
    (1, 3),
    (0, 1, 2, 3),
    (3, 2, 1, 0),
    (0, 0, 2, 0),
    (0, 2, 0, 0),
    (0, 1, 2, 3, 2, 1),
    (3, 0, 0, 0, 3, 1),
    (0, 0, 0, 1, 2, 3),
    (0, 3, 1, 0, 0, 0),
]


def reference(x: Array, pads: Sequence[int], stride: int, dilation: int, count_include_pad: int) -> Array:
    rank = x.ndim - 2
    widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    padded = np.pad(x.astype(np.float64), widths, constant_values=0 if count_include_pad else np.nan)
    span = (KERNEL - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (span,) * rank, tuple(range(2, x.ndim)))
    steps = [1, 1, *[stride] * rank, *[dilation] * rank]
    chosen = windows[tuple(slice(None, None, step) for step in steps)]
    return np.asarray(np.nanmean(chosen, axis=tuple(range(-rank, 0))), x.dtype)


@pytest.mark.parametrize("opset", [18, 19, 22])
@pytest.mark.parametrize("pads", PADS, ids=str)
def test_uneven_pads(pads: Sequence[int], opset: int) -> None:
    rank = len(pads) // 2
    x = random((2, 2, *(7, 8, 9)[:rank]))
    for stride, dilation, count_include_pad in itertools.product((1, 2), (1, 2) if opset >= 19 else (1,), (0, 1)):
        form = {"kernel_shape": [KERNEL] * rank, "strides": [stride] * rank, "count_include_pad": count_include_pad}
        if dilation > 1:
            form["dilations"] = [dilation] * rank
        g = Sketch(opset)
        example = g.finish(g("AveragePool", g.input(*x.shape, values=x), pads=pads, **form))
        expected = reference(x, pads, stride, dilation, count_include_pad)
        assert_same(run(example.model, example.feeds, level="none"), [expected], 1e-5)
