"""The sets of inputs that a model is tried on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from ortpatch.audit import graphs
from ortpatch.runtime.inputs import Shapes, is_factor, required_inputs, seeded_inputs
from ortpatch.runtime.runner import Values


def _in_other_range(value: Any) -> Any:
    """Bytes over their whole range saturate a quantized model, and normal floats seldom reach a Clip's bound."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.asarray(value * 4, value.dtype)
    if isinstance(value, np.ndarray) and value.dtype.name in ("int8", "uint8"):
        return np.asarray(np.fmod(value, 4))
    return value


def _attention_inputs(graph: onnx.GraphProto, feeds: Values) -> Values:
    """Lengths and positions that fit the other inputs. The kernels trust them, and crash or hang on arbitrary ones."""
    fitting = {}
    for node in graph.node:
        if node.op_type == "GroupQueryAttention" and len(node.input) > 6 and feeds.keys() & set(node.input[5:7]):
            # The tokens are the first input of rank 2 or 3 that the query comes from.
            sources = set(graphs.ancestors(graph, node.input[:1]))
            lengths = (v.shape[1] for name, v in feeds.items() if name in sources and np.ndim(v) in (2, 3))
            total = next(lengths, 1) + (
                feeds[node.input[3]].shape[-2] if np.ndim(feeds.get(node.input[3], 0)) == 4 else 0
            )
            fitting = {node.input[5]: total - 1, node.input[6]: total}
            break
    values = {name: np.full_like(feeds[name], value) for name, value in fitting.items() if name in feeds}
    rotated = (node.input[1:] for node in graph.node if node.op_type in ("RotaryEmbedding", "GroupQueryAttention"))
    for name in {name for names in rotated for name in names if name in feeds and feeds[name].dtype == np.int64}:
        values[name] = np.indices(feeds[name].shape, np.int64)[-1] if feeds[name].ndim else np.zeros((), np.int64)
    return values


def samples(
    model: onnx.ModelProto, given: Values, shapes: Shapes, seed: int, free_size: int | None = None
) -> Iterator[Values]:
    """Three, or just one if every input is given."""
    complete = all(value.name in given for value in required_inputs(model))
    for index in range(1 if complete else 3):
        feeds = seeded_inputs(model, shapes, seed + index, given, free_size)
        if index == 2:
            feeds = {name: value if is_factor(name, value) else _in_other_range(value) for name, value in feeds.items()}
        yield feeds | _attention_inputs(model.graph, feeds) | given
