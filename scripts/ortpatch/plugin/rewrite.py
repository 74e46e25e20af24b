"""Carrying out a plan on the model."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import onnx

from ortpatch.errors import InputError
from ortpatch.models import graphs
from ortpatch.plugin import validity
from ortpatch.plugin.edit import Editor, Placed
from ortpatch.plugin.plan import Step
from ortpatch.plugin.scopes import Names, Scope, Subject


def _invalid(placed: Placed, scope: Scope, problem: str) -> InputError:
    if placed.step:
        return placed.step.item.error(f"{validity.REFUSAL}: {problem}")
    return InputError(f"{validity.REFUSAL}: {problem}" + (f" in {scope.label!r}" if scope.label else ""))


def _in_order(nodes: list[Placed], reads: list[list[str]], scope: Scope) -> list[int]:
    """A topological order that moves as little as it can."""
    producer: dict[str, int] = {}
    for index, each in enumerate(nodes):
        for name in filter(None, each.node.output):
            if producer.setdefault(name, index) != index:
                raise _invalid(each, scope, f"two nodes make {name!r}")
    waiting, readers = [0] * len(nodes), defaultdict(list)
    for index, names in enumerate(reads):
        for source in {producer[name] for name in names if name in producer}:
            waiting[index] += 1
            readers[source].append(index)
    ready = sorted((each.position, index) for index, each in enumerate(nodes) if not waiting[index])
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (nodes[reader].position, reader))
    if len(order) < len(nodes):
        stuck = min((each for index, each in enumerate(nodes) if waiting[index]), key=lambda each: not each.is_new)
        raise _invalid(stuck, scope, f"it has a cycle, at or before {graphs.describe(stuck.node)}")
    return order


def _keep(field: Any, wanted: Callable[[Any], bool]) -> None:
    """Sorting moves pointers. Building the field anew would copy every weight."""
    kept = sum(map(wanted, field))
    if kept < len(field):
        field.sort(key=lambda item: not wanted(item))
        del field[kept:]


def _write(scope: Scope, nodes: list[Placed], weights: Sequence[onnx.TensorProto], ir_version: int) -> None:
    """Sorts the nodes, and drops what the replacements left unused. What was unused before is not ours to drop."""
    graph = scope.graph
    reads = [graphs.reads(each.node) for each in nodes]
    was_used = scope.readers.keys() | scope.outputs
    needed, live = {value.name for value in graph.output}, []
    for index in reversed(_in_order(nodes, reads, scope)):
        each = nodes[index]
        made = each.node.output
        was_idle = was_used.isdisjoint(made) and (not each.is_new or any(name in scope.producer for name in made))
        if was_idle or not needed.isdisjoint(made):
            needed.update(reads[index])
            live.append(each)
    live.reverse()

    changed = {tensor.name for tensor in weights}
    # From IR 4 on, a weight that is also an input is part of the model's interface.
    unused = (scope.weights.keys() & was_used) - needed - (scope.inputs if ir_version >= 4 else set())
    dropped = unused | changed
    _keep(graph.initializer, lambda tensor: tensor.name not in dropped)
    _keep(graph.sparse_initializer, lambda tensor: tensor.values.name not in dropped)
    _keep(graph.input, lambda value: value.name not in unused)
    for tensor in (tensor for tensor in weights if tensor.name in needed):
        graph.initializer.append(tensor)
        if ir_version < 4 and tensor.name not in scope.inputs:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))

    known = {*(name for each in live for name in each.node.output), *graphs.weights(graph)}
    known.update(value.name for value in graph.input)
    for each in live:
        for name in graphs.reads(each.node):
            if name not in known and not (scope.parent and scope.parent.owner(name)):
                raise _invalid(each, scope, f"nothing makes {name!r}, which {graphs.describe(each.node)} reads")
    for value in graph.output:
        if value.name not in known and not (scope.parent and scope.parent.owner(value.name)):
            raise InputError(f"{validity.REFUSAL}: nothing makes the output {value.name!r}")
    gone = (scope.producer.keys() - known) | dropped
    _keep(graph.value_info, lambda value: value.name not in gone)
    _keep(graph.quantization_annotation, lambda note: note.tensor_name not in gone)
    _declare(scope, [name for each in live if each.step for name in each.node.output])
    ordered = onnx.GraphProto(node=[each.node for each in live])
    del graph.node[:]
    graph.node.extend(ordered.node)


def _declare(scope: Scope, names: list[str]) -> None:
    """Nothing can infer a type through an operator that it does not know, and optimizers need the shapes after it."""
    declared = {value.name for value in (*scope.graph.value_info, *scope.graph.output)}
    for name in names:
        if name not in declared and name in scope.types and scope.types[name].HasField("type"):
            scope.graph.value_info.append(scope.types[name])
            for dim in scope.graph.value_info[-1].type.tensor_type.shape.dim:
                if str(dim.dim_param).startswith("unk__"):  # Made up by shape inference.
                    dim.ClearField("dim_param")


def rewrite(subject: Subject, steps: Sequence[Step]) -> Counter[str]:
    """Changes the subject's model. Gives the number of replacements by plugin."""
    model, names = subject.model, Names(subject)
    by_scope: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        by_scope[step.scope.label].append(step)
    replaced: Counter[str] = Counter()
    # Every view is made before anything is written: a view reads the scopes inside and around its own.
    editors = {label: Editor(own[0].scope, subject, names) for label, own in by_scope.items()}
    for step in steps:
        replaced[step.section.name.text()] += editors[step.scope.label].apply(step)
    changed: set[str] = set()
    for scope in reversed(subject.scopes):  # A body first: its node is copied when the scope around it is written.
        if editor := editors.get(scope.label):
            last = by_scope[scope.label][-1]
            try:
                weights, nodes = editor.weights(), editor.nodes(last)
                editor.write_interface()
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise last.plugin.error(f"the graph that the hooks left cannot be saved: {error!r}") from None
        elif any(body.label in changed for body in scope.bodies.values()):
            weights, nodes = [], [Placed(node, index) for index, node in enumerate(scope.nodes)]
        else:
            continue
        domains = {each.node.domain for each in nodes if each.step} - {*graphs.STANDARD, *graphs.opsets(model)}
        model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(domains))
        validity.check_new_nodes([(each.node, each.step.item) for each in nodes if each.step and each.is_new], model)
        _write(scope, nodes, weights, model.ir_version)
        changed.add(scope.label)
    return replaced
