"""Running one operator on arrays, in the wheel and in ONNX's reference implementation."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ortpatch.catalog.builder import CONTRIB, GraphBuilder
from support.graphs import Array
from support.sessions import run

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@dataclass(frozen=True)
class Call:
    model: onnx.ModelProto
    feeds: dict[str, Array]

    def run(self, **options: Any) -> list[Array]:
        """Keywords are those of `sessions.session`."""
        return run(self.model, self.feeds, **{"log_severity_level": 4, **options})

    def reference(self) -> list[Array]:
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(self.model).run(None, self.feeds))


def call(
    op_type: str, opset: int, *inputs: Any, outputs: int = 1, constants: Collection[int] = (), **attributes: Any
) -> Call:
    """An input that is None is left out. The model declares no shapes, so that it is the kernel that checks them."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    builder = GraphBuilder(op_type)
    for index in constants:
        builder.add_constant(arrays.pop(names[index]), names[index])
    for name, array in arrays.items():
        builder.add_feed(name, array, None)
    results = [f"y{index}" for index in range(outputs)]
    builder.add_node(op_type, names, results, **attributes)
    builder.add_untyped_outputs(results)
    # The oldest IR version that will do, so that an old release fails for want of the kernel and nothing else.
    return Call(builder.to_model({"": opset, CONTRIB: 1}, 10 if opset <= 22 else 14), builder.feeds)
