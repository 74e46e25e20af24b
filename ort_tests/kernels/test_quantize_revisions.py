"""QuantizeLinear and DequantizeLinear from revision 23 on, against ONNX's reference."""

import numpy as np
import pytest
from onnx import TensorProto

from support.elements import dtype, one_node, onnx_type, random_codes, reference, result
from support.graphs import parse, random
from support.sessions import run

QUANTIZED = ["int2", "uint2", "int4", "uint8", "int16", "float4_e2m1fn", "float6_e2m3fn", "float8_e4m3fn"]
# More than one chunk of the kernel, and no multiple of a block or of a byte.
SHAPE = (3, 37, 13)
GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((37,), {"axis": 1}),
    "last axis": ((13,), {"axis": -1}),
    "blocks": ((3, 5, 13), {"axis": 1, "block_size": 8}),
    "last blocks": ((3, 37, 4), {"axis": 2, "block_size": 4}),
}
# The real tensor's type, and the scale's.
TYPES = [
    ("float32", "float32"),
    ("float32", "float16"),
    ("float16", "float32"),
    ("bfloat16", "bfloat16"),
    ("float32", "float8_e8m0fnu"),
]


def parameters(quantized, scale_type, shape):
    scale = np.random.default_rng(1).uniform(0.1, 2, shape).astype(dtype(scale_type))
    if "float" in quantized:
        return scale, np.zeros(shape, dtype(quantized))
    return scale, random_codes("int8" if quantized == "int16" else quantized, shape).astype(dtype(quantized))


def assert_as_reference(model):
    np.testing.assert_array_equal(result(model, intra_op_num_threads=2), reference(model), strict=True)


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize(("real", "scale_type"), TYPES)
@pytest.mark.parametrize("quantized", QUANTIZED)
def test_quantize(quantized, real, scale_type, granularity):
    shape, attributes = GRANULARITIES[granularity]
    x = random(SHAPE, scale=4).astype(dtype(real))
    assert_as_reference(one_node("QuantizeLinear", x, *parameters(quantized, scale_type, shape), **attributes))


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize(("real", "scale_type"), TYPES)
@pytest.mark.parametrize("quantized", QUANTIZED)
def test_dequantize(quantized, real, scale_type, granularity):
    shape, attributes = GRANULARITIES[granularity]
    x = random(SHAPE, np.int16) if quantized == "int16" else random_codes(quantized, SHAPE, seed=2)
    inputs = x, *parameters(quantized, scale_type, shape)
    assert_as_reference(one_node("DequantizeLinear", *inputs, output_dtype=onnx_type(real), **attributes))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_precision_decides_the_integer(precision):
    inputs = random([4096], scale=1000), np.float32(0.37), np.int16(3)
    model = one_node("QuantizeLinear", *inputs, precision=onnx_type(precision))
    assert_as_reference(model)
    assert (result(model) != result(one_node("QuantizeLinear", *inputs))).any()


def test_an_integer_precision_is_refused():
    with pytest.raises(Exception, match="precision"):
        result(one_node("QuantizeLinear", random([4]), np.float32(1), precision=TensorProto.INT8))


@pytest.mark.parametrize(("quantized", "lowest", "highest"), [("int2", -2, 1), ("float6_e3m2fn", -28, 28)])
def test_infinities_saturate(quantized, lowest, highest):
    x = np.array([-np.inf, -1e30, 1e30, np.inf], np.float32)
    model = one_node("QuantizeLinear", x, np.float32(1), output_dtype=onnx_type(quantized))
    assert result(model).tolist() == [lowest, lowest, highest, highest]


def test_an_empty_tensor():
    model = one_node("QuantizeLinear", np.zeros((0, 3), np.float32), np.ones(3, np.float16), output_dtype=26)
    assert result(model).shape == (0, 3)


def test_a_scale_of_the_wrong_length_is_refused():
    with pytest.raises(Exception, match="scale"):
        result(one_node("DequantizeLinear", random_codes("int2", [2, 8]), np.ones(3, np.float32)))


@pytest.mark.parametrize("level", ["none", "all"])
def test_a_float16_output_dtype_between_float_kernels(level):
    model = parse(
        """g (int8[8] x, float16 s) => (float16[8] y) {
            scale = Sqrt (s)
            real = DequantizeLinear <output_dtype = 10> (x, scale)
            y = Floor (real)
        }""",
        opset=23,
    )
    x = random([8], np.int8)
    y = run(model, {"x": x, "s": np.array(0.25, np.float16)}, level=level)[0]
    np.testing.assert_array_equal(y, np.floor(x / 2).astype(np.float16), strict=True)
