"""The attention and embedding fusions keep the results of a graph that is almost BERT.

The models are of opset 12, the last in which every part of the two patterns has its original form.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ortpatch.catalog.fusions.attention import Bert
from ortpatch.catalog.fusions.sketch import draw
from support.graphs import nodes
from support.sessions import assert_same, run

OPSET = 12


def assert_unchanged(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> None:
    assert_same(run(model, feeds), run(model, feeds, level="none"), 1e-4)


def producer(model: onnx.ModelProto, value: str) -> onnx.NodeProto:
    return next(node for node in nodes(model) if value in node.output)


def weight(model: onnx.ModelProto, name: str) -> onnx.TensorProto:
    return next(tensor for tensor in model.graph.initializer if tensor.name == name)


def add_reader(model: onnx.ModelProto, value: str) -> None:
    model.graph.node.append(helper.make_node("Neg", [value], ["seen"]))
    model.graph.output.append(helper.make_tensor_value_info("seen", TensorProto.FLOAT, None))


def scores(model: onnx.ModelProto) -> onnx.NodeProto:
    """The Div that scales the product of query and key."""
    return producer(model, producer(model, nodes(model, "Softmax")[0].input[0]).input[0])


@pytest.mark.parametrize("constant", ["weight", "scale", "penalty"])
def test_attention_reads_an_initializer_that_the_caller_overrides(constant: str) -> None:
    example = draw(Bert("none"), OPSET)
    model = example.model
    penalty = producer(model, producer(model, nodes(model, "Softmax")[0].input[0]).input[1])
    name = {"weight": nodes(model, "MatMul")[0], "scale": scores(model), "penalty": penalty}[constant].input[1]
    shape = weight(model, name).dims
    model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    assert_unchanged(model, {**example.feeds, name: np.full(shape, 0.25, np.float32)})


@pytest.mark.parametrize("operand", [0, 1], ids=["query", "key"])
def test_attention_keeps_a_projection_that_another_node_reads(operand: int) -> None:
    example = draw(Bert("none"), OPSET)
    add_reader(example.model, producer(example.model, scores(example.model).input[0]).input[operand])
    assert_unchanged(example.model, example.feeds)


def test_attention_in_double() -> None:
    example = draw(Bert("none"), OPSET, "float64")
    assert_unchanged(example.model, example.feeds)


def test_an_embedding_keeps_a_sum_that_another_node_reads() -> None:
    example = draw(Bert(), OPSET)
    add_reader(example.model, nodes(example.model, "ReduceMean")[0].input[0])
    assert_unchanged(example.model, example.feeds)


def test_a_gather_of_columns_is_no_embedding() -> None:
    """All sizes are equal, so that columns have the shape of rows."""
    example = draw(Bert(), OPSET)
    model = example.model
    segments = producer(model, producer(model, nodes(model, "ReduceMean")[0].input[0]).input[1])
    segments.attribute.append(helper.make_attribute("axis", 1))
    table = weight(model, segments.input[0])
    size, rng = table.dims[1], np.random.default_rng(0)
    table.CopyFrom(numpy_helper.from_array(rng.standard_normal((size, size), np.float32), table.name))
    assert_unchanged(model, {name: rng.integers(0, 2, (size, size)) for name in example.feeds})
