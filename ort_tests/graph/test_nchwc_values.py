"""The blocked layout changes no value: not of a large sum, of an infinity, or of arithmetic that it takes over."""

from typing import Any

import numpy as np
import onnx
import pytest

from ortpatch.catalog.fusions.sketch import Sketch, draw
from support.cpu import IS_ARM
from support.graphs import Array, nodes, op_counts, parse, random
from support.opsets import NEWEST
from support.sessions import assert_valid, optimize, run

blocked = pytest.mark.skipif(IS_ARM, reason="only x86 has the NCHWc layout")


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("form", ["GlobalAveragePool", "AveragePool"])
@pytest.mark.parametrize("shape", [(1, 2, 700, 701), (2, 20, 33, 47), (1, 2, 1, 257)], ids=str)
def test_the_mean_of_a_large_flat_image(shape: tuple[int, ...], form: str, level: str) -> None:
    image = 0.7 + random(shape, scale=1e-3) + np.arange(shape[1], dtype=np.float32).reshape(-1, 1, 1)
    g = Sketch(17)
    copy = g("Conv", g.input(*shape, values=image), np.eye(shape[1], dtype=np.float32)[:, :, None, None])
    example = g.finish(g(form, copy, kernel_shape=shape[2:] if form == "AveragePool" else None))
    (mean,) = run(example.model, example.feeds, level=level, intra_op_num_threads=3)
    np.testing.assert_allclose(mean, image.mean((2, 3), np.float64, keepdims=True), rtol=1e-5)


def test_the_mean_of_a_large_image_keeps_an_infinity() -> None:
    image = random((1, 4, 40, 41))
    image[0, 0, 39, 40], image[0, 1, 0, 0], image[0, 2, 20, 0] = np.inf, -np.inf, np.nan
    example = draw(lambda g: g("GlobalAveragePool", g.conv(g.input(*image.shape, values=image), 4, 4, 1, 4)), 17)
    assert_valid(example.model, example.feeds, tolerance=1e-5)


@pytest.mark.parametrize("bias", ["b", '""'], ids=["bias", "no-bias"])
@pytest.mark.parametrize("channels", [16, 20])
def test_a_fused_conv_adds_its_summand(channels: int, bias: str) -> None:
    image = f"float[1, {channels}, 3, 5]"
    text = f"""g (float[1, 16, 3, 5] x, {image} z) => ({image} y) {{
        y = com.microsoft.FusedConv <activation = "Relu"> (x, w, {bias}, z)
    }}"""
    model = parse(text, w=random((channels, 16, 1, 1)), b=random(channels))
    assert_valid(model, {"x": random((1, 16, 3, 5)), "z": random((1, channels, 3, 5))}, tolerance=1e-4)


def subnormal_conv(other: float) -> tuple[onnx.ModelProto, Array, Array]:
    """Channel 1 is read, and channel 2 written, with subnormal weights alone."""
    w, bias = np.full((16, 16, 1, 1), other, np.float32), np.full(16, other, np.float32)
    w[:, 1], w[2], bias[2] = -1e-40, 1e-41, 1e-42
    text = "g (float[1, 16, 3, 3] x) => (float[1, 16, 3, 3] y) { y = Conv (x, w, bias) }"
    return parse(text, w=w, bias=bias), w[:, :, 0, 0].astype(np.float64), bias


@blocked
def test_a_blocked_conv_has_no_subnormal_weights() -> None:
    model, w, bias = subnormal_conv(0.5)
    x = random((1, 16, 3, 3))
    x[0, 1, 0, 0] = np.inf
    for tensor in optimize(model).graph.initializer:
        values = np.abs(onnx.numpy_helper.to_array(tensor))
        assert not ((values > 0) & (values < np.finfo(np.float32).tiny)).any()
    expected = np.einsum("mc,nchw->nmhw", w, x) + bias[:, None, None]
    np.testing.assert_allclose(run(model, {"x": x})[0], expected, rtol=1e-5, atol=1e-5)


def test_subnormal_weights_stay_where_all_are_tiny() -> None:
    model, w, bias = subnormal_conv(1e-37)
    x = np.full((1, 16, 3, 3), 1e30, np.float32)
    expected = np.einsum("mc,nchw->nmhw", w, x) + bias[:, None, None]
    np.testing.assert_allclose(run(model, {"x": x})[0], expected, rtol=1e-5)


def with_infinities(*shape: int) -> Array:
    """In pixels so far apart that no window holds two."""
    values = random(shape)
    values[0, 0, 0, 0], values[-1, -1, -1, -1] = np.inf, -np.inf
    return values


@blocked
@pytest.mark.parametrize("between", ["nothing", "depthwise", "pool", "residual", "late residual", "scale"])
@pytest.mark.parametrize(("inputs", "channels"), [(1, 3), (3, 20), (16, 9), (20, 36)])
def test_an_infinity_does_not_spoil_the_padding_channels(inputs: int, channels: int, between: str) -> None:
    def drawing(g: Sketch) -> str:
        image = g.input(2, inputs, 8, 9, values=with_infinities(2, inputs, 8, 9))
        x = g.conv(image, inputs, channels)
        if between == "residual":
            x = g("Add", x, g.conv(g.input(2, 3, 8, 9), 3, channels))
        x = g("Tanh", x)
        if between == "depthwise":
            x = g.conv(x, channels, channels, group=channels)
        elif between == "pool":
            x = g("AveragePool", x, kernel_shape=[2, 2])
        elif between == "late residual":
            x = g("Add", g.conv(x, channels, channels, kernel=1), g("Sigmoid", g.conv(image, inputs, channels)))
        elif between == "scale":
            x = g("Mul", x, g.weight(channels, 1, 1))
        return g.conv(x, channels, 5, kernel=1)

    example = draw(drawing, 17)
    assert np.isfinite(run(example.model, example.feeds, level="none")[0]).all()
    assert_valid(example.model, example.feeds, tolerance=1e-4, disabled=["MulConvFusion"])


@blocked
def test_an_infinity_stays_one_through_two_convolutions() -> None:
    def drawing(g: Sketch) -> str:
        x = g("Conv", g.input(1, 1, 4, 4, values=with_infinities(1, 1, 4, 4)), np.ones((20, 1, 1, 1), np.float32))
        return g("Conv", x, np.ones((2, 20, 1, 1), np.float32))

    example = draw(drawing, 17)
    assert_valid(example.model, example.feeds, tolerance=1e-5)


def after_activation(
    op_type: str, constant: Array, channels: int, swapped: bool = False, **form: Any
) -> onnx.ModelProto:
    def drawing(g: Sketch) -> list[str]:
        x = g("Tanh", g.conv(g.input("batch", 3, 5, 7), 3, channels))
        y = g(op_type, constant, x) if swapped else g(op_type, x, constant)
        return [g.conv(y, channels, 16, kernel=1)] if form.get("convolved", True) else [y, x]

    example = draw(drawing, form.get("opset", NEWEST))
    return assert_valid(example.model, example.feeds, tolerance=1e-4, disabled=["MulConvFusion"])


@blocked
@pytest.mark.parametrize("opset", [12, NEWEST])
@pytest.mark.parametrize("shape", [(16, 1, 1), (1, 20, 1, 1), (3, 1, 1), (1, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("form", ["x Mul", "Mul x", "x Add", "Add x", "x Sub", "Sub x", "x Div"])
def test_a_constant_for_each_channel_stays_blocked(form: str, shape: tuple[int, ...], opset: int) -> None:
    op_type, constant = form.replace("x", "").strip(), 1.5 + random(shape, scale=0.3)
    optimized = after_activation(
        op_type, constant, constant.size if constant.size > 1 else 24, form[0] != "x", opset=opset
    )
    assert op_counts(optimized) == {"Conv": 3, "ReorderOutput": 1}


@blocked
def test_a_layer_scale_takes_over_the_residual_add() -> None:
    def drawing(g: Sketch) -> str:
        skip = g.conv(g.input(1, 3, 5, 7), 3, 24)
        return g("Relu", g("Add", skip, g("Mul", g("Tanh", g.conv(skip, 24, 24)), g.weight(24, 1, 1))))

    example = draw(drawing, NEWEST)
    assert op_counts(assert_valid(example.model, example.feeds, tolerance=1e-4)) == {"Conv": 3, "ReorderOutput": 1}


@blocked
@pytest.mark.parametrize("shape", [(7,), (5, 1), (7, 1, 7), (2, 7, 1, 1), (2, 1, 1, 1), (1, 1, 7, 1, 1)], ids=str)
def test_a_constant_along_another_axis_is_left_alone(shape: tuple[int, ...]) -> None:
    assert nodes(after_activation("Mul", random(shape), 7, convolved=False), "Mul")


@blocked
@pytest.mark.parametrize("value", [0.0, np.inf, np.nan, 1e-42, 3e38])
@pytest.mark.parametrize("op_type", ["Mul", "Div", "Add"])
def test_an_extreme_constant_in_one_channel(op_type: str, value: float) -> None:
    constant = np.full((5, 1, 1), 2, np.float32)
    constant[3] = value
    after_activation(op_type, constant, 5, convolved=False)
    after_activation(op_type, constant, 5, swapped=True, convolved=False)


@blocked
def test_a_constant_after_a_pool_that_leaves_no_pixel() -> None:
    example = draw(lambda g: g("Mul", g("MaxPool", g.input(1, 16, 1, 4), kernel_shape=[2, 2]), g.weight(16, 1, 1)), 17)
    assert_valid(example.model, example.feeds)


@blocked
@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_dilated_window_that_holds_only_padding(size: int, count_include_pad: int) -> None:
    form = {"kernel_shape": [2, 2], "dilations": [3, 3], "pads": [1] * 4, "count_include_pad": count_include_pad}
    example = draw(lambda g: g("AveragePool", g.input(1, 16, size + 1, size + 1), **form), 19)
    optimized = assert_valid(example.model, example.feeds, tolerance=1e-5)
    assert size == 1 or nodes(optimized, "ReorderOutput")


@blocked
@pytest.mark.parametrize("scales", [(1, 1), (1, 2), (2, 1), (2, 2)], ids=str)
@pytest.mark.parametrize("mode", ["asymmetric", "half_pixel"])
def test_a_linear_resize_spreads_an_infinity_no_further(mode: str, scales: tuple[int, int]) -> None:
    def drawing(g: Sketch) -> str:
        image = random((1, 3, 5, 6))
        image[0, 0, 2, 3] = np.inf
        x = g.conv(g.input(*image.shape, values=image), 3, 16, kernel=1)
        return g(
            "Resize", x, "", np.array([1, 1, *scales], np.float32), mode="linear", coordinate_transformation_mode=mode
        )

    example = draw(drawing, 17)
    assert_valid(example.model, example.feeds, tolerance=1e-5)
