"""What a node should give, by its recipe's own reference or by onnx.reference."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto
from onnx.reference import ReferenceEvaluator

from .draft import Draft
from .model import node_of, opsets_of
from .values import is_float


def _copy(value: Any, widen: bool) -> Any:
    if isinstance(value, list):
        return [_copy(each, widen) for each in value]
    if isinstance(value, np.ndarray):
        return value.astype(np.float64 if widen and is_float(value.dtype) else value.dtype)
    return value


def widened(draft: Draft) -> dict[int, Any]:
    """The inputs as the reference takes them."""
    return {index: _copy(value, draft.widens) for index, value in draft.inputs.items()}


def _by_onnx(draft: Draft, inputs: Mapping[int, Any]) -> dict[str, Any] | None:
    node = node_of(draft)
    # The evaluator takes an output without a name for the value of every input that is left out.
    names = [name for name in node.output if name]
    node.output[:] = [f"y{index}" for index in range(len(node.output))]
    feeds = {f"x{index}": value for index, value in inputs.items()}
    graph = GraphProto(node=[node], output=[ValueInfoProto(name=name) for name in names])
    try:
        return dict(zip(names, ReferenceEvaluator(graph, opsets=opsets_of(draft)).run(None, feeds), strict=True))
    except Exception:  # It lacks many operators, revisions and corners, and says so in every way.
        return None


def expected(draft: Draft, inputs: Mapping[int, Any]) -> dict[str, Any] | None:
    """None if there is no reference for this node."""
    if not draft.has_reference:
        return None
    inputs = {index: _copy(value, False) for index, value in inputs.items()}
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if draft.reference is None:
            return _by_onnx(draft, inputs)
        count = max(max(inputs, default=-1) + 1, len(draft.schema.inputs))
        results = draft.reference(*(inputs.get(index) for index in range(count)))
    if results is None:
        return None
    results = results if isinstance(results, tuple) else (results,)
    return {f"y{index}": results[index] for index, there in enumerate(draft.outputs) if there}
