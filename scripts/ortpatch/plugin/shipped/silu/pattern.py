"""x * Sigmoid(x), or x * Sigmoid(alpha * x), as the QuickGelu of ortpatch's custom-operator library."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from ortpatch.plugin.tensors import is_op, made_by, single_value


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "silu", "op": "QuickGelu", "domain": "ai.ortpatch"}


def _alpha(x: gs.Tensor, scaled: gs.Tensor) -> float | None:
    if scaled is x:
        return 1.0
    product = made_by(scaled, "Mul")
    for first, second in (product.inputs, product.inputs[::-1]) if product else ():
        value = single_value(second) if first is x else None
        # A factor of a higher rank would change the product's shape.
        if value is not None and np.isfinite(value).all() and value.ndim <= len(x.shape or ()):
            return float(value.item())
    return None


def get_matching_subgraphs(graph: gs.Graph) -> list[dict[str, Any]]:
    found = []
    for node in graph.nodes:
        for x, gate in (node.inputs, node.inputs[::-1]) if is_op(node, "Mul") else ():
            sigmoid = made_by(gate, "Sigmoid")
            alpha = _alpha(x, sigmoid.inputs[0]) if sigmoid else None
            if alpha is not None and {x.dtype, node.outputs[0].dtype} & {np.dtype("float16"), np.dtype("float32")}:
                found.append({"inputs": [x.name], "outputs": [node.outputs[0].name], "attributes": {"alpha": alpha}})
    return found
