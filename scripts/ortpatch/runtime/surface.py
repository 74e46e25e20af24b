"""The schemas, CPU kernels and Python names of an installed wheel."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from ortpatch.build import process
from ortpatch.runtime import child

_OPEN_END = 2**31 - 1


def ask(python: Path, script: str) -> Any:
    """What a script of child/ prints in that interpreter."""
    return json.loads(process.output([python, "-I", Path(child.__file__).with_name(script)]))


@dataclass(frozen=True)
class Schema:
    domain: str
    name: str
    revision: int
    attributes: Sequence[str]
    inputs: Sequence[Sequence[str]]  # A name and a type variable for each.
    outputs: Sequence[Sequence[str]]
    types: Mapping[str, Sequence[str]]

    def parameters(self) -> dict[tuple[str, int], Sequence[str]]:
        sides = ("input", self.inputs), ("output", self.outputs)
        return {(side, index): each for side, parameters in sides for index, each in enumerate(parameters)}

    def has_function_body(self) -> bool:
        if not onnx.defs.has(self.name, self.revision, self.domain):
            return False
        schema: Any = onnx.defs.get_schema(self.name, self.revision, self.domain)
        return bool(schema.has_function or schema.has_context_dependent_function)


@dataclass(frozen=True)
class Kernel:
    domain: str
    name: str
    first: int
    last: int
    types: Mapping[str, Sequence[str]]


class Surface:
    def __init__(self, described: Mapping[str, Any]) -> None:
        schemas = (Schema(**each) for each in described["schemas"])
        self.schemas = {(each.domain, each.name, each.revision): each for each in schemas}
        self.names = set(described["names"])
        self.operators: dict[tuple[str, str], list[Kernel]] = defaultdict(list)
        for kernel in (Kernel(**each) for each in described["kernels"]):
            self.operators[kernel.domain, kernel.name].append(kernel)

    @classmethod
    def of(cls, python: Path) -> "Surface":
        return cls(ask(python, "surface.py"))

    def kernels(self, schema: Schema, *, serve_later: bool) -> list[Kernel]:
        """In a stock wheel, a kernel with an open end serves only its own revision. In ours it serves later ones."""
        return [
            kernel
            for kernel in self.operators.get((schema.domain, schema.name), ())
            if kernel.first <= schema.revision <= kernel.last
            and (serve_later or kernel.last != _OPEN_END or kernel.first == schema.revision)
        ]
