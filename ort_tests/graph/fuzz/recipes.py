"""Recipes, the Hypothesis strategy that draws them, and the model that each stands for."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper

from ortpatch.catalog.opsets import NEWEST_OPSET, ir_version

from .builder import Array, Builder
from .choices import Site
from .patterns import PATTERNS

OPSETS = range(13, NEWEST_OPSET + 1)


@dataclass(frozen=True)
class Recipe:
    pattern: str
    opset: int
    seed: int
    undone: frozenset[Site] = frozenset()


@dataclass(frozen=True)
class Sample:
    model: onnx.ModelProto
    feeds: dict[str, Array]
    twists: dict[Site, str]
    quantum: float
    rounding: float
    infinite: bool
    exact: bool


def recipes(pattern: str, newest: int) -> st.SearchStrategy[Recipe]:
    opsets = st.sampled_from(range(PATTERNS[pattern].since, newest + 1))
    # Bytes, as Hypothesis spends much time on mixing two draws of the same kind.
    seeds = st.binary(min_size=8, max_size=8).map(lambda data: int.from_bytes(data, "little"))
    return st.builds(partial(Recipe, pattern), opsets, seeds)


def build(recipe: Recipe) -> Sample:
    """Raises onnx's InferenceError if the twists add up to an invalid graph."""
    g = Builder(recipe.opset, f"{recipe.pattern} {recipe.opset} {recipe.seed}", recipe.undone)
    for _ in range(g.vary("twice", 1, 2, weight=0.5)):
        results = PATTERNS[recipe.pattern].write(g)
        for name in [results] if isinstance(results, str) else results:
            # Many rules leave a node alone if it gives a graph output.
            g.outputs += g.node("Flatten", name, axis=0) if g.pick("last node", False, True) else [name]
    g.outputs = list(dict.fromkeys(g.outputs))
    domains = {node.domain for node in g.graph.node} | {""}
    halves = g.dtype == "float16" or any(feed.dtype == np.float16 for feed in g.feeds.values())
    if not g.graph.value_info and (place := g.vary("in a subgraph", "", "nodes", "nodes and constants", weight=0.5)):
        _move_into_subgraph(g, constants=place != "nodes")
    versions = {"": recipe.opset, "ai.onnx.ml": 4, "com.microsoft": 1}
    imports = [helper.make_opsetid(domain, versions[domain]) for domain in sorted(domains)]
    model = helper.make_model(g.graph, ir_version=ir_version(recipe.opset), opset_imports=imports)
    _declare_outputs(model, g.outputs)
    rounding = max(g.rounding, 1e-2 if halves else 0)
    return Sample(model, g.feeds, g.twists, g.quantum, rounding, g.infinite, g.exact)


def _move_into_subgraph(g: Builder, constants: bool) -> None:
    branch = g.branch(g.outputs)
    nodes = [*g.graph.node, *branch.node]
    moved = [tensor for tensor in g.graph.initializer if constants and tensor.name not in g.feeds]
    kept = [tensor for tensor in g.graph.initializer if not constants or tensor.name in g.feeds]
    branch = helper.make_graph(nodes, branch.name, [], branch.output, moved)
    g.graph = helper.make_graph([], g.graph.name, g.graph.input, [], kept)
    g.outputs = g.node("If", g.feed(np.array(True)), outputs=len(g.outputs), then_branch=branch, else_branch=branch)


def _declare_outputs(model: onnx.ModelProto, names: list[str]) -> None:
    graph = model.graph
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for tensor in graph.initializer}
    types |= {value.name: value.type for value in [*inferred.value_info, *inferred.input]}
    for name in names:
        kind = types[name].tensor_type
        if kind.HasField("shape"):
            shape = [size.dim_value if size.HasField("dim_value") else None for size in kind.shape.dim]
            graph.output.append(helper.make_tensor_value_info(name, kind.elem_type, shape))
        else:  # A graph output must have a rank.
            graph.node.append(helper.make_node("Flatten", [name], [f"{name}_flat"], axis=0))
            graph.output.append(helper.make_tensor_value_info(f"{name}_flat", kind.elem_type, [1, None]))
