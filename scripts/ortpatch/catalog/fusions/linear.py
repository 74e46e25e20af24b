"""What folds into a convolution, a pool or a matrix product."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import Sketch

_CONV_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip")
_GEMM_ACTIVATIONS = (*_CONV_ACTIVATIONS[:-1], "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu")
_PADS = [0, 0, 1, 1, 0, 0, 1, 1]


def activate(g: Sketch, x: str, op_type: str) -> str:
    """With parameters other than the defaults, which a fusion that forgot them would use."""
    if op_type == "Clip":
        return g("Clip", x, -0.25, 0.5)
    takes_alpha = op_type in ("LeakyRelu", "HardSigmoid", "Elu", "Selu", "ThresholdedRelu", "Celu")
    return g(op_type, x, **({"alpha": 0.375} if takes_alpha else {}))


def batch_norm(g: Sketch, x: str, channels: int) -> str:
    variance = g.random.uniform(0.5, 2, channels).astype(g.dtype)
    return g("BatchNormalization", x, g.weight(channels), g.weight(channels), g.weight(channels), variance)


def _conv(g: Sketch) -> str:
    return g.conv(g.input(1, 16, 4, 4), 16, 16)


def _conv_activation(op_type: str, g: Sketch) -> str:
    return activate(g, _conv(g), op_type)


def _conv_residual(op_type: str, g: Sketch) -> str:
    total = g("Add", _conv(g), g.input(1, 16, 4, 4))
    return activate(g, total, op_type) if op_type else total


def _pad_conv(g: Sketch) -> str:
    return g.conv(g("Pad", g.input(1, 16, 4, 4), _PADS), 16, 16, pads=[0] * 4)


def _pad_cast_pool(g: Sketch) -> str:
    padded = g("Pad", g.input(1, 2, 4, 4, dtype="float64"), _PADS)
    return g("AveragePool", g("Cast", padded, to=TensorProto.FLOAT), kernel_shape=[3, 3])


def _pad_pool(op_type: str, g: Sketch) -> str:
    # Zeros are MaxPool's own padding only where no value is negative.
    return g(op_type, g("Pad", g("Relu", g.input(1, 16, 4, 4)), _PADS), kernel_shape=[3, 3])


def _gemm(g: Sketch, x: str = "", bias: bool = True) -> str:
    return g("Gemm", x or g.input(3, 4), g.weight(4, 5), *([g.weight(5)] if bias else []))


def _gemm_activation(op_type: str, g: Sketch) -> str:
    return activate(g, _gemm(g), op_type)


def _matmul(g: Sketch, x: str = "") -> str:
    return g("MatMul", x or g.input(3, 4), g.weight(4, 5))


def _blocked(name: str, step: Callable[[Sketch, str], str]) -> Fusion:
    """A step between two convolutions, which x86 runs in its blocked layout. Elsewhere it is only compared."""
    return Fusion(f"blocked-{name}", "NchwcTransformer", lambda g: g.conv(step(g, _conv(g)), 16, 16))


def _upsample(g: Sketch, x: str) -> str:
    empty, scales = np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)
    return g("Resize", x, empty, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _scaled_image_conv(g: Sketch) -> str:
    return g.conv(g("Mul", g.input(1, 16, 4, 4), g.weight(16, 1, 1)), 16, 16)


def _channels_last_conv(g: Sketch) -> str:
    x = g("Transpose", g.input(1, 4, 4, 16), perm=[0, 3, 1, 2])
    return g("Transpose", g.conv(x, 16, 16), perm=[0, 2, 3, 1])


FUSIONS = (
    Fusion("conv-add", "ConvAddFusion", lambda g: g("Add", _conv(g), g.weight(16, 1, 1)), removes="Add"),
    Fusion("conv-mul", "ConvMulFusion", lambda g: g("Mul", _conv(g), g.weight(16, 1, 1)), removes="Mul"),
    Fusion("mul-conv", "MulConvFusion", _scaled_image_conv, removes="Mul", float16=False),
    Fusion("conv-batchnorm", "ConvBNFusion", lambda g: batch_norm(g, _conv(g), 16), removes="BatchNormalization"),
    *(
        Fusion(f"conv-{op.lower()}", "ConvActivationFusion", partial(_conv_activation, op), "FusedConv", op)
        for op in _CONV_ACTIVATIONS
    ),
    *(
        Fusion(
            f"conv-residual-{op.lower() or 'alone'}",
            "ConvAddActivationFusion",
            partial(_conv_residual, op),
            "FusedConv",
            f"Add {op}",
        )
        for op in ("", *_CONV_ACTIVATIONS)
    ),
    Fusion("pad-conv", "Pad_Fusion", _pad_conv, removes="Pad"),
    Fusion("pad-averagepool", "Pad_Fusion", partial(_pad_pool, "AveragePool"), removes="Pad"),
    Fusion("pad-maxpool", "Pad_Fusion", partial(_pad_pool, "MaxPool"), removes="Pad"),
    Fusion("pad-cast-averagepool", "Pad_Fusion", _pad_cast_pool, removes="Pad", float16=False),
    *(
        Fusion(f"gemm-{op.lower()}", "GemmActivationFusion", partial(_gemm_activation, op), "FusedGemm", op)
        for op in _GEMM_ACTIVATIONS
    ),
    Fusion("gemm-sum", "GemmSumFusion", lambda g: g("Sum", _gemm(g, bias=False), g.input(3, 5)), removes="Sum"),
    Fusion(
        "transpose-gemm",
        "GemmTransposeFusion",
        lambda g: _gemm(g, g("Transpose", g.input(4, 3), perm=[1, 0])),
        removes="Transpose",
    ),
    Fusion(
        "gemm-transpose",
        "GemmTransposeFusion",
        lambda g: g("Sin", g("Transpose", _gemm(g, bias=False), perm=[1, 0])),
        removes="Transpose",
    ),
    Fusion("matmul-add", "MatMulAddFusion", lambda g: g("Add", _matmul(g), g.weight(5)), "Gemm", "Add"),
    Fusion("matmul-batchnorm", "MatMul_BatchNormalization_Fusion", lambda g: batch_norm(g, _matmul(g), 5), "Gemm"),
    Fusion(
        "matmul-reshape-batchnorm",
        "MatMul_BatchNormalization_Fusion",
        lambda g: batch_norm(g, g("Transpose", g("Reshape", _matmul(g), [1, 3, 5]), perm=[0, 2, 1]), 5),
        "Gemm",
        "BatchNormalization",
    ),
    Fusion(
        "transpose-matmul",
        "MatmulTransposeFusion",
        lambda g: _matmul(g, g("Transpose", g.input(2, 4, 3), perm=[0, 2, 1])),
        "FusedMatMul",
        "Transpose",
    ),
    Fusion("matmul-div", "MatMulScaleFusion", lambda g: g("Div", _matmul(g), 4.0), "FusedMatMul", "Div"),
    Fusion("mul-matmul", "MatMulScaleFusion", lambda g: _matmul(g, g("Mul", g.input(3, 4), 0.5)), "FusedMatMul", "Mul"),
    _blocked("maxpool", lambda g, x: g("MaxPool", x, kernel_shape=[2, 2])),
    _blocked("averagepool", lambda g, x: g("AveragePool", x, kernel_shape=[2, 2])),
    _blocked("globalmaxpool", lambda g, x: g("GlobalMaxPool", x)),
    _blocked("globalaveragepool", lambda g, x: g("GlobalAveragePool", x)),
    _blocked("batchnorm", lambda g, x: batch_norm(g, g("Relu", x), 16)),
    _blocked("resize", _upsample),
    _blocked("sum", lambda g, x: g("Sum", x, g.conv(x, 16, 16), g.conv(x, 16, 16))),
    _blocked("concat", lambda g, x: g.conv(g("Concat", x, g.conv(x, 16, 16), axis=1), 32, 16)),
    Fusion("blocked-channels-last", "NchwcTransformer", _channels_last_conv),
)
