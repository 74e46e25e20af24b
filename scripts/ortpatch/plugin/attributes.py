"""An instance's attributes as plain data: numbers, text, lists of them, and tensors as {dtype, shape, values}."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from ortpatch.models.yaml_file import Item

_TENSOR_KEYS = ("dtype", "shape", "values")


def plain(value: Any) -> Any:
    """For a value that a plugin gave. Raises ValueError if no attribute can hold it."""
    if isinstance(value, gs.Constant) or (isinstance(value, np.ndarray) and value.ndim > 1):
        array = np.asarray(value.values if isinstance(value, gs.Constant) else value)
        return dict(zip(_TENSOR_KEYS, (array.dtype.name, list(array.shape), array.ravel().tolist()), strict=True))
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        if any(isinstance(item, list | dict) for item in items):
            return plain(np.array(items))
        return _uniform(items)
    if isinstance(value, bytes):
        return value.decode()
    for kind in bool, int, float, str:
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"an attribute cannot be a {type(value).__name__}")


def _uniform(items: list[Any]) -> list[Any]:
    if len({isinstance(item, str) for item in items}) > 1:
        raise ValueError("a list cannot hold both text and numbers")
    return [float(item) for item in items] if any(isinstance(item, float) for item in items) else items


def read(item: Item) -> Any:
    try:
        if not item.is_mapping:
            value = _uniform([each.scalar() for each in item.items()]) if item.is_list else item.scalar()
            np.array([each for each in (value if isinstance(value, list) else [value]) if type(each) is int], np.int64)
            return value
        fields = item.fields(_TENSOR_KEYS, ())
        shape = [each.integer() for each in fields["shape"].items()]
        values = [each.scalar() for each in fields["values"].items()]
        return plain(gs.Constant("", np.array(values, fields["dtype"].text()).reshape(shape)))
    except (ValueError, TypeError, OverflowError) as error:
        raise item.error(f"not a valid attribute: {error}") from None


def like(value: Any, example: Any) -> Any:
    """An edited value, in the type of the one that the plugin gave: `alpha: 2` is still a float."""
    if isinstance(value, list) and isinstance(example, list):
        return [like(item, example[0]) for item in value] if example else value
    if isinstance(example, float) and type(value) is int:
        return float(value)
    if type(value) is type(example) or (isinstance(value, int) and isinstance(example, int)):
        return value
    raise ValueError(f"{value!r} is not of the same type as the plugin's {example!r}")


def for_node(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """As a gs.Node holds them."""

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return gs.Constant("", np.array(value["values"], value["dtype"]).reshape(value["shape"]))
        return list(value) if isinstance(value, list) else value

    return {name: converted(value) for name, value in attributes.items()}
