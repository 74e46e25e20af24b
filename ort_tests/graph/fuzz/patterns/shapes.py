"""Fusions of Reshapes, and of Gathers into Split and Slice."""

import math
from typing import Any

from ..builder import Builder, typed
from .parts import LARGEST
from .registry import pattern


def _allowzero(g: Builder, shape: list[int]) -> int | None:
    return 1 if g.opset >= 14 and (0 in shape or g.twist("allowzero")) else None


@pattern("ReshapeFusion", share=2)
def computed_shape(g: Builder) -> str:
    """Keeps the leading sizes, read from a Shape, and splits the last or merges it with the one before."""
    shape = [*g.shape(1, 2), 6]
    if g.twist("empty batch", 2):
        shape[0] = 0
    symbolic = g.pick("symbolic", True, True, False)
    x = g.feed(g.values(shape), [*"ab"[: len(shape) - 1], 6]) if symbolic else g.input(shape)
    source = g.input(shape) if g.twist("Shape of another input") else x
    start = g.vary("Shape start", 0, *g.since(15, 1))
    sizes = g.op("Shape", source, start=start or None)

    def read(axis: int) -> str:
        if axis < start:
            return g.integers([shape[axis]])
        if g.twist("sliced"):
            return g.op("Slice", sizes, g.integers([axis - start]), g.integers([axis - start + 1]))
        size = g.op("Gather", sizes, g.constant(g.vary("negative index", axis - start, axis - len(shape)), "int64"))
        size = g.op(op, size, g.integers(1)) if (op := g.vary("arithmetic", "", "Mul", "Div")) else size
        return g.op("Unsqueeze", size, g.integers([0]))

    last = len(shape) - 1
    pieces = [(read(axis), shape[axis]) for axis in g.vary("reordered", range(last), range(last)[::-1], weight=2)]
    form = g.vary("last size", "", "inferred", "divided", "merged", weight=3)
    if form == "merged":
        piece, size = pieces.pop()
        pieces.append((g.op("Mul", piece, read(last)), size * 6))
    else:
        first = g.op("Div", read(last), g.integers([3])) if form == "divided" else None
        # No model can ask for -1 beside a size of 0.
        pieces += [(first or g.integers([-1 if form == "inferred" and all(shape) else 2]), 2), (g.integers([3]), 3)]
    if g.twist("constants first"):
        pieces = pieces[-2:] + pieces[:-2]
    names, target = zip(*pieces, strict=True)
    # Without allowzero a 0 copies a size, and the result must be empty all the same.
    copied = [size or (shape[axis] if axis <= last else None) for axis, size in enumerate(target)]
    fits = None not in copied and (0 in copied) == (0 in shape)
    if not fits and g.opset < 14:
        return g.op("Reshape", x, g.op("Shape", x))
    return g.op("Reshape", x, g.op("Concat", *names, axis=0), allowzero=_allowzero(g, [] if fits else [0]))


@pattern("ReshapeFusion")
def reshape_chain(g: Builder) -> str:
    g.element("float16", "int64")
    shape = g.shape(2, 3, odd=[0], empty=g.opset >= 14)
    x = g.input(shape)
    if shape and g.twist("feeds a shape"):
        return g.op(
            "Reshape", x, g.op("Reshape", g.integers([shape[::-1]]), g.integers([-1])), allowzero=_allowzero(g, shape)
        )
    for index in range(g.pick("length", 2, 3)):
        op = g.pick("op", "Reshape", "Unsqueeze", *(["Squeeze"] if 1 in shape else [])) if index else "Reshape"
        if op == "Reshape":
            target = g.pick("target", shape[::-1], [math.prod(shape)], [1, *shape])
            copied = bool(shape) and target[:1] == shape[:1] and all(target[1:]) and g.twist("copies a size", 3)
            asked = [0, *target[1:]] if copied else target
            x, shape = g.op(op, x, g.integers(asked), allowzero=None if copied else _allowzero(g, target)), target
        elif op == "Unsqueeze":
            x, shape = g.op(op, x, g.integers([-1])), [*shape, 1]
        else:
            axis = shape.index(1)
            x, shape = g.op(op, x, g.integers([axis])), shape[:axis] + shape[axis + 1 :]
    return x


@pattern("GatherSliceToSplitFusion", share=2)
def taken_apart(g: Builder) -> list[str]:
    g.element("float16", "double", "int32", "int64", "uint8", "int16", "bool")
    shape = g.shape(1, 2, 3)
    axis = g.pick("axis", *range(len(shape)))
    size = shape[axis] = g.pick("parts", 2, 3)
    x, results = g.input(shape), []
    for index in g.vary("coverage", range(size), range(size - 1), [*range(size), 0]):
        signed, position = g.axis(axis, len(shape)), g.axis(index, size)
        if g.pick("Gather", True, False):
            indices: Any = g.vary("index rank", g.pick("index form", position, [position]), [[position]])
            results.append(g.op("Gather", x, g.constant(indices, g.vary("index type", "int64", "int32")), axis=signed))
        else:
            end = g.pick("end", size, LARGEST) if index == size - 1 else position + 1
            step = g.vary("step", g.pick("step given", None, 1), 2, -1)
            axes = None if axis == 0 and g.twist("no axes") else signed
            inputs = [None if value is None else g.integers([value]) for value in (position, end, axes, step)]
            results.append(g.op("Slice", x, *inputs))
    return results


@pattern("GatherToSliceFusion")
def gathered_range(g: Builder) -> str:
    g.element("float16", "int64", "bool")
    index, axis = g.vary("index type", "int64", "int32"), g.pick("axis", None, 1, -1)
    forms = {
        "": (1, 4, 1),
        "stepped": (0, 5, 2),
        "wraps": (-2, 2, 1),
        "negative": (-4, -1, 1),
        "to the end": (-3, 0, 1),
    }
    forms |= {"down": (3, 0, -1), "down to zero": (4, -1, -1), "empty": (3, -1, 1), "past the end": (0, 6, 4)}
    start, limit, delta = forms[g.vary("range", *forms, weight=5)]
    # A constant Range would be folded first.
    fed = g.pick("fed", 0, 1, 1, 2)
    bounds = [
        g.feed(typed(value, index)) if place == fed else g.constant(value, index)
        for place, value in enumerate((start, limit, delta))
    ]
    return g.op("Gather", g.input([5, 5]), g.op("Range", *bounds), axis=axis)
