"""Fusions of elementwise operators."""

import math

from ..builder import Builder
from .parts import clip
from .registry import pattern


def _again(g: Builder, x: str, shape: list[int]) -> str:
    """Where a formula uses its input a second time."""
    return g.input(shape) if g.twist("another input") else x


@pattern("DivMulFusion")
def reciprocal_product(g: Builder) -> str:
    g.element("float16", "double", "int32", "int64")
    shape = g.shape(1, 2, odd=[0])
    reciprocal = g.op("Div", g.scalar("one", 1, 2, like=shape), g.input(shape, positive=True))
    other = reciprocal if g.twist("squared") else g.input(g.broadcast("factor", shape, shape))
    return g.op("Mul", reciprocal, other)


@pattern("FuseReluClip")
def relu_clip(g: Builder) -> str:
    g.element("float16", "double", *g.since(14, "int8", "int32"))
    x = g.input(g.shape(1, 2))
    if slot := g.vary("Relu feeds", "", "min", "max"):
        bound = g.op("Relu", g.input([]))
        return g.op("Clip", x, *([bound, None] if slot == "min" else [g.constant(-2), bound]))
    for _ in range(g.vary("two Relus", 1, 2)):
        x = g.op("Relu", x)
    return clip(g, x, g.pick("low", -1, 0))


@pattern("NotWhereFusion")
def not_where(g: Builder) -> list[str]:
    g.element("float16", "int32", "int64")
    shape = g.shape(1, 2)
    condition = g.input(g.broadcast("condition", shape, shape), "bool")
    for _ in range(g.vary("two Nots", 1, 2)):
        condition = g.op("Not", condition)
    x, y = g.input(shape), g.input(g.broadcast("operand", shape, shape))
    results = [g.op("Where", condition, x, x if g.twist("same operands") else y)]
    if second := g.vary("second Where", "", "beside", "after", weight=2):
        results.append(g.op("Where", condition, y, x if second == "beside" else results[0]))
    return results


def _half_product(g: Builder, x: str, gate: str, shape: list[int]) -> str:
    half = g.scalar("half", 0.5, 0.25, like=shape)
    order = g.vary("order", g.pick("order of", "x first", "half last"), "gate first")
    if order == "x first":
        return g.op("Mul", g.op("Mul", x, half), gate)
    return g.op("Mul", g.op("Mul", x, gate), half) if order == "half last" else g.op("Mul", x, g.op("Mul", gate, half))


def _erf_gelu(g: Builder, x: str, shape: list[int]) -> str:
    operands = [x, g.scalar("root", math.sqrt(2), 2, like=shape)]
    erf = g.op("Erf", g.op("Div", *operands))
    return _half_product(g, _again(g, x, shape), g.op("Add", erf, g.scalar("one", 1, 2, like=shape)), shape)


def _activation_input(g: Builder, shape: list[int]) -> str:
    producer = g.vary("producer", "", "Mul", "Cast", weight=2)
    if producer == "Cast":
        return g.cast(g.input(shape, g.pick("from", "float16", "double", "int32")), g.dtype)
    return g.op("Mul", g.input(shape), g.constant(0.5)) if producer else g.input(shape)


@pattern("GeluFusion")
def gelu(g: Builder) -> str:
    g.element("float16")
    shape = g.shape(1, 3, odd=[0])
    return _erf_gelu(g, _activation_input(g, shape), shape)


@pattern("BiasGeluFusion")
def bias_gelu(g: Builder) -> str:
    g.element("float16")
    shape = g.shape(2, 3, odd=[1])
    bias = g.broadcast("bias", shape[-1:], shape)
    x = g.op("Add", g.input(shape), g.pick("bias from", g.weight, g.input)(bias))
    if g.opset >= 20 and g.pick("operator", True, False):
        return g.op("Gelu", x, approximate=g.pick("approximate", None, "none", "tanh"))
    return _erf_gelu(g, x, [])


@pattern("FastGeluFusion", share=2)
def tanh_gelu(g: Builder) -> str:
    g.element("float16", "double")
    shape = g.shape(1, 3, odd=[0])
    narrow = g.vary("computed in float from", "", "float16", "int32", "double") if g.dtype == "float" else ""
    source = g.input(shape, narrow) if narrow else _activation_input(g, shape)
    x = g.cast(source, "float") if narrow else source
    cubic, root = g.scalar("cubic", 0.044715, 0.5, like=shape), g.scalar("root", 0.7978845834732056, 2, like=shape)
    if g.pick("with Pow", True, False):
        cube = g.op("Pow", x, g.scalar("exponent", 3, 2, like=shape))
        inner = g.op("Mul", g.op("Add", _again(g, x, shape), g.op("Mul", cube, cubic)), root)
    else:
        factor = g.op("Add", g.op("Mul", g.op("Mul", x, cubic), _again(g, x, shape)), g.scalar("one", 1, 2, like=shape))
        inner = g.op("Mul", g.op(g.vary("root operator", "Mul", "Add", "Div"), x, root), factor)
    gate = g.op("Add", g.op("Tanh", inner), g.scalar("one", 1, 2, like=shape))
    if narrow:
        half = g.op("Mul", source, g.constant(0.5, narrow)) if g.pick("halved", True, True, False) else source
        return g.op("Mul", g.cast(half, "float"), gate)
    return _half_product(g, _again(g, x, shape), gate, shape)


@pattern("QuickGeluFusion")
def quick_gelu(g: Builder) -> str:
    g.element("float16", "double")
    shape = g.shape(1, 3, odd=[0])
    x = scaled = _activation_input(g, shape)
    if g.pick("with alpha", True, False):
        scaled = g.op("Mul", x, g.scalar("alpha", 1.702, -1, 0, like=shape))
    gate = g.op("Sigmoid", scaled)
    return g.op("Mul", [_again(g, x, shape), scaled, gate][g.vary("other factor", 0, 1, 2)], gate)


@pattern("QuickGeluFusion", since=24)
def swish(g: Builder) -> str:
    g.element("float16", "double", "bfloat16")
    shape = g.shape(1, 3, odd=[0])
    x = g.unbounded(shape)
    alpha = g.pick("alpha", None, 1.702, -0.5, 0.0)
    if g.opset >= 28 and g.twist("SwiGLU", 3):
        return g.op("SwiGLU", x, x if g.twist("gates itself") else g.input(shape), alpha=alpha)
    y = g.op("Swish", x, alpha=alpha)
    then = g.vary("then", "", "Swish", "Mul", weight=3)
    return g.op(then, y, *([g.input(shape)] if then == "Mul" else [])) if then else y
