"""A node's types in the words of a wheel's schemas, and the function body that stands in for a kernel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from ortpatch.inspect.tensors import Tensors
from ortpatch.models import graphs, outline
from ortpatch.runtime.surface import Schema

_ELEMENTS = {name.lower(): number for name, number in onnx.TensorProto.DataType.items() if number}
_WORDS = {number: name for name, number in _ELEMENTS.items()}


@dataclass(frozen=True)
class Argument:
    """An input or output that a node has."""

    parameter: str
    variable: str  # The schema's type variable, or the one type that it takes.
    type: str | None
    is_input: bool


def _word(kind: onnx.TypeProto) -> str | None:
    """Such as seq(tensor(float)). None if it is not known."""
    if kind.HasField("tensor_type"):
        return f"tensor({_WORDS[kind.tensor_type.elem_type]})" if kind.tensor_type.elem_type in _WORDS else None
    for outer, inner in ("seq", kind.sequence_type), ("optional", kind.optional_type):
        if inner.HasField("elem_type") and (word := _word(inner.elem_type)) and "map" not in word:
            return f"{outer}({word})"
    return None


def allowed(schema: Schema, variable: str) -> list[str]:
    return [kind.lower() for kind in schema.types.get(variable, [variable])]


def arguments(node: onnx.NodeProto, schema: Schema, tensors: Tensors) -> Iterator[Argument]:
    for names, parameters in (node.input, schema.inputs), (node.output, schema.outputs):
        for index, name in enumerate(names if parameters else ()):
            if name:
                parameter, variable = parameters[min(index, len(parameters) - 1)]  # The last may be variadic.
                yield Argument(parameter, variable, _word(tensors.kind(name)), parameters is schema.inputs)


def type_outputs(node: onnx.NodeProto, schema: Schema, tensors: Tensors) -> None:
    """ONNX's inference finds no type from the first of onnxruntime's own operators on. This goes on from there."""
    untyped = [name for name in node.output if name and not tensors.kind(name).WhichOneof("value")]
    if not untyped or not schema.outputs or any(graphs.subgraphs(node)):
        return
    inputs = {name: tensors.kind(name) for name in node.input if name}
    found: Mapping[str, onnx.TypeProto] = {}
    standard = graphs.schema(node.op_type, schema.revision, schema.domain)
    if standard and all(kind.WhichOneof("value") for kind in inputs.values()):
        try:
            found = onnx.shape_inference.infer_node_outputs(standard, node, inputs)
        except outline.ONNX_ERRORS:
            found = {}
    bound = {each.variable: each.type for each in arguments(node, schema, tensors) if each.type}
    for index, name in enumerate(node.output):
        variable = schema.outputs[min(index, len(schema.outputs) - 1)][1]
        choices = [bound[variable]] if variable in bound else allowed(schema, variable)
        element = _ELEMENTS.get(choices[0].removeprefix("tensor(")[:-1]) if len(choices) == 1 else None
        if name in untyped and name in found:
            tensors.declare(name, found[name])
        elif name in untyped and element:
            tensors.declare(name, helper.make_tensor_type_proto(element, None))


def body_opset(node: onnx.NodeProto, opset: int) -> tuple[int | None, bool]:
    """The opset that a standard operator's function is written for, if any, and whether it depends on the node."""
    schema: Any = graphs.schema(node.op_type, opset, node.domain)
    dependent = schema.context_dependent_function_opset_versions if schema else []
    versions = dependent or (schema.function_opset_versions if schema else [])
    return max((each for each in versions if each <= opset), default=None), bool(dependent)


def body(node: onnx.NodeProto, opset: int, tensors: Tensors) -> Tensors | None:
    """The nodes that the function expands to. None if the installed onnx cannot say."""
    version, dependent = body_opset(node, opset)
    schema: Any = graphs.schema(node.op_type, opset, node.domain)
    types = [tensors.kind(name) if name else onnx.TypeProto() for name in node.input]
    try:
        if dependent:
            given = node.SerializeToString(), [kind.SerializeToString() for kind in types]
            data = schema.get_context_dependent_function_with_opset_version(version, *given)
        else:
            data = schema.get_function_with_opset_version(version)
        function = onnx.FunctionProto.FromString(data)
        if not function.node:
            return None
        call = onnx.NodeProto()
        call.CopyFrom(node)
        call.domain = function.domain = "body"
        call.op_type = function.name = "Body"
        given_names = {each.name for each in node.attribute}
        defaults = (each.default_value for name, each in schema.attributes.items() if name not in given_names)
        call.attribute.extend(each for each in defaults if each.type)
        opsets = graphs.opsets(function) | tensors.opsets | {"body": 1}
        imports = [helper.make_opsetid("" if name in graphs.STANDARD else name, n) for name, n in opsets.items()]
        del function.opset_import[:]
        function.opset_import.extend(imports)
        inputs = {name: helper.make_value_info(name, tensors.kind(name)) for name in node.input if name}
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([call], "body", list(inputs.values()), outputs)
        model = onnx.inliner.inline_local_functions(
            helper.make_model(graph, opset_imports=imports, functions=[function])
        )
    except outline.ONNX_ERRORS:
        return None
    return Tensors(outline.inferred(model).graph, opsets)
