"""Writes one small graph at any opset and in any float type, and seeded inputs for it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ortpatch.catalog.builder import CONTRIB as CONTRIB
from ortpatch.catalog.builder import ML as ML
from ortpatch.catalog.builder import Array, GraphBuilder, value_info

# What the named dimensions are in the seeded inputs.
_SIZES = {"batch": 2, "sequence": 5}

Operand = str | float | Sequence[float] | Array | np.generic
"""The name of a value, or a constant. Python's integers become int64, and its floats the sketch's type."""


@dataclass(frozen=True)
class Example:
    model: onnx.ModelProto
    feeds: dict[str, Array]


class Sketch(GraphBuilder):
    constant_stem = "constant"

    def __init__(self, opset: int, dtype: str = "float32") -> None:
        super().__init__("sketch")
        self.opset = opset
        self.dtype = np.dtype(dtype)
        self.element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.random = np.random.default_rng(0)

    def input(self, *shape: int | str, dtype: str | None = None, values: Array | None = None) -> str:
        """Unless `values` are given, floats are normal and integers cover the range of their type."""
        if values is None:
            kind, sizes = np.dtype(dtype or self.dtype), [_SIZES[d] if isinstance(d, str) else d for d in shape]
            if kind.kind in "iu":
                values = self.random.integers(np.iinfo(kind).min, np.iinfo(kind).max, sizes).astype(kind)
            else:
                normal = np.asarray(self.random.standard_normal(sizes))
                values = np.asarray(normal > 0 if kind.kind == "b" else normal, kind)
        return self.add_feed(f"input_{len(self.feeds)}", values, shape)

    def constant(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        return self.add_constant(value, floats=None if isinstance(value, np.ndarray | np.generic) else self.dtype)

    def weight(self, *shape: int, scale: float = 0.5) -> str:
        return self.constant((self.random.standard_normal(shape) * scale).astype(self.dtype))

    def outputs(self, count: int, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> list[str]:
        """Adds a node. An attribute that this opset takes as the next input, such as `axes`, is written as one."""
        inputs = [self.constant(operand) for operand in operands]
        if not domain:
            for formal in onnx.defs.get_schema(op_type, self.opset).inputs[len(inputs) :]:
                if formal.name in attributes:
                    inputs.append(self.constant(attributes.pop(formal.name)))
        name = self.node_name(op_type)
        results = [f"{name}_{index}" for index in range(count)]
        self.add_node(op_type, inputs, results, name=name, domain=domain, **attributes)
        return results

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.outputs(1, op_type, *operands, **attributes)[0]

    def declare(self, name: str, *shape: int | str | None) -> str:
        """Gives a float value the shape that ONNX cannot infer."""
        self.graph.value_info.append(value_info(name, self.dtype, shape))
        return name

    def conv(self, x: str, inputs: int, outputs: int, kernel: int = 3, group: int = 1, **attributes: Any) -> str:
        """A 2-D convolution that keeps the size of the image and, roughly, of its values."""
        shape = (outputs, inputs // group, kernel, kernel)
        weight = self.weight(*shape, scale=math.prod(shape[1:]) ** -0.5)
        form = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4, "group": group, **attributes}
        return self("Conv", x, weight, self.weight(outputs), **form)

    def finish(self, *outputs: str) -> Example:
        # A copy, so that the sketch can be drawn further and finished again.
        model = copy.deepcopy(self.to_model(self.used_opsets(self.opset)))
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
        types = {value.name: value for value in inferred.value_info}
        model.graph.output.extend(types[name] for name in outputs)
        del model.graph.value_info[:]
        return Example(model, self.feeds)


Drawing = Callable[[Sketch], str | Sequence[str]]
"""Adds a graph to a sketch and returns its outputs."""


def draw(drawing: Drawing, opset: int, dtype: str = "float32") -> Example:
    sketch = Sketch(opset, dtype)
    outputs = drawing(sketch)
    return sketch.finish(*([outputs] if isinstance(outputs, str) else outputs))
