"""One scope as a gs.Graph, for a plugin to look at or edit.

graphsurgeon's own import and export lose metadata, some types and attributes, and external data. So the protobuf
stays the truth, and only what a plugin changes in the view is written back to it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.ir.tensor import LazyValues

from ortpatch.models import external, graphs, outline
from ortpatch.plugin.scopes import Scope, Subject

_KIND = onnx.AttributeProto
_PLAIN = (_KIND.FLOAT, _KIND.INT, _KIND.FLOATS, _KIND.INTS)


class Stored(LazyValues):  # type: ignore[misc]
    """Values that are read when a plugin asks for them."""

    def __init__(self, tensor: onnx.TensorProto, folder: Path) -> None:
        super().__init__(tensor)
        self._folder = folder

    def load(self) -> Any:
        return np.array(external.to_array(self.tensor, self._folder))


class View:
    def __init__(self, scope: Scope, subject: Subject) -> None:
        self.scope, self.subject = scope, subject
        self.tensors: dict[str, gs.Tensor] = {}
        self.stored: dict[int, tuple[gs.Constant, str, LazyValues]] = {}  # Each constant as it was, by its id.
        self.nodes = [self._node(index, node) for index, node in enumerate(scope.nodes)]
        model = subject.model
        self.functions = [] if scope.parent else [OnnxImporter.import_function(each) for each in model.functions]
        self.graph = gs.Graph(
            nodes=list(self.nodes),
            inputs=[self.tensor(value.name) for value in scope.graph.input if value.name not in scope.weights],
            outputs=[self.tensor(value.name) for value in scope.graph.output],
            name=scope.graph.name,
            doc_string=scope.graph.doc_string,
            opset=subject.opset,
            import_domains=[onnx.helper.make_opsetid(each.domain, each.version) for each in model.opset_import],
            producer_name=model.producer_name,
            producer_version=model.producer_version,
            functions=self.functions,
            ir_version=model.ir_version,
        )

    def tensor(self, name: str) -> gs.Tensor:
        if not name:
            return gs.Variable.empty()
        if name not in self.tensors:
            self.tensors[name] = self._new_tensor(name, self.scope.owner(name) or self.scope)
        return self.tensors[name]

    def _new_tensor(self, name: str, owner: Scope) -> gs.Tensor:
        weight = owner.weights.get(name)
        if owner is not self.scope and name in owner.producer:
            # A body's view holds no node from around it, so such a Constant shows as its value.
            maker = owner.nodes[owner.producer[name]]
            weight = graphs.attribute(maker, "value") if graphs.operator(maker) == "Constant" else None
        if weight is not None:
            constant = self._constant(name, weight)
            constant.overridable = name in owner.inputs and self.subject.model.ir_version >= 4
            return constant
        kind = owner.types[name].type if name in owner.types else onnx.TypeProto()
        element = kind.tensor_type.elem_type or kind.sequence_type.elem_type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element) if outline.type_name(element) != "?" else None
        return gs.Variable(name, dtype, outline.dims(kind), kind.WhichOneof("value") or "tensor_type")

    def _constant(self, name: str, weight: onnx.TensorProto | onnx.SparseTensorProto) -> gs.Constant:
        if isinstance(weight, onnx.SparseTensorProto):
            constant = OnnxImporter.import_tensor(weight)
        else:
            constant = gs.Constant(name, Stored(weight, self.subject.folder))
        self.stored[id(constant)] = constant, name, constant._values
        return constant

    def _node(self, index: int, node: onnx.NodeProto) -> gs.Node:
        values: dict[str, Any] = {}
        for each in node.attribute:
            if each.type in _PLAIN:
                values[each.name] = onnx.helper.get_attribute_value(each)
            elif each.type == _KIND.STRING:
                values[each.name] = each.s.decode(errors="surrogateescape")
            elif each.type == _KIND.STRINGS:
                values[each.name] = [text.decode(errors="surrogateescape") for text in each.strings]
            elif each.type == _KIND.TENSOR:
                values[each.name] = self._constant(each.t.name, each.t)
            elif body := self.scope.bodies.get((index, each.name)):
                values[each.name] = View(body, self.subject).graph
        inputs, outputs = ([self.tensor(name) for name in names] for names in (node.input, node.output))
        return gs.Node(node.op_type, node.name, values, inputs, outputs, node.domain or None)

    def is_untouched(self, constant: gs.Constant) -> bool:
        if id(constant) not in self.stored:
            return False
        _, name, lazy = self.stored[id(constant)]
        if constant.name != name or constant._values is lazy:
            return bool(constant.name == name)
        before, now = lazy.load(), np.asarray(constant.values)
        if before.dtype != now.dtype or before.shape != now.shape:
            return False
        return bool(np.array_equal(before, now) if before.dtype == object else before.tobytes() == now.tobytes())
