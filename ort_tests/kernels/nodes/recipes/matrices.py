"""Products of matrices and tensors, and determinants."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..draft import Draft, Shape
from ..faults import known_fault
from ..values import Array, is_float, is_integer, limits
from . import recipe

_UNSIGNED_EMPTY = known_fault("MatMul", "It refuses unsigned integers with an empty inner axis.")


def _sum_of_products(n: Draft, function: Callable[..., Any], reason: str) -> None:
    """`function` is linear in each input that is a float. The terms of its sums may be added in any order."""
    n.expect(function, reason)
    if not is_float(n.dtype()):
        return
    arrays = [n.inputs.get(index) for index in range(max(len(n.inputs), len(n.schema.inputs)))]
    sizes = [each if each is None or is_integer(each.dtype) else np.abs(each.astype(np.float64)) for each in arrays]
    with np.errstate(all="ignore"):
        n.within(magnitude=np.abs(function(*sizes, absolute=True)))
        finite = [each if each is None or is_integer(each.dtype) else np.nan_to_num(each, posinf=1) for each in sizes]
        peak = function(*(each if each is None else np.maximum(each, 1) for each in finite), absolute=True)
    n.undefined(
        ~(peak <= float(limits(n.dtype()).max)),
        reason="A partial result may leave the range of the type, in an order that is open.",
    )


def _operands(n: Draft) -> tuple[Shape, Shape]:
    batch = n.shape(0, 2, most=8)
    rows, inner, columns = n.size(most=33), n.size(), n.size(most=65)
    left = (inner,) if n.chance(0.15) else (*n.broadcastable(batch), rows, inner)
    return left, (inner,) if n.chance(0.15) else (*n.pick((), n.broadcastable(batch)), inner, columns)


@recipe("MatMul")
def matmul(n: Draft) -> None:
    for index, shape in enumerate(_operands(n)):
        n.input(index, shape)
    if n.dtype().kind == "u" and n.inputs[0].shape[-1] == 0:
        n.known(_UNSIGNED_EMPTY)
    _sum_of_products(n, lambda a, b, absolute=False: np.matmul(a, b), "The bound needs the product as a function.")


@recipe("Gemm")
def gemm(n: Draft) -> None:
    batch = n.shape(0, 2, most=6) if n.version >= 29 else ()
    rows, inner, columns = n.size(most=33), n.size(), n.size(most=65)
    trans_a, trans_b = n.maybe("transA", 0, 1), n.maybe("transB", 0, 1)
    whole = is_integer(n.dtype())
    alpha, beta = n.maybe("alpha", 1.0, 2.0, 1.0 if whole else -0.5), n.maybe("beta", 1.0, 0.0, 2.0)
    n.input(0, (*batch, inner, rows) if trans_a else (*batch, rows, inner))
    n.input(1, (columns, inner) if trans_b else (inner, columns))
    if n.wants("C", 0.7):
        result = (*batch, rows, columns)
        n.input(2, n.broadcastable(result) if n.version >= 7 else result)

    def reference(a: Array, b: Array, c: Array | None, absolute: bool = False) -> Array:
        factor, weight = (int(alpha), int(beta)) if whole else (abs(alpha), abs(beta)) if absolute else (alpha, beta)
        product = (a.swapaxes(-1, -2) if trans_a else a) @ (b.T if trans_b else b)
        return np.asarray(
            (max(factor, 1) if absolute else factor) * product + (weight * c if c is not None and beta else 0)
        )

    _sum_of_products(n, reference, "The bound needs the product as a function.")


@recipe("GroupedMatMul")
def grouped_matmul(n: Draft) -> None:
    tokens, inner, columns, groups = n.size(most=9), n.size(most=33), n.size(most=17), n.integer(1, 4)
    transposed = n.maybe("transB", 0, 1)
    n.input(0, (tokens, inner), extreme=False)
    n.input(1, (groups, columns, inner) if transposed else (groups, inner, columns), extreme=False)
    n.input(2, (tokens, n.size(most=3)), 0, groups - 1)
    if n.chance():
        n.input(3, (groups, columns))
    n.within(magnitude=4 * inner)


@recipe("Einsum")
def einsum(n: Draft) -> None:
    sizes = {label: n.size(most=5) for label in n.random.sample("abijkzAQZ", n.integer(1, 5))}
    batch = n.shape(0, 2, most=6) if n.chance(0.3) else None
    terms = []
    for index in range(n.pick(1, 1, 2, 2, 2, 3, 4)):
        draw = n.random.choices if n.chance(0.25) else n.random.sample
        labels = draw(list(sizes), k=n.integer(0, min(4, len(sizes))))
        own = {label: 1 if n.chance(0.05) else size for label, size in sizes.items()}
        parts = [(label, [own[label]]) for label in labels]
        if batch is not None and n.chance(0.8):
            parts.insert(n.integer(0, len(parts)), ("...", [1 if n.chance(0.2) else size for size in batch]))
        terms.append("".join(label for label, _ in parts))
        n.input(index, [size for _, part in parts for size in part], finite=True)
    equation = n.pick(",", ", ").join(terms)
    if n.chance(0.75):
        used = [label for label in sizes if label in equation]
        output = n.random.sample(used, n.integer(0, len(used)))
        if "..." in equation:
            output.insert(n.integer(0, len(output)), "...")
        equation += "->" + "".join(output)
    n.set(equation=equation)
    _sum_of_products(n, lambda *xs, absolute=False: np.einsum(equation, *xs), "The bound needs it as a function.")


@recipe("Det")
def det(n: Draft) -> None:
    side = n.size(most=7)
    x = n.input(0, (*n.shape(0, 2, most=12), side, side), extreme=False)
    n.within(magnitude=np.prod(np.linalg.norm(x.astype(np.float64), axis=-1), -1))  # Hadamard's bound.


def _quantized_operand(n: Draft, slot: int, shape: Shape) -> None:
    info = limits(n.dtype(slot))
    # On x86 without VNNI, MLAS adds two products of uint8 and int8 in 16 bits. It documents 7-bit weights for that.
    half = slot > 0 and n.dtype(0) == np.uint8 and n.dtype(slot) == np.int8
    n.input(slot, shape, info.min // (1 + half), info.max // (1 + half))


def _parameter_shape(n: Draft, shape: Shape, inner_axis: int) -> Shape:
    """For the whole tensor, or for each row of the left operand or each column of the right."""
    if len(shape) < 2 or n.chance(0.6):
        return n.pick((), (), (1,))
    each = list(shape)
    each[inner_axis] = 1
    return (shape[-3 - inner_axis],) if len(shape) == 2 and n.chance() else tuple(each)


def _centered(x: Array, zero_point: Array | None, left: bool) -> Array:
    zero_point = np.zeros(()) if zero_point is None else zero_point
    by_row = left and zero_point.ndim == 1 and x.ndim > 1
    return np.asarray(x.astype(np.float64) - (zero_point[:, None] if by_row else zero_point).astype(np.float64))


@recipe("MatMulInteger")
def matmul_integer(n: Draft) -> None:
    for index, shape in enumerate(_operands(n)):
        _quantized_operand(n, index, shape)
        if n.chance(0.7):
            n.input(index + 2, _parameter_shape(n, shape, -1 - index), -128, 255)
    n.expect(
        lambda a, b, za, zb: _centered(a, za, True) @ _centered(b, zb, False),
        "A vector of zero points for A has one for each row; onnx.reference applies it to the columns.",
    )


@recipe("QLinearMatMul")
def qlinear_matmul(n: Draft) -> None:
    left, right = _operands(n)
    for first, shape, parameters in [(0, left, n.pick((), (1,))), (3, right, _parameter_shape(n, right, -2))]:
        _quantized_operand(n, first, shape)
        n.input(first + 1, parameters, 0.01, 0.1)
        n.input(first + 2, parameters, -128, 255)
    n.input(6, (), 0.2, 4)
    n.input(7, (), -128, 255)
    info = limits(n.dtype(7))

    def reference(a: Array, sa: Array, za: Array, b: Array, sb: Array, zb: Array, sy: Array, zy: Array) -> Array:
        product = (_centered(a, za, True) * sa) @ (_centered(b, zb, False) * sb)
        return np.asarray(np.clip(np.rint(product / sy) + zy, info.min, info.max))

    n.expect(reference, "onnx.reference does not saturate.")
    n.within(absolute=1)  # A quotient near a tie may round either way.
