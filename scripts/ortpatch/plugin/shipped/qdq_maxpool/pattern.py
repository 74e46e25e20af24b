"""DequantizeLinear -> MaxPool -> QuantizeLinear, with one scale and zero point, as a MaxPool of the integers."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from ortpatch.plugin.tensors import is_op, made_by, single_value

_FIRST_OPSET = 12  # MaxPool takes 8-bit integers from here on, and no others.
_INTEGERS = (np.dtype("int8"), np.dtype("uint8"))


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "qdq_maxpool", "op": "MaxPool"}


def _grid(node: gs.Node) -> tuple[float, int] | None:
    """The scale and zero point, if there is one of each, and the round trip keeps every integer and their order."""
    scale = single_value(node.inputs[1])
    zero = single_value(node.inputs[2]) if len(node.inputs) > 2 and node.inputs[2].name else np.array(0)
    if scale is None or zero is None or scale.dtype not in (np.float16, np.float32):
        return None
    if node.attrs.get("precision") or (node.op == "DequantizeLinear" and node.attrs.get("output_dtype")):
        return None
    limits = np.finfo(scale.dtype)
    return (scale.item(), zero.item()) if float(limits.tiny) <= scale.item() <= float(limits.max) / 256 else None


def get_matching_subgraphs(graph: gs.Graph) -> list[dict[str, Any]]:
    found = []
    for quantize in graph.nodes if graph.opset >= _FIRST_OPSET else ():
        pool = made_by(quantize.inputs[0], "MaxPool") if is_op(quantize, "QuantizeLinear") else None
        if not pool or not (dequantize := made_by(pool.inputs[0], "DequantizeLinear")):
            continue
        x, y, grid = dequantize.inputs[0], quantize.outputs[0], _grid(quantize)
        types = {x.dtype, *(tensor.dtype for tensor in dequantize.inputs[2:] if tensor.name)} - {None}
        if grid and grid == _grid(dequantize) and types == {y.dtype} and y.dtype in _INTEGERS:
            found.append({"inputs": [x.name], "outputs": [y.name], "attributes": dict(pool.attrs)})
    return found
