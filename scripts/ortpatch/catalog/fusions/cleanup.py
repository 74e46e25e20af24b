"""Nodes that do nothing, and cheaper ways to move data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import ML, Drawing, Operand, Sketch


def _between(step: Callable[[Sketch, str], str]) -> Drawing:
    """The step, away from the inputs and outputs of the graph, whose names an elimination must keep."""
    return lambda g: g("Cos", step(g, g("Sin", g.input(2, 3, 4))))


def _idle(name: str, optimizer: str, op_type: str, *operands: Operand) -> Fusion:
    return Fusion(name, optimizer, _between(lambda g, x: g(op_type, x, *operands)), removes=op_type)


def dimension(g: Sketch, x: str, axis: int, **window: int) -> str:
    """One dimension as a vector of one element. `window` is the `start` and `end` of Shape."""
    return g("Unsqueeze", g("Gather", g("Shape", x, **window), axis, axis=0), axes=[0])


def reshape(g: Sketch, x: str, *dimensions: str | int, **attributes: Any) -> str:
    shape = g("Concat", *(d if isinstance(d, str) else [d] for d in dimensions), axis=0)
    return g("Reshape", x, shape, **attributes)


def _computed_reshape(g: Sketch) -> str:
    x = g.input("batch", "sequence", 8)
    return reshape(g, x, dimension(g, x, 0), dimension(g, x, 1), 2, 4)


def _sliced_reshape(g: Sketch) -> str:
    x = g.input("batch", 4, "sequence")
    last = g("Squeeze", g("Slice", g("Shape", x), [-1], [2**63 - 1], [0]), axes=[0])
    return reshape(g, x, dimension(g, x, 0), 2, g("Unsqueeze", g("Mul", last, 2), axes=[0]))


def _projected_reshape(g: Sketch) -> str:
    """The rank is unknown, so only the projection tells that the first dimension is kept."""
    x = g("Reshape", g.input(80), g.input("rank", values=np.array([2, 5, 8], np.int64)))
    projected = g("Add", g("MatMul", x, g.weight(8, 8)), g.weight(8))
    return g.declare(reshape(g, projected, dimension(g, x, 0), -1, 2, 4), None, None, 2, 4)


def _repeated(g: Sketch) -> str:
    x = g.input(2, 3)
    return g("Add", g("Sin", x), g("Sin", x))


def _equal_constants(g: Sketch) -> str:
    x = g.input(2, 3)
    return g("Sub", g("Sin", g("Mul", x, 3.0)), g("Cos", g("Mul", x, 3.0)))


def _not_where(g: Sketch) -> str:
    return g("Where", g("Not", g.input(8, dtype="bool")), g.input(8), g.input(8))


def _gathers(g: Sketch) -> list[str]:
    x = g("Sin", g.input(2, 3, 4))
    return [g("Cos", part) for part in (g("Gather", x, 0, axis=1), g("Slice", x, [1], [3], [1]))]


def _range_gather(g: Sketch) -> str:
    return g("Gather", g.input(6, 2), g("Range", 0, g("Size", g.input("sequence")), 1))


def _focus(g: Sketch) -> str:
    """The stem of YOLOX."""
    x = g.input(1, 3, 4, 6)
    parts = [g("Slice", x, [row, column], [4, 6], [2, 3], [2, 2]) for column in (0, 1) for row in (0, 1)]
    return g.conv(g("Concat", *parts, axis=1), 12, 16)


def _label_encoders(g: Sketch) -> str:
    x = g.input(4, values=np.arange(4, dtype=np.int64))
    words = g("LabelEncoder", x, domain=ML, keys_int64s=[0, 1], values_strings=["a", "b"], default_string="c")
    return g("LabelEncoder", words, domain=ML, keys_strings=["a", "c"], values_int64s=[7, 8], default_int64=9)


def _transposed(name: str, step: Callable[[Sketch, str], str], **more: Any) -> Fusion:
    def drawing(g: Sketch) -> str:
        channels_last = g("Transpose", g.input(1, 2, 3, 4), perm=[0, 2, 3, 1])
        return g("Transpose", step(g, channels_last), perm=[0, 3, 1, 2])

    return Fusion(f"transpose-{name}", "TransposeOptimizer", drawing, removes="Transpose", **more)


FUSIONS = (
    _idle("identity", "EliminateIdentity", "Identity"),
    _idle("whole-slice", "EliminateSlice", "Slice", [0], [2**63 - 1], [1]),
    _idle("dropout", "EliminateDropout", "Dropout"),
    _idle("dropout-not-training", "EliminateDropout", "Dropout", np.float32(0.5), np.False_),
    _idle("expand-to-same", "ExpandElimination", "Expand", [1, 3, 4]),
    _idle("add-zero", "NoopElimination", "Add", 0.0),
    _idle("sub-zero", "NoopElimination", "Sub", 0.0),
    _idle("mul-one", "NoopElimination", "Mul", 1.0),
    _idle("div-one", "NoopElimination", "Div", 1.0),
    Fusion("cast-to-same", "CastElimination", _between(lambda g, x: g("Cast", x, to=g.element_type))),
    Fusion(
        "cast-shape",
        "PreShapeNodeElimination",
        lambda g: g("Shape", g("Cast", g.input("batch", 3), to=TensorProto.INT32)),
        removes="Cast",
        since=13,
    ),
    Fusion(
        "unsqueeze-constant",
        "UnsqueezeElimination",
        _between(lambda g, x: g("Add", x, g("Unsqueeze", g.weight(3), axes=[1]))),
        removes="Unsqueeze",
    ),
    Fusion("constant", "ConstantFolding", _between(lambda g, x: g("Add", x, g("Exp", g.weight(4)))), removes="Exp"),
    Fusion("repeated", "CommonSubexpressionElimination", _repeated),
    Fusion("equal-constants", "ConstantSharing", _equal_constants),
    Fusion(
        "reciprocal-mul",
        "DivMulFusion",
        _between(lambda g, x: g("Mul", g("Div", 1.0, g("Exp", x)), g.input(4))),
        removes="Mul",
    ),
    Fusion("relu-clip", "FuseReluClip", _between(lambda g, x: g("Clip", g("Relu", x), -1.0, 0.5)), removes="Relu"),
    Fusion("not-where", "NotWhereFusion", _not_where, removes="Not"),
    Fusion("computed-reshape", "ReshapeFusion", _computed_reshape, removes="Shape Concat"),
    Fusion("sliced-reshape", "ReshapeFusion", _sliced_reshape, removes="Shape Concat"),
    Fusion("projected-reshape", "ReshapeFusion", _projected_reshape, removes="Shape Concat"),
    Fusion("reshape-reshape", "ReshapeFusion", _between(lambda g, x: g("Reshape", g("Reshape", x, [6, 4]), [3, 8]))),
    Fusion("gather-slice", "GatherSliceToSplitFusion", _gathers, "Split", "Gather Slice", since=13),
    Fusion("range-gather", "GatherToSliceFusion", _range_gather, "Slice", "Range Gather"),
    Fusion("focus", "SpaceToDepthFusion", _focus, "SpaceToDepth", "Slice Concat"),
    Fusion("label-encoders", "LabelEncoderFusion", _label_encoders, float16=False),
    _transposed("relu", lambda g, x: g("Relu", x)),
    _transposed("swish", lambda g, x: g("Swish", x), since=24),
    _transposed("cast", lambda g, x: g("Cast", x, to=TensorProto.DOUBLE)),
    _transposed("mod", lambda g, x: g("Mod", x, [1.5, 0.75], fmod=1), float16=False),
    _transposed("add", lambda g, x: g("Add", x, g.weight(2))),
    _transposed("pad", lambda g, x: g("Pad", x, [0, 1, 0, 0, 0, 0, 2, 0])),
    _transposed("reduce", lambda g, x: g("ReduceMean", x, axes=[1])),
    _transposed("softmax", lambda g, x: g("Softmax", x, axis=3 if g.opset >= 13 else 0)),
    _transposed("resize", lambda g, x: g("Resize", x, np.zeros(0, np.float32), np.array([1, 2, 2, 1], np.float32))),
)
