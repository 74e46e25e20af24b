"""One model for each place where a tensor can be. With WEIGHT there and FEEDS as input, each returns WEIGHT."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHT = np.array([1, 2, 3, 4], np.float32)
FEEDS = {"x": np.zeros(4, np.float32), "c": np.array(True)}

_CONSTANT = "w = Constant <value = float[1] {0}> ()"
_IF = """If (c) <then_branch = a () => (float[4] {0}) {{ {1} }},
    else_branch = b () => (float[4] {0}e) {{ {0}e = Neg (x) }}>"""
_ADD = "t = Add (x, w)"
_ENCODE = """keys = Constant <value_ints = [0, 1, 2, 3]> ()
    w = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 1, 2, 3], values_tensor = float[1] {0}> (keys)"""
_FUNCTION = '<domain: "local", opset_import: ["" : 21]> F %s (x) => (t) { %s t = Add (x, w) }'
_REFERENCE = "w = Constant <value: tensor = @given> ()"

# The main graph's nodes and a function. The tensor takes the place of `float[1] {0}`, or else becomes an initializer
# of the innermost graph.
_TEXTS = {
    "initializer": ("y = Add (x, w)", ""),
    "folded initializer": ("n = Neg (w) y = Sub (x, n)", ""),
    "sparse initializer": ("y = Add (x, w)", ""),
    "constant": (f"{_CONSTANT} y = Add (x, w)", ""),
    "sparse constant": (f"{_CONSTANT} y = Add (x, w)", ""),
    "attribute": (f"{_ENCODE} y = Add (x, w)", ""),
    "subgraph initializer": ("y = " + _IF.format("t", _ADD), ""),
    "nested initializer": ("y = " + _IF.format("u", "u = " + _IF.format("t", _ADD)), ""),
    "subgraph constant": ("y = " + _IF.format("t", f"{_CONSTANT} {_ADD}"), ""),
    "function constant": ("y = local.F (x)", _FUNCTION % ("", _CONSTANT)),
    "function argument": ("y = local.F <given = float[1] {0}> (x)", _FUNCTION % ("<given>", _REFERENCE)),
    "function default": ("y = local.F (x)", _FUNCTION % ("<given: tensor = float[1] {0}>", _REFERENCE)),
}
PLACES = list(_TEXTS)


def holding(tensor: onnx.TensorProto, place: str = "initializer") -> onnx.ModelProto:
    """`tensor` is named w."""
    body, function = _TEXTS[place]
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 4, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[4] x, bool c) => (float[4] y) {{ {body} }} {function}")
    graph = model.graph
    while graph.node[0].op_type == "If":
        graph = graph.node[0].attribute[0].g
    attributes = [a for owner in (graph, *model.functions) for node in owner.node for a in node.attribute]
    attributes += [a for each in model.functions for a in each.attribute_proto]
    slot = next((a for a in attributes if a.HasField("t")), None)
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(4), "indices"), [4])
    if slot and "sparse" in place:
        slot.CopyFrom(helper.make_attribute("sparse_value", sparse))
    elif slot:
        slot.t.CopyFrom(tensor)
    elif "sparse" in place:
        graph.sparse_initializer.append(sparse)
    else:
        graph.initializer.append(tensor)
    return model
