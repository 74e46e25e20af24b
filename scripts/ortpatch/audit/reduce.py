"""Shrinks a failing model until no node or output can go."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import onnx

from ortpatch.audit import graphs
from ortpatch.audit.blame import Blame
from ortpatch.audit.judge import Status
from ortpatch.audit.trace import tensor_values
from ortpatch.audit.trial import Trial
from ortpatch.runtime.runner import Failure, Options

_Item = TypeVar("_Item")


def _fewest(items: Sequence[_Item], still_fails: Callable[[list[_Item]], bool]) -> list[_Item]:
    """Drops runs of items, ever shorter, from the end backwards."""
    kept, size = list(items), max(len(items) // 2, 1)
    while True:
        before = len(kept)
        for start in reversed(range(0, before, size)):
            rest = kept[:start] + kept[start + size :]
            if rest and still_fails(rest):
                kept = rest
        if size == 1 and len(kept) == before:
            return kept
        size = max(min(size, len(kept)) // 2, 1)


class _Reducer:
    def __init__(self, trial: Trial, status: Status, blame: Blame) -> None:
        self._trial = self.smallest = trial
        self._status = status
        self._avoid = blame.avoid
        self._graph = trial.model.graph
        self._fixed = graphs.constants(self._graph)
        self._declared = {value.name: value for value in (*self._graph.value_info, *self._graph.output)}
        try:
            names = [name for name in graphs.producers(self._graph) if name not in self._fixed]
            self._values = tensor_values(trial.workspace, trial.model, trial.feeds, names)
        except Failure:
            self._values = {}

    def results(self, nodes: Sequence[onnx.NodeProto]) -> list[str]:
        """The tensors of these nodes that the rest of the model needs."""
        made = [name for node in nodes for name in node.output if name]
        others = [node for node in self._graph.node if not set(node.output) & set(made)]
        needed = {*(value.name for value in self._graph.output), *(n for node in others for n in graphs.reads(node))}
        return [name for name in made if name in needed]

    def movable(self) -> list[onnx.NodeProto]:
        """Nodes that compute constants stay with their readers: a weight's DequantizeLinear is part of a pattern."""
        outputs = {value.name for value in self._graph.output}
        return [n for n in self._graph.node if not self._fixed.issuperset(n.output) or outputs & set(n.output)]

    def fails(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> bool:
        """Whether this part of the model has the same kind of fault, and the same option cures it."""
        model = self._part(nodes, outputs)
        if model is None:
            return False
        known = self._values | self._trial.feeds
        feeds = {value.name: known[value.name] for value in model.graph.input if value.name in known}
        try:
            trial = Trial(self._trial.workspace, model, feeds, self._trial.rounding.chosen)
        except Failure:
            return False
        if trial.outcome(Options()).verdict.status is not self._status:
            return False
        if self._avoid and trial.outcome(self._avoid).is_fault:
            return False
        # Where a second pass makes the same mistake on less, stay with the first.
        others = self._avoid.disabled[1:] if self._avoid else ()
        if others and not trial.outcome(Options(disabled=others)).is_fault:
            return False
        self.smallest = trial
        return True

    def _part(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> onnx.ModelProto | None:
        """Each tensor that comes from the rest of the model is an input, with the value that it had there."""
        graph, source = self._graph, self._trial.model
        read = list(dict.fromkeys(name for node in nodes for name in graphs.reads(node)))
        made = {name for node in nodes for name in node.output if name}
        made.update(graphs.ancestors(graph, self._fixed.intersection(read)))
        inputs = [value for value in graph.input if value.name in read]
        cut = [name for name in read if name not in made and all(value.name != name for value in inputs)]
        arrays = {name: value for name, value in self._values.items() if isinstance(value, np.ndarray)}
        types = {
            name: graphs.declare(name, arrays[name]) for name in (*cut, *outputs) if name in arrays
        } | self._declared
        if not outputs or not all(name in self._values and name in types for name in (*cut, *outputs)):
            return None
        part = onnx.helper.make_graph(
            [node for node in graph.node if made.intersection(node.output)],
            graph.name or "reduced",
            [*inputs, *(types[name] for name in cut)],
            [types[name] for name in outputs],
            [tensor for tensor in graph.initializer if tensor.name in made or tensor.name in read],
            value_info=[value for value in graph.value_info if value.name in made and value.name not in outputs],
        )
        return onnx.helper.make_model(
            part, ir_version=source.ir_version, opset_imports=source.opset_import, functions=source.functions
        )


def reduce(trial: Trial, status: Status, blame: Blame) -> Trial:
    reducer = _Reducer(trial, status, blame)
    nodes = _fewest(reducer.movable(), lambda nodes: reducer.fails(nodes, reducer.results(nodes)))
    _fewest(reducer.results(nodes), lambda outputs: reducer.fails(nodes, outputs))
    return reducer.smallest
