"""The faults that the generator meets and that are left. Each has a strict xfail in test_fuzz_oracle.py."""

from collections.abc import Iterable

import numpy as np
from onnx import numpy_helper

from ortpatch.models.graphs import all_nodes, all_tensors

from .builder import Array
from .oracle import Verdict
from .recipes import Sample

NAN_IN_MAX_POOL = "a NaN reaches a MaxPool"
INFINITE_WEIGHT = "a Conv weight that is not finite meets the padding"
INTERPOLATED_INFINITY = "a Resize interpolates a value that is not finite"
HIDDEN_INFINITY = "a masked Attention with repeated heads hides a value that is not finite"


def _finite(values: Iterable[Array]) -> bool:
    return all(np.isfinite(value).all() for value in values if value.dtype.kind == "f")


def known_fault(sample: Sample, verdict: Verdict) -> str:
    """Which of them this is, if any. The sample must have only the twists that its fault needs."""
    if not verdict.symptom.endswith(("wrong value", "wrong nan")):
        return ""
    nodes = all_nodes(sample.model.graph)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in all_tensors(sample.model)}
    if not _finite(constants[n.input[1]] for n in nodes if n.op_type == "Conv" and n.input[1] in constants):
        return INFINITE_WEIGHT
    if _finite([*sample.feeds.values(), *constants.values()]):
        return ""
    # Infinities too, as a Conv makes NaN of them.
    if any(n.op_type.endswith("MaxPool") for n in nodes):
        return NAN_IN_MAX_POOL
    modes = {a.s for n in nodes if n.op_type == "Resize" for a in n.attribute if a.name == "mode"}
    if verdict.symptom.endswith("wrong nan") and modes - {b"nearest"}:
        return INTERPOLATED_INFINITY
    attentions = [n for n in nodes if n.op_type == "Attention" and not n.domain]
    hides = any(any(n.input[3:4]) or any(a.name == "is_causal" for a in n.attribute) for n in attentions)
    if verdict.symptom.endswith("wrong nan") and hides and any(n.op_type in ("Expand", "Tile") for n in nodes):
        return HIDDEN_INFINITY
    return ""
