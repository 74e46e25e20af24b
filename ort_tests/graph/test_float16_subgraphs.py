"""Subgraphs that read a float16 weight of the graph around them."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import Array, nodes, parse, random
from support.sessions import assert_valid

WIDTH = 160
WEIGHT = random((WIDTH, WIDTH), np.float16, scale=WIDTH**-0.5)
FEEDS = [{"x0": random((1, WIDTH), np.float16), "c": np.array(choice)} for choice in (True, False)]
MEASURE = """
import os, sys, numpy, onnxruntime
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
before = resident()
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {"x0": numpy.ones((1, 4096), "f2"), "c": numpy.array(True)})
print(resident() - before)
"""


def choice(source: str, name: str, depth: int) -> str:
    """An If whose innermost branches each multiply by the weight."""

    def branch(label: str) -> str:
        product = f"{label}_a = MatMul ({source}, w) {label}_y = Tanh ({label}_a)"
        body = choice(source, f"{label}_y", depth - 1) if depth > 1 else product
        return f"{label} () => (float16[1, ?] {label}_y) {{ {body} }}"

    return f"{name} = If (c) <then_branch = {branch(name + 't')}, else_branch = {branch(name + 'e')}>"


def branches(weight: Array, depth: int = 1, last: str = "y = Identity (x4)") -> onnx.ModelProto:
    body = " ".join(choice(f"x{index}", f"x{index + 1}", depth) for index in range(4))
    return parse(f"g (float16[1, {len(weight)}] x0, bool c) => (float16[1, ?] y) {{ {body} {last} }}", w=weight)


def weight_count(model: onnx.ModelProto) -> int:
    graphs = [model.graph, *(field.g for node in nodes(model, "If") for field in node.attribute)]
    return sum(len(graph.initializer) for graph in graphs)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("last", ["y = Identity (x4)", "y = MatMul (x4, w)"], ids=["only-inside", "also-outside"])
def test_subgraphs_share_one_copy_of_an_outer_weight(depth: int, last: str) -> None:
    optimized = assert_valid(branches(WEIGHT, depth, last), *FEEDS, tolerance=1e-2)
    assert weight_count(optimized) == 1
    assert optimized.graph.initializer[0].data_type == onnx.TensorProto.FLOAT


def test_the_name_of_the_converted_weight_is_free_in_every_subgraph() -> None:
    model = onnx.parser.parse_model(onnx.printer.to_text(branches(WEIGHT[:1, :1])).replace("x2t_a", "w_as_float"))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHT, "w"))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = WIDTH
    assert_valid(model, *FEEDS, tolerance=1e-2)


def test_a_subgraph_with_a_weight_of_the_same_name_keeps_its_own() -> None:
    graph = """g (float16[1, 2] x0, bool c) => (float16[1, 2] y) { y = If (c) <
        then_branch = a () => (float16[1, 2] p) <float16[2] w = {15360, 16384}> { p = Mul (x0, w) },
        else_branch = b () => (float16[1, 2] q) <float16[2] w = {16896, 17408}> { q = Mul (x0, w) }> }"""
    assert_valid(parse(graph), *({**feeds, "x0": np.ones((1, 2), np.float16)} for feeds in FEEDS))


@pytest.mark.parametrize("level", ["none", "all"])
def test_the_casts_of_a_bfloat16_weight_have_names_of_their_own(level: str) -> None:
    graph = """g (bfloat16[1, 4] x0, bool c) => (bfloat16[1, 4] y) { z = MatMul (x0, w) y = If (c) <
        then_branch = a () => (bfloat16[1, 4] p) { p = MatMul (z, w) },
        else_branch = b () => (bfloat16[1, 4] q) { q = MatMul (x0, w) }> }"""
    model = parse(graph, w=np.ones((4, 4), ml_dtypes.bfloat16))
    assert_valid(model, *({**feeds, "x0": np.ones((1, 4), ml_dtypes.bfloat16)} for feeds in FEEDS), level=level)


@pytest.mark.native
def test_eight_branches_take_no_eight_times_the_memory(tmp_path: Path) -> None:
    """The weight has 32 MiB, and 64 in float32."""
    onnx.save(branches(np.ones((4096, 4096), np.float16)), tmp_path / "model.onnx")
    mebibytes = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path / "model.onnx"], text=True)
    assert int(mebibytes) < 220
