"""Pieces that several families share."""

from typing import Any

from ..builder import NARROW_FLOATS, NARROW_INTEGERS, Builder, Shape

LARGEST = 2**63 - 1


def movable_narrow(g: Builder) -> list[str]:
    """The narrow types that can be an input of Transpose or Reshape."""
    return [dtype for dtype in g.types(NARROW_INTEGERS | NARROW_FLOATS) if g.can_move(dtype)]


def clip(g: Builder, x: str, low: float = 0, high: float = 6) -> str:
    bounds = [g.vary("lower bound", low, None, -1, 1, 7), g.vary("upper bound", high, None, 1, -2)]
    return g.op("Clip", x, *(None if bound is None else g.constant(bound, other=bound + 1) for bound in bounds))


def activation(g: Builder, x: str, *more: str) -> str:
    op = g.pick(
        "activation", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip", *g.since(24, "Swish"), *more
    )
    if op == "Clip":
        return clip(g, x)
    names = {"HardSigmoid": ["alpha", "beta"], "Selu": ["alpha", "gamma"]}.get(op, [])
    names += ["alpha"] if op in ("LeakyRelu", "Elu", "ThresholdedRelu", "Swish") else []
    # No sum of eighths is close to these thresholds.
    attributes: dict[str, Any] = {name: g.pick(name, None, 0.3, -0.7, 1.7) for name in names}
    return g.op(op, x, **attributes)


def epilogue(g: Builder, x: str) -> str:
    """An activation that a Conv may take over."""
    return activation(g, x, *g.since(14, "HardSwish"), *g.since(20, "Gelu"))


def batch_norm(g: Builder, x: str, channels: int) -> str:
    mixed = g.opset >= 15 and g.dtype == "float16" and g.twist("float statistics")
    dtype = "float" if mixed else None
    statistics = [g.weight([channels], dtype, positive=index == 3) for index in range(4)]
    if g.opset >= 14 and g.twist("training mode"):
        return g.ops("BatchNormalization", x, *statistics, outputs=3, epsilon=0.5, training_mode=1)[0]
    epsilon = g.pick("epsilon", None, 0.5)
    return g.op("BatchNormalization", x, *statistics, epsilon=epsilon)


def gemm_operand(g: Builder, matrix: list[int], m: int, k: int) -> tuple[list[int], list[int]]:
    """The shape of Gemm's A, which from opset 29 need not be a matrix, and the leading sizes of the result."""
    form = g.vary("A", "", *g.since(29, "vector", "batched"), weight=4)
    batch = g.size() if form == "batched" else 0
    return {"": (matrix, [m]), "vector": ([k], []), "batched": ([batch, *matrix], [batch, m])}[form]


def window(g: Builder, kernel: Shape, *, dilations: bool = True, small: bool = False) -> dict[str, Any]:
    """Attributes of a convolution or a pool. Unless twisted, it keeps the size of its input.

    A `small` input may be narrower than the kernel, so that only padding makes the node valid.
    """
    same = [(size - 1) // 2 for size in kernel] + [size // 2 for size in kernel]
    padding = g.vary(
        "padding", "same", "SAME_UPPER", "SAME_LOWER", *["none", "uneven", "VALID"] * (not small), weight=2
    )
    uneven = [g.pick("pad", *range(size)) for size in [*kernel, *kernel]]
    attributes: dict[str, Any] = {"pads": {"same": same, "uneven": uneven}.get(padding)}
    if padding.isupper():
        attributes["auto_pad"] = padding
    if g.twist("strides", 2):
        attributes["strides"] = [g.pick("stride", 1, 2, 2, 3) for _ in kernel]
    if dilations and (padding.startswith("SAME") or not small) and g.twist("dilations"):
        attributes["dilations"] = [g.pick("dilation", 1, 2) for _ in kernel]
    return attributes


def pool(g: Builder, op: str, x: str, spatial: int = 2, *, small: bool = False, **options: Any) -> str:
    if op.startswith("Global"):
        return g.op(op, x, **options)
    kernel = [g.pick("pool kernel", 1, 2, 2, 3, 3) for _ in range(spatial)]
    attributes = window(g, kernel, dilations=op == "MaxPool" or g.opset >= 19, small=small)
    attributes |= {"kernel_shape": kernel, "ceil_mode": g.vary("ceil_mode", None, 1, weight=2)}
    if op == "AveragePool":
        return g.op(op, x, count_include_pad=g.pick("count_include_pad", None, 0, 1), **attributes, **options)
    attributes["storage_order"] = g.vary("storage_order", None, 1, weight=0.5)
    if indices := g.vary("Indices", "", "used", "empty name"):
        y, where = g.node(op, x, outputs=[True, indices == "used"], **attributes)
        g.outputs += [where] if where else []
        return y
    return g.op(op, x, **attributes, **options)


def resize(g: Builder, x: str, shape: Shape, spatial: Shape = (2, 3)) -> str:
    mode = g.vary("mode", g.pick("mode of", "nearest", "linear"), "cubic")
    transforms = "half_pixel", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"
    transform = g.vary("coordinates", "asymmetric", *transforms, *g.since(19, "half_pixel_symmetric"), weight=3)
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
    attributes["nearest_mode"] = g.vary("nearest_mode", "floor", "ceil", "round_prefer_ceil")
    axes = list(range(4))
    if g.opset >= 18:
        forms = {"": axes, "spatial": list(spatial), "reversed": axes[::-1], "negative": [a - 4 for a in spatial]}
        form = g.vary("axes", *forms, weight=2)
        axes = forms[form]
        attributes["axes"] = axes if form else None
        attributes["antialias"] = g.vary("antialias", None, 1) if mode != "nearest" else None
    factors = [g.vary("factor", g.pick("factor of", 1, 2, 4), 1.5, 0.5) if a % 4 in spatial else 1 for a in axes]
    roi = None
    if transform == "tf_crop_and_resize":
        ends = [1.5 if axis % 4 in spatial else 1 for axis in axes]
        roi = g.constant([0] * len(axes) + ends, "float")
        attributes["extrapolation_value"] = g.pick("extrapolation_value", None, 2.0)
    if g.pick("by scales", True, False):
        return g.op("Resize", x, roi, g.constant(factors, "float"), None, **attributes)
    if len(axes) == 2:
        attributes["keep_aspect_ratio_policy"] = g.vary("aspect", None, "not_larger", "not_smaller", weight=3)
    sizes = [shape[axis] and max(1, int(shape[axis] * factor)) for axis, factor in zip(axes, factors, strict=True)]
    return g.op("Resize", x, roi, None, g.integers(sizes), **attributes)


def transposed(g: Builder, shape: Shape, perm: Shape, dtype: str | None = None) -> str:
    """A Transpose of an input, whose result has this shape."""
    x = g.input([shape[list(perm).index(axis)] for axis in range(len(shape))], dtype)
    default = list(perm) == list(range(len(perm)))[::-1] and g.twist("default perm", 2)
    return g.op("Transpose", x, perm=None if default else perm)
