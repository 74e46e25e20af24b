"""Changes that make a model's unoptimized run something to compare with."""

import onnx

from ortpatch.audit.graphs import copied, producers
from ortpatch.models.graphs import all_graphs, all_nodes, attribute

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def _unseeded(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [
        node
        for node in all_nodes(model.graph)
        if (node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) > 2))
        and not node.domain
        and attribute(node, "seed") is None
    ]


def seeded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with a seed on each random operator, so that two sessions draw the same numbers."""
    if not _unseeded(model):
        return model
    copy = copied(model)
    for seed, node in enumerate(_unseeded(copy), 1):
        node.attribute.append(onnx.helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed)))
    return copy


def _second_casts(graph: onnx.GraphProto) -> list[int]:
    casts = {name for name, node in producers(graph).items() if node.op_type == "Cast"}
    return [index for index, node in enumerate(graph.node) if node.op_type == "Cast" and casts & set(node.input)]


def with_casts_apart(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with an Identity between Casts, which ORT merges even when optimizations are off."""
    if not any(map(_second_casts, all_graphs(model.graph))):
        return model
    copy = copied(model)
    for graph in list(all_graphs(copy.graph)):
        for index in reversed(_second_casts(graph)):
            cast = graph.node[index]
            source, cast.input[0] = cast.input[0], f"{cast.output[0]}:apart"
            graph.node.insert(index, onnx.helper.make_node("Identity", [source], [cast.input[0]]))
    return copy
