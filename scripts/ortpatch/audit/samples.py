"""The sets of inputs that a model is tried on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from ortpatch.runtime.inputs import Shapes, required_inputs, seeded_inputs
from ortpatch.runtime.runner import Values


def _in_other_range(value: Any) -> Any:
    """Bytes over their whole range saturate a quantized model, and normal floats seldom reach a Clip's bound."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.asarray(value * 4, value.dtype)
    if isinstance(value, np.ndarray) and value.dtype.name in ("int8", "uint8"):
        return np.asarray(np.fmod(value, 4))
    return value


def samples(model: onnx.ModelProto, given: Values, shapes: Shapes, seed: int) -> Iterator[Values]:
    """Three, or just one if every input is given."""
    yield seeded_inputs(model, shapes, seed, given)
    if any(value.name not in given for value in required_inputs(model)):
        yield seeded_inputs(model, shapes, seed + 1, given)
        yield {
            name: _in_other_range(value) for name, value in seeded_inputs(model, shapes, seed + 2, given).items()
        } | given
