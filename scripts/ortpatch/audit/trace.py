"""Finds the first tensor that the optimizer computes wrongly, and so tells a fault from rounding that has grown.

One value that rounds the other way can change a quantized network's output by many steps, or an ArgMax altogether.
So the graph is cut at each tensor that survives optimization, and every piece of the original is given the optimized
graph's own values to start from. Differences then cannot add up: a piece that still disagrees is wrong by itself.

The optimized graph is the saved one, run as it is. Asking a session for more outputs would change its fusions.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from ortpatch.audit import graphs
from ortpatch.audit.rounding import Rounding
from ortpatch.audit.workspace import UNOPTIMIZED, Workspace
from ortpatch.models.graphs import describe
from ortpatch.runtime.compare import Comparison, Tolerance
from ortpatch.runtime.runner import Failure, Options, Values

_COMPUTED = ":computed"
# What ORT's Casts and our Float16Promotion add to the name of a float16 tensor that they keep in float32.
_WIDENED = re.compile(rf"{graphs.INSERTED_CAST.pattern}|_as_float(_token_\d+)?$")


@dataclass(frozen=True)
class Difference:
    tensor: str
    node: str  # Its producer in the model as written.
    detail: str


def difference(model: onnx.ModelProto, tensor: str, detail: str) -> Difference:
    node = graphs.producers(model.graph).get(tensor)
    return Difference(tensor, describe(node) if node else "the graph", detail)


class UntraceableError(Exception):
    """The optimized graph cannot be saved, or does not run as the session did."""


def tensor_values(workspace: Workspace, model: onnx.ModelProto, feeds: Values, names: Sequence[str]) -> Values:
    """The model's outputs, and those of these tensors that numpy can hold."""
    packed = {
        node.output[0]
        for node in model.graph.node
        if node.op_type in ("Cast", "QuantizeLinear") and _result_type(model.graph, node) > onnx.TensorProto.COMPLEX128
    }
    result = workspace.run(graphs.exposing(model, (name for name in names if name not in packed)), feeds, UNOPTIMIZED)
    if result.failure:
        raise result.failure
    return result.outputs


def _result_type(graph: onnx.GraphProto, node: onnx.NodeProto) -> int:
    zero_point = next((tensor.data_type for tensor in graph.initializer if tensor.name in node.input[2:]), 0)
    return int(graphs.attribute(node, "to") or graphs.attribute(node, "output_dtype") or zero_point)


def _cut(model: onnx.ModelProto, values: Values) -> onnx.ModelProto:
    """The model with these tensors as inputs. What it computes for each is an output under another name."""
    cut = graphs.copied(model)
    for node in cut.graph.node:
        node.output[:] = [name + _COMPUTED if name in values else name for name in node.output]
    for output in cut.graph.output:
        if output.name in values:
            output.name += _COMPUTED
    cut.graph.input.extend(graphs.declare(name, value) for name, value in values.items())
    del cut.graph.value_info[:]
    return graphs.exposing(cut, (name + _COMPUTED for name in values))


class Tracer:
    def __init__(self, workspace: Workspace, feeds: Values, tolerance: Tolerance | None) -> None:
        self._workspace = workspace
        self._feeds = feeds
        self._tolerance = tolerance

    def first_difference(
        self, model: onnx.ModelProto, baseline: onnx.ModelProto, options: Options, outputs: Values
    ) -> Difference | None:
        """None if rounding explains `outputs`, which a session of `model` with these options gave."""
        # Changes of layout, and from int8 to uint8, rename whole chains of tensors. This graph has neither.
        halfway = replace(options, level="extended", config={**options.config, "session.qdqisint8allowed": "1"})
        with self._workspace.optimized(model, options) as final:
            if final is None:
                raise UntraceableError
            replay = self._workspace.run(final, self._feeds, UNOPTIMIZED).outputs
            if Rounding(model, self._tolerance).exceeded(outputs, replay):
                raise UntraceableError
            direct = self._between(baseline, final)
            if direct is None or options.level != "all":
                return direct
            with self._workspace.optimized(model, halfway) as middle:
                try:
                    if middle is None:
                        return direct
                    return self._between(baseline, middle) or (self._between(middle, final) and direct)
                except UntraceableError:
                    return direct

    def _between(self, before: onnx.ModelProto, after: onnx.ModelProto) -> Difference | None:
        try:
            return self._compare(before, after)
        except Failure:
            raise UntraceableError from None

    def _compare(self, before: onnx.ModelProto, after: onnx.ModelProto) -> Difference | None:
        outputs, rounding = [value.name for value in before.graph.output], Rounding(before, self._tolerance)
        order = graphs.ancestors(before.graph, outputs)
        expected, actual = self._survivors(before, after)
        # A tensor of another type or shape cannot stand in for the original.
        misfits = {
            wrong.name: wrong for wrong in rounding.exceeded(expected, actual) if wrong.problem in ("type", "shape")
        }
        cuts = {name for name in expected if isinstance(actual.get(name), np.ndarray) and name not in misfits}

        def wrong_pieces(cuts: set[str]) -> dict[str, Comparison]:
            given = {name: actual[name] for name in sorted(cuts)}
            computed = tensor_values(self._workspace, _cut(before, given), self._feeds | given, ())
            computed = {name.removesuffix(_COMPUTED): value for name, value in computed.items()}
            return {name: wrong[0] for name in computed if (wrong := rounding.exceeded({name: computed[name]}, actual))}

        # Some passes give an old name to a new value. Such a tensor differs, but those after it do not.
        suspects = wrong_pieces(cuts)
        inner = suspects.keys() - set(outputs)
        confirmed = wrong_pieces(cuts - inner) if inner else suspects
        if not confirmed:
            return None
        upstream = set(graphs.ancestors(before.graph, confirmed))
        found = confirmed | suspects | (misfits if any(c.problem == "shape" for c in confirmed.values()) else {})
        name = next((name for name in order if name in found and name in upstream), next(iter(confirmed)))
        return difference(before, name, str(found[name]).removeprefix(f"{name}: "))

    def _survivors(self, before: onnx.ModelProto, after: onnx.ModelProto) -> tuple[Values, Values]:
        """The values, in each graph, of the tensors that both compute."""
        theirs, fixed = graphs.producers(after.graph), graphs.constants(before.graph)
        names = {_WIDENED.sub("", name): name for name in theirs} | {name: name for name in theirs}
        shared = [name for name in graphs.producers(before.graph) if name in names and name not in fixed]
        expected = tensor_values(self._workspace, before, self._feeds, shared)
        values = tensor_values(
            self._workspace, after, self._feeds, [names[name] for name in shared if name in expected]
        )
        actual = {name: values[names.get(name, name)] for name in expected if names.get(name, name) in values}
        for name in actual:
            if names.get(name, name) != name:
                with np.errstate(over="ignore"):
                    actual[name] = actual[name].astype(expected[name].dtype)
        return expected, actual
