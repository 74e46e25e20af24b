"""Fusions into the layer normalizations."""

from ..builder import Builder, Shape
from .parts import movable_narrow
from .registry import pattern


def _mean(g: Builder, x: str, shape: Shape, axes: list[int] | None) -> str:
    rank = len(shape)
    axes = g.vary("one mean over other axes", axes, [0], [-1], weight=0.5)
    signed = axes and [g.axis(axis % rank, rank) for axis in axes]
    # Without its reduced axes, the mean must still broadcast against the tensor.
    left = [size for axis, size in enumerate(shape) if axes and axis not in [each % rank for each in axes]]
    fits = all(a in (b, 1) for a, b in zip(left[::-1], shape[::-1], strict=False))
    keepdims = g.vary("keepdims", g.pick("keepdims given", None, 1), *([0] if fits else []))
    return g.reduce("ReduceMean", x, signed, keepdims=keepdims)


def _start(g: Builder) -> tuple[str, list[int], list[int] | None]:
    g.element("float16", "double")
    shape = g.shape(2, 3, odd=[1, 4])
    if g.pick("square", True, False) and shape[-1] < 10:
        shape = shape[-1:] * len(shape)
    if g.twist("one element to normalize"):
        shape[-1] = 1
    source = g.vary("Cast from", "", "float16", "float", "double", "int32", *movable_narrow(g), weight=2)
    x = g.cast(g.input(shape, source), g.dtype) if source else g.input(shape)
    if g.twist("after a residual", 2):
        x = g.op("Add", x, g.input(shape))
    forms = {"": [-1], "first": [0], "last two": [-2, -1][-len(shape) :], "all": None}
    return x, shape, forms[g.vary("axes", *forms)]


def _width(g: Builder, shape: Shape) -> Shape:
    """Of a gain or a bias."""
    return [3] if shape[-1] == 1 and g.twist("wider than the input", 8) else shape[-1:]


def _normalize(g: Builder, x: str, numerator: str, shape: Shape, axes: list[int] | None) -> str:
    """Divides by the root of the mean square, and applies a gain."""
    square = g.op("Mul", x, x) if g.twist("square by Mul") else g.op("Pow", x, g.scalar("exponent", 2, 4, like=shape))
    # An epsilon this large shows when it is lost.
    root = g.op("Sqrt", g.op("Add", _mean(g, square, shape, axes), g.scalar("epsilon", 0.5, 2**-10, like=shape)))
    y = g.op("Div", *([root, numerator] if g.twist("quotient inverted", 0.5) else [numerator, root]))
    if result := g.vary("Cast to", "", "float16", "float", "double"):
        y, g.dtype = g.cast(y, result), result
    if g.twist("no gain"):
        return y
    gain = g.pick("gain from", g.weight, g.weight, g.input)(g.broadcast("gain", _width(g, shape), shape))
    return g.op("Mul", y, gain)


@pattern("LayerNormFusion", share=4)
def layer_norm(g: Builder) -> str:
    x, shape, axes = _start(g)
    mean = _mean(g, x, shape, axes)

    def centered() -> str:
        operands = [g.input(shape) if g.twist("another input", 0.5) else x, mean]
        return g.op("Sub", *(operands[::-1] if g.twist("mean first") else operands))

    deviation = centered()
    numerator = centered() if g.twist("two Subs", 2) else deviation
    if through := g.vary("Casts before Pow", "", "int32", "float16"):
        deviation = (
            g.cast(g.cast(deviation, through), g.dtype)
            if through == "float16"
            else g.cast(g.input(shape, through), g.dtype)
        )
    y = _normalize(g, deviation, numerator, shape, axes)
    return g.op("Add", y, g.weight(g.broadcast("bias", _width(g, shape), shape)))


@pattern("SimplifiedLayerNormFusion", share=3)
def rms_norm(g: Builder) -> str:
    x, shape, axes = _start(g)
    return _normalize(g, x, g.input(shape) if g.twist("another input") else x, shape, axes)


@pattern("SkipLayerNormFusion", since=17, share=3)
def skip_layer_norm(g: Builder) -> list[str]:
    g.element("float16", "double")
    shape = [*g.shape(2, odd=[1, 3]), g.pick("hidden", 2, 3, 4)]
    terms = [g.input(shape), g.input(g.broadcast("skip", shape, shape))]
    if (biased := g.pick("biased term", None, 0, 1)) is not None:
        terms[biased] = g.op("Add", terms[biased], g.weight(g.broadcast("term bias", shape[-1:], shape)))
    x = g.op("Add", terms[0], terms[0] if g.twist("doubled") else terms[1])
    axis = g.vary("axis", g.pick("axis of", None, -1, len(shape) - 1), 0, 1, -2, weight=2)
    normalized = shape[-1 if axis is None else axis :]
    forms = {"": normalized, "for each row": shape, "padded": [1, *normalized][-len(shape) :], "[1]": [1]}
    forms |= {"last axis": shape[-1:], "column": [*shape[:-1], 1]}
    gain, bias = (g.weight(forms[g.vary(f"{name} shape", *forms, weight=1.5)]) for name in ("gain", "bias"))
    if g.opset >= 23 and g.twist("RMSNormalization", 2):
        return [g.op("RMSNormalization", x, gain, axis=axis, epsilon=0.5)]
    inputs = [x, gain, *g.vary("no bias", [bias], [], [""], weight=2)]
    outputs = g.vary("statistics", [True], [True, True], [True, False, True], [True, False, False])
    return list(filter(None, g.ops("LayerNormalization", *inputs, outputs=outputs, axis=axis, epsilon=0.5)))
