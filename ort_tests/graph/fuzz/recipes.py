"""Recipes, the Hypothesis strategy that draws them, and the model that each stands for."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper

from ortpatch.catalog.opsets import NEWEST_OPSET
from ortpatch.models.graphs import all_graphs
from ortpatch.runtime.runner import Level

from .builder import Array, Builder
from .choices import Site
from .patterns import PATTERNS
from .storage import STORAGES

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
    twists: dict[Site, str] = field(default_factory=dict)
    quantum: float = 0
    exact: bool = False
    storage: str = ""  # One of STORAGES, if the weights are in a file.
    reload: Level | None = None  # At which to load the optimized model again.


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
    opsets = g.used_opsets(recipe.opset)  # Now, as the nodes may move into a subgraph.
    if g.twist("a twin shares the weights", 0.4):
        _add_twin(g)
    for _ in range(0 if g.graph.value_info else 2):
        if not (place := g.vary("in a subgraph", "", "nodes", "nodes and constants", weight=0.6)):
            break
        # onnx.reference stacks the results of a Loop along the wrong axis.
        loop = not PATTERNS[recipe.pattern].reference and g.twist("in a Loop", 3)
        _move_into_subgraph(g, constants=place != "nodes", loop=loop)
    model = g.to_model(opsets)
    _declare_outputs(model, g.outputs)
    storage = g.vary("weights", "", *STORAGES, weight=0.7)
    levels: dict[str, Level] = {"unoptimized": "none", "optimized": "all"}
    reload = levels.get(g.vary("saved and loaded", "", *levels, weight=0.7))
    return Sample(model, g.feeds, g.twists, g.quantum, g.exact, storage, reload)


def _add_twin(g: Builder) -> None:
    """The same nodes on inputs of their own. A rewrite of the first must leave the weights fit for the second."""
    twin = onnx.GraphProto()
    twin.CopyFrom(g.graph)
    shared = {"", *(tensor.name for tensor in g.graph.initializer)}

    def renamed(name: str) -> str:
        return name if name in shared else f"{name}_twin"

    for graph in all_graphs(twin):
        for value in [*graph.input, *graph.output, *graph.value_info]:
            value.name = renamed(value.name)
        for node in graph.node:
            node.name = renamed(node.name)
            node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
    g.graph.node.extend(twin.node)
    g.graph.value_info.extend(twin.value_info)
    g.graph.input.extend(value for value in twin.input if value.name not in shared)
    g.feeds |= {renamed(name): value for name, value in g.feeds.items()}
    g.outputs += [renamed(name) for name in g.outputs if name not in shared]


def _move_into_subgraph(g: Builder, constants: bool, loop: bool) -> None:
    branch = g.branch(g.outputs)
    nodes = [*g.graph.node, *branch.node]
    moved = [tensor for tensor in g.graph.initializer if constants and tensor.name not in g.feeds]
    kept = [tensor for tensor in g.graph.initializer if not constants or tensor.name in g.feeds]
    branch = helper.make_graph(nodes, branch.name, [], branch.output, moved)
    g.graph = helper.make_graph([], g.graph.name, g.graph.input, [], kept)
    condition = g.feed(np.array(True))
    if not loop:
        g.outputs = g.node("If", condition, outputs=len(g.outputs), then_branch=branch, else_branch=branch)
        return
    turn, going, again = g.name("turn"), g.name("going"), g.name("again")
    branch.input.append(helper.make_tensor_value_info(turn, onnx.TensorProto.INT64, []))
    branch.input.append(helper.make_tensor_value_info(going, onnx.TensorProto.BOOL, []))
    branch.node.append(helper.make_node("Identity", [going], [again]))
    branch.output.insert(0, onnx.ValueInfoProto(name=again))
    g.outputs = g.node("Loop", g.feed(np.array(2)), condition, outputs=len(g.outputs), body=branch)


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
