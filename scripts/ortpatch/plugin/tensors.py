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


def _constant(tensor: gs.Tensor) -> gs.Constant | None:
    """An initializer that the caller may override is no constant."""
    while node := made_by(tensor, "Identity"):  # As torch writes a second use of a value.
        tensor = node.inputs[0]
    if node := made_by(tensor, "Constant"):
        if "value_float" in node.attrs:
            return gs.Constant("", np.array(node.attrs["value_float"], np.float32))
        tensor = node.attrs.get("value")
    return tensor if isinstance(tensor, gs.Constant) and not getattr(tensor, "overridable", False) else None


def single_value(tensor: gs.Tensor) -> NDArray[Any] | None:
    """The value of a constant of one element."""
    constant = _constant(tensor)
    return np.asarray(constant.values) if constant and all(size == 1 for size in constant.shape) else None


def int8_value(tensor: gs.Tensor) -> NDArray[np.int8] | None:
    """The value of a constant of that type."""
    constant = _constant(tensor)
    return np.asarray(constant.values) if constant and constant.dtype == np.int8 else None
