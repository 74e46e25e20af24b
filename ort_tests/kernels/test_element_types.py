"""The element types of IR versions 10 to 14: stored, moved and cast."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.elements import CODED, dtype, every_code, model_of, one_node, onnx_type, random_codes, result
from support.graphs import parse
from support.sessions import optimize, run

SMALL_FLOATS = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
SMALL_INTEGERS = ["int2", "uint2", "int4", "uint4"]
MOVABLE = [name for name in CODED if "float6" not in name]


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected).astype(np.float64), strict=True)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 1027])
@pytest.mark.parametrize("form", ["raw_data", "int32_data", "external"])
@pytest.mark.parametrize("name", CODED)
def test_a_weight_loads_in_each_stored_form(name, form, count, tmp_path):
    values = random_codes(name, [count])
    weight = numpy_helper.from_array(values, "y")
    if form == "int32_data":
        stored = values.view(np.uint8) if "float6" in name else np.frombuffer(weight.raw_data, np.uint8)
        weight = TensorProto(name="y", data_type=weight.data_type, dims=[count], int32_data=stored.tolist())
    path = tmp_path / "model.onnx"
    onnx.save(model_of([], [weight]), path, save_as_external_data=form == "external" and count > 0, size_threshold=0)
    for level in "none", "all":
        assert_equal(run(path, {}, level=level)[0], values)


@pytest.mark.parametrize("form", ["raw_data", "int32_data"])
@pytest.mark.parametrize("name", ["int2", "float4_e2m1fn", "float6_e3m2fn", "float8_e8m0fnu"])
def test_a_weight_that_is_too_short_is_refused(name, form):
    weight = TensorProto(name="y", data_type=onnx_type(name), dims=[64], **{form: b"\1\2\3"})
    with pytest.raises(Exception, match=r"size|too small|needs \d+ \w+ of data"):
        result(model_of([], [weight]))


@pytest.mark.parametrize("name", CODED)
def test_a_folded_value_is_saved_as_onnx_stores_it(name):
    values = random_codes(name, [7])
    model = one_node("Cast", values.astype(np.float32), to=onnx_type(name))
    model.graph.output.append(helper.make_tensor_value_info("y", onnx_type(name), [7]))
    saved = {weight.name: weight for weight in optimize(model, level="basic").graph.initializer}
    assert saved["y"].raw_data == numpy_helper.from_array(values).raw_data


def test_a_packed_buffer_is_not_reused_for_bytes():
    """`small` is free when `bytes` is made, and has its shape, but a quarter of its size."""
    model = parse(
        """g (float[65536] x) => (float[65536] y) {
            small = Cast <to = 25> (x)
            a = Cast <to = 1> (small)
            kept = Cast <to = 25> (a)
            bytes = Cast <to = 2> (a)
            b = Cast <to = 1> (bytes)
            c = Cast <to = 1> (kept)
            y = Add (b, c)
        }""",
        opset=25,
    )
    x = random_codes("uint2", [65536]).astype(np.float32)
    np.testing.assert_array_equal(run(model, {"x": x}, level="none")[0], 2 * x)


MOVES = {
    "Identity": ([], {}, lambda x: x),
    "Reshape": ([np.array([5, -1])], {}, lambda x: x.reshape(5, -1)),
    "Flatten": ([], {"axis": 2}, lambda x: x.reshape(3, -1)),
    "Squeeze": ([], {}, np.squeeze),
    "Unsqueeze": ([np.array([0])], {}, lambda x: x[None]),
    "Transpose": ([], {"perm": [3, 0, 2, 1]}, lambda x: x.transpose(3, 0, 2, 1)),
    "Shape": ([], {}, lambda x: x.shape),
    "Size": ([], {}, lambda x: x.size),
}


@pytest.mark.parametrize("op_type", MOVES)
@pytest.mark.parametrize("name", [*MOVABLE, "float8_e5m2"])
def test_shape_operators_take_the_type(name, op_type):
    x = random_codes(name, [3, 1, 5, 7])
    inputs, attributes, expected = MOVES[op_type]
    for level in "none", "all":
        assert_equal(result(one_node(op_type, x, *inputs, **attributes), level=level), expected(x))


@pytest.mark.parametrize("to", ["float32", "bfloat16", "float64", "bool"])
@pytest.mark.parametrize("name", CODED)
def test_cast_from_every_code(name, to):
    x = every_code(name)
    assert_equal(result(one_node("Cast", x, to=onnx_type(to))), x.astype(np.float64).astype(dtype(to)))


@pytest.mark.parametrize("to", SMALL_INTEGERS)
@pytest.mark.parametrize("name", ["int4", "uint4", "int8", "uint16", "int64"])
def test_a_cast_between_integers_drops_the_high_bits(name, to):
    x = np.array([0, 1, 2, 3, 7, 9, 100, -1, -2, -8, 2**62 + 1]).astype(dtype(name))
    codes = every_code(to)
    assert_equal(result(one_node("Cast", x, to=onnx_type(to))), codes[x.astype(np.int64) % len(codes)])


def test_a_cast_from_float_to_a_small_integer_truncates():
    x = np.array([-8.9, -1.6, -0.5, 0.9, 2.5, 7.9], np.float32)
    assert_equal(result(one_node("Cast", x, to=TensorProto.INT4)), [-8, -1, 0, 0, 2, 7])


@pytest.mark.parametrize("to", SMALL_FLOATS)
def test_cast_to_a_small_float_rounds_to_even(to):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)]
    got, expected = result(one_node("Cast", x, to=onnx_type(to))), x.astype(dtype(to)).astype(np.float64)
    assert_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


def test_a_double_is_rounded_once():
    assert_equal(result(one_node("Cast", np.array([2.5, 2.5 + 1e-12]), to=TensorProto.FLOAT4E2M1)), [2, 3])


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    ("mode", "rounded"),
    [("up", [1, 2, 2, 2, 0.5]), ("down", [1, 1, 1, 1, 0.25]), ("nearest", [1, 1, 2, 2, 0.25])],
)
def test_cast_to_e8m0(mode, rounded, saturate):
    low, high = 2.0**-127, 2.0**127
    x = np.array([1, 1.25, 1.5, 1.75, 0.3, low, high, np.nan, 0, low / 2, high * 1.5, np.inf], np.float32)
    beyond = [low, low, high, high] if saturate else [np.nan] * 4
    model = one_node("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    assert_equal(result(model), [*rounded, low, high, np.nan, *beyond])


def test_an_unknown_round_mode_is_refused():
    with pytest.raises(Exception, match="round_mode"):
        result(one_node("Cast", np.ones(1, np.float32), to=TensorProto.FLOAT8E8M0, round_mode="sideways"))


def test_saturate_means_nothing_to_other_types():
    assert_equal(result(one_node("Cast", np.array([1.5, 1e6]), to=TensorProto.FLOAT16, saturate=0)), [1.5, np.inf])
