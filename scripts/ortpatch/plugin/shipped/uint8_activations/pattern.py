"""int8 activations as uint8 ones, for which x86 has fast kernels. Both a value and its zero point grow by 128.

An instance is a QuantizeLinear, and the change spreads from there to each reader that can take uint8. A uint8 tensor
has a new name. The old name keeps its type and value, from nodes that convert back, and those are dropped unless
something still reads it. So graph outputs, bodies and unknown operators stay right, whichever instances are chosen.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from ortpatch.plugin.int8_operators import Ports, given, ports
from ortpatch.plugin.tensors import int8_value, is_op

_SHIFT = 128
_TWIN = "uint8_twin"  # An attribute of an int8 tensor, which the hook leaves for its later calls.


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "uint8_activations", "op": "QuantizeLinear"}


def _pooled(node: gs.Node) -> Iterator[gs.Node]:
    """The QuantizeLinears behind a DequantizeLinear's MaxPools.

    They follow it, and are no instances of their own, so that `qdq_maxpool` may take them in the same run.
    """
    for pool in node.outputs[0].outputs if node.op == "DequantizeLinear" else ():
        if is_op(pool, "MaxPool") and pool.outputs:
            yield from (each for each in pool.outputs[0].outputs if each.op == "QuantizeLinear")


def _is_ready(node: gs.Node, found: Ports, changed: list[bool]) -> bool:
    """Whether each of its activations has changed. A constant among them changes with the node."""
    return any(changed) and all(
        done or int8_value(node.inputs[each]) is not None for each, done in zip(found.data, changed, strict=True)
    )


def get_matching_subgraphs(graph: gs.Graph) -> list[dict[str, Any]]:
    weights: set[str] = set()  # Computed from constants alone. Training leaves a QuantizeLinear on each weight.
    unsigned: set[str] = set()
    changing: list[tuple[gs.Node, Ports]] = []
    for node in graph.nodes:
        fixed = [isinstance(each, gs.Constant) or each.name in weights for each in node.inputs if each.name]
        if all(fixed) and not any(isinstance(value, gs.Graph) for value in node.attrs.values()):
            weights.update(each.name for each in node.outputs)
        elif found := ports(node):
            changed = [node.inputs[each].name in unsigned for each in found.data]
            if _is_ready(node, found, changed) if found.data else not fixed[0]:
                unsigned.update(each.name for each in node.outputs[: found.outputs])
                changing.append((node, found))

    followers = {id(each) for node, _ in changing for each in _pooled(node)}
    useful: set[str] = set()  # It reaches a reader that has a zero point. Any other would only be converted back.
    instances = []
    for node, found in reversed(changing):
        is_useful = any(each.name in useful for each in node.outputs)
        if is_useful or found.zero_points:
            useful.update(node.inputs[each].name for each in found.data)
        if is_useful and not found.data and id(node) not in followers:
            inputs = [each.name for each in node.inputs[:2] if not isinstance(each, gs.Constant)]
            instances.append(
                {"inputs": [name for name in inputs if name not in weights], "outputs": [node.outputs[0].name]}
            )
    return instances[::-1]


def _unsigned(tensor: gs.Tensor) -> gs.Tensor:
    """A constant gets a copy, as a weight's DequantizeLinear may share it."""
    if not hasattr(tensor, _TWIN):
        values = np.asarray(int8_value(tensor), np.int16) + _SHIFT
        setattr(tensor, _TWIN, gs.Constant(f"{tensor.name}_uint8", np.asarray(values, np.uint8)))
    return getattr(tensor, _TWIN)


def _change_output(graph: gs.Graph, node: gs.Node, position: int) -> None:
    signed, kinds = node.outputs[position], onnx.TensorProto
    wide = graph.layer(op="Cast", inputs=[f"{signed.name}_uint8"], outputs=["wide"], attrs={"to": kinds.INT32})
    node.outputs[position] = graph.nodes[-1].inputs[0]
    shift = gs.Constant("uint8_shift", np.array(_SHIFT, np.int32))
    shifted = graph.layer(op="Sub", inputs=[*wide, shift], outputs=["shifted"])
    graph.layer(op="Cast", inputs=shifted, outputs=[signed], attrs={"to": kinds.INT8})
    setattr(signed, _TWIN, node.outputs[position])


def _change(graph: gs.Graph, node: gs.Node, found: Ports) -> list[gs.Node]:
    """Gives the nodes that may be able to follow."""
    for position in found.data:
        node.inputs[position] = _unsigned(node.inputs[position])
    for position in found.zero_points:
        if zero := given(node, position):
            node.inputs[position] = _unsigned(zero)
        else:
            node.inputs.extend([gs.Variable.empty() for _ in range(position + 1 - len(node.inputs))])
            scale = node.inputs[position - 1]
            node.inputs[position] = gs.Constant(f"{scale.name}_zero_point", np.full(scale.shape, _SHIFT, np.uint8))
    if node.op == "QuantizeLinear" and node.attrs.get("output_dtype"):
        node.attrs["output_dtype"] = onnx.TensorProto.UINT8
    readers = list(_pooled(node))
    for position in range(found.outputs):
        if node.outputs[position].name:
            readers += node.outputs[position].outputs
            _change_output(graph, node, position)
    return readers


def replace_with_plugin(graph: gs.Graph, output_tensors: list[gs.Tensor], **_: object) -> bool:
    pending, replaced = [node for node in output_tensors[0].inputs if node.op == "QuantizeLinear"], False
    while pending:
        node = pending.pop()
        if found := ports(node):
            changed = [hasattr(node.inputs[each], _TWIN) for each in found.data]
            if not found.data or _is_ready(node, found, changed):
                pending += _change(graph, node, found)
                replaced = True
    return replaced
