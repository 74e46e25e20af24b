"""ORT's own operators on images, those of the blocked and the channels-last layouts among them."""

import numpy as np

from ..draft import Draft
from . import recipe
from .contrib_common import contrib, convolved, floats, layout, or_zero, perhaps, sigmoid, window, windows

_BLOCKED = "com.microsoft.nchwc"
_BLOCK = 16  # A multiple of every processor's block. What a blocked tensor means depends on the processor.


@contrib("FusedConv")
def fused_conv(n: Draft) -> None:
    sizes, geometry = window(n, n.integer(1, 3))
    group, channels, filters = n.maybe("group", 1, 2), n.integer(1, 3), n.integer(1, 3)
    x = floats(n, 0, n.size(most=2), group * channels, *sizes)
    weight = floats(n, 1, group * filters, channels, *geometry["kernel"])
    perhaps(n, "B", len(weight))
    perhaps(n, "Z", len(x), len(weight), *windows(x, **geometry).shape[2:-1])
    functions = {
        "Relu": (None, lambda y: np.maximum(y, 0)),
        "Tanh": (None, np.tanh),
        "Sigmoid": (None, sigmoid),
        "LeakyRelu": ([0.25], lambda y: np.maximum(y, y / 4)),
        "Clip": ([-1, 2], lambda y: y.clip(-1, 2)),
        "HardSigmoid": ([0.25, 0.5], lambda y: (y / 4 + 0.5).clip(0, 1)),
    }
    name = n.pick(*functions)
    n.set(activation=name, activation_params=functions[name][0])

    def reference(x, weight, bias, added):
        y = convolved(x, weight, group, geometry) + np.reshape(or_zero(bias), (-1, *[1] * len(sizes)))
        return functions[name][1](y + or_zero(added))

    n.expect(reference)
    n.within(magnitude=2)


@contrib("ConvTransposeWithDynamicPads")
def conv_transpose(n: Draft) -> None:
    rank, channels, filters = n.integer(1, 2), n.integer(1, 3), n.integer(1, 3)
    kernel, sizes = [n.integer(2, 3) for _ in range(rank)], [n.integer(2, 4) for _ in range(rank)]
    strides = n.maybe("strides", [1] * rank, [2] * rank)
    floats(n, "X", n.size(most=2), channels, *sizes)
    floats(n, "W", channels, filters, *kernel)
    n.input("Pads", [2 * rank], 0, 1)
    perhaps(n, "B", filters)

    def reference(x, weight, pads, bias):
        spans = [(size - 1) * stride + 1 for size, stride in zip(sizes, strides, strict=True)]
        spread = np.zeros((len(x), channels, *spans))
        spread[tuple(slice(None, None, step) for step in (1, 1, *strides))] = x
        ones, flipped = [1] * rank, np.flip(weight.swapaxes(0, 1), tuple(range(2, 2 + rank)))
        geometry = {"kernel": kernel, "strides": ones, "dilations": ones, "pads": np.array(kernel * 2) - 1 - pads}
        return convolved(spread, flipped, 1, geometry) + np.reshape(or_zero(bias), (-1, *ones))

    n.expect(reference)
    n.within(magnitude=2)


@contrib("NhwcMaxPool", "MaxpoolWithMask")
def max_pool(n: Draft) -> None:
    sizes, geometry = window(n, n.integer(1, 3))
    shape, last = (n.size(most=2), n.size(empty=False, most=33), *sizes), n.op == "NhwcMaxPool"
    x = n.give(0, layout(n.array(n.dtype(), shape, -100, 100), last))
    if not last:
        n.give("M", np.ones((*n.pick(shape[:2], (1, 1)), *sizes)))  # No document says what a zero does.
    lowest = np.iinfo(x.dtype).min if last else -np.inf
    n.expect(lambda x, *_: layout(np.nanmax(windows(layout(x, last, back=True), **geometry, fill=lowest), -1), last))


@contrib("GridSample")
def grid_sample(n: Draft) -> None:
    n.dtype("T1", "float32")
    x = floats(n, 0, *n.shape(4, 4, empty=False, most=200))
    floats(n, 1, len(x), n.size(most=5), n.size(most=5), 2)
    n.maybe("mode", "bilinear", "nearest", "bicubic")
    n.maybe("padding_mode", "zeros", "border", "reflection")
    n.maybe("align_corners", 0, 1)
    n.expect(None)
    n.within(magnitude=4)


@contrib("CropAndResize")
def crop_and_resize(n: Draft) -> None:
    x, count = floats(n, "X", *n.shape(4, 4, empty=False, most=200)), n.size(most=4)
    n.input("rois", (count, 4), -0.2, 1.2)
    n.input("batch_indices", [count], 0, len(x) - 1)
    n.input("crop_size", [2], 1, 4)
    n.spare("crop_size", reason="a crop may be of any size")
    n.maybe("mode", "bilinear", "nearest")
    n.maybe("extrapolation_value", 0.0, 7.0)
    n.expect(None)
    n.within(magnitude=4)


@recipe("Crop")
def crop(n: Draft) -> None:
    height, width = n.input(0, n.shape(4, 4)).shape[2:]
    left, top = n.integer(0, width), n.integer(0, height)
    rows, columns = n.integer(0, height - top), n.integer(0, width - left)
    if n.chance():
        n.set(border=[left, top, 0, 0], scale=[rows, columns])
    else:
        n.set(border=[left, top, width - left - columns, height - top - rows])
    n.expect(lambda x: x[:, :, top : top + rows, left : left + columns])
    n.exact()


@recipe("ImageScaler")
def image_scaler(n: Draft) -> None:
    channels = floats(n, 0, *n.shape(4, 4)).shape[1]
    bias = n.maybe("bias", [0], [index / 4 for index in range(channels)]) if channels else [0]
    if "bias" in n.attributes and len(bias) != channels:
        del n.attributes["bias"]
    scale = n.maybe("scale", 1.0, 0.5)
    n.expect(lambda x: scale * x + np.reshape(bias, (-1, 1, 1)))


@recipe("ReorderInput", "ReorderOutput", domain=_BLOCKED)
def reorder(n: Draft) -> None:
    channels, last = 4 * n.integer(1, 9), n.maybe("channels_last", 0, 1)
    batch, height, width = n.shape(3, 3, most=100)
    if n.op == "ReorderInput":
        n.input(0, (batch, height, width, channels) if last else (batch, channels, height, width))
    else:
        n.set(channels=(channels := _BLOCK * n.integer(1, 2)) - n.integer(0, 7))
        n.input(0, (batch, channels, height, width))
    n.expect(None)
    n.exact()


@recipe("Conv", domain=_BLOCKED)
def blocked_conv(n: Draft) -> None:
    sizes, geometry = window(n, 2)
    filters = 2 * _BLOCK
    group, channels = n.pick((1, 3), (1, _BLOCK), (2, _BLOCK), (filters, 1))
    n.set(group=group, activation=n.pick(None, "Relu"))
    x = floats(n, "X", n.size(most=2), group * channels, *sizes)
    floats(n, "W", filters, channels, *geometry["kernel"])
    perhaps(n, "B", filters)
    perhaps(n, "Sum", len(x), filters, *windows(x, **geometry).shape[2:-1])
    n.expect(None)
    n.within(magnitude=8)


@recipe("ConcatChannels", domain=_BLOCKED)
def blocked_concat(n: Draft) -> None:
    batch, height, width = n.shape(3, 3, most=100)
    widths = [_BLOCK * n.integer(1, 2) for _ in range(n.integer(1, 3))]
    for index, channels in enumerate(widths):
        n.input(index, (batch, channels, height, width))
    n.set(channels=[channels - n.integer(0, 7) for channels in widths])
    n.expect(None)
    n.exact()


@recipe("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Upsample", "ScaleChannels", domain=_BLOCKED)
def blocked_others(n: Draft) -> None:
    x = floats(n, 0, n.size(most=2), _BLOCK * n.integer(1, 2), *window(n, 2)[0])
    if n.op == "ScaleChannels":
        floats(n, 1, *x.shape[:2], 1, 1)
    if not n.attributes.get("ceil_mode"):  # The optimizer does not combine the two.
        n.maybe("count_include_pad", 0, 1)
    n.set(scales=[1, 1, n.integer(1, 3), n.integer(1, 3)])
    if n.maybe("mode", "nearest", "linear") == "linear":
        n.maybe("coordinate_transformation_mode", "asymmetric", "align_corners", "half_pixel")
    n.expect(None)
    n.within(magnitude=1)


@recipe("MaxPool", "AveragePool", "GlobalAveragePool", domain="com.ms.internal.nhwc")
@contrib("NhwcFusedConv")
def float16_on_arm(n: Draft) -> None:
    sizes, geometry = window(n, 2)
    n.dtype(0, "float16")
    channels = floats(n, 0, n.integer(1, 2), *sizes, n.size(empty=False, most=17)).shape[-1]
    if n.op == "NhwcFusedConv":
        floats(n, "W", 3, channels, *geometry["kernel"], limit=0.25)
        perhaps(n, "B", 3)
    n.outputs = [True]
    n.expect(None)
    n.within(magnitude=8)
