"""3 x 3 convolutions by Winograd's algorithm, against sums of doubles."""

import numpy as np
import pytest

from support.cpu import quick_gelu_kernels
from support.graphs import parse, random
from support.sessions import run

DIRECT = {"config": {"mlas.disable_winograd": "1"}}
HAS_KERNELS = pytest.mark.skipif(quick_gelu_kernels() == ["portable"], reason="It needs AVX2 or NEON.")


def conv(x, w, pads=(1, 1, 1, 1), after="y = Identity (c)", is_static=True):
    image = ", ".join(map(str, x.shape[2:])) if is_static else "H, W"
    text = f"""g (float[N, {x.shape[1]}, {image}] x) => (float[N, {len(w)}, P, Q] y) {{
        c = Conv <pads = {list(pads)}> (x, w, bias) {after} }}"""
    return parse(text, w=w, bias=random(len(w)), other=w[::-1])


def exact(x, w, pads=(1, 1, 1, 1)):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,mcij->nmhw", windows, w.astype(np.float64)) + random(len(w))[:, None, None]


def assert_within_the_bound(actual, expected, x, w):
    bound = 1e-6 * np.abs(x).max(initial=0) * np.abs(w).sum((1, 2, 3))
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= bound[:, None, None]).all()


@pytest.mark.parametrize("is_static", [True, False], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("image", "filters", "pads"),
    [
        ((1, 32, 16, 16), 32, (1, 1, 1, 1)),
        ((3, 20, 13, 27), 21, (0, 2, 1, 0)),
        ((2, 64, 7, 7), 72, (1, 1, 1, 1)),
        ((1, 32, 3, 90), 16, (5, 4, 0, 7)),
        ((1, 32, 1, 1), 32, (1, 1, 1, 1)),
        ((0, 32, 16, 16), 32, (1, 1, 1, 1)),
        pytest.param((1, 272, 8, 9), 256, (1, 1, 1, 1), marks=pytest.mark.native),
    ],
    ids=str,
)
def test_the_error_is_within_the_bound(image, filters, pads, is_static):
    for x, w in (
        (random(image), random((filters, image[1], 3, 3))),
        (random(image) + 100, np.abs(random((filters, image[1], 3, 3)))),
        (np.sign(random(image)), np.sign(random((filters, image[1], 3, 3)))),
    ):
        (y,) = run(conv(x, w, pads, is_static=is_static), {"x": x})
        assert_within_the_bound(y, exact(x, w, pads), x, w)


@pytest.mark.native
@pytest.mark.parametrize("image", [(1, 144, 7, 7), (1, 96, 14, 14), (3, 96, 14, 14)], ids=str)
def test_a_wide_layer_of_a_known_batch(image):
    x, w = random(image), random((144, image[1], 3, 3))
    model = conv(x, w)
    for value in model.graph.input[0], model.graph.output[0]:
        value.type.tensor_type.shape.dim[0].dim_value = len(x)
    assert_within_the_bound(run(model, {"x": x})[0], exact(x, w), x, w)


@pytest.mark.native
@pytest.mark.parametrize("is_static", [True, False], ids=["static", "dynamic"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_wide_layer_of_any_batch(batch, is_static):
    x, w = random((batch, 144, 7, 7)), random((144, 144, 3, 3))
    assert_within_the_bound(run(conv(x, w, is_static=is_static), {"x": x})[0], exact(x, w), x, w)


@pytest.mark.parametrize(
    ("op_type", "function"),
    [("Relu", lambda y: np.maximum(y, 0)), ("Tanh", np.tanh), ("LeakyRelu", lambda y: np.maximum(y, y / 100))],
)
def test_the_residual_comes_before_the_activation(op_type, function):
    x, w = random((2, 24, 14, 11)), random((40, 24, 3, 3), scale=0.1)
    after = f"d = Conv <pads = [1, 1, 1, 1]> (x, other, bias)  sum = Add (c, d)  y = {op_type} (sum)"
    (y,) = run(conv(x, w, after=after), {"x": x})
    assert_within_the_bound(y, function(exact(x, w) + exact(x, w[::-1])), x, np.abs(w) + np.abs(w[::-1]))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38, 2.0**40])
def test_a_huge_value_reaches_only_its_own_windows(value):
    x, w = random((1, 32, 16, 16)), random((32, 32, 3, 3))
    x[0, 31, 7, 9] = value
    np.testing.assert_array_equal(run(conv(x, w), {"x": x}), run(conv(x, w), {"x": x}, **DIRECT))


def test_a_filter_with_an_infinity_is_applied_directly():
    x, w = random((1, 32, 16, 16)), random((32, 32, 3, 3))
    w[5, 6, 1, 1] = np.inf
    np.testing.assert_array_equal(run(conv(x, w), {"x": x}), run(conv(x, w), {"x": x}, **DIRECT))


def test_neither_threads_nor_the_batch_change_a_result():
    x, w = random((5, 32, 18, 21)), random((80, 32, 3, 3))
    alone = [run(conv(x, w), {"x": image[None]})[0][0] for image in x]
    for threads in 2, 3, 7:
        np.testing.assert_array_equal(run(conv(x, w), {"x": x}, intra_op_num_threads=threads)[0], alone)
        np.testing.assert_array_equal(run(conv(x, w), {"x": x[:1]}, intra_op_num_threads=threads)[0], alone[:1])


@HAS_KERNELS
def test_the_option_turns_it_off():
    # A direct convolution of small integers is exact, and the transforms are not.
    x, w = np.rint(random((1, 32, 16, 16), scale=9)), np.rint(random((32, 32, 3, 3), scale=9))
    model = parse("g (float[1, 32, 16, 16] x) => (float[1, 32, 14, 14] y) { y = Conv (x, w) }", w=w)
    (direct,), (transformed,) = run(model, {"x": x}, **DIRECT), run(model, {"x": x})
    assert (direct == np.rint(direct)).all() and (transformed != direct).any()
    np.testing.assert_array_equal(np.rint(transformed), direct)
    with pytest.raises(Exception, match=r"mlas\.disable_winograd must be 0 or 1"):
        run(model, {"x": x}, config={"mlas.disable_winograd": "yes"}, log_severity_level=4)
