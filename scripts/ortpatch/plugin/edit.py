"""Making the replacements of one scope in its view, and reading back what has changed."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from ortpatch.plugin import attributes
from ortpatch.plugin.plan import Step
from ortpatch.plugin.scopes import Names, Scope, Subject
from ortpatch.plugin.view import View

HOOK = "replace_with_plugin"
# For an operator that is not ONNX's, if its plugin names no domain. TensorRT finds a plugin by its name alone, and
# onnxruntime's TensorRT provider looks for it here. In the default domain, no checker or other runtime accepts it.
DEFAULT_DOMAIN = "trt.plugins"


@dataclass(frozen=True)
class Placed:
    node: onnx.NodeProto
    position: int  # Where it belongs among the scope's old nodes.
    step: Step | None = None  # The step that made or changed it.
    is_new: bool = False


class _Editable(gs.Graph):  # type: ignore[misc]
    """Hooks call these three for every instance, and graphsurgeon's own each go through the whole graph."""

    names: Names

    def cleanup(self, *_: object, **__: object) -> "_Editable":
        return self  # Done once, at the end; and so is sorting.

    toposort = cleanup

    def layer(self, *arguments: object, **keywords: object) -> Any:
        scratch = gs.Graph()
        scratch._generate_name = lambda prefix, *_: self.names.fresh(f"{prefix}_0")
        outputs = scratch.layer(*arguments, **keywords)
        if "name" not in keywords:
            scratch.nodes[0].name = ""
        self.nodes.extend(scratch.nodes)
        return outputs


def _exported(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, gs.Constant):
        return onnx.helper.make_attribute(name, onnx.numpy_helper.from_array(np.asarray(value.values), value.name))
    if isinstance(value, list | tuple) and not value:
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS)
    if isinstance(value, np.ndarray):
        return _exported(name, value.tolist() if value.ndim <= 1 else gs.Constant("", value))
    exported: onnx.AttributeProto = OnnxExporter.export_attributes({name: value})[0]
    return exported


def _inputs(node: gs.Node, before: Sequence[str]) -> list[str]:
    """Hooks modelled on Polygraphy's also unhook bystanders that read the instance's inputs. This puts those back."""
    now = [tensor.name for tensor in node.inputs]
    return list(before) if len(now) < len(before) and set(now) <= set(before) else now


class Editor:
    def __init__(self, scope: Scope, subject: Subject, names: Names) -> None:
        self.view = View(scope, subject)
        self._scope, self._subject, self._names = scope, subject, names
        self._graph = self.view.graph
        self._graph.__class__, self._graph.names = _Editable, names
        self._indices = {id(node): index for index, node in enumerate(self.view.nodes)}
        self._attributes = [
            {name: copy.copy(value) if isinstance(value, list) else value for name, value in node.attrs.items()}
            for node in self.view.nodes
        ]
        self._steps: dict[int, tuple[gs.Node, Step]] = {}  # By the id of a node that the step made or took.
        self._made: dict[int, list[gs.Tensor]] = {}  # The inputs that each new node was made with.

    def apply(self, step: Step) -> bool:
        """Whether it was replaced: a hook may decline."""
        instance, graph = step.instance, self._graph
        # An earlier hook may have routed another tensor to this instance.
        current: dict[str, gs.Tensor] = {}
        for index in step.nodes:
            names, tensors = self._scope.nodes[index].input, self.view.nodes[index].inputs
            current.update(zip(names, tensors, strict=True) if len(names) == len(tensors) else ())
        inputs = [current[name] if name in current else self.view.tensor(name) for name in instance.inputs]
        outputs = [self.view.tensor(name) for name in instance.outputs]
        values = None if instance.attributes is None else attributes.for_node(instance.attributes)
        taken = [self.view.nodes[index] for index in step.nodes]
        if step.plugin.has(HOOK):
            arguments = {"input_tensors": inputs, "output_tensors": outputs, "attrs": values, "op": step.section.op}
            replaced = bool(step.plugin.call(HOOK, graph=graph, **arguments))
        else:
            for node in taken:
                node.outputs.clear()
            graph.nodes.append(gs.Node(step.section.op, attrs=values, inputs=inputs, outputs=outputs))
            replaced = True
        for node in reversed(graph.nodes):
            if id(node) in self._indices or id(node) in self._steps:
                break
            taken.append(node)
            self._made[id(node)] = list(node.inputs)
        self._steps.update((id(node), (node, step)) for node in taken)
        return replaced

    def weights(self) -> list[onnx.TensorProto]:
        """The constants that hooks have added or changed. Call it before `nodes`: it may rename them."""
        own = {id(tensor) for name, tensor in self.view.tensors.items() if self._scope.owner(name) is self._scope}
        read = (tensor for node in self._graph.nodes if node.outputs for tensor in node.inputs)
        constants = {id(tensor): tensor for tensor in (*read, *self._graph.outputs) if isinstance(tensor, gs.Constant)}
        changed = [tensor for tensor in constants.values() if not self.view.is_untouched(tensor)]
        for tensor in changed:
            if id(tensor) not in own:
                tensor.name = self._names.fresh(tensor.name or "constant")
        return [onnx.numpy_helper.from_array(np.asarray(tensor.values), tensor.name) for tensor in changed]

    def nodes(self, last: Step) -> list[Placed]:
        """`last` answers for a new node whose maker is unknown."""
        placed = []
        for node in self._graph.nodes:
            step = self._steps[id(node)][1] if id(node) in self._steps else None
            if id(node) not in self._indices:
                placed += [self._new(node, step or last)] if node.outputs else []
            elif node.outputs or not self._scope.nodes[self._indices[id(node)]].output:
                placed.append(self._old(node, step))
        return placed

    def _domain(self, node: gs.Node, step: Step) -> str:
        if node.domain:
            return str(node.domain)
        if step.section.domain is not None and (node.op == step.section.op or not self._subject.is_standard(node.op)):
            return step.section.domain
        return "" if self._subject.is_standard(node.op) else DEFAULT_DOMAIN

    def _new(self, node: gs.Node, step: Step) -> Placed:
        inputs = _inputs(node, [tensor.name for tensor in self._made.get(id(node), ())])
        outputs = [tensor.name for tensor in node.outputs]
        name = self._names.fresh(node.name or f"{node.op}_{outputs[0]}")
        proto = onnx.helper.make_node(node.op, inputs, outputs, name, domain=self._domain(node, step) or None)
        try:
            proto.attribute.extend(_exported(*each) for each in node.attrs.items())
        except (ValueError, TypeError, KeyError) as error:
            raise step.item.error(f"the new {node.op} has an attribute that ONNX cannot hold: {error}") from None
        return Placed(proto, step.nodes[-1], step, is_new=True)

    def _is_same(self, before: Any, now: Any) -> bool:
        if isinstance(now, gs.Constant):
            return now is before and self.view.is_untouched(now)
        return now is before or (isinstance(now, list) and isinstance(before, list) and now == before)

    def _old(self, node: gs.Node, step: Step | None) -> Placed:
        index = self._indices[id(node)]
        proto, before = self._scope.nodes[index], self._attributes[index]
        proto.input[:] = _inputs(node, () if step else proto.input)
        proto.output[:] = [tensor.name for tensor in node.outputs]
        if (node.op, node.domain or "") != (proto.op_type, proto.domain):
            proto.op_type, proto.domain = node.op, self._domain(node, step) if step else node.domain or ""
        if node.name != proto.name:
            proto.name = self._names.fresh(node.name)
        changed = {name: now for name, now in node.attrs.items() if not self._is_same(before.get(name), now)}
        for position in reversed(range(len(proto.attribute))):
            name = proto.attribute[position].name
            if name in changed or (name in before and name not in node.attrs):
                del proto.attribute[position]
        proto.attribute.extend(_exported(*each) for each in changed.items())
        return Placed(proto, index, step)

    def write_interface(self) -> None:
        """The graph's inputs and outputs, and the model's functions and opsets, where a hook has changed them."""
        graph, model = self._scope.graph, self._subject.model
        defaults = [value for value in graph.input if value.name in self._scope.weights]
        for field, tensors, hidden in (
            (graph.input, self._graph.inputs, defaults),
            (graph.output, self._graph.outputs, []),
        ):
            known = {value.name: value for value in field}
            if {tensor.name for tensor in (*tensors, *hidden)} != known.keys():
                values = [known.get(t.name) or OnnxExporter.export_value_info_proto(t, False) for t in tensors]
                values = copy.deepcopy([*values, *hidden])
                del field[:]
                field.extend(values)
        old = {(function.domain, function.name) for function in model.functions}
        model.functions.extend(OnnxExporter.export_function(f) for f in self._graph.functions if f.unique_id not in old)
        domains = {entry.domain for entry in model.opset_import}
        model.opset_import.extend(entry for entry in self._graph.import_domains or () if entry.domain not in domains)
