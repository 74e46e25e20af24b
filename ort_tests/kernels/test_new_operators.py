"""Expm1, Log1p, CumProd and DeformConv, and the new operators that run by their function bodies."""

import itertools
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.graphs import Array, random
from support.operators import call
from support.sessions import assert_same, run


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op_type", ["Expm1", "Log1p"])
def test_expm1_and_log1p(op_type: str, dtype: str) -> None:
    special = [0.0, -0.0, -1, -2, np.inf, -np.inf, np.nan, 1000, np.finfo(dtype).tiny, -np.finfo(dtype).eps / 8]
    x = np.concatenate([special, random(20_001), random(100, scale=1e-4)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, op_type.lower())(x.astype(np.float64)).astype(dtype)
    [y] = call(op_type, 29, x).run(intra_op_num_threads=3)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, rtol=4 * np.finfo(dtype).eps, atol=0)
    assert np.signbit(y[:2]).tolist() == [False, True]


def cumprod(x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    lines = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        lines = np.concatenate([np.ones_like(lines[:1]), lines[:-1]])
    return np.moveaxis(np.cumprod(lines, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((3, 5, 2), -2), ((2, 0, 3), 1), ((5, 9, 4001), 1)])
def test_cumprod(shape: tuple[int, ...], axis: int, dtype: str) -> None:
    x = random(shape, dtype)
    for exclusive, reverse in itertools.product((0, 1), repeat=2):
        given = np.array(axis, np.int32 if reverse else np.int64)
        actual = call("CumProd", 26, x, given, exclusive=exclusive, reverse=reverse).run(intra_op_num_threads=3)
        assert_same(actual, [cumprod(x, axis, exclusive, reverse)])


def test_an_exclusive_cumprod_does_not_divide() -> None:
    x = np.array([2, 0, np.inf, 3], np.float16)
    assert_same(call("CumProd", 26, x, 0, exclusive=1).run(), [np.array([1, 2, 0, np.nan], np.float16)])


@pytest.mark.parametrize(
    ("axis", "attributes", "message"),
    [(2, {}, "out of range"), (-3, {}, "out of range"), ([0, 1], {}, "scalar"), (0, {"reverse": 2}, "reverse")],
)
def test_cumprod_refuses(axis: Any, attributes: dict[str, int], message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("CumProd", 26, random((2, 3)), axis, **attributes).run()


def deform_conv(x: Array, w: Array, offset: Array, bias: Any, mask: Any, **attributes: Any) -> Array:
    """For any rank: linear interpolation weighs each input position by a tent function of its distance."""
    rank, groups, offset_groups = x.ndim - 2, attributes.get("group", 1), attributes.get("offset_group", 1)
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads, (batch, channels), size = attributes.get("pads", [0] * rank), x.shape[:2], offset.shape[2:]
    offset = offset.astype(np.float64).reshape(batch, offset_groups, -1, rank, np.prod(size))
    elements, positions = (np.indices(shape).reshape(rank, -1) for shape in (w.shape[2:], size))
    weights = 1.0 if mask is None else mask.reshape(batch, offset_groups, -1, np.prod(size), 1)
    for axis, source in enumerate(np.indices(x.shape[2:]).reshape(rank, -1)):
        start = positions[axis] * strides[axis] - pads[axis] + elements[axis, :, None] * dilations[axis]
        weights = weights * np.maximum(0, 1 - abs((start + offset[:, :, :, axis])[..., None] - source))
    samples = np.einsum("ngkps,ngcs->ngckp", weights, x.reshape(batch, offset_groups, channels // offset_groups, -1))
    y = w.reshape(groups, len(w) // groups, -1) @ samples.reshape(batch, groups, -1, np.prod(size))
    y = y.reshape(batch, len(w), -1) + (0 if bias is None else bias[:, None])
    return y.reshape(batch, len(w), *size).astype(x.dtype)


# The shapes of X and W, the output's spatial shape, and the attributes.
DEFORMS = {
    "plain": ((1, 2, 4, 5), (3, 2, 2, 3), (3, 3), {}),
    "groups": ((2, 6, 4, 4), (4, 3, 2, 2), (3, 3), {"group": 2, "offset_group": 3}),
    "strided": ((1, 2, 7, 6), (2, 2, 2, 2), (4, 3), {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 2]}),
    "tiles": ((2, 4, 19, 17), (8, 4, 3, 3), (19, 17), {"pads": [1] * 4, "kernel_shape": [3, 3]}),
    "line": ((2, 2, 9), (3, 2, 3), (8,), {"pads": [1, 0]}),
    "volume": ((1, 2, 3, 4, 3), (2, 2, 2, 2, 1), (2, 3, 3), {"offset_group": 2}),
}


def deform_inputs(name: str, dtype: str = "float32") -> list[Any]:
    x, w, size, attributes = DEFORMS[name]
    samples = attributes.get("offset_group", 1) * int(np.prod(w[2:]))
    shapes = x, w, (x[0], samples * len(size), *size), w[0], (x[0], samples, *size)
    return [random(shape, dtype, 1.5, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(("opset", "dtype"), [(19, "float32"), (21, "float64"), (22, "float64"), (22, "float32")])
@pytest.mark.parametrize("name", DEFORMS)
def test_deform_conv(name: str, opset: int, dtype: str) -> None:
    (x, w, offset, bias, mask), attributes = deform_inputs(name, dtype), DEFORMS[name][3]
    for optional in (bias, mask), (None, mask), (None, None):
        actual = call("DeformConv", opset, x, w, offset, *optional, **attributes).run(intra_op_num_threads=3)
        expected = deform_conv(x, w, offset, *optional, **attributes)
        assert_same(actual, [expected], 1e-4 if dtype == "float32" else 1e-12)


def test_the_model_of_deform_conv_is_that_of_onnx() -> None:
    inputs, attributes = deform_inputs("strided"), DEFORMS["strided"][3]
    assert_same([deform_conv(*inputs, **attributes)], call("DeformConv", 22, *inputs, **attributes).reference(), 1e-4)


@pytest.mark.parametrize("far", [1e30, -1e30, np.inf, -np.inf, np.nan])
def test_deform_conv_samples_zero_far_outside(far: float) -> None:
    x, w, offset, bias, _ = deform_inputs("plain")
    [y] = call("DeformConv", 22, x, w, np.full_like(offset, far), bias).run()
    assert_same([y], [np.broadcast_to(bias[:, None, None], y.shape)])


def test_deform_conv_of_an_empty_batch() -> None:
    x, w, offset, *_ = deform_inputs("plain")
    assert call("DeformConv", 22, x[:0], w, offset[:0]).run()[0].shape == (0, 3, 3, 3)


@pytest.mark.parametrize(
    ("shortened", "attributes", "message"),
    [
        (0, {}, "offset must have shape"),
        (1, {}, "offset must have shape"),
        (2, {}, "offset must have shape"),
        (3, {}, "B must have shape"),
        (4, {}, "mask must have shape"),
        (None, {"group": 2}, "does not fit"),
        (None, {"group": 0}, "group"),
        (None, {"offset_group": 3}, "offset_group"),
        (None, {"strides": [1, 0]}, "strides"),
        (None, {"dilations": [1]}, "dilations"),
        (None, {"dilations": [9, 1]}, "does not fit"),
        (None, {"pads": [0, 0, 0, -1]}, "pads"),
        (None, {"kernel_shape": [3, 2]}, "kernel_shape"),
    ],
)
def test_deform_conv_refuses(shortened: int | None, attributes: dict[str, Any], message: str) -> None:
    inputs = [value[..., 1:] if index == shortened else value for index, value in enumerate(deform_inputs("plain"))]
    with pytest.raises(Exception, match=message):
        call("DeformConv", 22, *inputs, **attributes).run()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_log_cum_sum_exp_runs_by_its_body(dtype: str) -> None:
    x = random((3, 9, 2), dtype, 30)
    x[0, :2], x[1, 4, 0], x[2, 7, 1] = -np.inf, np.inf, np.nan
    with np.errstate(all="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64), 1).astype(dtype)
    assert_same(call("LogCumSumExp", 29, x, axis=-2).run(), [expected], 8 * np.finfo(dtype).eps)


def test_grouped_matmul_runs_by_its_body() -> None:
    x, weights, bias = random((5, 3)), random((4, 3, 2), seed=1), random((4, 2), seed=2)
    chosen = np.array([[0, 3], [1, 1], [2, 0], [3, 2], [0, 0]])
    expected = np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen]
    assert_same(call("GroupedMatMul", 29, x, weights, chosen, bias, constants=[1, 3]).run(), [expected], 1e-5)


@pytest.mark.parametrize("opset", [27, 28, 29])
def test_the_causal_convolution_runs_by_its_body(opset: int) -> None:
    x, weights, state = random((2, 3, 5)), random((3, 1, 4), seed=1), random((2, 3, 3), seed=2)
    layer = call("CausalConvWithState", opset, x, weights, None, state, outputs=2, constants=[1], activation="silu")
    assert_same(layer.run(), layer.reference(), 1e-5)


@pytest.mark.parametrize("opset", [27, 28, 29])
@pytest.mark.parametrize("has_rank", [True, False])
def test_linear_attention_runs_by_its_body(has_rank: bool, opset: int) -> None:
    q, k, v = (random((2, 5, 6), scale=0.5, seed=seed) for seed in range(3))
    layer = call("LinearAttention", opset, q, k, v, outputs=2, q_num_heads=2, kv_num_heads=2, update_rule="linear")
    for value, name in itertools.product(layer.model.graph.input, ["batch", "time", "width"] if has_rank else []):
        value.type.tensor_type.shape.dim.add(dim_param=name)
    assert_same(layer.run(), layer.reference(), 1e-5)


def test_the_causal_convolution_must_know_its_channels_at_load() -> None:
    with pytest.raises(Exception, match="CausalConvWithState"):
        call("CausalConvWithState", 29, random((2, 3, 5)), random((3, 1, 4)), outputs=2).run()


@pytest.mark.parametrize("opset", [26, 29])
def test_flex_attention_runs_by_its_body(opset: int) -> None:
    model = onnx.parser.parse_model(f"""<ir_version: 13, opset_import: ["": {opset}, "ai.onnx.preview": 1]>
        g (float[N, 4, L, 3] q, float[N, 2, S, 3] k, float[N, 2, S, 5] v) => (float[N, 4, L, 5] y) {{
            y = ai.onnx.preview.FlexAttention <score_mod = cap (float[B, H, A, C] scores) => (float[B, H, A, C] out) {{
                limit = Constant <value = float {{2}}> ()
                bounded = Tanh (scores)
                out = Mul (bounded, limit)
            }}> (q, k, v)
        }}""")
    feeds = {"q": random((2, 4, 6, 3)), "k": random((2, 2, 7, 3), seed=1), "v": random((2, 2, 7, 5), seed=2)}
    assert_same(run(model, feeds), ReferenceEvaluator(model).run(None, feeds), 1e-5)
