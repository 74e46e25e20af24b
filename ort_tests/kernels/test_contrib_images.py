"""ORT's own and the experimental operators on images, on inputs that are unusual or wrong."""

import numpy as np
import pytest

from support.cpu import IS_ARM
from support.graphs import random
from support.sessions import assert_same
from support.variants import Node, ones, variants

IMAGE = random((2, 3, 4, 4))
CROP = Node("Crop", {"x": IMAGE}, {"border": [1, 1, 1, 1]}, domain="")
SCALER = Node("ImageScaler", {"x": IMAGE}, {"scale": 2.0, "bias": [1.0, 2.0, 3.0]}, domain="")
RESIZE = Node(
    "CropAndResize",
    {"x": IMAGE, "boxes": np.float32([[0, 0, 1, 1]]), "images": np.int32([1]), "size": np.int32([2, 2])},
)
POOL = Node("MaxpoolWithMask", {"x": IMAGE, "mask": ones(1, 1, 4, 4, dtype="int32")}, {"kernel_shape": [2, 2]})


@variants(
    (CROP, "negative", {"border": [0, -100_000, 0, 0]}),
    (CROP, "too large|leftBorder", {"border": [2**63 - 1, 0, 2**63 - 1, 0]}),
    (CROP, "two elements", {"scale": [2]}),
    (RESIZE, "batch_indices", {"images": np.int32([2])}),
    (RESIZE, "batch_indices", {"images": np.int32([-1])}),
    (RESIZE, "crop_size", {"size": np.int32([2])}),
    (RESIZE, "crop_size", {"size": np.int32([-2, -2])}),
    (RESIZE, "dimensions|4-D", {"x": ones(2, 3)}),
    (POOL, "mask", {"mask": ones(1, 1, 2, 2, dtype="int32")}),
    (POOL, "mask", {"mask": ones(1, 0, 4, 4, dtype="int32")}),
    (POOL, "kernel_shape|kernel rank", {"kernel_shape": [2, 2, 2]}),
)
def test_an_image_operator_refuses(node, message, changes) -> None:
    node.refuses(message, changes)


def test_the_scaler_needs_four_dimensions() -> None:
    SCALER.refuses("four dimensions", {"x": ones(2, 3, 4, 4, 0)})


def test_the_scalers_bias_is_optional() -> None:
    assert_same(SCALER.run(bias=None), [2 * IMAGE])


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("box", [[np.nan, 0, np.nan, 1], [0, np.nan, 1, np.nan]])
def test_a_box_of_nan_lies_outside_the_image(box, mode) -> None:
    assert_same(RESIZE.run(boxes=np.float32([box]), mode=mode, extrapolation_value=7.0), [7 * ones(1, 3, 2, 2)])


BLOCKED, DOMAIN = ones(1, 16, 2, 2), "com.microsoft.nchwc"
CONV = Node("Conv", {"x": BLOCKED, "w": ones(16, 16, 1, 1), "b": ones(16)}, domain=DOMAIN)


@pytest.mark.skipif(IS_ARM, reason="there is no blocked layout")
@variants(
    (CONV, "W is not", {"w": ones(3, 16, 1, 1), "b": None}),
    (CONV, "W is not", {"w": ones(16, 4, 1, 1), "group": 4}),
    (Node("ReorderOutput", {"x": BLOCKED}, {"channels": 3}, domain=DOMAIN), "X is not", {"x": ones(1, 3, 2, 2)}),
    (Node("Upsample", {"x": BLOCKED}, {"scales": [1] * 4}, domain=DOMAIN), "overflow", {"scales": [1, 1, 2**62, 1]}),
)
def test_a_blocked_operator_refuses(node, message, changes) -> None:
    node.refuses(message, changes)
