"""Questions that the shipped plugins ask of a gs.Graph."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import NDArray

from ortpatch.models.graphs import STANDARD


def is_op(node: gs.Node, op: str) -> bool:
    return bool(node.op == op and (node.domain or "") in STANDARD)


def made_by(tensor: gs.Tensor, op: str) -> gs.Node | None:
    return next((node for node in tensor.inputs if is_op(node, op)), None)


def single_value(tensor: gs.Tensor) -> NDArray[Any] | None:
    """The value of a constant of one element. An initializer that the caller may override is no constant."""
    if node := made_by(tensor, "Constant"):
        if "value_float" in node.attrs:
            return np.array(node.attrs["value_float"], np.float32)
        tensor = node.attrs.get("value")
    if not isinstance(tensor, gs.Constant) or getattr(tensor, "overridable", False):
        return None
    return np.asarray(tensor.values) if all(size == 1 for size in tensor.shape) else None
