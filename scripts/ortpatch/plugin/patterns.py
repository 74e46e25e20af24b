"""The search behind `gs.GraphPattern.match_all`.

graphsurgeon 0.6.1's own misses a pattern that forks and joins again: it reaches the second branch through the join,
and then takes that branch for a reader outside the pattern. This one keeps its rules, and tries every assignment.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs
from onnx_graphsurgeon.graph_pattern.graph_pattern import PatternMapping

_Path = tuple[str, ...]  # The names that lead to a node or a subpattern.
_Slot = tuple[_Path, int]  # A tensor of the pattern, in the outermost subpattern that knows it.


@dataclass(frozen=True)
class _Wanted:
    """One operator of the pattern."""

    path: _Path
    pattern: gs.GraphPattern
    inputs: list[_Slot]
    outputs: list[_Slot]


class _Search:
    def __init__(self, pattern: gs.GraphPattern, graph: gs.Graph) -> None:
        self._pattern, self._graph = pattern, graph
        self._graph_outputs = {tensor.name for tensor in graph.outputs}
        self._constants: set[_Slot] = set()
        self._slots: dict[_Path, dict[int, _Slot]] = {}
        wanted = list(self._flatten(pattern, (), {}))
        if not wanted:
            raise ValueError("the pattern has no node")
        self._made = {slot for each in wanted for slot in each.outputs}
        self._private = self._made - {((), number) for number in pattern.output_tensors}
        self._order = self._in_order(wanted)

    def _flatten(self, pattern: gs.GraphPattern, path: _Path, outer: dict[int, _Slot]) -> Iterator[_Wanted]:
        slots = self._slots[path] = {number: (path, number) for number in range(pattern.num_tensors)} | outer
        named: dict[str, _Slot] = {}  # Constants of one name are one tensor.
        for number, name in pattern.constant_tensors.items():
            slots[number] = named.setdefault(name, slots[number])
        self._constants.update(named.values())
        for name, inner in pattern.nodes.items():
            inputs = [slots[number] for number in pattern.node_inputs[name]]
            outputs = [slots[number] for number in pattern.node_outputs[name]]
            if inner.op is not None:
                yield _Wanted((*path, name), inner, inputs, outputs)
            elif (len(inputs), len(outputs)) == (len(inner.input_tensors), len(inner.output_tensors)):
                edge = zip([*inner.input_tensors, *inner.output_tensors], inputs + outputs, strict=True)
                yield from self._flatten(inner, (*path, name), dict(edge))
            else:
                raise ValueError(f"the subpattern {name!r} is added with the wrong number of inputs or outputs")

    def _in_order(self, wanted: list[_Wanted]) -> list[_Wanted]:
        """From the first reader of the first variable, as in graphsurgeon; then always a node with few candidates."""
        first = [((), number) for number in self._pattern.input_tensors[:1]]
        order = [next((each for each in wanted if any(slot in each.inputs for slot in first)), wanted[0])]
        rest = [each for each in wanted if each is not order[0]]
        seen: dict[_Slot, int] = {}  # When each tensor was first met.

        def promise(each: _Wanted) -> tuple[bool, int, bool]:
            # A tensor has one maker. Following the newest tensor leads to a join, which settles the other branches.
            newest = max((seen.get(slot, 0) for slot in each.inputs if slot in self._made), default=0)
            return any(slot in seen for slot in each.outputs), newest, any(slot in seen for slot in each.inputs)

        while rest:
            seen = dict.fromkeys(order[-1].inputs + order[-1].outputs, len(order)) | seen
            order.append(max(rest, key=promise))
            rest.remove(order[-1])
        return order

    def _candidates(self, wanted: _Wanted, bound: dict[_Slot, gs.Tensor]) -> Sequence[gs.Node]:
        near = [bound[slot].inputs for slot in wanted.outputs if slot in bound]
        # An absent input is a tensor of its own at each place, so it does not know the others.
        near += [bound[slot].outputs for slot in wanted.inputs if slot in bound and bound[slot].name]
        nodes: Sequence[gs.Node] = min(near, key=len, default=self._graph.nodes)
        return nodes

    def _bind(self, wanted: _Wanted, node: gs.Node, bound: dict[_Slot, gs.Tensor]) -> dict[_Slot, gs.Tensor] | None:
        if (node.op, len(node.inputs), len(node.outputs)) != (
            wanted.pattern.op,
            len(wanted.inputs),
            len(wanted.outputs),
        ):
            return None
        bound = dict(bound)
        for slot, tensor in zip(wanted.inputs + wanted.outputs, [*node.inputs, *node.outputs], strict=True):
            if bound.setdefault(slot, tensor).name != tensor.name:
                return None
            if slot in self._constants and not isinstance(tensor, gs.Constant):
                return None
        return bound if wanted.pattern.check_func is None or wanted.pattern.check_func(node) else None

    def _is_closed(self, nodes: list[gs.Node], bound: dict[_Slot, gs.Tensor]) -> bool:
        """Whether each intermediate is read only where the pattern reads it."""
        for slot in self._private:
            readers = {id(node) for each, node in zip(self._order, nodes, strict=True) if slot in each.inputs}
            if bound[slot].name in self._graph_outputs or any(id(node) not in readers for node in bound[slot].outputs):
                return False
        return True

    def extend(
        self, candidates: Sequence[gs.Node], nodes: list[gs.Node], bound: dict[_Slot, gs.Tensor]
    ) -> PatternMapping | None:
        """The first match that goes on from `nodes` with one of the candidates."""
        for node in candidates:
            if any(node is taken for taken in nodes):
                continue
            if (wider := self._bind(self._order[len(nodes)], node, bound)) is None:
                continue
            longer = [*nodes, node]
            if len(longer) < len(self._order):
                if match := self.extend(self._candidates(self._order[len(longer)], wider), longer, wider):
                    return match
            elif self._is_closed(longer, wider):
                found = {each.path: node for each, node in zip(self._order, longer, strict=True)}
                return self._mapping(self._pattern, (), found, wider)
        return None

    def _mapping(
        self, pattern: gs.GraphPattern, path: _Path, nodes: dict[_Path, gs.Node], bound: dict[_Slot, gs.Tensor]
    ) -> PatternMapping:
        if path in nodes:
            return PatternMapping(nodes[path])
        mapping = PatternMapping()
        mapping.update(
            (name, self._mapping(inner, (*path, name), nodes, bound)) for name, inner in pattern.nodes.items()
        )
        for number, slot in self._slots[path].items():
            if slot in bound and number in pattern.input_tensors:
                mapping.set_input_onnx_tensor(bound[slot], pattern.input_tensors.index(number))
            if slot in bound and number in pattern.output_tensors:
                mapping.set_output_onnx_tensor(bound[slot], pattern.output_tensors.index(number))
            if slot in bound and number in pattern.constant_tensors:
                mapping.set_constant_onnx_tensor(bound[slot], pattern.constant_tensors[number])
        return mapping


def match_all(pattern: gs.GraphPattern, graph: gs.Graph) -> list[PatternMapping]:
    """At most one match for each node that the pattern can start at, in the graph's order."""
    search = _Search(pattern, graph)
    with graph.node_ids():  # A plugin's check_func may read them.
        return [match for node in graph.nodes if (match := search.extend([node], [], {}))]


def install() -> None:
    gs.GraphPattern.match_all = match_all
