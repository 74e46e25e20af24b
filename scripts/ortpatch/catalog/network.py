"""Writes a network layer by layer, with the nodes and attributes that PyTorch's exporter gives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortpatch.catalog.builder import Array as Array
from ortpatch.catalog.builder import GraphBuilder
from ortpatch.catalog.opsets import NEWEST_OPSET

Shape = Sequence[int | str]
Activation = Literal["relu", "silu", "hardswish"]

OPSETS = range(13, NEWEST_OPSET + 1)
# The mean square of each function of a standard normal value.
_POWER = {"relu": 0.5, "silu": 0.36, "hardswish": 0.33, "gate": 0.29}
# The bias's share of a layer's variance. With none, a deep SiLU network drifts to zero or to infinity.
_BIAS_POWER = 0.2


@dataclass(frozen=True)
class Tensor:
    name: str
    channels: int
    power: float = 1.0
    """An estimate of the values' mean square. Seeded weights undo it, as a folded BatchNormalization would."""


class Network(GraphBuilder):
    def __init__(self, name: str, dtype: str, opset: int) -> None:
        if opset not in OPSETS:
            raise ValueError(f"opset {opset} is outside {OPSETS[0]} to {OPSETS[-1]}")
        super().__init__(name)
        self.opset = opset
        self.random = np.random.default_rng(0)
        self._dtype = np.dtype(dtype)

    def input(self, batch: int | str, channels: int, *sizes: int) -> Tensor:
        return Tensor(self.add_input("x", self._dtype, [batch, channels, *sizes]), channels)

    def finish(self, shape: Shape) -> onnx.ModelProto:
        """The model, whose output `y` is that of the last node."""
        self.graph.node[-1].output[0] = "y"
        self.add_output("y", self._dtype, shape)
        return self.to_model({"": self.opset}, helper.find_min_ir_version_for([helper.make_opsetid("", self.opset)]))

    def initializer(self, value: Array) -> str:
        return self.add_constant(value, floats=self._dtype)

    def constant(self, value: Any, dtype: str | None = None) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(value, dtype or self._dtype)))

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self.node_name(op_type)
        return self.add_node(op_type, inputs, [f"{name}_output"], name=name, **attributes)

    def seeded(self, x: Tensor, *shape: int) -> tuple[Array, Array]:
        """A weight and a bias that give a layer's outputs a mean square of about 1."""
        weight = self.random.standard_normal(shape, np.float32)
        weight *= math.sqrt((1 - _BIAS_POWER) / (math.prod(shape[1:]) * x.power))
        return weight, self.random.standard_normal(shape[0], np.float32) * math.sqrt(_BIAS_POWER)

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        activation: Activation | None = None,
        *,
        group: int = 1,
        weights: Sequence[Array] = (),
    ) -> Tensor:
        weights = weights or self.seeded(x, channels, x.channels // group, kernel, kernel)
        inputs = [x.name, *map(self.initializer, weights)]
        y = Tensor(self.node("Conv", *inputs, group=group, **window(kernel, stride, kernel // 2)), channels)
        return self.activate(y, activation) if activation else y

    def linear(self, x: Tensor, channels: int, weights: Sequence[Array] = ()) -> Tensor:
        inputs = [x.name, *map(self.initializer, weights or self.seeded(x, channels, x.channels))]
        return Tensor(self.node("Gemm", *inputs, alpha=1.0, beta=1.0, transB=1), channels)

    def gate(self, x: Tensor, hard: bool) -> str:
        return self.node("HardSigmoid", x.name, alpha=1 / 6) if hard else self.node("Sigmoid", x.name)

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        if activation == "relu":
            name = self.node("Relu", x.name)
        elif activation == "hardswish" and self.opset >= 14:
            name = self.node("HardSwish", x.name)
        else:
            name = self.node("Mul", x.name, self.gate(x, hard=activation == "hardswish"))
        return Tensor(name, x.channels, x.power * _POWER[activation])

    def squeeze_excite(self, x: Tensor, channels: int, activation: Activation, hard: bool) -> Tensor:
        scale = self.conv(self.conv(self.global_pool(x), channels, activation=activation), x.channels)
        return Tensor(self.node("Mul", self.gate(scale, hard), x.name), x.channels, x.power * _POWER["gate"])

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return Tensor(self.node("Add", a.name, b.name), a.channels, a.power + b.power)

    def max_pool(self, x: Tensor, kernel: int, stride: int, pad: int) -> Tensor:
        name = self.node("MaxPool", x.name, ceil_mode=0, **window(kernel, stride, pad))
        return Tensor(name, x.channels, x.power * 2)

    def global_pool(self, x: Tensor) -> Tensor:
        return replace(x, name=self.node("GlobalAveragePool", x.name))

    def flatten(self, x: Tensor) -> Tensor:
        return replace(x, name=self.node("Flatten", x.name, axis=1))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.constant(shape, "int64"))

    def concat(self, *parts: Tensor) -> Tensor:
        channels = sum(part.channels for part in parts)
        power = sum(part.power * part.channels for part in parts) / channels
        return Tensor(self.node("Concat", *(part.name for part in parts), axis=1), channels, power)

    def split(self, x: Tensor, *sizes: int) -> list[Tensor]:
        prefix = self.node("Split", x.name, self.constant(sizes, "int64"), axis=1)
        parts = [Tensor(f"{prefix}_{index}", size, x.power) for index, size in enumerate(sizes)]
        self.graph.node[-1].output[:] = [part.name for part in parts]
        return parts

    def upsample(self, x: Tensor) -> Tensor:
        scales = self.constant([1, 1, 2, 2], "float32")
        form = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return replace(x, name=self.node("Resize", x.name, "", scales, cubic_coeff_a=-0.75, **form))


def window(kernel: int, stride: int, pad: int) -> dict[str, list[int]]:
    return {"dilations": [1, 1], "kernel_shape": [kernel] * 2, "pads": [pad] * 4, "strides": [stride] * 2}
