"""Writing small models, and looking at what is in a graph."""

from collections import Counter
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ortpatch.catalog.opsets import ir_version
from ortpatch.models.graphs import all_nodes
from ortpatch.models.graphs import attribute as attribute

Array = NDArray[Any]


def parse(graph: str, opset: int = 21, **constants: Array | np.generic) -> onnx.ModelProto:
    """A model from a graph in ONNX's text syntax. Each keyword becomes an initializer."""
    header = f'<ir_version: {ir_version(opset)}, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def type_name(dtype: DTypeLike) -> str:
    """The name of a NumPy type in ONNX's text syntax."""
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double"}.get(name, name)


def random(shape: ArrayLike, dtype: DTypeLike = np.float32, scale: float = 1.0, seed: int = 0) -> Array:
    """Seeded values: normal for a float type, and over the whole range for an integer type."""
    generator, size, kind = np.random.default_rng(seed), np.atleast_1d(shape).tolist(), np.dtype(dtype)
    if kind.kind in "iu":
        limits = np.iinfo(kind.name)
        wide = np.uint64 if kind == np.uint64 else np.int64
        return np.asarray(generator.integers(limits.min, limits.max, size, wide, endpoint=True), kind)
    return np.asarray(generator.standard_normal(size) * scale, kind)


def nodes(model: onnx.ModelProto, *op_types: str) -> list[onnx.NodeProto]:
    """The nodes of these types, or all nodes; those of subgraphs too."""
    return [node for node in all_nodes(model.graph) if not op_types or node.op_type in op_types]


def op_counts(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in nodes(model))
