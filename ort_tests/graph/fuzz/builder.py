"""Writes a graph, with the twists that apply to every pattern: where a value comes from, and who else reads it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ortpatch.catalog.builder import Array as Array
from ortpatch.catalog.builder import GraphBuilder

from .choices import Choices, Site

Shape = Sequence[int]

_COMMUTATIVE = {"Add", "Mul", "Sum"}
# A graph has dozens of values, and must still match its pattern often.
_PER_VALUE = 0.3
# The types that NumPy lacks, and the first opset at which Cast and the quantizers take them.
NARROW_INTEGERS = {"int4": 21, "uint4": 21, "int2": 25, "uint2": 25}
NARROW_FLOATS = {"float8e4m3fn": 19, "float8e5m2": 19, "float4e2m1": 23, "float6e2m3": 28, "float6e3m2": 28}
_NARROW = {*NARROW_INTEGERS, *NARROW_FLOATS, "float8e8m0"}


def code(dtype: str) -> int:
    """ONNX's number for a type, named as in its text syntax."""
    return int(onnx.TensorProto.DataType.Value(dtype.upper()))


def typed(values: ArrayLike, dtype: str) -> Array:
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(code(dtype)))


class Builder(Choices, GraphBuilder):
    """Values are names. `None` is an absent optional input."""

    def __init__(self, opset: int, seed: str, undone: frozenset[Site]) -> None:
        Choices.__init__(self, seed, undone)
        GraphBuilder.__init__(self, "generated")
        self.opset = opset
        self.dtype = "float"
        self.outputs: list[str] = []
        self.quantum = 0.0  # The step of a quantization that the rewrite does in another way, by design.
        self.exact = False  # The pattern does no arithmetic that a rewrite may round in another way.
        self.rng = np.random.default_rng(self._draw("values")[2])
        self._count = 0
        self._named = self.pick("named nodes", False, True)
        self._symbolic = self.vary("dimensions", "static", "symbolic", "unknown", "partly symbolic")
        self._special = self.vary("inputs hold", "", "infinities", "NaN", "an outlier")
        self._large = False

    def element(self, *others: str) -> str:
        """Chooses the type of the pattern's tensors: float, or as a twist one of `others`."""
        self.dtype = self.vary("type", "float", *others, weight=2)
        return self.dtype

    def since(self, opset: int, *options: Any) -> tuple[Any, ...]:
        return options if self.opset >= opset else ()

    def types(self, table: dict[str, int]) -> list[str]:
        return [dtype for dtype, opset in table.items() if self.opset >= opset]

    def can_move(self, dtype: str) -> bool:
        """Whether Identity, Reshape, If and their like take this type. Before opset 21 some of them do not."""
        return dtype not in _NARROW or (self.opset >= 21 and not dtype.startswith("float6"))

    def size(self, label: str = "size", *, empty: bool = True) -> int:
        # Few sizes, so that they often agree and a mix-up of axes gives wrong values, not an error.
        form = self.vary(label, "", "one", "odd", *["empty"] * empty, *["large"] * (not self._large), weight=0.8)
        self._large |= form == "large"  # One is enough to reach the kernels' blocks and tails.
        sizes = {"": [2, 3, 3, 4], "one": [1], "empty": [0], "odd": [5, 7, 9, 17], "large": [64, 67, 131, 257]}
        return self.pick(f"{label} of", *sizes[form])

    def shape(self, *ranks: int, odd: Sequence[int] = (), empty: bool = True) -> list[int]:
        rank = self.vary("rank", self.pick("rank of", *ranks), *odd)
        return [self.size(empty=empty) for _ in range(rank)]

    def broadcast(self, label: str, ordinary: Shape, full: Shape) -> list[int]:
        """The shape of an operand that meets a tensor of shape `full`."""
        rank = len(full)
        shapes = {
            "": ordinary,
            "scalar": [],
            "[1]": [1],
            "ones": [1] * rank,
            "adds rank": [1] * (rank + 1 - len(ordinary)) + list(ordinary),
            "adds an axis": [2] + [1] * rank,
            "full": full,
            "last axis": full[-1:],
            "row": [1] * (rank - 1) + list(full[-1:]),
            "column": [*full[:-1], 1],
            "widens": [3 if size == 1 else size for size in full[rank - max(len(ordinary), 1) :]],
        }
        return list(shapes[self.vary(f"{label} shape", *shapes, weight=2)])

    def axis(self, axis: int, rank: int) -> int:
        return self.pick("axis sign", axis, axis - rank)

    def values(self, shape: Shape, dtype: str | None = None, *, positive: bool = False) -> Array:
        """Eighths and small integers, whose sums and products are exact in any order."""
        dtype = dtype or self.dtype
        if dtype == "bool":
            return np.asarray(self.rng.integers(0, 2, shape), bool)
        if "int" in dtype:
            return typed(self.rng.integers(1 if positive else 0 if dtype[0] == "u" else -4, 5, shape), dtype)
        return typed(self.rng.integers(4 if positive else -24, 25, shape) / 8, dtype)

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem.lower()}{self._count}"

    def feed(self, array: Array, dimensions: Sequence[int | str | None] | None = None, name: str = "") -> str:
        return self.add_feed(name or self.name("x"), array, dimensions or array.shape)

    @staticmethod
    def tensor(array: Array) -> onnx.TensorProto:
        return numpy_helper.from_array(array)

    def initializer(self, array: Array) -> str:
        return self.add_constant(array, self.name("k"))

    def node(self, op: str, *inputs: str, outputs: int | Sequence[bool] = 1, **attributes: Any) -> list[str]:
        """A node with no twists. Attributes that are None are left out."""
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        domain, _, op = op.rpartition(".")
        names = [self.name(op) if used else "" for used in wanted]
        name = self.name("node") if self._named else None
        self.add_node(op, inputs, names, name=name, domain=domain or None, **attributes)
        return names

    def input(self, shape: Shape, dtype: str | None = None, *, positive: bool = False) -> str:
        values = self.values(shape, dtype, positive=positive)
        if self._special and values.size and values.dtype.kind == "f" and values.dtype.itemsize > 1:
            special = {"infinities": [np.inf, -np.inf], "NaN": [np.nan], "an outlier": [4**values.dtype.itemsize]}
            for value in special[self._special][: 1 if positive else 2]:
                if self.pick("special", True, True, False):
                    values.flat[self.pick("special place", *range(min(values.size, 64)))] = value
        return self.given(values)

    def unbounded(self, shape: Shape) -> str:
        """An input for operators that saturate or work on single elements. As a twist, it holds infinities."""
        values = self.values(shape)
        if self.twist("infinite input", 2):
            values.flat[::3] = np.inf
            values.flat[1::4] = -np.inf
        return self.given(values)

    def given(self, array: Array) -> str:
        """A value that is known only at run time."""
        sources: tuple[str, ...] = "computed", "Identity", "Cast", "third output", "unknown rank", "constant"
        dtype = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
        if dtype in _NARROW:  # Concat and Split do not take these.
            sources = ("Cast", "constant", *(["Identity", "unknown rank"] if self.can_move(dtype) else []))
        source = self.vary("input", "", *sources, weight=1.5)
        if source == "constant":
            return self.initializer(array)
        if source == "unknown rank":
            shape = self.feed(typed(array.shape, "int64"), [self.name("rank")])
            return self.node("Reshape", self.feed(array), shape)[0]
        if source == "third output" and array.ndim:
            sizes = self.initializer(typed([len(array)] * 3, "int64"))
            return self.node("Split", self.feed(np.concatenate([array] * 3)), sizes, outputs=3)[2]
        name = self.feed(array, [self._dimension(size) for size in array.shape])
        if source in ("computed", "Identity", "Cast"):
            name = self.node("Concat", name, axis=0)[0] if array.ndim and dtype not in _NARROW else name
        if source == "Cast":
            return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(array.dtype))[0]
        return self.node("Identity", name)[0] if source == "Identity" else name

    def _dimension(self, size: int) -> int | str | None:
        if self._symbolic == "static" or (self._symbolic == "partly symbolic" and self.pick("static", True, False)):
            return size
        return None if self._symbolic == "unknown" else f"n{size}"

    def constant(self, values: ArrayLike, dtype: str | None = None, *, other: ArrayLike | None = None) -> str:
        """An initializer. As a twist it is only a default, and the run gives `other` in its place."""
        dtype = dtype or self.dtype
        array = typed(values, dtype)
        sources = ("node", "input", "computed", "overridden", "output", "read") if self.can_move(dtype) else ()
        source = self.vary("constant", "", *sources, weight=_PER_VALUE)
        if source == "node":
            return self.node("Constant", value=self.tensor(array))[0]
        if source == "input":
            return self.feed(array)
        if source == "computed":
            return self.node("Reshape", self.feed(array), self.initializer(typed(array.shape, "int64")))[0]
        name = self.initializer(array)
        if source == "overridden":
            self.feed(array if other is None else typed(other, dtype), name=name)
        elif source == "output":
            self.outputs.append(name)
        elif source == "read":
            self._share(name, "constant", weight=np.inf)
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, "int64")

    def weight(self, shape: Shape, dtype: str | None = None, *, positive: bool = False) -> str:
        values = self.values(shape, dtype, positive=positive)
        return self.constant(values, dtype, other=values * 2)

    def scalar(self, label: str, value: float, *others: float, like: Shape = ()) -> str:
        """A number that a pattern expects, in an operation with a tensor of shape `like`."""
        value = self.vary(f"{label} value", value, *others)
        shapes = {"": [], "[1]": [1], "[1,1]": [1, 1], "adds rank": [1] * (len(like) + 1), "vector": like[-1:]}
        array = np.full(shapes[self.vary(f"{label} shape", *shapes)], value)
        array.flat[1:] += 1
        return self.constant(array, other=array + 1)

    def op(self, op: str, *inputs: str | None, private: bool = False, **attributes: Any) -> str:
        """A node with one output, which others may read too unless it is `private`."""
        names = [name or "" for name in inputs]
        if names and not names[-1] and not self.twist(f"{op} has empty input names"):
            while not names[-1]:
                names.pop()
        if op in _COMMUTATIVE and self.twist(f"{op} operands swapped", 0.7):
            names.reverse()
        (name,) = self.node(op, *names, **attributes)
        return name if private else self._share(name, op)

    def ops(self, op: str, *inputs: str, outputs: int | Sequence[bool], **attributes: Any) -> list[str]:
        names = self.node(op, *inputs, outputs=outputs, **attributes)
        return [name and self._share(name, op) for name in names]

    def _share(self, name: str, label: str, weight: float = _PER_VALUE) -> str:
        readers = "graph output", "second reader", "Shape", "subgraph", "Identity"
        reader = self.vary(f"{label} result", "", *readers, weight=weight)
        if reader == "graph output":
            self.outputs.append(name)
        elif reader == "second reader":
            self.outputs += self.node("Flatten", name, axis=0)
        elif reader == "Shape":
            self.outputs += self.node("Shape", name) + self.node("Flatten", name, axis=0)
        elif reader == "subgraph":
            self.outputs += self.choose(self.feed(np.array(True)), name, name)
        return self.node("Identity", name)[0] if reader == "Identity" else name

    def branch(self, names: Sequence[str]) -> onnx.GraphProto:
        """A subgraph that returns values of the graph around it."""
        copies = [helper.make_node("Identity", [name], [self.name("copy")]) for name in names]
        results = [onnx.ValueInfoProto(name=copy.output[0]) for copy in copies]
        return helper.make_graph(copies, self.name("branch"), [], results)

    def choose(self, condition: str, first: str, second: str) -> list[str]:
        return self.node("If", condition, then_branch=self.branch([first]), else_branch=self.branch([second]))

    def cast(self, value: str, dtype: str) -> str:
        attributes: dict[str, Any] = {}
        if dtype.startswith("float8"):
            attributes["saturate"] = self.pick("saturate", None, 0, 1)
        elif self.opset >= 19:  # It means nothing here, and no more does round_mode.
            attributes["saturate"] = self.vary("idle saturate", None, 0, weight=0.3)
        if dtype == "float8e8m0":
            attributes["round_mode"] = self.pick("round_mode", None, "up", "down", "nearest")
        elif self.opset >= 24:
            attributes["round_mode"] = self.vary("idle round_mode", None, "down", weight=0.3)
        return self.op("Cast", value, private=not self.can_move(dtype), to=code(dtype), **attributes)

    def reduce(self, op: str, value: str, axes: Sequence[int] | None, **attributes: Any) -> str:
        if self.opset < (13 if op == "ReduceSum" else 18):
            return self.op(op, value, axes=axes or None, **attributes)
        return self.op(op, value, None if axes is None else self.integers(axes), **attributes)
