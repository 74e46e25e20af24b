"""An instance of a plugin, and the nodes that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ortpatch.models.graphs import describe
from ortpatch.plugin.scopes import Scope


@dataclass(frozen=True)
class Instance:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] | None = field(default=None, hash=False)  # As `attributes.plain` gives them.
    graph: str = ""  # A scope's label.

    @property
    def place(self) -> tuple[str, frozenset[str], frozenset[str]]:
        """What stays the same when someone reorders the tensors or edits the attributes."""
        return self.graph, frozenset(self.inputs) - {""}, frozenset(self.outputs) - {""}

    def __str__(self) -> str:
        return f"{list(self.inputs)} -> {list(self.outputs)}" + (f" in {self.graph!r}" if self.graph else "")


class UnfitError(Exception):
    """The instance cannot be replaced."""


def region(instance: Instance, scope: Scope) -> list[int]:
    """The nodes from the instance's inputs to its outputs. Not those that only make constants: they may be shared."""
    _, inputs, outputs = instance.place
    if not outputs:
        raise UnfitError("it has no output")
    for name in (*instance.inputs, *instance.outputs):
        if name and scope.owner(name) is None:
            raise UnfitError(f"the model has no tensor {name!r}")
    for name in filter(None, instance.outputs):
        if name not in scope.producer:
            raise UnfitError(f"no node of its graph makes the output {name!r}")
        if name in inputs or instance.outputs.count(name) > 1:
            raise UnfitError(f"the output {name!r} is listed twice")

    seen: set[int] = set()
    pending = sorted(outputs)
    while pending:
        if (name := pending.pop()) in inputs:
            continue
        if name not in scope.producer:
            if not scope.is_constant(name):
                raise UnfitError(f"its outputs depend on {name!r}, which is not among its inputs")
        elif (index := scope.producer[name]) not in seen:
            seen.add(index)
            pending += scope.reads[index]

    inside, flowing = set(), set(inputs)
    for index in sorted(seen):
        made = scope.nodes[index].output
        constant = all(map(scope.is_constant, scope.reads[index])) and flowing.isdisjoint(scope.reads[index])
        if not constant or not outputs.isdisjoint(made):
            inside.add(index)
            flowing.update(made)
    for index in sorted(inside):
        for name in scope.nodes[index].output:
            if name and name not in outputs:
                _check_private(name, inside, scope, inputs)
    return sorted(inside)


def _check_private(name: str, inside: set[int], scope: Scope, inputs: frozenset[str]) -> None:
    if name in inputs:
        raise UnfitError(f"its input {name!r} is made inside it")
    if name in scope.outputs:
        raise UnfitError(f"the intermediate {name!r} is an output of the graph")
    for reader in scope.readers.get(name, ()):
        if reader not in inside:
            raise UnfitError(f"the intermediate {name!r} is also read by {describe(scope.nodes[reader])}")


class Claims:
    """Which instance has taken each node."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, int], str] = {}

    def take(self, scope: Scope, nodes: list[int], owner: str) -> None:
        for index in nodes:
            if other := self._owners.get((scope.label, index)):
                raise UnfitError(f"it overlaps {other}: both take {describe(scope.nodes[index])}")
        self._owners.update(((scope.label, index), owner) for index in nodes)
