"""Running one operator on arrays, in the wheel and in ONNX's reference implementation."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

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
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(feeds.pop(names[index]), names[index]) for index in constants]
    node = helper.make_node(op_type, names, [f"y{index}" for index in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
        for name, value in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op_type, declared, results, weights)
    # The oldest IR version that will do, so that an old release fails for want of the kernel and nothing else.
    return Call(helper.make_model(graph, opset_imports=opsets, ir_version=10 if opset <= 22 else 14), feeds)
