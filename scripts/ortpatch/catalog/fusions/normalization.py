"""Normalizations and activations that exporters spell out in several nodes."""

import math
from functools import partial

from onnx import TensorProto

from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import Sketch

HIDDEN = 8
# Far from every default, so that a fusion which drops it gives other values.
_EPSILON = 0.125


def _hidden(g: Sketch) -> str:
    return g.input("batch", "sequence", HIDDEN)


def _over_root_mean_square(g: Sketch, x: str) -> str:
    return g("Div", x, g("Sqrt", g("Add", g("ReduceMean", g("Pow", x, 2.0), axes=[-1]), _EPSILON)))


def _centered(g: Sketch, x: str) -> str:
    return g("Sub", x, g("ReduceMean", x, axes=[-1]))


def _affine(g: Sketch, x: str) -> str:
    return g("Add", g("Mul", x, g.weight(HIDDEN)), g.weight(HIDDEN))


def _spelled_layer_norm(g: Sketch, x: str = "") -> str:
    return _affine(g, _over_root_mean_square(g, _centered(g, x or _hidden(g))))


def layer_norm(g: Sketch, x: str) -> str:
    """As an exporter writes it: one node from the opset that has one."""
    if g.opset < 17:
        return _spelled_layer_norm(g, x)
    return g("LayerNormalization", x, g.weight(HIDDEN), g.weight(HIDDEN), axis=-1, epsilon=_EPSILON)


def _layer_norm_with_cast(g: Sketch) -> str:
    """Mixed precision exports cast the operand of Pow."""
    centered = _centered(g, _hidden(g))
    square = g("Pow", g("Cast", centered, to=TensorProto.FLOAT), 2.0)
    return _affine(g, g("Div", centered, g("Sqrt", g("Add", g("ReduceMean", square, axes=[-1]), _EPSILON))))


def _rms_norm(g: Sketch) -> str:
    return g("Mul", _over_root_mean_square(g, _hidden(g)), g.weight(HIDDEN))


def _skip_layer_norm(bias: bool, g: Sketch) -> str:
    x = g("MatMul", _hidden(g), g.weight(HIDDEN, HIDDEN))
    return layer_norm(g, g("Add", g("Add", x, g.weight(HIDDEN)) if bias else x, _hidden(g)))


def _gelu(g: Sketch, x: str = "", half_first: bool = False) -> str:
    x = x or _hidden(g)
    gate = g("Add", g("Erf", g("Div", x, math.sqrt(2))), 1.0)
    return g("Mul", g("Mul", x, 0.5), gate) if half_first else g("Mul", g("Mul", x, gate), 0.5)


def _bias_gelu(g: Sketch) -> str:
    """As an exporter writes it: one node from the opset that has one."""
    x = g("Add", _hidden(g), g.weight(HIDDEN))
    return g("Gelu", x) if g.opset >= 20 else _gelu(g, x)


def _tanh_gelu(cubed: bool, g: Sketch) -> str:
    x, root = g("Sin", _hidden(g)), math.sqrt(2 / math.pi)
    if cubed:
        inner = g("Mul", g("Add", x, g("Mul", g("Pow", x, 3.0), 0.044715)), root)
    else:
        inner = g("Mul", g("Mul", x, root), g("Add", g("Mul", g("Mul", x, 0.044715), x), 1.0))
    return g("Cos", g("Mul", g("Mul", x, 0.5), g("Add", g("Tanh", inner), 1.0)))


def _quick_gelu(alpha: float | None, g: Sketch) -> str:
    x = _hidden(g)
    return g("Mul", x, g("Sigmoid", x if alpha is None else g("Mul", x, alpha)))


FUSIONS = (
    Fusion("layernorm", "LayerNormFusion", _spelled_layer_norm, "LayerNormalization", "ReduceMean"),
    Fusion("layernorm-cast", "LayerNormFusion", _layer_norm_with_cast, "LayerNormalization", float16=False),
    Fusion("rmsnorm", "SimplifiedLayerNormFusion", _rms_norm, "SimplifiedLayerNormalization", "ReduceMean"),
    Fusion("skip-layernorm", "SkipLayerNormFusion", partial(_skip_layer_norm, False), "SkipLayerNormalization", "Add"),
    Fusion("bias-skip-norm", "SkipLayerNormFusion", partial(_skip_layer_norm, True), "SkipLayerNormalization", "Add"),
    Fusion("gelu", "GeluFusion", _gelu, "Gelu", "Erf"),
    Fusion("gelu-half-first", "GeluFusion", partial(_gelu, half_first=True), "Gelu", "Erf"),
    Fusion("bias-gelu", "BiasGeluFusion", _bias_gelu, "BiasGelu", "Add"),
    Fusion("tanh-gelu", "FastGeluFusion", partial(_tanh_gelu, False), "FastGelu", "Tanh"),
    Fusion("tanh-gelu-cubed", "FastGeluFusion", partial(_tanh_gelu, True), "FastGelu", "Tanh"),
    Fusion(
        "approximate-gelu",
        "GeluApproximation",
        _bias_gelu,
        "FastGelu",
        "Add",
        config={"optimization.enable_gelu_approximation": "1"},
        tolerance=1e-3,
    ),
    Fusion("silu", "QuickGeluFusion", partial(_quick_gelu, None), "QuickGelu", "Sigmoid"),
    Fusion("quick-gelu", "QuickGeluFusion", partial(_quick_gelu, 1.702), "QuickGelu", "Sigmoid Mul"),
    Fusion("swish", "QuickGeluFusion", lambda g: g("Swish", _hidden(g)), "QuickGelu", "Swish", since=24),
    Fusion("swish-alpha", "QuickGeluFusion", lambda g: g("Swish", _hidden(g), alpha=0.375), "QuickGelu", since=24),
)
