"""Sequences and optionals."""

from typing import Any

import numpy as np

from ..draft import Draft
from ..model import type_proto
from . import recipe


def _sequence(n: Draft, least: int = 0) -> list[Any]:
    n.exact()
    return n.give(0, [n.array(n.dtype(0), n.shape(most=50)) for _ in range(n.integer(least, 4))])


def _content(n: Draft, kind: str) -> Any:
    arrays = [n.array(n.dtype(0), n.shape(most=50)) for _ in range(n.integer(1, 3))]
    return arrays if "seq" in kind else arrays[0]


@recipe("SequenceAt", "SequenceErase")
def at(n: Draft) -> None:
    length = len(_sequence(n, 1))
    if n.wants("position"):
        n.give("position", n.integer(-length, length - 1))


@recipe("SequenceInsert")
def insert(n: Draft) -> None:
    length = len(_sequence(n))
    n.dtype("T", n.dtype(0))
    n.input("tensor", n.shape(most=50))
    position = int(n.give("position", n.integer(-length, length))) if n.wants("position") else length
    n.expect(
        lambda items, tensor, _: [*items[:position], tensor, *items[position:]],
        "onnx.reference takes the position modulo the length, so it cannot append",
    )


@recipe("SequenceLength")
def length(n: Draft) -> None:
    _sequence(n)


@recipe("SequenceConstruct")
def construct(n: Draft) -> None:
    for index in range(n.integer(1, 4)):
        n.input(index, n.shape(most=50))
    n.exact()


@recipe("SequenceEmpty")
def empty(n: Draft) -> None:
    n.set(dtype=n.pick(None, n.element_type("S")))


@recipe("ConcatFromSequence")
def concat(n: Draft) -> None:
    stacks = n.maybe("new_axis", 0, 1)
    shape = list(n.shape(1 - stacks, most=200))
    axis, items = n.axis(len(shape) + stacks), []
    for _ in range(n.integer(1, 4)):
        if not stacks:
            shape[axis] = n.size(most=5)
        items.append(n.array(n.dtype(0), shape))
    n.give(0, items)
    n.set(axis=axis)
    n.exact()
    n.expect(lambda items: (np.stack if stacks else np.concatenate)(items, axis), "onnx.reference stacks one axis off")


@recipe("SplitToSequence")
def split(n: Draft) -> None:
    shape = n.input(0, n.shape(1, most=200)).shape
    axis, keeps = n.maybe("axis", 0, n.axis(len(shape))), n.maybe("keepdims", 1, 0)
    size, form = shape[axis], n.pick("none", "scalar", "list")
    step = {"none": 1, "scalar": n.integer(1, 4), "list": None}[form]
    if form == "scalar":
        n.give("split", step)
    if form == "list":
        edges = [0, *sorted(n.integer(0, size) for _ in range(n.integer(0, 3))), size]
        n.give("split", np.diff(edges))
    else:
        edges = [*range(0, size, step), size]

    def parts(x: Any, _: Any) -> list[Any]:
        pieces = np.split(x, edges, axis)[1:-1]
        return [piece.squeeze(axis) for piece in pieces] if not keeps and step == 1 else pieces

    n.exact()
    # By the specification `split` overrules keepdims, but PyTorch exports unbind with a split of 1 and no keepdims.
    n.expect(
        parts,
        "onnx.reference ignores keepdims or fails, where a scalar split of 1 drops the axis and any other keeps it",
    )


@recipe("Optional")
def optional(n: Draft) -> None:
    if n.chance(0.7):
        n.give(0, _content(n, n.type(0)))
    else:
        n.set(type=type_proto(n.type(0)))
    n.exact()
    n.expect(lambda value: (value,), "onnx.reference holds an optional as a list")


@recipe("OptionalGetElement", "OptionalHasElement")
def element(n: Draft) -> None:
    asks, kind = n.op == "OptionalHasElement", n.type(0)
    if not asks or n.version < 18 or n.chance(0.9):
        n.give(0, None if asks and "optional" in kind and n.chance() else _content(n, kind))
    n.exact()
    n.expect(lambda value: np.array(value is not None) if asks else value, "onnx.reference holds an optional as a list")
