"""Graphs so deep that an exponential load does not end, and what the shortcuts for large graphs must keep.

Nothing here measures time: `ci/load-time` does that. A child process makes a load that hangs fail its test.
"""

import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import onnx
import pytest

from ortpatch.bench.large_graphs import KINDS, SHAPE
from ortpatch.runtime.runner import Options, Runner
from support.graphs import parse, random
from support.sessions import assert_same, assert_valid, optimize, run, session

DEPTH = 30  # Protobuf parses little more.

# Each defines r{n} from r{m} = x + the number of levels below, which the nodes in {inner} compute.
_IF = """r{n} = If (%s) <then_branch = t{n} () => (float[1] a{n}) {{ {inner} a{n} = Add (r{m}, one) }},
                        else_branch = e{n} () => (float[1] b{n}) {{ b{n} = Neg (x) }}>"""
LEVELS = {
    "If": _IF % "c",
    "constant If": _IF % "yes",
    "Loop": """r{n} = Loop (once, "", x)
        <body = l{n} (int64 i{n}, bool c{n}, float[1] s{n}) => (bool d{n}, float[1] a{n})
        {{ d{n} = Identity (c{n}) {inner} a{n} = Add (r{m}, one) }}>""",
    "Scan": """r{n} = Scan (x, x) <num_scan_inputs = 1, body = l{n} (float[1] s{n}, float e{n}) => (float[1] a{n})
        {{ {inner} a{n} = Add (r{m}, one) }}>""",
}


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    with Runner(timeout=15) as child:
        yield child


def nested(*kinds: str, innermost: str = "Identity") -> onnx.ModelProto:
    body = f"r{DEPTH} = {innermost} (x)"
    for level in reversed(range(DEPTH)):
        body = LEVELS[kinds[level % len(kinds)]].format(n=level, m=level + 1, inner=body)
    graph = f"g (float[1] x, bool c) => (float[1] r0) {{ {body} }}"
    return parse(graph, one=np.float32(1), once=np.int64(1), yes=np.True_)


@pytest.mark.parametrize("kinds", [*([kind] for kind in LEVELS), list(LEVELS)], ids="-".join)
def test_deeply_nested_subgraphs_load(
    kinds: list[str], runner: Runner, tmp_path_factory: pytest.TempPathFactory
) -> None:
    feeds = {"x": np.array([2], np.float32), "c": np.array(True)}
    saved = tmp_path_factory.mktemp("nested") / "saved.onnx"
    for model, options in (nested(*kinds), Options(save_optimized=saved)), (saved, Options(level="none")):
        result = runner.run(model, feeds, options)
        assert result.failure is None
        assert result.outputs["r0"] == [2 + DEPTH]


def test_the_innermost_subgraph_is_still_verified() -> None:
    with pytest.raises(Exception, match=r"Type 'tensor\(float\)' .* of operator \(Not\)"):
        session(nested(*LEVELS, innermost="Not"))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_large_graph_keeps_its_results(kind: str) -> None:
    model = KINDS[kind](100)
    feeds = {"x": random(SHAPE, "float16" if kind == "float16" else "float32"), "condition": np.array(True)}
    assert_same(run(model, feeds), run(model, feeds, level="none"), 0.11 if kind == "qdq" else 1e-2)


@pytest.mark.native
@pytest.mark.parametrize("kind", KINDS)
def test_each_process_saves_the_same_optimized_model(tmp_path, kind) -> None:
    """The order of a hash table differs between processes. ORT's own NCHWc pass numbers nodes in such an order."""
    onnx.save(KINDS[kind](100), tmp_path / "model.onnx")
    script = """import sys, onnxruntime as ort
options = ort.SessionOptions()
options.optimized_model_filepath = sys.argv[2]
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
ort.InferenceSession(sys.argv[1], options)"""
    for name in "first.onnx", "second.onnx":
        subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx", tmp_path / name], check=True)
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "second.onnx").read_bytes()


@pytest.mark.parametrize("kind", ["transformer", "constant-ifs"])
def test_new_nodes_get_names_of_their_own(kind: str) -> None:
    """The second time, the model already has the names that the passes ask for."""
    model = KINDS[kind](100)
    generated = {node.name for node in optimize(model).graph.node} - {node.name for node in model.graph.node}
    assert generated
    for node, name in zip(reversed(model.graph.node), sorted(generated), strict=False):
        node.name = name
    names = [node.name for node in optimize(model).graph.node if node.name]
    assert len(names) == len(set(names)) > 10


@pytest.mark.parametrize("ir_version", [3, 10])
def test_replaced_weights_leave_the_graph(ir_version: int) -> None:
    model = KINDS["weights-as-inputs" if ir_version == 3 else "cnn"](30)
    model.ir_version = ir_version
    graph = optimize(model, level="basic").graph
    read = {name for node in graph.node for name in node.input}
    assert len(graph.initializer) == 20  # A weight and a bias for each Conv.
    assert {value.name for value in [*graph.initializer, *graph.input]} - read == {"condition"}


def test_constants_are_shared_only_if_type_shape_and_bits_agree() -> None:
    ones = np.ones((1, 2), np.float32)
    constants = {"a": ones, "b": ones, "c": ones.T, "d": ones.view(np.int32), "e": 0 * ones, "f": -0.0 * ones}
    model = parse("""g (float[2, 2] x, int32[2, 2] i) => (float[2, 2] y, int32[2, 2] j) {
        p = Sub (a, x)  q = Sub (b, p)  r = Sub (c, q)  s = Sub (e, r)  y = Sub (f, s)  j = Sub (d, i)
    }""", **constants)  # fmt: skip
    optimized = assert_valid(model, {"x": random((2, 2)), "i": np.ones((2, 2), np.int32)})
    assert len(optimized.graph.initializer) == 5
