import json
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.inspect import target

RKNN = "rknn-2.3.2"
NESTED = """
g (float[1,4] x, bool c) => (float[1,4] y) {
    a = local.Twice(x)
    y = If(c) <then_branch = t () => (float[1,4] p) { p = Relu(a) },
               else_branch = e () => (float[1,4] q) { q = Abs(a) }>
}
<domain: "local", opset_import: ["": 17]> Twice (u) => (w) { v = Relu(u) w = Neg(v) }
"""
MIXED = """g (float[1,8,4,4] x) => (float[1,1,4,4] y) {
    a = Relu(x)  b = Exp(a)  c = Sqrt(a)  d = Add(b, c)  e = ReduceMean <axes = [1]> (d)  y = Sigmoid(e)
}"""


@pytest.fixture
def inspect(ortpatch):
    def run(*words):
        done = ortpatch("inspect", "model.onnx", "--json", *words)
        assert done.out, done.err
        report = json.loads(done.out)
        assert done.status == int("target" in report and not report["target"]["converts"])
        return report

    return run


def test_counts_inside_subgraphs_and_functions(inspect, save):
    save(NESTED, domains=["local"])
    report = inspect()
    assert (report["format"], report["ir_version"], report["opsets"]) == (1, 8, {"ai.onnx": 17, "local": 1})
    assert report["inputs"][0] == {"name": "x", "type": "float32", "shape": [1, 4]}
    assert report["operators"][0] == {"operator": "Relu", "total": 2, "in_subgraphs": 1, "in_functions": 1}
    failing = {node["operator"] for node in inspect("--target", RKNN)["target"]["nodes"] if node["class"] == "fails"}
    assert failing == {"Abs", "Neg", "If"}


def test_external_weights_are_not_read(inspect, save, monkeypatch):
    weight = np.ones((4, 3, 33, 33), np.float32)
    save("g (float[1,3,64,64] x) => (float y) { y = Conv(x, w) }", external=True, w=weight)
    plain = Path.open
    monkeypatch.setattr(
        Path, "open", lambda p, *a, **k: pytest.fail("read") if p.suffix == ".bin" else plain(p, *a, **k)
    )
    (node,) = inspect("--target", RKNN)["target"]["nodes"]
    assert (node["class"], node["why"]) == ("cpu", "kernel_shape is [33, 33], and must be at most 31")


@pytest.mark.parametrize(
    ("name", "opset", "ir", "advice"),
    [
        ("ort-1.21", 22, 10, []),
        ("ort-1.21.0", 23, 11, [("ai.onnx", 22), ("IR", 10)]),
        ("ort-1.20.1", 22, 10, [("ai.onnx", 21)]),
        ("ort-1.10", 16, 8, [("ai.onnx", 15)]),
        ("ort-1.1", 12, 6, [("ai.onnx", 11)]),
        ("ort-1.40", 22, 10, []),
        ("ort-1.21", 6, 3, [("ai.onnx", 7)]),
        (RKNN, 11, 6, [("ai.onnx", 12)]),
        (RKNN, 19, 9, []),
        (RKNN, 20, 9, [("ai.onnx", 19)]),
    ],
)
def test_says_which_opset_to_export_with(inspect, save, name, opset, ir, advice):
    save("g (float[4] x) => (float[4] y) { y = Relu(x) }", opset=opset, ir=ir)
    fit = inspect("--target", name)["target"]
    assert [(each["domain"], each["export_with"]) for each in fit["versions"]] == advice
    assert fit["converts"] == (not advice)


@pytest.mark.parametrize(
    ("shape", "nodes", "place"),
    [
        ("1,3,8,8", "y = Relu(x)", "npu"),
        ("1,3,8,8", "y = Erf(x)", "cpu"),
        ("1,3,8,8", "y = Abs(x)", "fails"),
        ("1,3,8,8", "y = Round(x)", "unknown"),
        ("1,3,8,8", "y = other.Relu(x)", "fails"),
        ("1,3,8,8", "y = MaxPool <kernel_shape = [7, 7]> (x)", "npu"),
        ("1,3,8,8", "y = MaxPool <kernel_shape = [7, 8]> (x)", "cpu"),
        ("1,3,8,8", "y = MaxPool <kernel_shape = [2, 2], ceil_mode = 1> (x)", "cpu"),
        ("1,3,8,8", 'y = AveragePool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (x)', "cpu"),
        ("1,3,7,7", "y = GlobalAveragePool(x)", "npu"),
        ("1,3,8,8", "y = GlobalAveragePool(x)", "unknown"),
        ("1,3,8,8", "y = Softmax(x)", "npu"),
        ("1,3,8,8", "y = Softmax <axis = 2> (x)", "cpu"),
        ("2,3,8,8", "y = Softmax(x)", "unknown"),
        ("2,3,8,8", "y = Softmax <axis = 2> (x)", "fails"),
        ("1,3,8", "y = Softmax(x)", "unknown"),
        ("1,3", "y = LogSoftmax(x)", "cpu"),
        ("2,3", "y = LogSoftmax(x)", "fails"),
        ("N,3", "y = LogSoftmax(x)", "unknown"),
        ("1,3", "k = Constant <value = float {-0.5}> () y = Pow(x, k)", "npu"),
        ("1,3", "k = Constant <value_float = 4.0> () y = Pow(x, k)", "cpu"),
        ("1,3", "y = Pow(x, x)", "unknown"),
        ("N,3,8,8", "s = Constant <value = float[4] {1, 1, 2, 2}> () y = Resize(x, , s)", "npu"),
        ("1,3,8,8", "s = Constant <value = int64[4] {1, 3, 16, 12}> () y = Resize(x, , , s)", "cpu"),
        ("1,3,8,8", 's = Constant <value = float[4] {1, 1, 2, 2}> () y = Resize <mode = "cubic"> (x, , s)', "fails"),
        ("1,8", "a = Constant <value_ints = [1]> () y = Slice(x, a, a, a, a)", "npu"),
        ("1,8", "a = Constant <value_ints = [1]> () b = Add(a, a) y = Slice(x, a, b, a, b)", "cpu"),
        ("1,8", "r = Constant <value_ints = [1, 2]> () y = Tile(x, r)", "npu"),
        ("1,8", "r = Constant <value_ints = [2, 1]> () y = Tile(x, r)", "unknown"),
        ("5,1,3", "y = GRU <hidden_size = 2> (x, x, x)", "npu"),
        ("5,4,3", "y = GRU <hidden_size = 2> (x, x, x)", "unknown"),
        ("1,3,3", "y = GRU <hidden_size = 2> (x, x, x)", "fails"),
        ("3,3", "y = EyeLike(x)", "fails"),
    ],
)
def test_restrictions_follow_attributes_and_shapes(inspect, save, shape, nodes, place):
    model = save(f"g (float[{shape}] x) => (float y) {{ {nodes} }}", domains=["other"])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "model.onnx")
    node = inspect("--target", RKNN)["target"]["nodes"][-1]
    assert node["class"] == place, node["why"]


def test_the_rknn_target_has_each_operator_of_opset_19():
    listed = {op: group.place for (op, _), group in target.find(RKNN).groups.items() if op != "*"}
    assert set(listed) == {
        s.name for s in onnx.defs.get_all_schemas_with_history() if not s.domain and s.since_version <= 19
    }
    assert Counter(listed.values()) == {"npu": 42, "cpu": 34, "unknown": 22, "fails": 89}


def test_segments_and_hand_offs(inspect, save):
    save(MIXED)
    fit = inspect("--target", RKNN)["target"]
    assert [(each["device"], each["nodes"]) for each in fit["segments"]] == [
        ("npu", ["a"]),
        ("cpu", ["b", "c"]),
        ("npu", ["d"]),
        ("cpu", ["e"]),
        ("npu", ["y"]),
    ]
    moves = [(each["tensor"], each["bytes"]) for each in fit["hand_offs"]]
    assert moves == [("a", 512), ("b", 512), ("c", 512), ("d", 512), ("e", 64)]
    assert fit["hand_off_bytes"] == 2112
    for word in "Add", "d":
        assert [each["tensor"] for each in inspect("--target", RKNN, "--cpu", word)["target"]["hand_offs"]] == [
            "a",
            "e",
        ]


def test_bytes_follow_a_computed_shape(inspect, save):
    nodes = """s = Shape(x)  n = Gather(s, zero)  u = Unsqueeze <axes = [0]> (n)  t = Concat <axis = 0> (u, rest)
               r = Reshape(x, t)  y = Exp(r)"""
    save(f"g (float[N,2,3] x) => (float[N,6] y) {{ {nodes} }}", opset=12, zero=np.array(0), rest=np.array([-1]))
    fit = inspect("--target", RKNN)["target"]
    assert (fit["assumed_shapes"], fit["hand_off_bytes"], len(fit["segments"])) == ({"x": [1, 2, 3]}, 24, 2)
    fit = inspect("--target", RKNN, "--shape", "x:5x2x3")["target"]
    assert (fit["assumed_shapes"], fit["hand_off_bytes"]) == ({}, 120)


def test_a_symbolic_dimension_needs_a_shape(inspect, ortpatch, save):
    save("g (float[N,4] x, float[N,4] z, float[4] w) => (float[N,4] y) { a = Add(x, z)  y = Mul(a, w) }")
    fit = inspect("--target", RKNN)["target"]
    assert (fit["converts"], fit["symbolic_inputs"]) == (False, ["x", "z"])
    assert "--shape x:SHAPE" in ortpatch("inspect", "model.onnx", "--target", RKNN, "--html", "page.html").out
    assert "--shape x:SHAPE" in Path("page.html").read_text(encoding="utf-8")
    assert inspect("--target", RKNN, "--shape", "x:2x4")["target"]["converts"]
    Path("board.yaml").write_text(OWN)
    assert inspect("--target", "board.yaml")["target"]["converts"]


@pytest.mark.parametrize("call", ["Mod <fmod = 1> (x, x)", 'Einsum <equation = "i,i->i"> (x, x)'])
def test_failures_that_users_report(inspect, save, call):
    save(f"g (float[4] x) => (float[4] y) {{ y = {call} }}")
    (node,) = inspect("--target", RKNN)["target"]["nodes"]
    assert (node["class"], "users report that it fails on the board" in node["why"]) == ("unknown", True)


@pytest.mark.parametrize(
    ("middle", "folded"),
    [
        ("b = Identity(a)", True),
        ("i = Identity(a)  b = Dropout(i)", True),
        ("b = Cast <to = 1> (a)", True),
        ("h = Cast <to = 10> (a)  b = Cast <to = 1> (h)", False),
        ("b = Dropout(a, , training)", False),
    ],
)
def test_a_node_that_the_converter_drops_is_no_segment(inspect, ortpatch, save, middle, folded):
    save(f"g (float[4] x, bool training) => (float[4] y) {{ a = Relu(x)  {middle}  y = Relu(b) }}")
    fit = inspect("--target", RKNN)["target"]
    assert (len(fit["segments"]), len(fit["hand_offs"])) == ((1, 0) if folded else (3, 2))
    assert fit["nodes"][-2]["folded"] == folded
    assert ("folded by the converter" in ortpatch("inspect", "model.onnx", "--target", RKNN).out) == folded


def test_a_tensor_crosses_once_through_identities(inspect, ortpatch, save):
    save("g (float[4] x) => (float[4] y, float[4] z) { a = Relu(x)  b = Identity(a)  y = Exp(b)  z = Exp(a) }")
    (crossing,) = inspect("--target", RKNN)["target"]["hand_offs"]
    assert (crossing["tensor"], crossing["producer"], crossing["bytes"]) == ("a", "a", 16)
    assert ortpatch("inspect", "model.onnx", "--target", RKNN).out.endswith(f"The model fits {RKNN}.\n")


OWN = """format: 1
name: board
source: its data sheet
opsets:
  ai.onnx: {min: 13, max: 17}
operators:
  - {class: npu, ops: [Relu, Exp, Sqrt, Add, ReduceMean]}
restrictions:
  - {ops: [Add], check: shape 0, axes: [1], multiple_of: 16, otherwise: cpu}
"""


def test_a_users_own_target(inspect, save):
    save(MIXED)
    Path("board.yaml").write_bytes(OWN.replace("\n", "\r\n").encode("utf-8-sig"))
    fit = inspect("--target", "board.yaml")["target"]
    assert [node["class"] for node in fit["nodes"]] == ["npu", "npu", "npu", "cpu", "npu", "unknown"]
    assert "Source: its data sheet." in fit["notes"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", ":1: this ortpatch reads format 1"),
        ("source: its data sheet\n", "", "'source' is missing"),
        ("max: 17", "max: new", ":5: expected a number"),
        ("class: npu", "class: gpu", ":7: expected one of"),
        ("shape 0", "colour", ":9: a check is one of"),
        ("otherwise", "otherwse", ":9: unknown key 'otherwse'; did you mean 'otherwise'"),
    ],
)
def test_a_mistake_in_a_target_has_its_line(ortpatch, save, old, new, message):
    save(MIXED)
    Path("board.yaml").write_text(OWN.replace(old, new))
    done = ortpatch("inspect", "model.onnx", "--target", "board.yaml")
    assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "rknn-9"], "the targets are ort-RELEASE, rknn-2.3.2"),
        (["--target", RKNN, "--cpu", "Conv"], "no node or operator 'Conv'"),
        (["--target", RKNN, "--shape", "x:2x8x4x4"], "does not fit"),
        (["--cpu", "Add"], "needs a --target"),
        (["--opset-changes", "999"], "knows opsets 1 to"),
        (["--html", "model.onnx"], "would overwrite"),
    ],
)
def test_bad_arguments(ortpatch, save, words, message):
    save(MIXED)
    done = ortpatch("inspect", "model.onnx", *words)
    assert (done.status, message in done.err) == (2, True), done.err


def test_opset_changes(inspect, save):
    nodes = "a = ReduceMean(x)  b = HardSwish(a)  c = Sigmoid(b)  y = MaxPool <kernel_shape = [1]> (c)"
    save(f"g (float[1,1,4] x) => (float[1,1,1] y) {{ {nodes} }}")

    def kinds(opset):
        changes = inspect("--opset-changes", opset)["opset_changes"]["operators"]
        return {each["operator"]: {difference["kind"] for difference in each["differences"]} for each in changes}

    assert kinds(17) == {}
    assert kinds(13) == {"HardSwish": {"absent"}}
    assert kinds(22) == {"ReduceMean": {"attributes", "inputs"}, "HardSwish": {"types"}, "MaxPool": {"types"}}
    save("g (float[4] x, float[1] s) => (float[8] y) { y = Upsample(x, s) }", opset=9)
    assert kinds(13) == {"Upsample": {"deprecated"}}


def test_names_stay_text(ortpatch, save):
    name = '"></title><script src=x>\x1b[2J\n\u202e'
    model = save(MIXED)
    for node in model.graph.node:
        node.name = name
        for names in node.input, node.output:
            names[:] = [name if each == "a" else each for each in names]
    model.producer_name = model.graph.node[-1].op_type = name
    onnx.save(model, "model.onnx")
    done = ortpatch("inspect", "model.onnx", "--target", RKNN, "--html", "page.html")
    assert r"<script src=x>\x1b[2J\n\u202e" in done.out
    assert all(line.isprintable() for line in done.out.split("\n"))
    assert "estimate from the vendor's documents" in done.out

    tags, attributes, parser = Counter(), set(), HTMLParser()
    parser.handle_starttag = lambda tag, pairs: (tags.update([tag]), attributes.update(dict(pairs)))
    parser.feed(Path("page.html").read_text(encoding="utf-8"))
    assert (tags["rect"], tags["path"], tags["script"], tags["link"]) == (4, 4, 0, 0)
    assert "src" not in attributes
