"""The normalizations on inputs far from zero, at the ends of their range, and with parameters that broadcast."""

from typing import Any

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support.graphs import Array, parse, random
from support.operators import call
from support.sessions import assert_same, session

TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-9}
MICROSOFT: dict[str, Any] = {"domain": "com.microsoft"}


def normalized(x: Array, axes: Any = -1, epsilon: float = 1e-5) -> Array:
    deviation = x.astype(np.float64) - x.astype(np.float64).mean(axes, keepdims=True)
    return np.asarray(deviation / np.sqrt(np.square(deviation).mean(axes, keepdims=True) + np.float32(epsilon)))


def far_from_zero(shape: tuple[int, ...], dtype: str) -> Array:
    return (random(shape, "float64", 2) + {"float16": 1000, "float32": 1e5, "float64": 1e6}[dtype]).astype(dtype)


@pytest.mark.parametrize("width", [3, 16, 771])
@pytest.mark.parametrize(
    ("op_type", "dtype"),
    [
        *(("LayerNormalization", dtype) for dtype in TOLERANCES),
        ("SkipLayerNormalization", "float16"),
        ("SkipLayerNormalization", "float32"),
        ("InstanceNormalization", "float32"),
        ("EmbedLayerNormalization", "float32"),
    ],
)
def test_a_large_mean(op_type: str, dtype: str, width: int) -> None:
    x = far_from_zero((1, 2, width), dtype)
    ones, zeros = np.ones(width, dtype), np.zeros_like(x)
    node = {
        "LayerNormalization": call(op_type, 17, x, ones),
        "SkipLayerNormalization": call(op_type, 17, x, zeros, ones, epsilon=1e-5, **MICROSOFT),
        "InstanceNormalization": call(op_type, 17, x, ones[:2], 0 * ones[:2]),
        "EmbedLayerNormalization": call(
            op_type,
            17,
            np.int32([[0, 1]]),
            None,
            x[0],
            zeros[0],
            None,
            ones,
            0 * ones,
            outputs=2,
            epsilon=1e-5,
            **MICROSOFT,
        ),
    }[op_type]
    assert_same(node.run()[:1], [normalized(x).astype(dtype)], TOLERANCES[dtype])


@pytest.mark.parametrize("width", [3, 16, 771])
def test_a_large_mean_in_mean_variance_normalization(width: int) -> None:
    x = far_from_zero((1, 2, width), "float32")
    expected = normalized(x, epsilon=0).astype("float32")
    assert_same(call("MeanVarianceNormalization", 17, x, axes=[2]).run(), [expected], TOLERANCES["float32"])


@pytest.mark.parametrize("width", [2, 8, 19, 771])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_large_mean_in_quantized_embeddings(dtype: str, width: int) -> None:
    """The scales are powers of two, so that a float holds each sum of two embeddings exactly."""
    words, gamma, beta = np.random.default_rng(0).integers(0, 100, (3, 4, width)).astype(dtype)
    tables = words, np.full_like(words, 103), None, gamma[0], beta[0]
    scales = [scale and np.float32(scale) for scale in (2**-7, 2**10, None, 2**-6, 2**-5)]
    zeros = [zero and np.array(zero, dtype) for zero in (2, 3, None, 50, 60)]
    inputs = np.int32([[0, 1, 2, 3]]), None, *tables, None, *scales, *zeros
    actual = call("QEmbedLayerNormalization", 17, *inputs, outputs=2, epsilon=1e-5, **MICROSOFT).run()[0]
    expected = normalized(words / 2**7) * (gamma[0] - 50.0) / 2**6 + (beta[0] - 60.0) / 2**5
    assert_same([actual], [expected[None].astype("float32")], TOLERANCES["float32"])


def test_the_statistics_of_float16_are_floats() -> None:
    x = far_from_zero((2, 7), "float16")
    wide = x.astype(np.float64)
    expected = [wide.mean(1, keepdims=True), 1 / np.sqrt(wide.var(1, keepdims=True) + 1e-5)]
    actual = call("LayerNormalization", 17, x, np.ones(7, "float16"), outputs=3).run(level="none")
    assert_same(actual[1:], [each.astype("float32") for each in expected], 1e-6)


@pytest.mark.parametrize("constants", [(), (1, 2)])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("axis", "gain_shape", "bias_shape"),
    [
        (1, (3, 1, 1), (3, 1, 1)),
        (1, (4,), (2, 1, 4, 1)),
        (-1, (4, 1), ()),
        (2, (3, 4, 4), (2, 1, 1, 4)),
        (0, (1,), (4,)),
    ],
)
def test_gain_and_bias_broadcast(axis: int, gain_shape: Any, bias_shape: Any, dtype: str, constants: Any) -> None:
    x, gain, bias = random((2, 3, 4, 4), dtype), random(gain_shape, dtype, seed=1), random(bias_shape, dtype, seed=2)
    expected = normalized(x, tuple(range(axis % 4, 4))) * gain + bias
    node = call("LayerNormalization", 17, x, gain, bias, axis=axis, constants=constants)
    assert_same(node.run(level="none"), [expected.astype(dtype)], TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("width", [0, 1])
def test_a_row_of_one_value_or_none(width: int, dtype: str) -> None:
    x, bias = random((3, width), dtype), np.full(width, 2, dtype)
    node = call("LayerNormalization", 17, x, bias, bias, constants=[1, 2])
    assert_same(node.run(level="none"), [np.full_like(x, 2)])


def test_a_float16_bias_of_the_wrong_size_is_refused() -> None:
    x = random((2, 8), "float16")
    with pytest.raises(Exception, match=r"bias\.shape"):
        call("LayerNormalization", 17, x, x[0], x[0, :3], constants=[1, 2]).run(level="none")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_statistics_of_skip_layer_norm(dtype: str) -> None:
    x, skip = random((2, 3, 20), dtype), random((3, 20), dtype, seed=1)
    total = x.astype("float32") + skip
    expected = [total.mean(2, keepdims=True), 1 / total.std(2, keepdims=True)]
    actual = call("SkipLayerNormalization", 17, x, skip, x[0, 0], outputs=3, **MICROSOFT).run(level="none")
    assert_same(actual[1:], expected, 1e-5)


@pytest.mark.parametrize("short", [1, 2, 3, 4])
def test_skip_layer_norm_refuses_a_short_constant(short: int) -> None:
    x = random((1, 2, 8), "float16")
    inputs = [x, x, x[0, 0], x[0, 0], x[0, 0]]
    inputs[short] = inputs[short][..., :3]
    with pytest.raises(Exception, match=r"do not repeat|does not match|same as input"):
        call("SkipLayerNormalization", 17, *inputs, constants=[short], **MICROSOFT).run(level="none")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 5, 7)])
def test_group_normalization(shape: tuple[int, ...], dtype: str) -> None:
    x, gain, bias = far_from_zero(shape, dtype), random(6, dtype), random(6, dtype, seed=1)
    expected = normalized(x.reshape(2, 2, -1)).reshape(2, 6, -1) * gain[:, None] + bias[:, None]
    node = call("GroupNormalization", 21, x, gain, bias, num_groups=2)
    assert_same(node.run(), [expected.reshape(shape).astype(dtype)], TOLERANCES[dtype])


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lp_normalization_at_any_scale(dtype: str, p: int) -> None:
    info, direction = np.finfo(dtype), np.array([[0.5], [-1], [0.75]])
    x = direction * [float(info.max), float(info.max) ** 0.6, 1, float(info.tiny) ** 0.6, float(info.tiny) * 4, 0]
    expected = direction / np.linalg.norm(direction[:, 0], p) * [1, 1, 1, 1, 1, 0]
    assert_same(call("LpNormalization", 21, x.astype(dtype), axis=0, p=p).run(), [expected.astype(dtype)], 1e-6)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("width", [2, 3, 4, 13, 70])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lp_normalization_of_rows(dtype: str, width: int, p: int) -> None:
    info, direction = np.finfo(dtype), np.linspace(0.25, 1, width) * (-1) ** np.arange(width)
    x = np.outer([float(info.max), 1, float(info.tiny) * 8, 0], direction)
    expected = np.outer([1, 1, 1, 0], direction / np.linalg.norm(direction, p))
    assert_same(call("LpNormalization", 21, x.astype(dtype), p=p).run(), [expected.astype(dtype)], 1e-6)


@pytest.mark.parametrize("size", [1, 3, 4, 2**31 - 1])
@pytest.mark.parametrize("shape", [(2, 7), (2, 7, 3, 2), (1, 7, 2, 1, 5), (2, 7, 0)])
def test_lrn(shape: tuple[int, ...], size: int) -> None:
    x = random(shape)
    x[:, 1] *= 1e5
    squares = np.square(x.astype(np.float64))
    sums = np.stack([squares[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1].sum(1) for c in range(7)], 1)
    expected = x / (1 + 2 / size * sums) ** 0.75
    assert_same(call("LRN", 13, x, size=size, alpha=2.0).run(), [expected.astype("float32")], 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_statistics_before_opset_17(dtype: str) -> None:
    x = far_from_zero((2, 7), dtype)
    y, mean = call("LayerNormalization", 15, x, np.ones(7, dtype), outputs=2).run(level="none")
    assert_same([y], [normalized(x).astype(dtype)], TOLERANCES[dtype])
    assert_same([mean], [x.mean(1, np.float64, keepdims=True).astype("float32")], 1e-6)


@pytest.mark.parametrize("constants", [(), (1,)], ids=["fed", "constant"])
@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_bfloat16_before_cast_has_it(op_type: str, constants: tuple[int, ...]) -> None:
    x, gain = random((3, 37)).astype(bfloat16), random(37, seed=1).astype(bfloat16)
    y, statistic = call(op_type, 12, x.astype(np.float32), gain.astype(np.float32), outputs=2).run()
    assert_same(call(op_type, 12, x, gain, outputs=2, constants=constants).run(), [y.astype(bfloat16), statistic])


def test_the_statistics_over_all_axes_keep_their_rank() -> None:
    """A scale of another type makes the node run by its function body."""
    x, scale = np.array([[1, 2], [3, 6]], np.float32), np.ones((2, 2), np.float16)
    _, mean, inverse = call("LayerNormalization", 14, x, scale, outputs=3, axis=0).run()
    assert mean.tolist() == [[3]]
    assert inverse.shape == (1, 1)


@pytest.mark.parametrize("opset", [14, 15])
@pytest.mark.parametrize("given", [False, True], ids=["constant", "given"])
def test_training_leaves_its_statistics_alone(given: bool, opset: int) -> None:
    text = f"""g (float[2, 2] x {", float[2] mean" * given}) => (float[2] first, float[2] second) {{
        a, b, c = BatchNormalization <training_mode = 1> (x, one, one, mean, one)
        d, e, f = BatchNormalization <training_mode = 1> (x, one, one, mean, one)
        first = Abs(b) second = Abs(e) }}"""
    mean = {"mean": np.ones(2, np.float32)}
    loaded = session(parse(text, opset, one=np.ones(2, np.float32), **({} if given else mean)))
    for _ in range(2):
        outputs = loaded.run(None, {"x": np.array([[2, 3], [4, 5]], np.float32), **(mean if given else {})})
        np.testing.assert_allclose(outputs, [[1.2, 1.3]] * 2, rtol=1e-6)
    assert mean["mean"].tolist() == [1, 1]


@pytest.mark.parametrize("width", range(2, 10))
def test_short_rows_far_from_zero(width: int) -> None:
    x, scale = random((1, 9, width)) + 4096, random(width)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5) * scale
    with_skip = call("SkipLayerNormalization", 17, x, np.zeros_like(x), scale, epsilon=1e-5, **MICROSOFT)
    for node in call("LayerNormalization", 17, x, scale), with_skip:
        np.testing.assert_allclose(node.run()[0], expected, atol=1e-5)
