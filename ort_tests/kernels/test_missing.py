"""What docs/missing.md lists is refused when the model is loaded, by name."""

import re

import onnxruntime as ort
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

from ortpatch.files import project_root
from support.sessions import session

ROWS = re.findall(
    r"^\| `(?:(\S+)::)?(\w+)` \| ([\d, ]+) \| (.+?) \| (.*?) \|$",
    (project_root() / "docs/missing.md").read_text(),
    re.M,
)


def listed(*kinds):
    return [
        pytest.param(domain, operator, int(revision), kind, name, id=f"{operator}-{revision}-{name or kind}")
        for domain, operator, revisions, kind, names in ROWS
        if kind in kinds
        for revision in revisions.split(",")
        for name in re.findall(r"`(\w+)`", names) or [""]
    ]


def refusal(domain, operator, revision, kind, name):
    schemas = {(each.domain, each.name, each.since_version): each for each in get_all_operator_schema()}
    schema = schemas.get((domain, operator, revision))
    inputs, outputs = (max(schema.min_input, 1), max(schema.min_output, 1)) if schema else (1, 1)
    inputs = len(schema.inputs) + 1 if kind == "input" else inputs
    outputs = len(schema.outputs) + 1 if kind == "output" else outputs
    node = helper.make_node(operator, ["x"] * inputs, [f"y{i}" for i in range(outputs)], "node", domain=domain)
    for key, attribute in schema.attributes.items() if schema else ():
        if attribute.required:
            node.attribute.append(AttributeProto(name=key, type=int(attribute.type)))
    if kind == "attribute":
        node.attribute.append(helper.make_attribute(name, 1))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "g", [x], [helper.make_empty_tensor_value_info("y0")])
    opsets = [helper.make_opsetid(*entry) for entry in {"": 21, domain: revision}.items()]
    with pytest.raises(Exception, match="ONNXRuntimeError") as caught:
        session(helper.make_model(graph, opset_imports=opsets), log_severity_level=4)
    return str(caught.value)


def test_the_table_is_read():
    assert ROWS and len(ROWS) == (project_root() / "docs/missing.md").read_text().count("\n| `")


@pytest.mark.parametrize(
    ("domain", "operator", "revision", "kind", "name"), listed("operator", "revision", "attribute", "input", "output")
)
def test_it_is_refused_by_name(domain, operator, revision, kind, name):
    message = refusal(domain, operator, revision, kind, name)
    causes = {"attribute": f"Unrecognized attribute: {name} ", "input": "input size", "output": "output size"}
    assert operator in message
    assert re.search(causes.get(kind, "not a registered|No Op registered|Could not find an implementation"), message)


def test_no_listed_python_name_is_there():
    text = (project_root() / "docs/missing.md").read_text().partition("| subject |")[2]
    for path in re.findall(r"`([\w.]+)`", text):
        value = ort
        for name in path.split("."):
            value = getattr(value, name, None)
        assert value is None, path
