"""Fusions into Gemm and MatMul."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..builder import Builder, Shape
from .parts import activation, batch_norm, gemm_operand, movable_narrow, transposed
from .registry import pattern


def _gemm(g: Builder, operand: Callable[[Shape], str], bias: bool) -> tuple[str, list[int]]:
    m, k, n = (g.size() for _ in range(3))
    flags = {name: g.pick(name, None, 0, 1) for name in ("transA", "transB")}
    factors = {name: g.vary(name, None, 0.5, 0.0, -2.0) for name in ("alpha", "beta")}
    left, rows = gemm_operand(g, [k, m] if flags["transA"] else [m, k], m, k)
    a = operand(left)
    square = len(left) == 2 and m == k == n and g.twist("same operands", 4)
    b = a if square else operand([n, k] if flags["transB"] else [k, n])
    c = operand(g.pick("C", [n], [*rows, n], [*rows, 1], [*[1] * len(rows), n], [])) if bias else None
    attributes: dict[str, Any] = flags | factors
    return g.op("Gemm", a, b, c, **attributes), [*rows, n]


@pattern("GemmSumFusion")
def gemm_sum(g: Builder) -> str:
    g.element("float16", "double")
    y, shape = _gemm(g, g.input, g.twist("has C"))
    terms = [g.input(g.broadcast("term", shape, shape)) for _ in range(g.vary("terms", 1, 0, 2))]
    y = g.op("Sum", y, *([y] if g.twist("doubled") else terms))
    return g.op("Transpose", y) if g.twist("then Transpose") else y


def _swap(g: Builder, label: str, rank: int) -> list[int]:
    """A permutation of the last two axes, or as a twist of none or of all."""
    axes = list(range(rank))
    return g.vary(label, axes[:-2] + axes[-2:][::-1], axes, *([axes[::-1]] if rank > 2 else []))


@pattern("GemmTransposeFusion", share=2)
def gemm_transpose(g: Builder) -> list[str]:
    g.element("float16", "double")
    results = []

    def operand(shape: Shape) -> str:
        if not shape or g.pick("plain", True, False, False):
            return g.input(shape)
        x = transposed(g, shape, _swap(g, "identity perm", len(shape)))
        if (len(shape) == 2 or g.opset >= 29) and g.twist("second Gemm"):
            results.append(g.op("Gemm", x, g.input([shape[-1], 2])))
        return x

    y, shape = _gemm(g, operand, g.pick("has C", False, False, True))
    if g.pick("transposed result", True, False):
        y = g.op("Transpose", y, perm=None if g.twist("default result perm") else _swap(g, "result perm", len(shape)))
    return [y, *results]


@pattern("GemmActivationFusion")
def gemm_activation(g: Builder) -> str:
    g.element("float16")
    y, _ = _gemm(g, g.input, g.pick("has C", True, False))
    return activation(g, y, "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu")


def _operand_shapes(g: Builder, *batches: int) -> tuple[list[int], list[int], list[int]]:
    """Those of a MatMul's operands and of its result."""
    batch, m, k, n = g.shape(*batches), g.size(), g.size(), g.size()
    a = [k] if g.twist("vector on the left") else [*batch, m, k]
    b = {"": [k, n], "vector": [k], "batched": [*batch, k, n]}[g.vary("right", "", "vector", "batched", weight=2)]
    return a, b, list((np.zeros(a) @ np.zeros(b)).shape)


@pattern("MatMulAddFusion")
def matmul_add(g: Builder) -> str:
    g.element("float16", "double", "int32")
    a, b, shape = _operand_shapes(g, 0, 1, 2)
    y = g.op("MatMul", g.input(a), g.weight(b))
    bias = g.pick("bias from", g.weight, g.input)(g.broadcast("bias", shape[-1:], shape))
    y = g.op("Add", y, y if g.twist("doubled") else bias)
    return g.op("Relu", y) if g.dtype != "int32" and g.twist("then Relu") else y


@pattern("MatmulBNFusion")
def matmul_batch_norm(g: Builder) -> str:
    g.element("float16", "double")
    shape = [*g.vary("batched", [], [3]), g.pick("rows", 3, 6), 3]
    y = g.op("MatMul", g.input([*shape[:-1], 2]), g.weight([2, 3]))
    for _ in range(g.pick("between", 0, 1, 2)):
        if g.pick("Reshape", True, False):
            count = int(np.prod(shape))
            shape = g.vary("regroups", [count // 3, 3], [1, 3, count // 3], [3, count // 3], [count // 3, 3, 1])
            y = g.op("Reshape", y, g.integers(shape))
        else:
            perm = g.vary("permutes", list(range(len(shape))), g.permutation("perm", len(shape)), weight=4)
            y, shape = g.op("Transpose", y, perm=perm), [shape[axis] for axis in perm]
    return batch_norm(g, y, shape[1])


@pattern("MatMulScaleFusion", share=2)
def matmul_scale(g: Builder) -> str:
    g.element("float16", "double", "int32")

    def scaled(x: str, shape: Shape, *, stays_vector: bool = False) -> str:
        op = g.pick("scaling", "", "Mul", "Div")
        if op and stays_vector:
            return g.op(op, x, g.constant(g.pick("scale form", 4, [4])))
        return g.op(op, x, g.scalar("scale", 4, -2, *([0] if op == "Mul" else []), like=shape)) if op else x

    a, b, shape = _operand_shapes(g, 0, 1)
    x = g.input(a)
    if a == b and g.twist("same operands", 6):
        # A scale can make a row of a vector, and a row times a row is no product.
        left = right = scaled(x, a, stays_vector=len(a) == 1)
    else:
        left, right = scaled(x, a), scaled(g.input(b), b, stays_vector=len(b) == 1)
    y = scaled(g.op("MatMul", left, right), shape)
    return g.op("MatMul", y, g.input([shape[-1], 2])) if shape and g.twist("second MatMul") else y


@pattern("MatmulTransposeFusion", share=2)
def matmul_transpose(g: Builder) -> list[str]:
    g.element("float16", "double", "int32")

    def operand(shape: Shape) -> str:
        *batch, last = range(len(shape))
        if not batch or g.pick("plain", True, False, False):
            return g.input(shape)
        swapped = [*batch[:-1], last, batch[-1]]
        perms = [*batch[1:], 0, last], [*batch[1:], last, 0], g.permutation("perm", len(shape))
        source = g.vary("Cast from", "", "float", "float16", "double", "int32", *movable_narrow(g), weight=2)
        x = transposed(g, shape, g.vary("other perm", swapped, *perms, weight=4), source or None)
        return g.cast(x, g.dtype) if source else x

    a, b, _ = _operand_shapes(g, 0, 1, 2)
    if len(a) > 2 and len(b) == 2 and g.pick("both batched", True, False):
        b = a[:-2] + b
    left = operand(a)
    results = [g.op("MatMul", left, left if a == b and g.twist("same operands", 6) else operand(b))]
    if g.twist("second MatMul"):
        results.append(g.op("MatMul", left, g.input(b)))
    return [g.op("Mul", y, g.constant(2)) for y in results] if g.twist("scaled") else results


@pattern("MatMulIntegerToFloatFusion", "DynamicQuantizeMatMulFusion", share=2)
def integer_matmul(g: Builder) -> str:
    g.element("float16", "double")
    a, b, shape = _operand_shapes(g, 0, 1)
    left, right = g.vary("left type", "uint8", "int8"), g.pick("right type", "uint8", "int8")
    if g.dtype == "float" and g.pick("dynamic", True, False):
        x, scale, zero = g.ops("DynamicQuantizeLinear", g.input(a), outputs=3)
        zero = "" if g.twist("zero point unused") else zero
    else:
        x, scale = g.input(a, left), g.weight(g.broadcast("left scale", [], shape), positive=True)
        zero = g.pick("left zero point", "", g.weight([], left))
    columns = g.pick("per column", [], b[-1:] if len(b) == 2 else [])
    product = g.op("MatMulInteger", x, g.weight(b, right), zero, g.pick("zero point", None, g.weight(columns, right)))
    right_scale = g.weight(g.broadcast("right scale", columns, shape), positive=True)
    y = g.op("Mul", g.cast(product, g.dtype), g.op("Mul", scale, right_scale))
    return g.op("Add", y, g.weight(g.broadcast("bias", shape[-1:], shape))) if g.pick("bias", True, False) else y


@pattern("NarrowWeightFusion")
def narrow_weight(g: Builder) -> list[str]:
    g.dtype = g.pick("type of the product", "bfloat16", "bfloat16", "float16", "float")
    # From 16,384 values on, a kernel narrows a float32 weight itself.
    inner, columns = (259, 67) if g.twist("large weight", 4) else (g.size(), g.size())
    weight, results = g.weight([inner, columns]), []
    for _ in range(g.vary("readers", 1, 2, weight=2)):
        if g.pick("product", "MatMul", "Gemm") == "MatMul":
            results.append(g.op("MatMul", g.input([*g.shape(0, 1, 2), inner]), weight))
        else:
            flips = g.pick("transB", 0, 1)
            bias = g.weight([inner if flips else columns]) if g.pick("has C", True, False) else None
            x = g.input([g.size(), columns if flips else inner])
            results.append(g.op("Gemm", x, weight, bias, transB=flips, beta=g.vary("beta", None, 0.0, -2.0)))
    return results
