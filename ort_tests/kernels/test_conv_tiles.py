"""The direct 2-D convolutions, and the reorders around them. Sums of small integers are exact in any order."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.sessions import run

THREADS = pytest.mark.parametrize("threads", [1, 3])


def integers(*shape):
    return np.rint(random(shape, scale=2))


def exact(x, w, bias, strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0)):
    groups, spans = x.shape[1] // w.shape[1], (np.array(w.shape[2:]) - 1) * dilations + 1
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    grouped = windows.reshape(len(x), groups, w.shape[1], *windows.shape[2:])
    with np.errstate(invalid="ignore"):
        sums = np.einsum("ngchwij,gmcij->ngmhw", grouped, w.reshape(groups, -1, *w.shape[1:]))
    return sums.reshape(len(x), len(w), *windows.shape[2:4]) + bias[:, None, None]


def conv(x, w, bias, after="y = Identity (c)", **form):
    attributes = "".join(f", {name} = {list(value)}" for name, value in form.items())
    text = f"""g (float[N, {x.shape[1]}, H, W] x) => (float[N, {len(w)}, ?, ?] y) {{
        c = Conv <group = {x.shape[1] // w.shape[1]}{attributes}> (x, w, bias) {after} }}"""
    return parse(text, w=w, bias=bias, zero=np.float32(0), six=np.float32(6))


def check(image, filters, form, **options):
    layer = integers(*image), integers(*filters), integers(filters[0])
    (y,) = run(conv(*layer, **form), {"x": layer[0]}, **options)
    np.testing.assert_array_equal(y, exact(*layer, **form), strict=True)


@THREADS
@pytest.mark.parametrize(
    ("image", "filters", "strides"),
    [
        ((1, 272, 7, 7), (80, 272), (1, 1)),
        ((2, 16, 67, 65), (24, 16), (1, 1)),
        ((1, 336, 21, 19), (16, 336), (1, 1)),
        ((3, 64, 1, 1), (144, 64), (1, 1)),
        ((2, 64, 9, 1), (96, 32), (1, 1)),
        ((2, 144, 13, 14), (80, 144), (2, 2)),
        ((1, 336, 45, 31), (16, 336), (1, 3)),
        ((1, 32, 5, 1), (16, 32), (2, 1)),
        ((0, 32, 5, 5), (16, 32), (2, 2)),
    ],
    ids=str,
)
def test_a_pointwise_conv(image, filters, strides, threads):
    check(image, (*filters, 1, 1), {"strides": strides}, intra_op_num_threads=threads)


@THREADS
@pytest.mark.parametrize(
    ("image", "filters", "form"),
    [
        ((1, 48, 14, 14), (80, 48, 3, 3), {"strides": (2, 2), "pads": (1, 1, 1, 1)}),
        ((2, 16, 25, 20), (64, 16, 5, 5), {"pads": (2, 2, 2, 2)}),
        ((2, 32, 9, 11), (128, 16, 2, 3), {"dilations": (2, 3), "pads": (0, 9, 4, 1)}),
        ((1, 16, 8, 8), (112, 16, 8, 8), {}),
        ((1, 16, 1, 65), (64, 16, 1, 64), {"pads": (0, 2, 0, 1)}),
        ((1, 32, 90, 1), (64, 32, 1, 2), {"pads": (0, 1, 0, 0)}),
        ((0, 16, 6, 6), (64, 16, 2, 2), {}),
    ],
    ids=str,
)
def test_a_conv_of_a_small_image(image, filters, form, threads):
    check(image, filters, form, intra_op_num_threads=threads)


WINDOWS = pytest.mark.parametrize(
    ("size", "kernel", "form"),
    [
        ((23, 37), (3, 3), {"strides": (2, 2), "pads": (1, 1, 1, 1)}),
        ((30, 29), (7, 7), {"strides": (2, 2), "pads": (3, 3, 3, 3)}),
        ((7, 7), (5, 5), {"pads": (2, 2, 2, 2)}),
        ((40, 331), (3, 3), {"pads": (1, 0, 0, 1)}),
        ((16, 20), (4, 4), {"strides": (4, 4)}),
        ((17, 19), (3, 4), {"strides": (2, 3), "dilations": (3, 2), "pads": (0, 9, 5, 1)}),
        ((9, 3), (2, 3), {}),
        ((1, 1), (3, 3), {"pads": (4, 1, 1, 4)}),
        ((6, 5), (1, 1), {}),
        ((20, 21), (5, 5), {"strides": (5, 5)}),
    ],
    ids=str,
)


@THREADS
@WINDOWS
@pytest.mark.parametrize("filters", [(16, 3), (24, 1), (112, 3)], ids=str)
def test_a_first_layer(filters, size, kernel, form, threads):
    check((2, filters[1], *size), (*filters, *kernel), form, intra_op_num_threads=threads)


@THREADS
@WINDOWS
@pytest.mark.parametrize(("channels", "filters"), [(19, 19), (2, 6)])
def test_a_depthwise_conv_outside_the_blocked_layout(channels, filters, size, kernel, form, threads):
    check((2, channels, *size), (filters, 1, *kernel), form, level="extended", intra_op_num_threads=threads)


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize(
    ("filters", "level"),
    [((16, 3), "all"), ((3, 1), "extended"), ((64, 16), "all")],
    ids=["first", "depthwise", "small"],
)
def test_a_value_that_is_not_finite_reaches_only_its_own_windows(filters, level, value):
    image, form = (2, max(filters[1], 3), 9, 11), {"pads": (1, 1, 1, 1)}
    layer = integers(*image), integers(*filters, 3, 3), integers(filters[0])
    layer[0][0, 1, 4, -1] = layer[0][0, 2, -1, 0] = value
    (y,) = run(conv(*layer, **form), {"x": layer[0]}, level=level)
    np.testing.assert_array_equal(y, exact(*layer, **form))


@pytest.mark.parametrize("pixels", [1, 7, 8, 15, 16, 17, 49, 1024])
@pytest.mark.parametrize("channels", [16, 48])
def test_the_reorders_keep_every_bit(channels, pixels):
    x = random((2, channels, 1, pixels))
    text = f"g (float{list(x.shape)} x) => (float{list(x.shape)} y) {{ y = MaxPool <kernel_shape = [1, 1]> (x) }}"
    np.testing.assert_array_equal(run(parse(text), {"x": x}, intra_op_num_threads=3)[0], x)


@pytest.mark.parametrize(
    "after",
    [
        "y = LeakyRelu <alpha = 0.3> (c)",
        "y = LeakyRelu <alpha = -2.0> (c)",
        "y = Clip (c, zero, six)",
        "y = Clip (c, six, zero)",
        "y = HardSigmoid <alpha = 0.25> (c)",
        "h = HardSigmoid <alpha = 0.25> (c) y = Mul (c, h)",
    ],
)
def test_an_epilogue_gives_the_values_of_its_operator(after):
    x = integers(1, 3, 5, 41)
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    model = conv(x, integers(32, 3, 1, 1), integers(32), after)
    np.testing.assert_array_equal(run(model, {"x": x})[0], run(model, {"x": x}, level="none")[0])
