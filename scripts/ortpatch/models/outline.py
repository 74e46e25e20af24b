"""A model without its weights, for ONNX's checker and shape inference: they copy all that they are given."""

import functools
import math
from collections.abc import Mapping, Sequence

import onnx

from ortpatch.errors import InputError
from ortpatch.models import external

SMALL = 1024  # Elements. Shapes, axes and scales are smaller.

# What ONNX's C++ raises for a model that it does not like.
ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError, IndexError)


def outline(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = {field.name: value for field, value in model.graph.ListFields() if field.name != "initializer"}
    light = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions, graph=graph
    )
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= SMALL:
            light.graph.initializer.append(tensor)
        else:
            light.graph.initializer.add(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, data_location=tensor.EXTERNAL
            )
    for tensor in external.tensors(light):
        external.point_to(tensor, location="#")  # ONNX's mark for data that is in memory, so in no file to look for.
    return light


def inferred(light: onnx.ModelProto) -> onnx.ModelProto:
    """With all the types and shapes that ONNX can infer; as it is, if ONNX gives up."""
    try:
        return onnx.shape_inference.infer_shapes(light, data_prop=True)
    except ONNX_ERRORS:
        return light


def set_shapes(graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]]) -> None:
    """Fixes these inputs' dimensions, and those of the same name everywhere."""
    inputs = {value.name: value for value in graph.input}
    symbols: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs or not inputs[name].type.HasField("tensor_type"):
            raise InputError(f"the model has no input tensor {name!r}; it has {', '.join(map(repr, inputs))}")
        tensor = inputs[name].type.tensor_type
        if not tensor.HasField("shape"):
            tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        pairs = list(zip(tensor.shape.dim, shape, strict=False))
        if len(tensor.shape.dim) != len(shape) or any(d.dim_value not in (-1, 0, n) or n >= 2**63 for d, n in pairs):
            raise InputError(f"shape {list(shape)} does not fit input {name!r}, which is {dims(inputs[name].type)}")
        for dim, size in pairs:
            symbols[dim.dim_param] = dim.dim_value = size
    for value in (*graph.input, *graph.value_info, *graph.output) if symbols else ():
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param in symbols:
                dim.dim_value = symbols[dim.dim_param]


def dims(kind: onnx.TypeProto) -> list[int | str | None] | None:
    """A size, a name or None for each dimension; None if even the rank is unknown."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
        for dim in kind.tensor_type.shape.dim
    ]


@functools.cache
def type_name(element: int) -> str:
    if not element or element not in onnx.TensorProto.DataType.values():
        return "?"
    name = str(onnx.TensorProto.DataType.Name(element)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)
