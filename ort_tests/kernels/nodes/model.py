"""Turns a draft into a model and its feeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ortpatch.catalog.builder import GraphBuilder

from .draft import Draft

_OPSET_BESIDE = 21  # For subgraphs and neighbours of a node from another domain.


def type_proto(kind: str, shape: Any = None) -> onnx.TypeProto:
    """From a type as the schemas write it."""
    outer, _, inner = kind.removesuffix(")").partition("(")
    if outer == "seq":
        return helper.make_sequence_type_proto(type_proto(inner))
    if outer == "optional":
        return helper.make_optional_type_proto(type_proto(inner, shape))
    if outer == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), type_proto(value.strip()))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value((inner or outer).upper()), shape)


def _attribute(name: str, value: Any, kind: str) -> AttributeProto:
    if kind == "TENSOR" and isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif kind in ("INT", "FLOAT"):
        value = int(value) if kind == "INT" else float(value)
    elif kind in ("INTS", "FLOATS", "STRINGS"):
        value = list(map({"INTS": int, "FLOATS": float, "STRINGS": str}[kind], value))
    return helper.make_attribute(name, value, attr_type=AttributeProto.AttributeType.Value(kind))


def _names(prefix: str, present: list[bool]) -> list[str]:
    names = [f"{prefix}{index}" if there else "" for index, there in enumerate(present)]
    while names and not names[-1]:
        names.pop()
    return names


def node_of(draft: Draft) -> onnx.NodeProto:
    inputs = _names("x", [index in draft.inputs for index in range(max(draft.inputs, default=-1) + 1)])
    node = helper.make_node(draft.op, inputs, _names("y", draft.outputs), domain=draft.schema.domain)
    kinds = draft.schema.attributes
    node.attribute.extend(_attribute(name, value, kinds[name]) for name, value in draft.attributes.items())
    return node


def opsets_of(draft: Draft) -> dict[str, int]:
    return {"": _OPSET_BESIDE, draft.schema.domain: draft.opset}


def build(draft: Draft, inputs: Mapping[int, Any] | None = None) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """With `inputs` in place of the draft's own."""
    builder = GraphBuilder(draft.op)
    graph, feeds = builder.graph, builder.feeds
    graph.node.append(node_of(draft))
    for index, value in sorted((inputs or draft.inputs).items()):
        name = f"x{index}"
        if index in draft.constants:
            builder.add_constant(value, name)
            continue
        shape = None
        if isinstance(value, np.ndarray) and draft.declared != "nothing":
            shape = value.shape if draft.declared == "shapes" else [None] * value.ndim
        graph.input.add(name=name, type=type_proto(draft.input_types[index], shape))
        feeds[name] = value
    for index, name in enumerate(graph.node[0].output):
        if name:
            output = graph.output.add(name=name)
            if index in draft.output_types:
                output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(draft.output_types[index]))
    model = builder.to_model(opsets_of(draft), 10 if draft.opset <= 22 else onnx.IR_VERSION)
    for amend in draft.amendments:
        amend(model)
    return model, feeds
