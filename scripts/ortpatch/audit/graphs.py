"""Looking into graphs."""

import graphlib
import re
from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray

from ortpatch.models.graphs import all_graphs as all_graphs
from ortpatch.models.graphs import all_tensors as all_tensors
from ortpatch.models.graphs import attribute as attribute
from ortpatch.models.graphs import describe as describe
from ortpatch.models.graphs import reads as reads

# ORT computes in float32 where it has no float16 kernel. This starts the names of the Casts and tensors that it adds.
INSERTED_CAST = re.compile(r"Inserted(PrecisionFree)?Cast_")


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def ancestors(graph: onnx.GraphProto, names: Iterable[str]) -> list[str]:
    """These tensors and all that they are computed from, each after those that it needs."""
    made_by = producers(graph)
    needs: dict[str, list[str]] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in needs:
            needs[name] = reads(made_by[name]) if name in made_by else []
            pending += needs[name]
    return list(graphlib.TopologicalSorter(needs).static_order())


def constants(graph: onnx.GraphProto) -> set[str]:
    """The tensors that do not depend on an input."""
    fixed = {tensor.name for tensor in graph.initializer} - {value.name for value in graph.input}
    for node in graph.node:
        if fixed.issuperset(reads(node)):
            fixed.update(node.output)
    return fixed


def small_value(graph: onnx.GraphProto, name: str) -> NDArray[Any] | None:
    """The value of an initializer or a Constant node, unless it lies in a file of its own."""
    tensor = next((each for each in graph.initializer if each.name == name), None)
    tensor = tensor or next(
        (attribute(n, "value") for n in graph.node if n.op_type == "Constant" and name in n.output), None
    )
    if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL:
        return None
    return onnx.numpy_helper.to_array(tensor)


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def exposing(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy that has these tensors among its outputs."""
    copy, outputs = copied(model), {value.name for value in model.graph.output}
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    return copy


def declare(name: str, value: NDArray[Any]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
