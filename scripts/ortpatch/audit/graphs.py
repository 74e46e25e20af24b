"""Looking into graphs."""

import graphlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from numpy.typing import NDArray

# ORT computes in float32 where it has no float16 kernel. This starts the names of the Casts and tensors that it adds.
INSERTED_CAST = re.compile(r"Inserted(PrecisionFree)?Cast_")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in all_graphs(graph) for node in each.node]


def reads(node: onnx.NodeProto) -> list[str]:
    """The tensors that a node needs, those that its subgraphs take from around them included."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in local]
    return names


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


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = all_nodes(model.graph) + [node for function in model.functions for node in function.node]
    yield from (tensor for graph in all_graphs(model.graph) for tensor in graph.initializer)
    yield from (attribute.t for node in nodes for attribute in node.attribute if attribute.HasField("t"))


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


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


def describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name!r}" if node.name else node.op_type
