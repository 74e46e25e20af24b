"""A Transpose, each kind of operator that the transpose optimizer pushes it through, and its inverse."""

from collections.abc import Callable

import numpy as np

from ..builder import NARROW_FLOATS, NARROW_INTEGERS, Builder, typed
from .parts import clip, pool, resize, transposed
from .quantization import Quantization, limits, quantized_type
from .registry import pattern

_PASS = "TransposeOptimizer"


def _between(g: Builder, middle: Callable[[str, list[int], list[int]], tuple[str, int]]) -> str:
    """`middle` takes the transposed value, its shape and the permutation; it gives its result and that one's rank."""
    shape = g.shape(2, 3, 3, 4, odd=[1])
    perm = g.permutation("perm", len(shape))
    y, rank = middle(transposed(g, shape, perm), shape, perm)
    if not rank or g.twist("no second Transpose"):
        return y
    undoes = rank == len(perm) and not g.twist("another perm")
    return g.op("Transpose", y, perm=np.argsort(perm).tolist() if undoes else g.permutation("second perm", rank))


def _some_axes(g: Builder, rank: int) -> list[int]:
    return g.permutation("axes", rank)[: g.pick("axis count", 1, 1, 2, rank)]


@pattern(_PASS, share=3)
def transposed_elementwise(g: Builder) -> str:
    g.element("float16", "double")

    def middle(x: str, shape: list[int], perm: list[int]) -> tuple[str, int]:
        op = g.pick("op", "Relu", "Cast", "Clip", "Add", "Sub", "Mul", "Max", "Sum", "Where", "PRelu", "Less", "SiLU")
        if op in ("Relu", "Cast", "Clip", "SiLU"):
            unary = {
                "Relu": lambda: g.op(op, x),
                "Cast": lambda: g.cast(x, "int32"),
                "Clip": lambda: clip(g, x),
                "SiLU": lambda: g.op("Mul", x, g.op("Sigmoid", x)),
            }
            return unary[op](), len(shape)
        sizes = shape[g.pick("operand rank", *range(len(shape))) :]
        sizes = sizes if op == "PRelu" else g.broadcast("operand", sizes, shape)
        source = g.pick("operand", "constant", "constant", "input", "Transpose", "Squeeze", "itself")
        if source == "Transpose" and sizes:
            other = transposed(g, sizes, perm if len(sizes) == len(perm) else g.permutation("own perm", len(sizes)))
        elif source == "Squeeze":
            other = g.op("Squeeze", g.input([1, *sizes]), g.integers([0]))
        else:
            other = x if source == "itself" else (g.weight if source == "constant" else g.input)(sizes)
        inputs = [x, other, other] if op in ("Max", "Sum") and g.twist("operand twice", 4) else [x, other]
        if op == "Where":
            inputs.insert(0, g.pick("condition from", g.weight, g.input)(shape[-1:], "bool"))
        y = g.op(op, *inputs)
        if op != "Less" and g.twist("operand used again", 2):
            y = g.op("Add", y, other)
        return y, len(shape) if source == "itself" else max(len(shape), len(sizes))

    return _between(g, middle)


@pattern(_PASS, share=3)
def transposed_axis(g: Builder) -> str:
    def middle(x: str, shape: list[int], perm: list[int]) -> tuple[str, int]:
        rank = len(shape)
        op = g.pick("op", "Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "Concat", "Split", *["Reduce"] * 4)
        index, keepdims = g.pick("axis", *range(rank)), g.pick("keepdims", None, 0, 1)
        axis = g.axis(index, rank)
        if op == "Reduce":
            op += g.pick("reduction", "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
            axes = g.vary("no axes", [g.axis(each, rank) for each in _some_axes(g, rank)], None, [], weight=2)
            idle = g.vary("noop_with_empty_axes", None, *g.since(13 if op == "ReduceSum" else 18, 1), weight=2)
            y = g.reduce(op, x, axes, keepdims=keepdims, noop_with_empty_axes=idle)
            return y, rank if keepdims != 0 or (idle and not axes) else rank - len(axes or shape)
        if op.startswith("Arg") and shape[index]:  # An empty axis has no largest element.
            given = g.pick("default axis", axis, None) if shape[0] else axis
            y = g.op(op, x, axis=given, keepdims=keepdims, select_last_index=g.pick("last", None, 1))
            return y, rank - (keepdims == 0)
        if op == "Concat":
            others = {
                "itself": lambda: x,
                "constant": lambda: g.weight(shape),
                "Transpose": lambda: transposed(g, shape, perm),
            }
            other = others[g.pick("operand", *others)]()
            return g.op(op, x, *[other] * g.vary("operand twice", 1, 2), axis=axis), rank
        if op == "Split":
            first, second = g.ops(op, x, g.integers([shape[index] // 2, (shape[index] + 1) // 2]), outputs=2, axis=axis)
            g.outputs.append(first)
            return second, rank
        return g.op("Softmax" if op.startswith("Arg") else op, x, axis=g.pick("default axis", axis, None)), rank

    return _between(g, middle)


@pattern(_PASS, share=3)
def transposed_geometry(g: Builder) -> str:
    def middle(x: str, shape: list[int], perm: list[int]) -> tuple[str, int]:
        rank, op = len(shape), g.pick("op", "Pad", "Pad", "Slice", "Tile", "Unsqueeze", "Squeeze", "Reshape", "Shape")
        axes = [g.axis(axis, rank) for axis in _some_axes(g, rank)]
        listed = g.pick("lists axes", True, False) and (op != "Pad" or g.opset >= 18)
        if op == "Pad":
            pads = g.integers(g.rng.integers(0, 3, 2 * (len(axes) if listed else rank)))
            mode = g.pick("mode", None, "edge") if all(shape) else None
            return g.op(
                op, x, pads, g.pick("value", None, g.weight([])), *([g.integers(axes)] if listed else []), mode=mode
            ), rank
        if op == "Slice":
            index, step = g.pick("index type", "int64", "int32"), g.pick("step", None, 2, -1)
            rows = [
                [1] * len(axes),
                [-9 if step == -1 else 9] * len(axes),
                axes if listed else None,
                step and [step] * len(axes),
            ]
            return g.op(op, x, *(None if row is None else g.constant(row, index) for row in rows)), rank
        if op == "Tile":
            return g.op(op, x, g.integers(g.rng.integers(1, 3, rank))), rank
        if op == "Shape":
            bounds = [g.pick(name, None, *g.since(15, 1, -1, 9)) for name in ("start", "end")]
            return g.op(op, x, start=bounds[0], end=bounds[1]), 0
        if op == "Reshape":
            target = [shape[axis] for axis in g.permutation("target", rank)]
            if g.opset < 14 and 0 in target:
                # Without allowzero a 0 copies the input's size, so the empty axes must stay where they are.
                others = iter(size for size in target if size)
                target = [size and next(others) for size in shape]
            return g.op(op, x, g.integers(target), allowzero=1 if g.opset >= 14 and 0 in target else None), rank
        added = [g.axis(axis, rank + len(axes)) for axis in g.permutation("added", rank + len(axes))[: len(axes)]]
        y = g.op("Unsqueeze", x, g.integers(added))
        if op == "Unsqueeze":
            return y, rank + len(axes)
        return (g.op(op, y, g.integers(added)), rank) if listed else (g.op(op, y, None), 0)

    return _between(g, middle)


@pattern(_PASS, share=2)
def transposed_image(g: Builder) -> str:
    g.element("uint8", "int8", "float16")
    shape, perms = [1, 3, 4, 5], [[0, 3, 1, 2], [0, 2, 3, 1]]
    first, second = g.vary("towards channels last", perms, perms[::-1], weight=2)
    x = transposed(g, shape, first)
    if g.pick("Resize", True, True, False):
        g.quantum = max(g.quantum, 1 if "int" in g.dtype else 0)
        return g.op("Transpose", resize(g, x, shape, (2, 3) if first == perms[0] else (1, 2)), perm=second)
    return g.op("Transpose", pool(g, "MaxPool", x), perm=second)


@pattern(_PASS, share=4)
def transposed_quantized(g: Builder) -> str:
    g.element(*g.since(19, "float16"))
    dtype = quantized_type(g)

    def parameters(shape: list[int], dtype: str = dtype) -> Quantization:
        return Quantization(g, dtype, shape, axis=g.pick("per axis", None, 0) if shape else None)

    def middle(x: str, shape: list[int], perm: list[int]) -> tuple[str, int]:
        form = g.pick("form", "pair", "pairs", "operand", "operand")
        if form == "operand":
            sizes = shape[g.pick("operand rank", *range(len(shape))) :]
            other = parameters(sizes, g.vary("int32", dtype, "int32"))
            return g.op("Add", x, g.pick("operand from", other.weight, other.weight, other.input)(sizes)), len(shape)
        pairs = [parameters(shape) for _ in range(1 if form == "pair" else 2)]
        for index, pair in enumerate(pairs):
            x = pair.dequantize(pair.quantize(g.op("Relu", x) if index or g.pick("Relu", True, False) else x))
        if pairs[0].zero != pairs[-1].zero == limits(dtype)[0]:  # The Relu goes, and then the pairs become one.
            g.quantum = 0.25
        return x, len(shape)

    if g.pick("between Transposes", True, False):
        return _between(g, middle)
    shape = g.shape(2, 3)
    perm = g.permutation("perm", len(shape))
    first = parameters(shape, g.vary("int32", dtype, "int32"))
    x = first.input(shape) if g.pick("dequantized", True, True, False) else g.op("Neg", first.input(shape))
    y = g.op("Transpose", x, perm=None if perm == sorted(perm)[::-1] and g.twist("default perm", 4) else perm)
    ending = g.pick("ending", "float", "quantized", "same scales")
    if ending == "same scales" and first.dtype != "int32" and len(set(shape)) == 1:
        return first.finish(y)
    return y if ending == "float" else parameters([shape[axis] for axis in perm]).finish(y)


@pattern(_PASS, since=23, share=3)
def transposed_newer_operator(g: Builder) -> str:
    g.element("float16")

    def middle(x: str, shape: list[int], perm: list[int]) -> tuple[str, int]:
        rank, index = len(shape), g.pick("index type", "int64", *g.since(29, "int32"))
        newer = *g.since(24, "Swish"), *g.since(26, "CumProd"), *g.since(28, "SwiGLU"), *g.since(29, "Expm1", "Log1p")
        op = g.pick("op", "RMSNormalization", "Mod", "GatherND", "ScatterND", *newer)
        axis = g.axis(g.pick("axis", *range(rank)), rank)
        if op == "RMSNormalization":
            return g.op(op, x, g.weight(shape[axis:]), axis=axis, epsilon=0.5), rank
        if op == "Mod":
            sizes = g.broadcast("operand", shape[-1:], shape)
            divisor = g.constant(g.values(sizes, positive=True) * g.pick("sign", 1, -1))
            return g.op(op, x, divisor, fmod=g.pick("fmod", 1, *g.since(28, None))), max(rank, len(sizes))
        if op in ("GatherND", "ScatterND"):
            rows = [[shape[0] - 1]] if shape[0] else np.zeros((0, 1))
            updates = [g.input([len(rows), *shape[1:]])] if op == "ScatterND" else []
            return g.op(op, x, g.constant(rows, index), *updates), rank
        if op == "SwiGLU":
            return g.op(op, x, transposed(g, shape, perm) if g.pick("both", True, False) else g.input(shape)), rank
        if op == "CumProd":
            return g.op(op, x, g.integers(axis)), rank
        x = g.op("Abs", x) if op == "Log1p" else x
        return g.op(op, x, alpha=g.pick("alpha", None, 0.3) if op == "Swish" else None), rank

    return _between(g, middle)


@pattern(_PASS, since=23, share=4)
def moved_narrow(g: Builder) -> str:
    """Casts to and from the narrow types, among Transposes and other operators that only move elements."""
    g.exact = True
    types = g.types(NARROW_INTEGERS | NARROW_FLOATS | {"float8e8m0": 24})
    shape, dtype = g.shape(2, 3), g.pick("start", "float", "float", *filter(g.can_move, types))
    values = typed(g.rng.integers(1, 9 if dtype == "int2" else 25, shape) / 8, dtype)  # float8e8m0 has no sign.
    x, perm = g.given(values) if g.pick("fed", True, True, False) else g.constant(values, dtype), None
    for _ in range(g.pick("steps", 3, 4, 5)):
        step = g.pick("step", "Cast", "Cast", "Transpose", "Transpose", "Reshape", "Unsqueeze", "Pad", "Identity")
        if step == "Cast" or not g.can_move(dtype):
            dtype = g.pick("to", "float", "float16", "double", *types)
            x = g.cast(x, dtype)
        elif step == "Transpose":
            perm = np.argsort(perm).tolist() if perm and len(perm) == len(shape) else g.permutation("perm", len(shape))
            x, shape = g.op(step, x, perm=perm), [shape[axis] for axis in perm]
        elif step == "Reshape":
            x, shape = g.op(step, x, g.integers(shape[::-1]), allowzero=1 if 0 in shape else None), shape[::-1]
        elif step == "Unsqueeze":
            x, shape = g.op(step, x, g.integers([0])), [1, *shape]
        elif step == "Pad" and dtype not in types:  # It has no kernel for those.
            pads = [1] + [0] * (2 * len(shape) - 1)
            x, shape = g.op(step, x, g.integers(pads), g.constant(1, dtype)), [shape[0] + 1, *shape[1:]]
        else:
            x = g.op("Identity", x)
    return x if g.can_move(dtype) and g.pick("ends narrow", True, False) else g.cast(x, "float")
