"""Passes that remove nodes which do nothing, repeat others or are constant."""

from typing import Any

import numpy as np

from ..builder import NARROW_FLOATS, Builder, code, typed
from .parts import LARGEST
from .registry import pattern

_NUMBERS = "float16", "double", "int32", "int64"


@pattern("EliminateIdentity", "CastElimination")
def identity(g: Builder) -> list[str]:
    g.element(*_NUMBERS)
    x = g.op("Neg", g.input(g.shape(1, 2, odd=[0])))
    copies = [x]
    for _ in range(g.pick("copies", 1, 2, 3)):
        source = g.pick("source", *copies)
        copies.append(g.op("Identity", source) if g.pick("Identity", True, False) else g.cast(source, g.dtype))
    return copies[-2:]


@pattern("EliminateSlice")
def whole_slice(g: Builder) -> str:
    shape = g.shape(2, 3)
    count, index = g.pick("count", 1, 2), g.vary("index type", "int64", "int32")
    starts = [g.vary("start", 0, 1, -1) for _ in range(count)]
    ends = [g.vary("end", LARGEST if index == "int64" else 2**31 - 1, 2, -1) for _ in range(count)]
    axes = g.pick("axes", None, [g.axis(axis, len(shape)) for axis in range(count)])
    steps = g.pick("steps", None, [g.vary("step", 1, 2, -1, weight=3) for _ in range(count)])
    inputs = [None if values is None else g.constant(values, index) for values in (starts, ends, axes, steps)]
    return g.op("Slice", g.input(shape), *inputs)


@pattern("EliminateDropout")
def dropout(g: Builder) -> list[str]:
    g.element("float16", "double")
    # With a seed, a session's first run is repeatable.
    training = g.vary("training_mode", g.pick("mode given", None, False), True, weight=2)
    ratio = g.pick("ratio", None, 0.0, 0.5)
    inputs = [
        "" if ratio is None else g.constant(ratio, "float", other=0.25),
        "" if training is None else g.constant(training, "bool", other=True),
    ]
    while inputs and not inputs[-1] and not g.twist("empty input names"):
        inputs.pop()
    mask = g.vary("mask", "", "unused", "used", "alone")
    results = g.ops("Dropout", g.input(g.shape(2)), *inputs, outputs=2 if mask else 1, seed=1)
    return {"used": results, "alone": results[1:]}.get(mask, results[:1])


@pattern("ExpandElimination")
def expand(g: Builder) -> str:
    shape = [g.pick("size", 1, 1, 3) for _ in range(g.pick("rank", 1, 2, 3))]
    target = [g.vary("target", 1, 0, 2) if size == 1 else g.pick("kept", 1, size) for size in shape]
    return g.op("Expand", g.input(shape), g.integers(g.vary("target rank", target, target[1:], [1, *target])))


@pattern("PreShapeNodeElimination")
def cast_before_shape(g: Builder) -> list[str]:
    x = g.cast(g.input(g.shape(2, 3)), g.pick("to", "int32", "float16", "bool"))
    starts = [g.vary("start", None, *g.since(15, 1, -1)) for _ in range(g.pick("readers", 1, 2))]
    return [g.op("Shape", x, start=start) for start in starts]


@pattern("NoopElimination")
def neutral_operand(g: Builder) -> str:
    g.element(*_NUMBERS)
    op, shape = g.pick("op", "Add", "Sub", "Mul", "Div"), g.shape(1, 2, odd=[0])
    neutral = int(op in ("Mul", "Div"))
    value = np.full(g.broadcast("constant", [], shape), g.vary("value", neutral, neutral + 1, -1))
    if shape[-1:] == [1] and g.twist("empty constant", 4):
        value = np.zeros(0)
    operands = [g.input(shape, positive=True), g.constant(value, other=value + 2)]
    return g.op(op, *(operands[::-1] if g.twist("constant first") else operands))


@pattern("CommonSubexpressionElimination", "ConstantSharing", share=2)
def repeated_node(g: Builder) -> list[str]:
    x = g.input([2, 6])
    op = g.pick("op", "Split", "LeakyRelu", "Add", "Clip", "MaxPool", "Unique", "ConstantOfShape", *g.since(17, "Norm"))
    op = g.vary("newer op", op, *g.since(24, "Cast", "Swish"), *g.since(28, "SpaceToDepth", "Mod"), weight=2)
    image, results = g.input([1, 2, 2, 2] if op == "SpaceToDepth" else [1, 1, 4]), []
    magnitudes = g.input([6], positive=True) if op == "Cast" else ""
    for _ in range(2):
        odd = g.twist("differs", 4)
        if op == "Split":
            count = 3 if odd else 2
            results += g.ops(op, x, outputs=count, axis=1, num_outputs=count if g.opset >= 18 else None)
        elif op == "Cast":
            results.append(g.cast(g.cast(magnitudes, "float8e8m0"), "float"))
        elif op == "SpaceToDepth":
            results.append(g.op(op, image, blocksize=2, mode="CRD" if odd else None))
        elif op == "Mod":
            results.append(g.op(op, x, g.constant(2), fmod=1 if odd else None))
        elif op in ("LeakyRelu", "Swish"):
            results.append(g.op(op, x, alpha=0.5 if odd else None))
        elif op == "Add":
            results.append(g.op(op, x, g.constant([[[1]]] if odd else 1, other=[[[2]]] if odd else 2)))
        elif op == "Clip":
            results.append(g.op(op, x, *[g.constant(1), None][:: -1 if odd else 1]))
        elif op == "ConstantOfShape":
            results.append(g.op(op, g.op("Shape", x), value=g.tensor(typed([1], "int64" if odd else "float"))))
        else:
            inputs = {"MaxPool": [image], "Unique": [x], "Norm": [x, g.constant(np.ones(6))]}[op]
            outputs = [True, *(g.pick("output", True, False) for _ in range(1 if op == "MaxPool" else 2))]
            name, kernel = op.replace("Norm", "LayerNormalization"), [2] if op == "MaxPool" else None
            results += filter(None, g.ops(name, *inputs, outputs=outputs, kernel_shape=kernel))
    return results


@pattern("ConstantFolding", share=2)
def constant_subgraph(g: Builder) -> list[str]:
    g.element(*_NUMBERS)
    shape = g.shape(2, 3)
    x, op = g.input(shape), g.pick("op", "Shape", "If", "Unsqueeze", "Add", "Split", "Unique")
    if g.opset >= 27 and g.twist("Range"):
        kind = g.pick("Range type", "float16", "bfloat16", "float")
        ends = [g.constant(value, kind) for value in (250, g.pick("limit", 262, 250), 0.75)]
        return [g.cast(g.op("Range", *ends, stash_type=g.pick("stash_type", None, 1)), "float")]
    if op == "Shape":
        bounds = [g.vary(name, None, *g.since(15, -9, -1, 1, 9), weight=3) for name in ("start", "end")]
        halves = g.ops("Split", x, g.integers([0, shape[0]]), outputs=2)
        source = g.pick("source", x, g.op("Neg", x), halves[1])
        return [g.op(op, source, start=bounds[0], end=bounds[1]), halves[0]]
    if op == "If":
        condition = g.pick("condition", True, False)
        return g.choose(g.constant(condition, "bool", other=not condition), g.op("Neg", x), g.weight(shape))
    if op == "Split":
        return g.ops(op, g.weight([4, 2]), g.integers([1, 3]), outputs=2)
    if op == "Unique":
        return list(filter(None, g.ops(op, g.weight([5], "float"), outputs=[True, g.pick("used", True, False), True])))
    second = g.integers([g.axis(0, len(shape) + 1)]) if op == "Unsqueeze" else g.weight(shape[-1:])
    return [g.op("Mul", x, g.op(op, g.weight(shape), second))]


@pattern(reference=True, share=2)
def cast_chain(g: Builder) -> list[str]:
    """For RemoveDuplicateCastTransformer, which cannot be turned off."""
    g.exact = True
    types = "float", "float16", "double", "int64", "int32", "int16", "int8", "uint8", "uint32", "bool"
    chain = [g.pick("type", *types) for _ in range(g.pick("length", 3, 3, 4))]
    # Only values whose conversion is defined: a float must fit the integer that it becomes.
    values = [0, 0.5, 1, 2.75, 100.01]
    if not any(dtype.startswith("u") for dtype in chain):
        values += [-0.5, -3]
    if not {"int8", "uint8"} & set(chain):
        values += [256, 2049]
    names = [g.given(typed(values, chain[0]))]
    for dtype in chain[1:]:
        names.append(g.op("Cast", names[-1], to=code(dtype)))
    return [names[-1], *([g.cast(names[1], g.pick("fork", "float", "double", "bool"))] if g.twist("forks", 2) else [])]


@pattern(reference=True, since=23, share=2)
def narrow_cast_chain(g: Builder) -> str:
    """The same through the narrow floats, where `saturate` and `round_mode` count."""
    g.exact = True
    narrow = g.types(NARROW_FLOATS | {"float8e8m0": 24})
    chain = [g.pick("wide", "float", "float16", "bfloat16") for _ in range(g.pick("wide steps", 1, 2))]
    chain += [g.pick("narrow", *narrow), *g.pick("then", [], ["float"], ["float16"], [g.pick("second", *narrow)])]
    values = [0.3, 0.75, 1, 1.51, 2.75, 100.01, 500]
    if "float8e8m0" not in chain:  # It has neither zero nor a sign.
        values += [0, -0.5, -3]
    if all(dtype not in narrow or dtype == "float8e5m2" for dtype in chain):  # The only one with infinities.
        values += [np.inf, -np.inf]
    elif any(dtype[:6] in ("float4", "float6") for dtype in chain):  # These have no NaN for an overflow to become.
        values.remove(500)
    x = g.given(typed(values, chain[0]))
    for dtype in chain[1:]:
        x = g.cast(x, dtype)
    return g.cast(x, "float")


@pattern("LabelEncoderFusion")
def label_encoders(g: Builder) -> str:
    x = g.input([8], "int64")
    for _ in range(g.pick("count", 2, 3)):
        keys = g.rng.permutation(range(-1, 5))[:4].tolist()
        default = g.vary("default", g.pick("default of", 0, 7), None, weight=2)
        values = g.values([4], "int64").tolist()
        tensor = g.tensor(typed([3], "int64")) if default is None and g.pick("as tensor", True, False) else None
        defaults: dict[str, Any] = {"default_int64": default, "default_tensor": tensor}
        x = g.op("ai.onnx.ml.LabelEncoder", x, keys_int64s=keys, values_int64s=values, **defaults)
    return x
