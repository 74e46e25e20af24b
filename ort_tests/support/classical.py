"""Nodes of ai.onnx.ml, and running a node where a crash fails one test and does not end the run."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import helper

from ortpatch.audit.judge import checking_runner
from ortpatch.runtime.runner import Options, Result, Runner
from support.graphs import Array
from support.operators import Call, call

_OPSETS = {"TreeEnsemble": 5}


def ml_call(op_type: str, *inputs: Any, **attributes: Any) -> Call:
    node = call(op_type, 21, *inputs, outputs=2 if op_type.endswith("Classifier") else 1, **attributes)
    node.model.graph.node[0].domain = "ai.onnx.ml"
    node.model.opset_import.append(helper.make_opsetid("ai.onnx.ml", _OPSETS.get(op_type, 3)))
    return node


def trees(nodes: Sequence[tuple[Any, ...]], votes: Sequence[tuple[Any, ...]], prefix: str = "target") -> dict[str, Any]:
    """The attributes of a regressor, or with the prefix "class" of a classifier. Every test is of feature 0.

    A node is (tree, id) for a leaf, or else (tree, id, mode, value, true, false). A vote is (tree, id, target, weight).
    """
    rows = [
        (tree, node, f"BRANCH_{test[0]}", float(test[1]), *test[2:], 0) if test else (tree, node, "LEAF", 0.0, 0, 0, 0)
        for tree, node, *test in nodes
    ]
    names = [f"nodes_{name}" for name in ("treeids", "nodeids", "modes", "values", "truenodeids", "falsenodeids")]
    names += ["nodes_featureids", *(f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))]
    return dict(zip(names, map(list, [*zip(*rows, strict=True), *zip(*votes, strict=True)]), strict=True))


def column(*values: float) -> Array:
    return np.array(values, np.float32).reshape(-1, 1)


@cache
def _runner() -> Runner:
    return checking_runner()


def _apart(node: Call) -> Result:
    return _runner().run(node.model, node.feeds, Options(log_severity=4))


def results(node: Call) -> list[Any]:
    result = _apart(node)
    assert not result.failure, result.failure
    return list(result.outputs.values())


def refusal(node: Call) -> str:
    """The message of the error that the node must give."""
    failure = _apart(node).failure
    assert failure, "the node ran"
    assert failure.kind == "error", failure
    return failure.message
