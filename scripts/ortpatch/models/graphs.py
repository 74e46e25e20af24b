"""Walking a model's graphs."""

import functools
from collections.abc import Iterator
from typing import Any

import onnx

STANDARD = ("", "ai.onnx")  # Two spellings of one domain.
_PLURALS = {"tensors": "t", "graphs": "g", "sparse_tensors": "sparse_tensor"}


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


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.NodeProto]:
    nodes = []
    for node in body.node:
        nodes.append(node)
        for subgraph in subgraphs(node):
            nodes += all_nodes(subgraph)
    return nodes


def bodies(model: onnx.ModelProto) -> list[onnx.GraphProto | onnx.FunctionProto]:
    return [model.graph, *model.functions]


def weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    return {
        **{tensor.name: tensor for tensor in graph.initializer},
        **{tensor.values.name: tensor for tensor in graph.sparse_initializer},
    }


def reads(node: onnx.NodeProto) -> list[str]:
    """The tensors that a node needs, those that its subgraphs take from around them included."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {*(value.name for value in graph.input), *weights(graph)}
        local.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in local]
    return names


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [each for body in bodies(model) for node in all_nodes(body) for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    found: dict[str, list[Any]] = {"t": [], "g": [model.graph], "sparse_tensor": []}
    for each in attributes:
        for field, value in each.ListFields():
            if field.name in found:
                found[field.name].append(value)
            elif field.name in _PLURALS:
                found[_PLURALS[field.name]] += value
    for graph in found["g"]:
        yield from graph.initializer
        found["sparse_tensor"] += graph.sparse_initializer
    yield from found["t"]
    yield from (part for tensor in found["sparse_tensor"] for part in (tensor.values, tensor.indices))


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name!r}" if node.name else node.op_type


def operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD else f"{node.domain}::{node.op_type}"


def opsets(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {entry.domain or "ai.onnx": entry.version for entry in holder.opset_import}


@functools.cache
def schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """The revision of the operator that holds at this opset."""
    try:
        return onnx.defs.get_schema(op, max(min(opset, 2**31 - 1), 0), "" if domain in STANDARD else domain)
    except onnx.defs.SchemaError:
        return None
