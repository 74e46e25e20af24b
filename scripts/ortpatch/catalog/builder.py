"""The base of every builder of graphs: it names values, adds them and their nodes, and makes the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from ortpatch.catalog import opsets

Array = NDArray[Any]
Dimensions = Sequence[int | str | None] | None
"""A size is a number, a name or unknown. None in place of the whole leaves even the rank unknown."""

CONTRIB = "com.microsoft"
ML = "ai.onnx.ml"


def value_info(name: str, dtype: DTypeLike, shape: Dimensions) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class GraphBuilder:
    """Values are names. The methods start with `add_`, which leaves the short words to each subclass.

    >>> builder = GraphBuilder("double")
    >>> x = builder.add_feed("x", np.ones(3, np.float32), [3])
    >>> builder.add_node("Mul", [x, builder.add_constant(np.float32(2))], ["y"])
    'y'
    >>> builder.add_untyped_outputs(["y"])
    >>> model = builder.to_model({"": 21})
    """

    constant_stem = "weight"

    def __init__(self, name: str) -> None:
        # The graph grows inside its model, as a copy at the end would hold all the weights twice.
        self._model = helper.make_model(onnx.GraphProto(name=name), opset_imports=[])
        self.feeds: dict[str, Array] = {}

    @property
    def graph(self) -> onnx.GraphProto:
        return self._model.graph

    @graph.setter
    def graph(self, graph: onnx.GraphProto) -> None:
        self._model.graph.CopyFrom(graph)

    def node_name(self, op_type: str) -> str:
        """A name for the next node."""
        return f"{op_type}_{len(self.graph.node)}"

    def add_input(self, name: str, dtype: DTypeLike, shape: Dimensions) -> str:
        self.graph.input.append(value_info(name, dtype, shape))
        return name

    def add_feed(self, name: str, values: Array, shape: Dimensions) -> str:
        """An input, with the values that a run gives it."""
        self.feeds[name] = values
        return self.add_input(name, values.dtype, shape)

    def add_constant(self, values: ArrayLike, name: str = "", floats: DTypeLike | None = None) -> str:
        """An initializer. Values of a float type are converted to `floats`, if that is given."""
        array = np.asarray(values)
        if floats is not None and array.dtype.kind == "f":
            array = array.astype(floats, copy=False)
        name = name or f"{self.constant_stem}_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_node(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **attributes: Any) -> str:
        """Returns the first output. The node's `name` and `domain` go with its attributes."""
        self.graph.node.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs[0] if outputs else ""

    def add_output(self, name: str, dtype: DTypeLike, shape: Dimensions, first: bool = False) -> None:
        self.graph.output.insert(0 if first else len(self.graph.output), value_info(name, dtype, shape))

    def add_untyped_outputs(self, names: Sequence[str]) -> None:
        """ONNX Runtime infers their types, but ONNX's checker refuses them."""
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, names))

    def used_opsets(self, opset: int) -> dict[str, int]:
        """The default domain at `opset`, and each other domain that a node of the main graph is from."""
        versions = {"": opset, CONTRIB: 1, ML: 4}
        return {domain: versions[domain] for domain in sorted({"", *(node.domain for node in self.graph.node)})}

    def to_model(self, versions: Mapping[str, int], ir_version: int | None = None) -> onnx.ModelProto:
        """The builder's own model, not a copy. `versions` has the opset of each domain."""
        self._model.ir_version = ir_version or opsets.ir_version(versions[""])
        del self._model.opset_import[:]
        self._model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
        return self._model
