"""Float operators between DequantizeLinear and QuantizeLinear, and the other forms of quantized models."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import CONTRIB, Drawing, Operand, Sketch

Step = Callable[[Sketch, str], str]
_SELECTOR = "QDQSelectorActionTransformer"
_QDQ = "QuantizeLinear DequantizeLinear"
_SHAPE = (1, 4, 4, 4)
# Not a power of two: sums and means of quantized values then fall on no tie, which kernels may round either way.
_OUTPUT_SCALE = 0.0437
_SCALE = 1 / 32


def _dequantize(g: Sketch, x: Operand, scale: float = _SCALE, zero: int = 128, dtype: str = "uint8") -> str:
    return g("DequantizeLinear", x, np.float32(scale), np.array(zero, dtype))


def _quantize(g: Sketch, x: str, scale: float = _SCALE, zero: int = 128, dtype: str = "uint8") -> str:
    return g("QuantizeLinear", x, np.float32(scale), np.array(zero, dtype))


def _input(g: Sketch, *shape: int) -> str:
    return _dequantize(g, g.input(*(shape or _SHAPE), dtype="uint8"))


def _small(g: Sketch, *shape: int) -> Operand:
    """Weights whose products no integer instruction saturates on."""
    return g.random.integers(-8, 8, shape).astype(np.int8)


def _weight(g: Sketch, *shape: int) -> str:
    return _dequantize(g, _small(g, *shape), zero=0, dtype="int8")


def _bias(g: Sketch, size: int) -> str:
    return _dequantize(g, g.random.integers(-99, 99, size).astype(np.int32), _SCALE**2, 0, "int32")


def _fusion(name: str, optimizer: str, drawing: Drawing, gives: str = "", removes: str = "", **more: Any) -> Fusion:
    return Fusion(name, optimizer, drawing, gives, removes, float16=False, **more)


def _moves(op_type: str, *operands: Operand, **attributes: Any) -> Fusion:
    """An operator that only selects or moves values, and so can run on the integers."""

    def drawing(g: Sketch) -> str:
        return _quantize(g, g(op_type, _input(g), *operands, **attributes))

    return _fusion(f"qdq-{op_type.lower()}", _SELECTOR, drawing, op_type, _QDQ)


def _computes(fused: str, step: Step, *shape: int) -> Fusion:
    """An operator with an integer kernel, whose result may be one step off."""

    def drawing(g: Sketch) -> str:
        return _round_trip(g, step(g, _input(g, *shape)), scale=_OUTPUT_SCALE)

    return _fusion(fused.lower(), _SELECTOR, drawing, fused, "QuantizeLinear", tolerance=_OUTPUT_SCALE * 1.01)


def _split(g: Sketch) -> list[str]:
    return [_quantize(g, part) for part in g.outputs(2, "Split", _input(g), axis=1, split=[1, 3])]


def _conv(g: Sketch, x: str) -> str:
    return g("Conv", x, _weight(g, 4, 4, 1, 1), _bias(g, 4))


def _pooled_convs(g: Sketch) -> str:
    x = _dequantize(g, _quantize(g, _conv(g, _input(g)), _OUTPUT_SCALE), _OUTPUT_SCALE)
    x = _quantize(g, g("MaxPool", x, kernel_shape=[2, 2]), _OUTPUT_SCALE)
    return _quantize(g, g("Conv", _dequantize(g, x, _OUTPUT_SCALE), _weight(g, 4, 4, 1, 1)))


def _float_bias_conv(g: Sketch) -> str:
    bias = (np.arange(4) * _SCALE).astype(np.float32)
    return _quantize(g, g("Conv", _input(g), _weight(g, 4, 4, 1, 1), bias), _OUTPUT_SCALE)


def _shared_dequantize(g: Sketch) -> list[str]:
    x = _input(g)
    return [_quantize(g, g(op_type, x), _OUTPUT_SCALE) for op_type in ("Sigmoid", "LeakyRelu")]


def _round_trip(g: Sketch, x: str, **form: Any) -> str:
    return _dequantize(g, _quantize(g, x, **form), **form)


def _spelled_out(g: Sketch) -> str:
    """Attributes of opset 23 that only repeat what the types say."""
    parameters = np.float32(_SCALE), np.uint8(128)
    x = g("DequantizeLinear", g.input(*_SHAPE, dtype="uint8"), *parameters, output_dtype=TensorProto.FLOAT)
    y = g("Sigmoid", g("MaxPool", x, kernel_shape=[2, 2]))
    return g("QuantizeLinear", y, np.float32(_OUTPUT_SCALE), np.uint8(0), precision=TensorProto.FLOAT)


def _image_mean(g: Sketch) -> str:
    return _quantize(g, g("ReduceMean", _input(g), axes=[2, 3]))


def _signed(g: Sketch) -> str:
    x = _round_trip(g, g.input(3, 4), zero=0, dtype="int8")
    return _round_trip(g, g("MatMul", x, _weight(g, 4, 5)), scale=_OUTPUT_SCALE, zero=0, dtype="int8")


def _integer_matmul(g: Sketch, x: str, scale: Operand, zero: Operand) -> str:
    product = g("Cast", g("MatMulInteger", x, _small(g, 4, 5), zero, np.int8(0)), to=TensorProto.FLOAT)
    return g("Add", g("Mul", product, g("Mul", scale, _SCALE)), g.weight(5))


def _static_matmul(g: Sketch) -> str:
    return _integer_matmul(g, g.input(3, 4, dtype="uint8"), g.input(), np.uint8(128))


def _dynamic_matmul(g: Sketch) -> str:
    return _integer_matmul(g, *g.outputs(3, "DynamicQuantizeLinear", g.input(3, 4)))


def _int4_matmul(g: Sketch) -> str:
    values = g.random.integers(-8, 8, 32 * 4).tolist()
    g.graph.initializer.append(helper.make_tensor("int4", TensorProto.INT4, [32, 4], values))
    weight = g("DequantizeLinear", "int4", g.weight(2, 4, scale=0.1), axis=0, block_size=16)
    return g("MatMul", g.input(3, 32), weight)


def _matmul_nbits_bias(g: Sketch) -> str:
    packed, scales = g.random.integers(0, 256, (4, 2, 8)).astype(np.uint8), g.weight(8, scale=0.1)
    product = g("MatMulNBits", g.input(3, 32), packed, scales, domain=CONTRIB, K=32, N=4, bits=4, block_size=16)
    return g("Add", g.declare(product, 3, 4), g.weight(4))


FUSIONS = (
    _moves("MaxPool", kernel_shape=[2, 2]),
    _moves("Reshape", [4, 16]),
    _moves("Transpose", perm=[0, 2, 3, 1]),
    _moves("Squeeze", axes=[0]),
    _moves("Unsqueeze", axes=[0]),
    _moves("Flatten"),
    _moves("Expand", [2, 4, 4, 4]),
    _moves("Tile", [1, 2, 1, 1]),
    _moves("Slice", [1], [3], [1]),
    _moves("Gather", [2, 0], axis=1),
    _moves("GatherElements", np.zeros(_SHAPE, np.int64), axis=1),
    _moves("DepthToSpace", blocksize=2),
    _moves("ReduceMax", axes=[1]),
    _moves("ReduceMin", axes=[1]),
    _moves("Resize", np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)),
    _fusion("qdq-split", _SELECTOR, _split, "Split", _QDQ),
    _fusion("qdq-argmax", _SELECTOR, lambda g: g("ArgMax", _input(g), axis=1), "ArgMax", _QDQ),
    _computes("QLinearAveragePool", lambda g, x: g("AveragePool", x, kernel_shape=[2, 2])),
    _computes("QLinearGlobalAveragePool", lambda g, x: g("GlobalAveragePool", x)),
    _computes("QLinearLeakyRelu", lambda g, x: g("LeakyRelu", x, alpha=0.25)),
    _computes("QLinearSigmoid", lambda g, x: g("Sigmoid", x)),
    _computes("QLinearSoftmax", lambda g, x: g("Softmax", x, axis=-1)),
    _computes("QLinearAdd", lambda g, x: g("Add", x, _input(g))),
    _computes("QLinearMul", lambda g, x: g("Mul", x, _input(g))),
    _computes("QLinearConcat", lambda g, x: g("Concat", x, _input(g), axis=1)),
    _computes("QLinearWhere", lambda g, x: g("Where", g.input(*_SHAPE, dtype="bool"), x, _input(g))),
    _computes("QLinearConv", _conv),
    _computes("QLinearMatMul", lambda g, x: g("MatMul", x, _weight(g, 4, 5))),
    _computes("QGemm", lambda g, x: g("Gemm", x, _weight(g, 4, 5), _bias(g, 5)), 3, 4),
    _fusion("dq-matmul", _SELECTOR, lambda g: g("MatMul", _input(g), _weight(g, 4, 5)), "MatMulIntegerToFloat", _QDQ),
    _fusion("qdq-channels-last", "NhwcTransformer", _pooled_convs, "NhwcMaxPool", _QDQ),
    _fusion("qdq-float-bias", "WeightBiasQuantization", _float_bias_conv, "QLinearConv", _QDQ),
    _fusion("qdq-shared", "EnsureUniqueDQForNodeUnit", _shared_dequantize, "QLinearSigmoid QLinearLeakyRelu", _QDQ),
    _fusion("qdq-spelled-out", _SELECTOR, _spelled_out, "QLinearSigmoid", _QDQ, since=23),
    _fusion("qdq-signed", "QDQS8ToU8Transformer", _signed, "QLinearMatMul", config={"session.qdqisint8allowed": "0"}),
    _fusion("qdq-tanh", "QDQLookupFusion", lambda g: _quantize(g, g("Tanh", _input(g))), "QLookup", _QDQ),
    _fusion("qdq-image-mean", "QDQGroupPreparation", _image_mean, "QLinearGlobalAveragePool", _QDQ),
    _fusion("relu-quantize", "ReluQuantRewrite", lambda g: _quantize(g, g("Relu", g.input(8)), zero=0), "", "Relu"),
    _fusion(
        "clip-quantize",
        "ClipQuantRewrite",
        lambda g: _quantize(g, g("Clip", g("Sin", g.input(8)), -4.0, 4.0)),
        removes="Clip",
    ),
    _fusion(
        "qdq-twice",
        "DoubleQDQPairsRemover",
        lambda g: _round_trip(g, _round_trip(g, g.input(8)), zero=100),
        tolerance=_SCALE,
    ),
    _fusion(
        "dq-maxpool-sigmoid",
        "QDQPropagationTransformer",
        lambda g: _quantize(g, g("Sigmoid", g("MaxPool", _input(g), kernel_shape=[2, 2])), _OUTPUT_SCALE),
        "QLinearSigmoid",
        _QDQ,
    ),
    _fusion(
        "qdq-cleanup",
        "QDQFinalCleanupTransformer",
        lambda g: g("Cos", _round_trip(g, g("Sin", g.input(8)))),
        removes=_QDQ,
        config={"session.enable_quant_qdq_cleanup": "1"},
        tolerance=_SCALE,
    ),
    _fusion("integer-matmul", "MatMulIntegerToFloatFusion", _static_matmul, "MatMulIntegerToFloat", "Add"),
    _fusion("dynamic-matmul", "DynamicQuantizeMatMulFusion", _dynamic_matmul, "DynamicQuantizeMatMul", "Add"),
    Fusion(
        "int4-matmul",
        _SELECTOR,
        _int4_matmul,
        "MatMulNBits",
        "DequantizeLinear",
        since=21,
        config={"session.qdq_matmulnbits_accuracy_level": "1"},
    ),
    Fusion("matmulnbits-add", "MatMulNBitsFusion", _matmul_nbits_bias, "MatMulNBits", "Add"),
)
