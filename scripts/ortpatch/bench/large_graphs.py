"""Models of any number of nodes and with tiny weights, each of a kind that stresses another part of loading."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ortpatch.catalog.builder import GraphBuilder, value_info

SHAPE = (1, 8, 4, 8)
"""Of the input `x` and the output `y`."""


class _Builder(GraphBuilder):
    def __init__(self, dtype: str) -> None:
        super().__init__("large")
        self.dtype = np.dtype(dtype)
        self.size = 0
        self._random = np.random.default_rng(0)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.size += 1
        return self.add_node(op_type, inputs, [f"value_{self.size}"], name=f"node_{self.size}", **attributes)

    def weight(self, *shape: int) -> str:
        return self.add_constant(self._random.uniform(0.01, 0.1, shape).astype(self.dtype))

    def subgraph(self, block: "_Block", x: str) -> onnx.GraphProto:
        start = len(self.graph.node)
        y = block(self, x)
        inner = helper.make_graph(self.graph.node[start:], y, [], [value_info(y, self.dtype, SHAPE)])
        del self.graph.node[start:]
        return inner


_Block = Callable[[_Builder, str], str]


def _conv(b: _Builder, x: str) -> str:
    conv = b.node("Conv", x, b.weight(8, 8, 1, 1))
    return b.node("Relu", b.node("BatchNormalization", conv, *(b.weight(8) for _ in range(4))))


def _residual(b: _Builder, x: str) -> str:
    return b.node("Relu", b.node("Add", x, b.node("Conv", _conv(b, x), b.weight(8, 8, 1, 1), b.weight(8))))


def _dense(b: _Builder, x: str) -> str:
    return b.node("Add", b.node("MatMul", x, b.weight(8, 8)), b.weight(8))


def _transformer(b: _Builder, x: str) -> str:
    def heads(value: str, *perm: int) -> str:
        return b.node("Transpose", b.node("Reshape", _dense(b, value), b.add_constant([8, 4, 2, 4])), perm=perm)

    def norm(value: str) -> str:
        return b.node("LayerNormalization", value, b.weight(8), b.weight(8))

    scores = b.node("Div", b.node("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)), b.add_constant(np.float32(2)))
    mixed = b.node("Transpose", b.node("MatMul", b.node("Softmax", scores), heads(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
    x = norm(b.node("Add", x, _dense(b, b.node("Reshape", mixed, b.add_constant(SHAPE)))))
    wide = _dense(b, x)
    erf = b.node("Erf", b.node("Div", wide, b.add_constant(np.float32(2**0.5))))
    gelu = b.node(
        "Mul", b.node("Mul", wide, b.node("Add", erf, b.add_constant(np.float32(1)))), b.add_constant(np.float32(0.5))
    )
    return norm(b.node("Add", x, _dense(b, gelu)))


def _quantized(b: _Builder, x: str) -> str:
    def round_trip(value: str) -> str:
        scale, zero = b.weight(), b.add_constant(np.uint8(128))
        return b.node("DequantizeLinear", b.node("QuantizeLinear", value, scale, zero), scale, zero)

    weight = b.node(
        "DequantizeLinear", b.add_constant(np.ones((8, 8, 1, 1), np.int8)), b.weight(), b.add_constant(np.int8(0))
    )
    return round_trip(b.node("Relu", b.node("Conv", round_trip(x) if x == "x" else x, weight)))


def _initializers(b: _Builder, x: str) -> str:
    """One that is folded, one that equals many others, and one that stays."""
    x = b.node("Add", x, b.node("Neg", b.weight(8)))
    return b.node("Sub", b.node("Max", x, b.add_constant(np.float32(-9))), b.weight(4, 8))


def _readers(b: _Builder, x: str) -> str:
    return b.node("Add", x, b.node("Mul", "shared", b.weight(8)))


def _branches(b: _Builder, x: str, condition: str = "condition") -> str:
    return b.node("If", condition, then_branch=b.subgraph(_dense, x), else_branch=b.subgraph(_conv, x))


def _constant_branches(b: _Builder, x: str) -> str:
    return _branches(b, x, b.add_constant(True))


def _chain(block: _Block, nodes: int, dtype: str = "float32", *, in_subgraph: bool = False) -> onnx.ModelProto:
    def repeated(b: _Builder, x: str) -> str:
        while b.size < nodes:
            x = block(b, x)
        return x

    b = _Builder(dtype)
    if block is _readers:
        b.add_node("Tanh", ["x"], ["shared"])
    if in_subgraph:
        last = b.node("If", "condition", then_branch=b.subgraph(repeated, "x"), else_branch=b.subgraph(block, "x"))
    else:
        last = repeated(b, "x")
    b.add_input("x", dtype, SHAPE)
    b.add_input("condition", bool, [])
    b.add_output(b.add_node("Identity", [last], ["y"]), dtype, SHAPE)
    return b.to_model({"": 21})


def _unknown_sizes(nodes: int) -> onnx.ModelProto:
    """No buffer can be reused for another value."""
    model = _chain(_residual, nodes)
    for value in model.graph.input[0], model.graph.output[0]:
        value.type.tensor_type.shape.dim[2].Clear()
    return model


def _constant_nodes(nodes: int) -> onnx.ModelProto:
    model = _chain(_transformer, nodes)
    constants = [helper.make_node("Constant", [], [weight.name], value=weight) for weight in model.graph.initializer]
    model.graph.CopyFrom(
        helper.make_graph([*constants, *model.graph.node], "large", model.graph.input, model.graph.output)
    )
    return model


def _weights_as_inputs(nodes: int) -> onnx.ModelProto:
    model = _chain(_conv, nodes)
    model.graph.input.extend(
        helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.graph.initializer
    )
    return model


def _many_outputs(nodes: int) -> onnx.ModelProto:
    model = _chain(_conv, nodes)
    outputs = (node.output[0] for node in model.graph.node if node.op_type == "Relu")
    model.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE) for name in outputs)
    return model


KINDS: dict[str, Callable[[int], onnx.ModelProto]] = {
    "cnn": partial(_chain, _conv),
    "residual": partial(_chain, _residual),
    "transformer": partial(_chain, _transformer),
    "qdq": partial(_chain, _quantized),
    "float16": partial(_chain, _residual, dtype="float16"),
    "unknown-sizes": _unknown_sizes,
    "constant-nodes": _constant_nodes,
    "initializers": partial(_chain, _initializers),
    "readers": partial(_chain, _readers),
    "subgraphs": partial(_chain, _branches),
    "constant-ifs": partial(_chain, _constant_branches),
    "in-subgraph": partial(_chain, _conv, in_subgraph=True),
    "weights-as-inputs": _weights_as_inputs,
    "outputs": _many_outputs,
}
"""Each takes the number of nodes, those of subgraphs included."""
