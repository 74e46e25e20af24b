"""A node in the making. The schema gives its types and parameters, and a recipe adds shapes and values."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from . import values
from .faults import KnownFault
from .schemas import Parameter, Revision, dtype_of
from .values import Array

T = TypeVar("T")
Shape = tuple[int, ...]
Slot = int | str  # An input's position, or its name in the schema.

_SMALL = (1, 1, 2, 2, 3, 3, 4, 5)
_WIDE = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130, 257)  # Around the widths of vectors and tiles.


@dataclass
class Bound:
    """How far one output's values may lie from the exact ones. See bounds.py."""

    ulps: float | None = None
    absolute: Any = 0
    magnitude: Any = 0
    undefined: Any = False


class Draft:
    def __init__(self, revisions: Sequence[Revision], seed: str) -> None:
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(self.random.getrandbits(64))
        served = [revision for revision in revisions if revision.kernels] or revisions
        self.schema = self.pick(served[-1], self.pick(*served), self.pick(*(revisions if self.chance(0.2) else served)))
        self.op, self.version, self.opset = self.schema.name, self.schema.version, self.pick(*self.schema.opsets)
        self.inputs: dict[int, Any] = {}
        self.input_types: dict[int, str] = {}
        self.attributes: dict[str, Any] = {}
        self.outputs = [each.option != "Optional" or self.chance() for each in self.schema.outputs]
        self.outputs[0] |= not any(self.outputs)
        self.output_types: dict[int, Any] = {}  # Element types, where the schema infers none.
        self.constants: set[int] = set()
        self.spared: set[Slot] = set()
        self.steady: set[int] = set()  # Float inputs on which the result depends in steps. See bounds.py.
        self.amendments: list[Callable[[onnx.ModelProto], None]] = []
        self.reference: Callable[..., Any] | None = None
        self.has_reference = True
        self.known_faults: list[KnownFault] = []
        self.settlements: set[str] = set()  # Why this node is not simply compared with onnx.reference.
        self.is_exact = False
        self.widens = True
        self.bounds: dict[int | None, Bound] = {}
        self.extreme = self.chance(0.3)  # Whether `input` mixes in infinities, NaN and the limits of the type.
        self.optimized = self.chance()
        self.declared = self.pick("shapes", "shapes", "ranks", "nothing")
        self._constant_rate = self.pick(0, 0, 0.5, 1)
        self._may_be_empty = self.chance(0.12)
        # Mostly the types of one kernel. Otherwise any that the schema allows: another wheel may have a kernel.
        self._kernel = self.pick(*self.schema.kernels) if self.schema.kernels and self.chance(0.8) else {}
        self._types: dict[str, str] = {}

    # Choices

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return self.random.randint(low, high)

    def size(self, *, empty: bool = True, most: int = 257) -> int:
        if empty and self._may_be_empty and self.chance(0.35):
            return 0
        size = self.pick(*(_WIDE if self.chance(0.2) else _SMALL))
        return size if size <= most else self.integer(1, most)

    def shape(self, low: int = 0, high: int | None = None, *, empty: bool = True, most: int = 2000) -> Shape:
        """Of a rank from `low` to `high`, by default 4 or now and then 6, with at most `most` elements."""
        rank = self.integer(low, max(low, self.pick(4, 4, 4, 6)) if high is None else high)
        sizes: list[int] = []
        for _ in range(rank):
            sizes.append(self.size(empty=empty, most=max(1, most // math.prod(filter(None, sizes)))))
        self.random.shuffle(sizes)
        return tuple(sizes)

    def broadcastable(self, shape: Sequence[int]) -> Shape:
        """A shape that broadcasts to this one."""
        if self.chance(0.35):
            return tuple(shape)
        return tuple(1 if self.chance(0.35) else size for size in shape[self.pick(0, self.integer(0, len(shape))) :])

    def axis(self, rank: int, *, negative: bool | None = None) -> int:
        return self.axes(rank, 1, negative=negative)[0]

    def axes(self, rank: int, count: int | None = None, *, negative: bool | None = None) -> list[int]:
        """Distinct and in any order. ONNX counts from the back since opset 11."""
        negative = bool(self.schema.domain or self.opset >= 11) if negative is None else negative
        axes = self.random.sample(range(rank), self.integer(min(1, rank), rank) if count is None else count)
        return [axis - rank if negative and self.chance(0.4) else axis for axis in axes]

    # The schema

    def has(self, name: str) -> bool:
        """Whether this revision has such an attribute or input."""
        return name in self.schema.attributes or any(each.name == name for each in self.schema.inputs)

    def wants(self, name: str, probability: float = 0.5) -> bool:
        """Whether to give an attribute or input: never if this revision lacks it, and always if it is required."""
        required = any(each.name == name and each.option == "Single" for each in self.schema.inputs)
        return required or (self.has(name) and self.chance(probability))

    def position(self, slot: Slot) -> int:
        return slot if isinstance(slot, int) else [each.name for each in self.schema.inputs].index(slot)

    def _parameter(self, slot: Slot) -> Parameter:
        if isinstance(slot, int):
            return self.schema.inputs[min(slot, len(self.schema.inputs) - 1)]
        parameters = self.schema.inputs + self.schema.outputs
        found = [each for each in parameters if each.name == slot] or [e for e in parameters if e.variable == slot]
        if not found:
            raise KeyError(f"{self.op}-{self.version} has no {slot}")
        return found[0]

    def type(self, slot: Slot, *among: Any) -> str:
        """The type of an input, an output or a type variable, such as "tensor(float)".

        The first call chooses it, if possible `among` the given element types.
        """
        parameter = self._parameter(slot)
        if parameter.variable not in self._types:
            allowed = [kind for kind in parameter.types if not among or dtype_of(kind) in among] or parameter.types
            served = [kind for kind in allowed if kind in self._kernel.get(parameter.variable, ())]
            self._types[parameter.variable] = self.pick(*(served or allowed))
        return self._types[parameter.variable]

    def dtype(self, slot: Slot = 0, *among: Any) -> np.dtype[Any]:
        return dtype_of(self.type(slot, *among))

    def element_type(self, slot: Slot, *among: Any) -> int:
        """As the number that attributes such as `to` take."""
        return int(onnx.helper.np_dtype_to_tensor_dtype(self.dtype(slot, *among)))

    # Inputs and attributes

    def array(
        self,
        dtype: Any,
        shape: Sequence[int],
        low: float | None = None,
        high: float | None = None,
        *,
        extreme: bool | None = None,
        finite: bool = False,
    ) -> Array:
        """Only an array without limits gets extreme values, unless `extreme` says otherwise."""
        dtype = np.dtype(dtype)
        array = values.ordinary(self.rng, dtype, tuple(shape), low, high)
        extreme = low is None and high is None if extreme is None else extreme
        if extreme and self.extreme and dtype.kind not in "Ob" and self.chance(0.8):
            return values.with_extremes(self.rng, array, self.pick(0.05, 0.3, 1), finite)
        return array

    def input(
        self,
        slot: Slot,
        shape: Sequence[int],
        low: float | None = None,
        high: float | None = None,
        *,
        extreme: bool | None = None,
        finite: bool = False,
        constant: bool | None = None,
    ) -> Array:
        """Gives an input random values, as `array` does."""
        array = self.array(self.dtype(slot), shape, low, high, extreme=extreme, finite=finite)
        return self.give(slot, array, constant=constant)

    def give(self, slot: Slot, value: Any, *, constant: bool | None = None, kind: str | None = None) -> Any:
        """Gives an input this value, converted to its type: an array, a list for a sequence, a dict, or None."""
        position, kind = self.position(slot), kind or self.type(slot)
        if value is not None and not isinstance(value, dict):
            dtype = dtype_of(kind)
            value = [_converted(each, dtype) for each in value] if "seq" in kind else _converted(value, dtype)
        self.inputs[position], self.input_types[position] = value, kind
        self.constants.discard(position)
        if constant is None:
            constant = self.chance(self._constant_rate if position else self._constant_rate / 8)
        if constant and kind.startswith("tensor"):
            self.constants.add(position)
        return value

    def set(self, **attributes: Any) -> None:
        """Sets those of the attributes that this revision has, and that are not None."""
        known = self.schema.attributes
        self.attributes |= {name: value for name, value in attributes.items() if name in known and value is not None}

    def maybe(self, name: str, default: T, *others: T) -> T:
        """Leaves an attribute out, or sets it to one of the values. Returns the value that then holds."""
        if name not in self.schema.attributes or self.chance(0.35):
            return default
        value = self.pick(default, *others, *others)
        self.set(**{name: value})
        return value

    def argument(self, name: str, value: Any) -> None:
        """For what is an attribute in some revisions and an input in others."""
        if name in self.schema.attributes:
            self.set(**{name: value})
        else:
            self.give(name, value)

    def spare(self, *names: Slot, reason: str) -> None:
        """Keeps the hostile mode from inputs or attributes for which a huge value is valid, and only takes long."""
        self.spared |= {name if name in self.schema.attributes else self.position(name) for name in names}

    # What is right

    def expect(self, reference: Callable[..., Any] | None, reason: str = "") -> None:
        """Replaces onnx.reference; say why, if that has the operator. With None, the stock wheel is the measure.

        The function takes the inputs by position, with None for one that is left out, and floats as float64 unless
        `widens` is off. It returns an array, or a tuple with an entry for each of the schema's outputs.
        """
        self.reference, self.has_reference = reference, reference is not None
        if reason:
            self.settlements.add(reason)

    def exact(self) -> None:
        """The operator does not round, or the specification says how. The reference sees the true types."""
        self.is_exact, self.widens = True, False

    def within(
        self, *, ulps: float | None = None, absolute: Any = 0, magnitude: Any = 0, output: int | None = None
    ) -> None:
        """Widens the bound to `ulps` roundings of (the value + `magnitude`), plus `absolute`. Both may be arrays."""
        bound = self.bounds.setdefault(output, Bound())
        bound.ulps, bound.absolute, bound.magnitude = ulps, absolute, magnitude

    def undefined(self, where: Any = True, *, reason: str, output: int | None = None) -> None:
        """Values that the specification leaves open: a mask that broadcasts to the output. Shapes are still judged."""
        bound = self.bounds.setdefault(output, Bound())
        bound.undefined = bound.undefined | np.asarray(where)
        self.settlements.add(f"left open: {reason}")

    def known(self, fault: KnownFault) -> None:
        """This node may meet a fault that is left. It is still run and judged, and a crash is never excused."""
        self.known_faults.append(fault)


def _converted(value: Any, dtype: np.dtype[Any]) -> Array:
    return np.array(value, object) if dtype.kind == "O" else np.asarray(value).astype(dtype, order="C")
