"""ConvTranspose on inputs that it takes in several parts."""

import itertools

import numpy as np
import pytest

from support.graphs import random
from support.operators import call


def exact(x, w, bias, group, strides, dilations, pads):
    spans = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides, strict=True)]
    sizes = [span + (taps - 1) * step for span, taps, step in zip(spans, w.shape[2:], dilations, strict=True)]
    y = np.zeros((len(x), len(bias), *sizes)) + bias.reshape(-1, *[1] * len(sizes))
    for tap in itertools.product(*map(range, w.shape[2:])):
        weights = w[(..., *tap)].reshape(group, -1, w.shape[1]).astype(np.float64)
        products = np.einsum("ngcp,gcm->ngmp", x.reshape(len(x), group, weights.shape[1], -1), weights)
        places = (slice(k * d, k * d + span, s) for k, d, span, s in zip(tap, dilations, spans, strides, strict=True))
        y[(..., *places)] += products.reshape(len(x), -1, *x.shape[2:])
    return y[(..., *(slice(pads[axis], size - pads[len(sizes) + axis]) for axis, size in enumerate(sizes)))]


@pytest.mark.parametrize("constants", [[], [1, 2]], ids=["given", "constant"])
@pytest.mark.parametrize(
    ("image", "kernel", "strides", "dilations", "pads"),
    [
        ([700], [16], [8], [1], [4, 4]),
        ([300], [9], [2], [5], [290, 0]),
        ([300], [11], [4], [1], [7, 9]),
        ([1], [16], [8], [1], [3, 10]),
        ([11, 27], [2, 5], [2, 2], [1, 1], [0, 3, 1, 2]),
        ([19, 23], [3, 4], [2, 3], [1, 2], [1, 0, 2, 5]),
        ([3, 150], [2, 5], [5, 1], [1, 1], [0, 2, 0, 2]),
        ([1, 300], [3, 3], [1, 2], [1, 1], [0, 1, 0, 1]),
        ([3, 150], [3, 3], [1, 2], [1, 1], [2, 0, 2, 0]),
        ([30, 27], [2, 2], [2, 2], [1, 1], [0, 0, 0, 0]),
        ([9, 40], [3, 4], [3, 4], [1, 1], [1, 5, 2, 3]),
        ([5, 1], [2, 8], [2, 8], [1, 1], [0, 3, 0, 2]),
        ([900], [3], [3], [1], [1, 4]),
        ([300, 1], [9, 1], [2, 1], [1, 1], [3, 0, 0, 0]),
    ],
    ids=str,
)
def test_the_parts_add_up(image, kernel, strides, dilations, pads, constants):
    x, w, bias = random((2, 6, *image)), random((6, 40, *kernel)), random(80)
    form = {"group": 2, "strides": strides, "dilations": dilations, "pads": pads}
    node = call("ConvTranspose", 13, x, w, bias, constants=constants, **form)
    (y,) = node.run()
    np.testing.assert_allclose(y, exact(x, w, bias, **form), atol=2e-5)
    np.testing.assert_array_equal(node.run(intra_op_num_threads=3)[0], y)
