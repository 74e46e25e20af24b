"""Makes a valid node invalid: an index, axis, length, rank or shape out of range, or a tensor with too little data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from .draft import Draft
from .values import is_float, is_integer, limits

_HUGE = (2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**31) - 1, -(2**62), -(2**63))
_FLOATS = (0.0, -1.0, 1e-30, 1e10, -1e10, 3e38, -3e38, np.inf, -np.inf, np.nan)


def _integer(draft: Draft, old: int) -> int:
    if draft.chance(0.35):
        return draft.pick(*_HUGE)
    near = draft.pick(0, -1, -2, old + 1, old - 1, -old - 1, 2 * old + 1, old + 7, 64, -64, 1000, -1000, 100_000)
    return max(-(2**63), min(near, 2**63 - 1))


def _reshaped(draft: Draft, array: Any) -> Any:
    shape = list(array.shape)
    axis = draft.integer(0, max(len(shape) - 1, 0))
    change = draft.pick("size", "size", "size", "drop", "add", "scalar") if shape else "add"
    if change == "size":
        shape[axis] = draft.pick(0, 1, max(shape[axis] - 1, 0), shape[axis] // 2, shape[axis] + 1, 2 * shape[axis] + 3)
    elif change == "add":
        shape.insert(draft.integer(0, len(shape)), draft.pick(0, 1, 2))
    else:
        shape = shape[:axis] + shape[axis + 1 :] if change == "drop" else []
    return np.resize(array if array.size else draft.array(array.dtype, [1]), int(np.prod(shape))).reshape(shape)


def _revalued(draft: Draft, array: Any) -> Any:
    if not array.size or array.dtype.kind in "Ob":
        return _reshaped(draft, array)
    flat, place = array.flatten(), draft.integer(0, array.size - 1)
    if is_integer(array.dtype):
        info = limits(array.dtype)
        value = max(int(info.min), min(_integer(draft, int(flat[place])), int(info.max)))
    else:
        value = draft.pick(*_FLOATS)
    flat[place if draft.chance(0.8) else slice(None)] = value
    return flat.reshape(array.shape)


def _array(draft: Draft, array: Any) -> Any:
    # A large float tensor is data. A small one may hold scales, boxes or limits.
    is_data = is_float(array.dtype) and array.size > 16
    return (_revalued if draft.chance(0.15 if is_data else 0.6) else _reshaped)(draft, array)


def _spoil_input(draft: Draft, index: int) -> None:
    value = draft.inputs[index]
    if isinstance(value, list) and value:
        place = draft.integer(0, len(value) - 1)
        draft.inputs[index] = draft.pick([], [*value[:place], _array(draft, value[place]), *value[place + 1 :]])
    elif isinstance(value, np.ndarray) and draft.chance(0.93):
        draft.inputs[index] = _array(draft, value)
    else:
        del draft.inputs[index]


def _spoil_attribute(draft: Draft, name: str) -> None:
    kind, old = draft.schema.attributes[name], draft.attributes.get(name)
    scalars = {
        "INT": lambda value: _integer(draft, int(value or 0)),
        "FLOAT": lambda _: draft.pick(*_FLOATS),
        "STRING": lambda _: draft.pick("", "unknown"),
    }
    if old is not None and draft.chance(0.1):
        del draft.attributes[name]
    elif kind in scalars:
        draft.attributes[name] = scalars[kind](old)
    elif kind[:-1] in scalars:
        items, spoil = [] if old is None else list(old), scalars[kind[:-1]]
        if items and draft.chance(0.6):
            place = draft.integer(0, len(items) - 1)
            items[place] = spoil(items[place])
        else:
            items = draft.pick([], items[:1], items[:-1], items * 2, [*items, spoil(0)])
        draft.attributes[name] = items
    elif isinstance(old, np.ndarray):
        draft.attributes[name] = _array(draft, old)


def _shorten_data(draft: Draft) -> None:
    tensors = [
        index for index, kind in draft.input_types.items() if kind.startswith("tensor") and index in draft.inputs
    ]
    if tensors:
        draft.constants.add(draft.pick(*tensors))
    choice, share, grow = draft.integer(0, 1000), draft.pick(0, 0.5, 0.99), draft.chance(0.3)

    def shorten(model: onnx.ModelProto) -> None:
        attributes = [each.t for node in model.graph.node for each in node.attribute if each.HasField("t")]
        if candidates := [*model.graph.initializer, *attributes]:
            tensor = candidates[choice % len(candidates)]
            if grow:
                tensor.dims[:] = [1000 * size for size in tensor.dims[:1] or [1]] + tensor.dims[1:]
            elif tensor.string_data:
                del tensor.string_data[int(len(tensor.string_data) * share) :]
            else:
                tensor.raw_data = tensor.raw_data[: int(len(tensor.raw_data) * share)]

    draft.amendments.append(shorten)


def _toggle_output(draft: Draft) -> None:
    index = draft.integer(0, len(draft.outputs))
    draft.outputs[index : index + 1] = [index == len(draft.outputs) or not draft.outputs[index]]


def spoil(draft: Draft) -> None:
    for _ in range(draft.pick(1, 1, 1, 2, 3)):
        inputs = [partial(_spoil_input, draft, index) for index in draft.inputs if index not in draft.spared]
        names = [name for name in [*sorted(draft.schema.attributes), *draft.attributes] if name not in draft.spared]
        attributes = [partial(_spoil_attribute, draft, name) for name in names]
        rare: list[Callable[[], None]] = [partial(_shorten_data, draft), partial(_toggle_output, draft)]
        groups = [group for group in (inputs, inputs, attributes) if group]
        draft.pick(*(draft.pick(*groups) if groups and draft.chance(0.9) else rare))()
    if draft.chance(0.7):
        draft.declared = "nothing"  # Otherwise shape inference refuses most, and the kernel is never reached.
