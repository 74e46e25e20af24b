"""A model's graph and its If, Loop and Scan bodies, each with an index of its tensors."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx

from ortpatch.models import graphs


class Scope:
    """One graph. `typed` is its twin with inferred types; `label` is how a config names it ("" for the top one)."""

    def __init__(self, graph: onnx.GraphProto, typed: onnx.GraphProto, parent: "Scope | None", label: str) -> None:
        self.graph, self.parent, self.label = graph, parent, label
        self.nodes = list(graph.node)
        self.reads = [graphs.reads(node) for node in self.nodes]
        self.weights = graphs.weights(graph)
        self.inputs = {value.name for value in graph.input}
        self.outputs = {value.name for value in graph.output}
        self.types = {value.name: value for value in (*typed.value_info, *typed.output, *typed.input)}
        self.producer = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.readers: dict[str, list[int]] = defaultdict(list)
        for index, names in enumerate(self.reads):
            for name in names:
                self.readers[name].append(index)
        self._constants = set(self.weights)
        self.bodies: dict[tuple[int, str], Scope] = {}
        for index, node in enumerate(self.nodes):
            if all(map(self.is_constant, self.reads[index])):
                self._constants.update(node.output)
            for position, attribute in enumerate(node.attribute):
                if attribute.HasField("g"):
                    name = f"{label}/{next(filter(None, node.output), index)}/{attribute.name}".removeprefix("/")
                    twin = typed.node[index].attribute[position].g
                    self.bodies[index, attribute.name] = Scope(attribute.g, twin, self, name)

    def owner(self, name: str) -> "Scope | None":
        """The scope that defines a tensor: this one, or one around it."""
        if name in self.producer or name in self.weights or name in self.inputs:
            return self
        return self.parent and self.parent.owner(name)

    def is_constant(self, name: str) -> bool:
        owner = self.owner(name)
        return owner is not None and name in owner._constants

    def walk(self) -> Iterator["Scope"]:
        """Outer scopes first."""
        yield self
        for body in self.bodies.values():
            yield from body.walk()


class Subject:
    """The model being worked on. Its external data is in `folder`."""

    def __init__(self, model: onnx.ModelProto, typed: onnx.GraphProto, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.opset = graphs.opsets(model).get("ai.onnx", onnx.defs.onnx_opset_version())
        self.scopes = list(Scope(model.graph, typed, None, "").walk())
        self.makers: dict[str, list[Scope]] = defaultdict(list)  # Sibling bodies may use the same names.
        for scope in self.scopes:
            for name in scope.producer:
                self.makers[name].append(scope)

    def is_standard(self, op: str) -> bool:
        return graphs.schema(op, self.opset) is not None


class Names:
    """Hands out names that no tensor or node of the model has."""

    def __init__(self, subject: Subject) -> None:
        self._taken = {node.name for scope in subject.scopes for node in scope.nodes}
        for scope in subject.scopes:
            self._taken.update(scope.producer, scope.weights, scope.inputs)
        self._counts: Counter[str] = Counter()

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken or not name:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._taken.add(name)
        return name
