"""Resize where a rounding, a type or a region decides the result."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from support.graphs import parse, random
from support.operators import call
from support.sessions import assert_same, session

HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"])
def test_nearest_pixel_is_chosen_exactly(transform: str) -> None:
    shift = 0 if transform == "asymmetric" else HALF
    for name, rounded in ROUNDINGS.items():
        form = {"coordinate_transformation_mode": transform, "nearest_mode": name}
        resize = session(call("Resize", 19, random((1, 1)), None, None, [1, 1], **form).model)
        for old, new in itertools.product((2, 6, 14, 20, 26), (3, 6, 22, 41, 46)):
            (y,) = resize.run(None, {"x0": np.arange(old, dtype=np.float32)[None], "x3": np.array([1, new])})
            expected = [rounded((index + shift) * Fraction(old, new) - shift) for index in range(new)]
            assert y[0].tolist() == np.clip(expected, 0, old - 1).tolist(), (name, old, new)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_roi_of_any_float_type(dtype: str) -> None:
    x, roi = np.arange(9, dtype=np.float32), np.array([0.25, 0.75], dtype)
    crop = call("Resize", 19, x, roi, None, [3], coordinate_transformation_mode="tf_crop_and_resize")
    assert_same(crop.run(), [x[2:7:2]])


def test_antialias_with_a_roi_far_outside() -> None:
    form = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    x, roi = np.ones((4, 4), np.float32), np.array([0, -1e6, 1, 1e6], np.float32)
    (y,) = call("Resize", 19, x, roi, None, [2, 3], mode="linear", antialias=1, **form).run()
    np.testing.assert_allclose(y, [[7, 1, 7]] * 2, 1e-6)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias_keeps_negative_integers(mode: str) -> None:
    x = random((1, 3, 8, 8), "int8") // 2
    signed, unsigned = (
        call("Resize", 19, image, None, None, [1, 3, 5, 3], mode=mode, antialias=1).run()[0]
        for image in (x, (x.astype(int) + 128).astype(np.uint8))
    )
    assert signed.min() < 0
    np.testing.assert_allclose(signed, unsigned.astype(int) - 128, atol=1)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32"])
@pytest.mark.parametrize("sizes", [[2, 3, 7, 3], [2, 5, 7, 4]], ids=["channels-first", "channels-last"])
def test_cubic_on_any_type_and_layout(sizes: list[int], dtype: str) -> None:
    x = random((2, 3, 5, 4), "uint8" if dtype == "uint8" else "int8").astype(dtype)
    (y,) = call("Resize", 19, x, None, None, sizes, mode="cubic").run()
    (exact,) = call("Resize", 19, x.astype(np.float64), None, None, sizes, mode="cubic").reference()
    assert y.dtype == dtype
    if dtype == "float32":
        np.testing.assert_allclose(y, exact, atol=1e-3)
    else:
        np.testing.assert_allclose(y, exact.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), atol=0.501)


@pytest.mark.parametrize(("mode", "antialias"), [("nearest", 0), *itertools.product(["linear", "cubic"], [0, 1])])
@pytest.mark.parametrize("axes", [[2, 3], [1, 2]], ids=str)
def test_axis_that_keeps_its_size_is_resampled(axes: list[int], mode: str, antialias: int) -> None:
    x, form = random((2, 4, 4, 4)), {"mode": mode, "antialias": antialias, "axes": axes}
    roi = np.array([0.125, 0.25, 0.75, 0.625], np.float32)
    cropped = call("Resize", 19, x, roi, None, [4, 4], coordinate_transformation_mode="tf_crop_and_resize", **form)
    scaled = call("Resize", 19, x, None, np.array([1.1875, 1.1875], np.float32), **form)
    for node in (cropped, scaled):
        assert_same(node.run(), node.reference(), 1e-5)


def test_antialias_extrapolates_with_the_channels_last() -> None:
    form = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear", "antialias": 1}
    x, roi = random((2, 6, 5, 3)), np.array([-0.25, 0, 1, 1.5], np.float32)
    (last,) = call("Resize", 19, x, roi, None, [4, 3], axes=[1, 2], **form).run()
    (first,) = call("Resize", 19, np.moveaxis(x, 3, 1).copy(), roi, None, [4, 3], axes=[2, 3], **form).run()
    assert_same([last], [np.moveaxis(first, 1, 3)], 1e-6)


def test_antialias_on_a_batch_of_volumes_with_many_threads() -> None:
    node = call("Resize", 19, random((3, 1, 2, 12, 12)), None, None, [3, 1, 2, 9, 9], mode="linear", antialias=1)
    assert_same(node.run(intra_op_num_threads=4), node.run())


@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"])
def test_cubic_with_any_mapping_of_coordinates(transform: str, exclude_outside: int) -> None:
    form = {"coordinate_transformation_mode": transform, "exclude_outside": exclude_outside, "extrapolation_value": 9.0}
    roi = np.array([0, 0, 1.125, -0.125, 1, 1, 0.25, 0.75], np.float32)  # It runs upwards, and starts outside.
    for source, target in ((5, 4), (10, 8)), ((13, 2), (3, 7)), ((3, 9), (4, 2)):
        node = call("Resize", 19, random((1, 2, *source)), roi, None, [1, 2, *target], mode="cubic", **form)
        assert_same(node.run(), node.reference(), 1e-5)


@pytest.mark.parametrize("opset", [13, 19])
def test_sizes_of_a_length_that_is_not_declared(opset: int) -> None:
    loaded = session(parse("g (float[1, 1] x, int64[N] sizes) => (float[H, W] y) { y = Resize(x, , , sizes) }", opset))
    x = np.ones((1, 1), np.float32)
    assert loaded.run(None, {"x": x, "sizes": np.array([2, 3])})[0].tolist() == [[1] * 3] * 2
    with pytest.raises(Exception, match="rank"):
        loaded.run(None, {"x": x, "sizes": np.array([2, 3, 4])})


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample_of_many_points_and_channels(padding_mode: str, align_corners: int) -> None:
    x, grid = random((2, 35, 4, 5)), random((2, 3, 91, 2), scale=0.8)
    form = {"mode": "linear", "padding_mode": padding_mode, "align_corners": align_corners}
    (y,) = call("GridSample", 20, x, grid, **form).run(intra_op_num_threads=3)
    # The reference is slow, so it gets the channels and points at the ends of the kernel's parts.
    channels, columns = [0, 31, 32, 34], [0, 73, 74, 90]
    expected = call("GridSample", 20, x[:, channels], grid[:, :, columns], **form).reference()
    assert_same([y[:, channels][..., columns]], expected, 1e-5)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("old", "new"), [((1, 1), (3, 8)), ((5, 7), (13, 19)), ((4, 50), (5, 9)), ((2, 90), (7, 301))])
def test_linear_enlargement(old, new, transform):
    x = random((2, 3, *old))
    form = {"mode": "linear", "coordinate_transformation_mode": transform}
    x[1, 2, 0, 0], x[1, 1, -1, -1] = np.inf, np.nan
    (y,) = call("Resize", 19, x, None, None, [2, 3, *new], **form).run(intra_op_num_threads=3)
    # With the channels last, another loop does the same arithmetic.
    last = call("Resize", 19, x.transpose(0, 2, 3, 1), None, None, [2, *new, 3], **form)
    assert_same([y.transpose(0, 2, 3, 1)], last.run(), 1e-6)
    assert_same([y[:1, :1]], call("Resize", 19, x[:1, :1], None, None, [1, 1, *new], **form).reference(), 1e-4)
