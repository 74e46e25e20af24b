"""Limits that a target sets on an operator, and the facts about a node that they are checked against."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ortpatch.inspect.tensors import Tensors
from ortpatch.models import graphs, outline
from ortpatch.models.yaml_file import Item, Scalar

CLASSES = ("npu", "cpu", "unknown", "fails")  # Each outweighs those before it.

# What a check finds: values, of which None is one that cannot be known. With none, the restriction does not apply.
Facts = list[Any]
_UNKNOWN: Facts = [None]
_RECURRENT = ("GRU", "LSTM", "RNN")


@dataclass(frozen=True)
class Site:
    node: onnx.NodeProto
    tensors: Tensors
    schema: onnx.defs.OpSchema | None

    def input(self, index: int | str) -> str:
        return str(self.node.input[int(index)]) if int(index) < len(self.node.input) else ""

    def shape(self, index: int | str) -> list[int | None] | None:
        return self.tensors.shape(self.input(index))


def _attribute(site: Site, name: str) -> Facts:
    value = graphs.attribute(site.node, name)
    if value is None and name == "kernel_shape":  # A convolution may leave it to its weights.
        return list((site.shape(1) or 3 * _UNKNOWN)[2:])
    if value is None and site.schema and (known := site.schema.attributes.get(name)) and known.default_value.type:
        value = onnx.helper.get_attribute_value(known.default_value)
    values = [] if value is None else value if isinstance(value, list) else [value]
    if name in ("axis", "axes") and any(isinstance(axis, int) and axis < 0 for axis in values):
        return [axis % len(shape) for axis in values] if (shape := site.shape(0)) else _UNKNOWN
    return [each.decode(errors="replace") if isinstance(each, bytes) else each for each in values]


def _value(site: Site, index: str) -> Facts:
    value = site.tensors.value(site.input(index))
    return _UNKNOWN if value is None else list(value.ravel().tolist())


def _shape(site: Site, index: str) -> Facts:
    return _UNKNOWN if (shape := site.shape(index)) is None else list(shape)


def _rank(site: Site, index: str) -> Facts:
    return _UNKNOWN if (shape := site.shape(index)) is None else [len(shape)]


def _constant(site: Site, index: str) -> Facts:
    return [site.tensors.is_constant(site.input(index))]


def _batch(site: Site, _: str) -> Facts:
    axis = int(site.node.op_type in _RECURRENT and not graphs.attribute(site.node, "layout"))
    return _UNKNOWN if (shape := site.shape(0)) is None else list(shape[axis : axis + 1]) if len(shape) > 1 else []


def _scales(site: Site, _: str) -> Facts:
    """How many times larger the output is than the input, on each axis."""
    before, after = site.shape(0), site.tensors.shape(site.node.output[0])
    given = (
        site.tensors.value(site.input(2 if len(site.node.input) > 2 else 1)) if site.node.op_type == "Resize" else None
    )
    if given is not None and given.size:
        axes = graphs.attribute(site.node, "axes")
        if not axes or not before:
            return _UNKNOWN if axes else list(given.ravel().tolist())
        by_axis = {axis % len(before): scale for axis, scale in zip(axes, given.ravel().tolist(), strict=False)}
        return [by_axis.get(axis, 1) for axis in range(len(before))]
    if before is None or after is None:
        return _UNKNOWN
    return [new / old if old and new is not None else None for old, new in zip(before, after, strict=False)]


def _broadcasts(site: Site, _: str) -> Facts:
    """For Tile: whether it repeats a dimension of size 1."""
    shape, repeats = site.shape(0), site.tensors.value(site.input(1))
    if shape is None or repeats is None:
        return _UNKNOWN
    repeated = [size for size, count in zip(shape, repeats.ravel().tolist(), strict=False) if count > 1]
    return [True] if 1 in repeated else _UNKNOWN if None in repeated else [False]


def _type(site: Site, _: str) -> Facts:
    element = site.tensors.kind(site.node.output[0]).tensor_type.elem_type
    return [outline.type_name(element)] if element else []


# Each check's reader, the form of its argument, and how a message calls what it finds.
_CHECKS: dict[str, tuple[Callable[[Site, str], Facts], str, str]] = {
    "attribute": (_attribute, "NAME", "{}"),
    "value": (_value, "INPUT", "input {}"),
    "shape": (_shape, "INPUT", "the shape of input {}"),
    "rank": (_rank, "INPUT", "the rank of input {}"),
    "constant": (_constant, "INPUT", "whether input {} is constant"),
    "batch": (_batch, "", "the batch size"),
    "scales": (_scales, "", "the scale"),
    "broadcasts": (_broadcasts, "", "whether it broadcasts"),
    "type": (_type, "", "the output's type"),
}
_ARGUMENTS = {"NAME": r"\S+", "INPUT": "[0-9]{1,4}", "": ""}


def _shown(values: Facts) -> str:
    words = [f"{each:g}" if isinstance(each, float) else "?" if each is None else str(each) for each in values[:8]]
    return words[0] if len(values) == 1 else f"[{', '.join(words)}{', ...' * (len(values) > 8)}]"


@dataclass(frozen=True)
class Restriction:
    check: str
    argument: str
    otherwise: str
    among: tuple[Scalar, ...] | None = None
    multiple_of: int | None = None
    min: float | None = None
    max: float | None = None
    axes: tuple[int, ...] = ()
    for_rank: int | None = None  # For an input of another rank, a breach leaves the class unknown.
    when: str | None = None  # "cpu": only for a node that has fallen back.
    why: str = ""

    def _allows(self, value: Any) -> bool:
        if not isinstance(value, int | float):
            return value in (self.among or ())
        if (self.min is not None and value < self.min) or (self.max is not None and value > self.max):
            return False
        # Models hold float32, in which 0.1 is not the file's 0.1.
        listed = any(
            value == each or (isinstance(each, float) and value == float(np.float32(each))) for each in self.among or ()
        )
        if self.multiple_of:
            return listed or value % self.multiple_of == 0
        return listed or self.among is None

    def _rule(self) -> str:
        choices = [_shown([each]) for each in self.among or ()]
        choices += [f"a multiple of {self.multiple_of}"] if self.multiple_of else []
        bounds = [f"{word} {n:g}" for word, n in (("at least", self.min), ("at most", self.max)) if n is not None]
        listed = " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
        return " and ".join(filter(None, [listed, *bounds]))

    def breach(self, site: Site) -> tuple[str, str] | None:
        """The class that the node gets, and why; None if it is within the limit."""
        read, form, noun = _CHECKS[self.check]
        if form == "INPUT" and not site.input(self.argument):
            return None
        facts = read(site, self.argument)
        if self.axes and facts != _UNKNOWN:
            facts = [facts[axis] for axis in self.axes if -len(facts) <= axis < len(facts)]
        if all(fact is not None and self._allows(fact) for fact in facts):
            return None
        noun = noun.format(self.argument) + (f" on axes {list(self.axes)}" if self.axes else "")
        if all(fact is None or self._allows(fact) for fact in facts):
            return "unknown", f"{noun} must be {self._rule()}, and the model does not fix it"
        reason = f"{noun} is {_shown(facts)}, and must be {self._rule()}" + (f" ({self.why})" if self.why else "")
        if self.for_rank is not None and len(site.shape(0) or ()) != self.for_rank:
            return "unknown", f"{reason}, but that limit is stated for rank {self.for_rank}"
        return self.otherwise, reason


_READERS: dict[str, Callable[[Item], Any]] = {
    "in": lambda item: tuple(each.scalar() for each in item.items()),
    "multiple_of": Item.integer,
    "min": Item.number,
    "max": Item.number,
    "axes": lambda item: tuple(each.integer() for each in item.items()),
    "for_rank": Item.integer,
    "when": lambda item: item.choice(["cpu"]),
    "why": Item.text,
}


def read(item: Item) -> dict[str, list[Restriction]]:
    """By operator."""
    found = defaultdict(list)
    for entry in item.items():
        fields = entry.fields(("ops", "check", "otherwise"), _READERS)
        check, _, argument = " ".join(fields["check"].text().split()).partition(" ")
        if check not in _CHECKS or not re.fullmatch(_ARGUMENTS[_CHECKS[check][1]], argument):
            forms = ", ".join(f"{name} {form}".strip() for name, (_, form, _) in _CHECKS.items())
            raise fields["check"].error(f"a check is one of: {forms}")
        if not fields.keys() & {"in", "multiple_of", "min", "max"}:
            raise entry.error("a restriction needs one of in, multiple_of, min and max")
        values = {"among" if key == "in" else key: _READERS[key](fields[key]) for key in _READERS if key in fields}
        restriction = Restriction(check, argument, fields["otherwise"].choice(CLASSES[1:]), **values)
        for op in fields["ops"].texts():
            found[op].append(restriction)
    return dict(found)
