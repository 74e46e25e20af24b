"""Models of one node on any element type. Values go in as weights and come out as doubles, so Python needs no type."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.graphs import Array
from support.sessions import run

# The types that are narrower than a byte, and float8e8m0.
CODED = ["int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e8m0fnu"]


def dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def onnx_type(name: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype(name)))


def every_code(name: str) -> Array:
    info = ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo
    return np.arange(2 ** info(dtype(name)).bits, dtype=np.uint8).view(dtype(name))


def random_codes(name: str, shape: Sequence[int], seed: int = 0) -> Array:
    """Finite values of a type of at most 8 bits."""
    codes = every_code(name)
    codes = codes[np.isfinite(codes.astype(np.float64))]
    return np.asarray(codes[np.random.default_rng(seed).integers(0, len(codes), shape)])


def model_of(nodes: Sequence[onnx.NodeProto], weights: Sequence[TensorProto], opset: int = 28) -> onnx.ModelProto:
    """Its output is the value `y`, as doubles."""
    widen = helper.make_node("Cast", ["y"], ["wide"], to=TensorProto.DOUBLE)
    output = helper.make_tensor_value_info("wide", TensorProto.DOUBLE, None)
    graph = helper.make_graph([*nodes, widen], "g", [], [output], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def one_node(op_type: str, *inputs: Array, opset: int = 28, **attributes: Any) -> onnx.ModelProto:
    weights = [numpy_helper.from_array(np.asarray(value), f"x{index}") for index, value in enumerate(inputs)]
    node = helper.make_node(op_type, [weight.name for weight in weights], ["y"], **attributes)
    return model_of([node], weights, opset)


def result(model: onnx.ModelProto, **options: Any) -> Array:
    return run(model, {}, **{"level": "none", **options})[0]


def reference(model: onnx.ModelProto) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(ReferenceEvaluator(model).run(None, {})[0])
