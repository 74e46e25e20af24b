"""A valid node, and variants of it in which an input, an attribute or the outputs are changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np
import pytest
from onnx import helper

from support.graphs import Array
from support.operators import call


def ones(*shape: int, dtype: str = "float32") -> Array:
    return np.ones(shape, dtype)


@dataclass(frozen=True)
class Node:
    op_type: str
    inputs: Mapping[str, Any]  # In the node's order, with None for an empty slot.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: Collection[int] = (0,)
    domain: str = "com.microsoft"

    def run(self, constants: Collection[str] = (), outputs: Collection[int] = (), **changes: Any) -> list[Array]:
        """A change names an input, or else an attribute. No shape is declared, so the kernel has to check them."""
        inputs = [changes.pop(name, value) for name, value in self.inputs.items()]
        while inputs[-1] is None:
            inputs.pop()
        outputs, slots = outputs or self.outputs, [list(self.inputs).index(name) for name in constants]
        opset = 21 if self.domain else 9  # The experimental operators end there.
        layer = call(self.op_type, opset, *inputs, outputs=max(outputs) + 1, constants=slots, domain=self.domain)
        attributes = {name: value for name, value in {**self.attributes, **changes}.items() if value is not None}
        layer.model.graph.node[0].attribute.extend(starmap(helper.make_attribute, attributes.items()))
        layer.model.opset_import.add(domain="com.microsoft.nchwc", version=1)
        for index in sorted(set(range(max(outputs))) - set(outputs), reverse=True):
            layer.model.graph.node[0].output[index] = ""
            del layer.model.graph.output[index]
        # Without the arena, a sanitizer sees where each tensor ends.
        return layer.run(enable_cpu_mem_arena=False)

    def refuses(self, message: str, changes: Mapping[str, Any]) -> None:
        """The node runs, and with these changes it is an error."""
        self.run()
        with pytest.raises(Exception, match=message):
            self.run(**changes)


def variants(*rows: tuple[Node, str, Mapping[str, Any]]) -> pytest.MarkDecorator:
    """Parametrizes a test of `node.refuses(message, changes)`."""
    ids = ["-".join([node.op_type, *changes]) for node, _, changes in rows]
    return pytest.mark.parametrize(("node", "message", "changes"), rows, ids=ids)
