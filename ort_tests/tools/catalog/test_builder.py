"""The base of the graph builders."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from ortpatch.catalog.builder import CONTRIB, GraphBuilder
from ortpatch.catalog.fusions.sketch import Sketch


def test_a_built_model_runs_on_its_feeds() -> None:
    builder = GraphBuilder("scaled")
    x = builder.add_feed("x", np.array([1, 2, 3], np.float16), ["n"])
    builder.add_node("Mul", [x, builder.add_constant(0.5, floats="float16")], ["half"])
    builder.add_node("Gather", ["half", builder.add_constant([2, 0], floats="float16")], ["y"], axis=0)
    builder.add_output("y", "float16", [2])
    (y,) = ReferenceEvaluator(builder.to_model({"": 21})).run(None, builder.feeds)
    np.testing.assert_array_equal(y, np.array([1.5, 0.5], np.float16), strict=True)


def test_only_the_domains_in_use_are_imported() -> None:
    builder = GraphBuilder("gelu")
    assert builder.used_opsets(17) == {"": 17}
    builder.add_node("Gelu", ["x"], ["y"], domain=CONTRIB)
    assert builder.used_opsets(17) == {"": 17, CONTRIB: 1}


def test_a_sketch_can_be_finished_twice() -> None:
    sketch = Sketch(21)
    y = sketch("Relu", sketch.input(2))
    first = sketch.finish(y).model
    second = sketch.finish(sketch("Neg", y)).model
    assert [(len(m.graph.node), len(m.graph.output), len(m.opset_import)) for m in (first, second)] == [
        (1, 1, 1),
        (2, 1, 1),
    ]
