"""The arithmetic with which exporters compute shapes. ONNX's inference follows only part of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ortpatch.models.graphs import attribute

Array = NDArray[Any]


def _given(node: onnx.NodeProto, name: str, value: Array | None) -> Any:
    """What was an attribute in early opsets is an input in later ones."""
    return attribute(node, name) if value is None else value.ravel().tolist()


def _slice(node: onnx.NodeProto, x: Array, *rest: Array | None) -> Array:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = (_given(node, *each) for each in zip(names, (*rest, *[None] * 4), strict=False))
    slices = [slice(None)] * x.ndim
    for index, axis in enumerate(axes or range(len(starts))):
        slices[axis] = slice(starts[index], ends[index], steps[index] if steps else 1)
    return x[tuple(slices)]


def _squeeze(node: onnx.NodeProto, x: Array, axes: Array | None = None) -> Array:
    return np.squeeze(x, tuple(_given(node, "axes", axes) or ()) or None)


def _fill(node: onnx.NodeProto, shape: Array) -> Array:
    value = attribute(node, "value")
    return np.full(shape, onnx.numpy_helper.to_array(value).ravel()[0] if value else np.float32(0))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "Cast": lambda node, x: x.astype(onnx.helper.tensor_dtype_to_np_dtype(attribute(node, "to"))),
    "Ceil": lambda _, x: np.ceil(x),
    "Concat": lambda node, *parts: np.concatenate(parts, attribute(node, "axis")),
    "ConstantOfShape": _fill,
    "Div": lambda _, a, b: (a / b).astype(a.dtype),
    "Equal": lambda _, a, b: a == b,
    "Floor": lambda _, x: np.floor(x),
    "Gather": lambda node, x, indices: np.take(x, indices, attribute(node, "axis", 0)),
    "Identity": lambda _, x: x,
    "Mul": lambda _, a, b: a * b,
    "Reshape": lambda _, x, shape: x.reshape(shape),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Sub": lambda _, a, b: a - b,
    "Transpose": lambda node, x: np.transpose(x, attribute(node, "perm")),
    "Unsqueeze": lambda node, x, axes=None: np.expand_dims(x, tuple(_given(node, "axes", axes))),
    "Where": lambda _, *operands: np.where(*operands),
}


def evaluate(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> Array | None:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(OPERATORS[node.op_type](node, *inputs))
    except (ValueError, TypeError, LookupError, AttributeError):  # The node is not valid.
        return None
