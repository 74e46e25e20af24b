"""`inspect`'s verdict on a wheel, against what the wheel does."""

import functools
import json
import sys
import venv
from pathlib import Path

import pytest

from ortpatch.catalog.cases import FOLDER
from ortpatch.inspect import target
from ortpatch.inspect.wheels.probing import describe
from ortpatch.inspect.wheels.record import RELEASES
from ortpatch.inspect.wheels.wheel import read_description, stored
from ortpatch.runtime import peers
from support.loadable import disagreements

NBITS = """(float[1,32] x, uint8[1,1,{0}] b, float[1] s) => (float[1,1] y) {{
    y = com.microsoft.MatMulNBits <K = 32, N = 1, bits = {1}, block_size = 32> (x, b, s) }}"""
# After an operator of ORT's own, ONNX's inference knows no type.
AFTER_CONTRIB = """(float[4] x) => (int64[4] y) {{
    a = com.microsoft.Gelu(x)  b = Cast <to = {}> (a)  c = Tan(b)  y = Cast <to = 7> (c) }}"""
IN_A_BRANCH = """(bool c, double[4] x) => (double[4] y) {
    y = If(c) <then_branch = t () => (double[4] p) { p = Abs(x) },
               else_branch = e () => (double[4] q) { q = Tan(x) }> }"""

find = functools.cache(target.find)


def unary(kind, call):
    return f"({kind}[1,2,2,2] x) => ({kind}[1,2,2,2] y) {{ y = {call} }}"


@pytest.mark.parametrize(
    ("name", "opset", "graph", "why"),
    [
        ("ort-1.21", 21, NBITS.format(16, 4), None),
        ("ort-1.21", 21, NBITS.format(32, 8), "refuses bits=8"),
        ("ort-1.32", 21, NBITS.format(32, 8), None),
        ("ortpatch", 21, NBITS.format(32, 8), None),
        ("ort-1.32", 28, "(float[4] x, float s) => (uint8[4] y) { y = QuantizeLinear(x, s) }", "its revision 28"),
        ("ort-1.32", 25, "(float[4] x, float s) => (uint8[4] y) { y = QuantizeLinear(x, s) }", None),
        ("ortpatch", 28, "(float[4] x, float s) => (uint8[4] y) { y = QuantizeLinear(x, s) }", None),
        ("ort-1.21", 17, unary("float", "com.microsoft.Gelu(x)"), None),
        ("ort-1.21", 17, unary("float", "com.microsoft.Gelu <fast = 1> (x)"), "does not know the attribute fast"),
        ("ort-1.21", 17, unary("float", "com.microsoft.Gelu(x, x)"), "at most 1 inputs, not 2"),
        ("ort-1.21", 17, unary("float", "com.microsoft.Absent(x)"), "no such operator"),
        ("ort-1.21", 17, unary("float", "other.Relu(x)"), "custom-operator library"),
        ("ort-1.21", 13, unary("float", "SimplifiedLayerNormalization <unlisted = 1> (x, x)"), None),
        ("ort-1.21", 13, unary("float", "HardSwish(x)"), "comes with opset 14"),
        ("ort-1.21", 13, unary("float", "Upsample(x, x)"), "deprecated"),
        ("ort-1.21", 17, unary("float", "LRN(x)"), "size is missing"),
        ("ort-1.21", 17, unary("float", "Elu <alpha = 1> (x)"), "alpha has the wrong type"),
        ("ort-1.21", 17, unary("int32", "Sin(x)"), "schema does not take int32"),
        ("ort-1.21", 17, "(float[4] x, double[4] z) => (float[4] y) { y = Add(x, z) }", "so B must be too"),
        ("ort-1.21", 17, unary("float16", "Sin(x)"), None),
        ("ort-1.21", 17, unary("bfloat16", "Sigmoid(x)"), "no CPU kernel for bfloat16"),
        ("ortpatch", 17, unary("bfloat16", "Sigmoid(x)"), None),
        ("ort-1.21", 18, unary("double", "Elu(x)"), None),
        ("ort-1.21", 19, unary("double", "Elu(x)"), "body is for opset 18"),
        ("ortpatch", 19, unary("double", "Elu(x)"), None),
        ("ort-1.21", 20, unary("double", "Gelu(x)"), "for the Erf there"),
        ("ort-1.21", 17, AFTER_CONTRIB.format(1), None),
        ("ort-1.21", 17, AFTER_CONTRIB.format(11), "no CPU kernel for double"),
        ("ort-1.21", 17, IN_A_BRANCH, "no CPU kernel for double"),
    ],
)
def test_a_node_is_judged_by_the_wheel(ortpatch, save, name, opset, graph, why):
    model = save(f"g {graph}", opset=opset, ir=10, domains=["com.microsoft", "other"])
    done = ortpatch("inspect", "model.onnx", "--target", name, "--json")
    others = [node for node in json.loads(done.out)["target"]["nodes"] if node["class"] != "cpu"]
    assert done.status == bool(why)
    assert [(node["class"], why in node["why"]) for node in others] == [("fails", True)] * bool(why), others
    if name in RELEASES:
        assert not disagreements(find(name), peers.stock(RELEASES[name]), {"model": model})


@pytest.mark.parametrize("name", RELEASES)
def test_the_catalog_and_the_exports_load_where_it_says(name):
    assert not disagreements(find(name), peers.stock(RELEASES[name]))


@pytest.mark.parametrize("name", RELEASES)
def test_the_records_of_stock_wheels_are_current(name):
    assert describe(peers.stock(RELEASES[name])) == read_description(stored(name))


def test_only_some_releases_have_records(ortpatch, save):
    save(f"g {NBITS.format(32, 8)}", domains=["com.microsoft"])
    assert "Only versions are checked" in ortpatch("inspect", "model.onnx", "--target", "ort-1.22").out
    newer = ortpatch("inspect", "model.onnx", "--target", "ort-1.40").out
    assert "kernels of onnxruntime 1.32.0" in newer
    assert "ort-1.40 is judged as that one" in newer
    assert "Only versions" not in newer


def test_an_installed_wheel_is_read_and_tried(ortpatch, save):
    flags = "--target", "installed", "--python", peers.stock("1.21.0")
    save(f"g {NBITS.format(16, 4)}", domains=["com.microsoft"])
    done = ortpatch("inspect", "model.onnx", *flags)
    assert (done.status, done.out.splitlines()[-1]) == (0, "The model fits onnxruntime 1.21.0.")
    # Its nodes are all supported, and the optimizer breaks it.
    done = ortpatch("inspect", FOLDER / "divmul-after-identity.onnxtxt", *flags, "--json")
    assert done.status == 1
    assert "Node input 'm'" in json.loads(done.out)["target"]["load_error"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="1.15 has no wheel for this Python")
def test_a_wheel_that_shows_no_schemas_is_tried(ortpatch, save):
    flags = "--target", "installed", "--python", peers.stock("1.15")
    save(f"g {unary('float', 'Tan(x)')}")
    assert ortpatch("inspect", "model.onnx", *flags).status == 0
    save(f"g {unary('double', 'Tan(x)')}")
    done = ortpatch("inspect", "model.onnx", *flags)
    assert (done.status, "implementation for Tan" in done.out) == (1, True)


def test_an_interpreter_that_will_not_do(ortpatch, save):
    save(f"g {unary('float', 'Relu(x)')}")
    venv.create("bare", symlinks=True)
    for words, status, message in (
        (["installed", "--python", "absent"], 2, "no interpreter at absent"),
        (["installed", "--python", Path("bare/bin/python")], 3, "cannot run onnxruntime"),
        (["ort-1.21", "--python", sys.executable], 2, "needs --target installed"),
    ):
        done = ortpatch("inspect", "model.onnx", "--target", *words)
        assert (done.status, message in done.err) == (status, True), done.err
