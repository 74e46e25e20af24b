from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.errors import InputError
from ortpatch.models.loading import MAX_DEPTH, load_model

ADD = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
WEIGHT = np.ones(4, np.float32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
COMMANDS = [["inspect"], ["compare"], ["audit"], *(["plugin", action] for action in ("match", "list", "replace"))]


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_every_command_names_the_cause(ortpatch, save, command):
    save(ADD, w=WEIGHT)
    save(ADD, "bare/model.onnx", external=True, w=WEIGHT)
    Path("bare/weights.bin").unlink()
    contents = {
        "is empty": b"",
        "is cut short": Path("model.onnx").read_bytes()[:40],
        "is not an ONNX model": b"Not found\n",
        "PyTorch checkpoint": b"PK\x03\x04" + bytes(40),
        "Git LFS pointer": POINTER,
    }
    for message, content in contents.items():
        Path("bad.onnx").write_bytes(content)
        done = ortpatch(*command, "bad.onnx")
        assert (done.status, message in done.err) == (2, True), done.err
    for path, message in ("bare/model.onnx", "weights.bin, is missing"), ("bare", "not a file"), ("no.onnx", "no such"):
        done = ortpatch(*command, path)
        assert (done.status, message in done.err) == (2, True), done.err


def test_a_model_cut_anywhere_is_refused(save):
    save(ADD, w=WEIGHT)
    whole = Path("model.onnx").read_bytes()
    for length in range(1, len(whole)):
        Path("cut.onnx").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            load_model(Path("cut.onnx"))


@pytest.mark.parametrize("location", ["../weights.bin", "..\\weights.bin", "{absolute}", "link.bin"])
def test_external_data_outside_the_folder_is_refused(save, location):
    model = save(ADD, "inner/model.onnx", external=True, w=WEIGHT)
    outside = Path("inner/weights.bin").rename("weights.bin").absolute()
    Path("inner/link.bin").symlink_to(outside)
    model.graph.initializer[0].external_data[0].value = location.format(absolute=outside)
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        load_model(Path("inner/model.onnx"))


def test_the_links_of_a_hub_cache_are_accepted(save):
    save(ADD, "blobs/model.onnx", external=True, w=WEIGHT)
    Path("snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        Path("snapshot", name).symlink_to(Path("..", "blobs", name))
    assert not load_model(Path("snapshot/model.onnx")).graph.initializer[0].raw_data


@pytest.mark.parametrize(("content", "message"), [(bytes(9), "cut short"), (POINTER, "Git LFS pointer")])
def test_short_external_data_is_refused(save, content, message):
    save(ADD, external=True, w=np.ones(400, np.float32))
    Path("weights.bin").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_model(Path("model.onnx"))


def nested(depth):
    model = onnx.ModelProto(ir_version=8, opset_import=[onnx.helper.make_opsetid("", 17)])
    graph = model.graph
    for _ in range(depth):
        graph.output.add(name="y")
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "body"
    Path("deep.onnx").write_bytes(model.SerializeToString())
    return Path("deep.onnx")


def test_nesting_has_a_limit():
    assert load_model(nested(MAX_DEPTH)).graph.node
    for depth in MAX_DEPTH + 1, 200:
        with pytest.raises(InputError, match="nested more than"):
            load_model(nested(depth))


@pytest.mark.parametrize(("last", "message"), [("d.F0", "calls itself"), ("Relu", "expand to more than")])
def test_functions_have_limits(save, last, message):
    callees = [*(f"d.F{index}" for index in range(1, 25)), last]
    functions = [
        f'<domain: "d", opset_import: ["": 17, "d": 1]> F{index} (a) => (c) {{ b = {op}(a) c = {op}(b) }}'
        for index, op in enumerate(callees)
    ]
    save("\n".join(["g (float[4] x) => (float[4] y) { y = d.F0(x) }", *functions]), domains=["d"])
    with pytest.raises(InputError, match=message):
        load_model(Path("model.onnx"))


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
@pytest.mark.parametrize(("depth", "cause"), [(31, "more than 30 deep"), (40, "more than 30 deep"), (200, "depth of")])
def test_a_text_model_that_is_nested_too_deep(ortpatch, command, depth, cause):
    nodes = "y = If (x) <then_branch = b () => (bool y) { " * depth + "y = Not(x)" + " }>" * depth
    Path("deep.onnxtxt").write_text(f'<ir_version: 8, opset_import: ["": 17]> g (bool x) => (bool y) {{ {nodes} }}')
    done = ortpatch(*command, "deep.onnxtxt")
    assert (done.status, cause in done.err) == (2, True), done.err[-200:]
