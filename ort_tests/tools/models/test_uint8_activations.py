"""The shipped plugin that turns int8 activations into uint8 ones."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch import model_bench
from ortpatch.files import project_root
from ortpatch.models.graphs import all_nodes
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Options, Runner
from support.examples import example, run_example
from support.graphs import op_counts

# With this scale and zero point, normal values saturate at both ends.
CONSTANTS = {
    "s": np.array(0.008, np.float32),
    "z": np.array(-7, np.int8),
    "ss": np.array([0.01, 0.02], np.float32),
    "zs": np.array([-128, 127], np.int8),
    "zero": np.array(0, np.int8),
    "w": np.arange(-8, 8, dtype=np.int8).reshape(4, 4),
    "kernel": np.arange(-2, 2, dtype=np.int8).reshape(2, 2, 1, 1),
    "block": np.arange(-128, 128, 8).astype(np.int8).reshape(1, 2, 4, 4),
    "real": np.eye(4, dtype=np.float32),
    "twice": np.array([1, 1, 2, 2], np.float32),
    "rows": np.array([8, 4]),
    "one": np.array([1]),
    "three": np.array([3]),
    "four": np.array([4]),
    "yes": np.array(True),
}
Q, DQ = "q = QuantizeLinear(x, s, z)", "y = DequantizeLinear(t, s, z)"
POOL = f"""{Q} d = DequantizeLinear(q, s, z) p = MaxPool <kernel_shape = [2, 2]> (d)
    t = QuantizeLinear(p, s, z) {DQ}"""


@pytest.fixture(scope="module")
def runner():
    with Runner(peers.stock("1.21.0")) as runner:
        yield runner


@pytest.fixture
def write(save):
    def write(nodes, inputs="", outputs="", rank=4, **options):
        used = {
            name: value
            for name, value in CONSTANTS.items()
            if name in nodes.translate(dict.fromkeys(b"(),", " ")).split()
        }
        signature = f"g (float[1,2,4,4] x{inputs}) => (float[{','.join('?' * rank)}] y{outputs})"
        return save(f"{signature} {{ {nodes} }}", opset=21, ir=10, domains=["com.microsoft"], **options, **used)

    return write


@pytest.fixture
def replaced(ortpatch, runner):
    """Checks that the result has the same interface, and unoptimized the same values."""

    def run(*flags, without=None):
        done = ortpatch("plugin", "match", "model.onnx", *flags)
        assert (done.status, done.err) == (0, "")
        lines = Path("config.yaml").read_text().splitlines(keepends=True)
        Path("config.yaml").write_text("".join(line for line in lines if f"outputs: [{without}]" not in line))
        done = ortpatch("plugin", "replace", "model.onnx")
        assert (done.status, done.err) == (0, "")
        before, after = onnx.load("model.onnx"), onnx.load("replaced.onnx")
        onnx.checker.check_model(after, full_check=True)
        assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
        results = [runner.run(model, seeded_inputs(before), Options("none")) for model in (before, after)]
        assert [result.failure for result in results] == [None, None]
        assert not differences(results[0].outputs, results[1].outputs, Tolerance(0, 0))
        return after

    return run


def zero_points(model, op="DequantizeLinear"):
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    found = [weights[node.input[2]] for node in all_nodes(model.graph) if node.op_type == op]
    return sorted((each.dtype.name, each.tolist()) for each in found)


@pytest.mark.parametrize("external", [False, True])
def test_a_weight_keeps_the_zero_point_that_it_shares(write, replaced, external):
    nodes = f"{Q} a = DequantizeLinear(q, s, z) b = DequantizeLinear(w, s, z) y = MatMul(a, b)"
    before = write(nodes, external=external)
    after = replaced()
    assert zero_points(after) == [("int8", -7), ("uint8", 121)]
    assert op_counts(after) == op_counts(before)


def test_a_weight_that_the_graph_quantizes_stays(write, replaced):
    weight = "r = Transpose(real) k = QuantizeLinear(r, s, z) b = DequantizeLinear(k, s, z)"
    write(f"{Q} a = DequantizeLinear(q, s, z) {weight} y = MatMul(a, b)")
    assert zero_points(replaced(), "QuantizeLinear") == [("int8", -7), ("uint8", 121)]


def test_each_reader_keeps_its_own_zero_point(write, replaced):
    readers = "a = DequantizeLinear(q, s, z) b = DequantizeLinear(q, s, zero) c = DequantizeLinear(q, s)"
    write(f"{Q} {readers} y = Sum(a, b, c)")
    assert zero_points(replaced()) == [("uint8", 121), ("uint8", 128), ("uint8", 128)]


@pytest.mark.parametrize(
    ("nodes", "zero"),
    [
        (f"t = QuantizeLinear <output_dtype = 3> (x, s) {DQ}", 121),
        (f"t = QuantizeLinear <output_dtype = 3> (x, s, z) {DQ}", 121),
        ('t = QuantizeLinear <output_dtype = 3> (x, ss) y = DequantizeLinear(t, ss, "")', [128, 128]),
        ("t = QuantizeLinear(x, ss, zs) y = DequantizeLinear(t, ss, zs)", [0, 255]),
        (
            f"c = Constant <value = int8 {{5}}> () i = Identity(c) t = QuantizeLinear(x, s, i) {DQ}",
            121,
        ),
        ("t = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(t, s, z)", 121),
        (f"m = ReduceMax <keepdims = 0> (x) t = QuantizeLinear(x, m, z) {DQ}", 121),
    ],
)
def test_forms_of_scale_and_zero_point(write, replaced, nodes, zero):
    write(nodes)
    after = replaced()
    assert (zero_points(after), op_counts(after)["Cast"]) == ([("uint8", zero)], 0)


@pytest.mark.parametrize(
    "between",
    [
        "a = Transpose <perm = [0, 1, 3, 2]> (q) e = Shape(q) f = Flatten(a) t = Reshape(f, e)",
        "t, i = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (q)",
        't = Resize(q, "", twice)',
        "a, b = Split <axis = 1, num_outputs = 2> (q) t = Concat <axis = 2> (b, a, b)",
        "n = Neg(x) r = QuantizeLinear(n, s, z) t = Concat <axis = 1> (r, block, q)",
        "t = QLinearConv(q, s, z, kernel, s, zero, s, z)",
        "t = QLinearMatMul(q, s, z, w, s, zero, s, z)",
        "t = QLinearMatMul(q, s, z, q, s, z, s, z)",
        "t = com.microsoft.QLinearAdd(q, s, z, block, s, zero, s)",
        "t = com.microsoft.QLinearMul(q, s, z, q, s, z, s, z)",
        "t = com.microsoft.QLinearConcat <axis = 1> (s, z, q, s, z, q, s, zero)",
        "t = com.microsoft.QLinearSigmoid(q, s, z, s, z)",
        "t = com.microsoft.QLinearLeakyRelu <alpha = 0.5> (q, s, z, s, z)",
        "t = com.microsoft.QLinearSoftmax <opset = 13> (q, s, z, s, z)",
        "t = com.microsoft.QLinearAveragePool <kernel_shape = [3, 3]> (q, s, z, s, z)",
        "e = Shape(x) a = Tile(q, e) b = Identity(a) t = Expand(b, one)",
        "a = Unsqueeze(q, one) b = Squeeze(a, one) c = Gather <axis = 1> (b, one) t = Slice(c, one, four, three)",
        "t = com.microsoft.QLinearGlobalAveragePool(q, s, z, s, z)",
    ],
)
def test_operators_between_follow(write, replaced, between):
    before = write(f"{Q} {between} {DQ}")
    after = replaced()
    assert (zero_points(after), op_counts(after)) == ([("uint8", 121)], op_counts(before))


@pytest.mark.parametrize("output", ["y = {}(f, s, z, w, s, zero)", f't = {{}}(f, s, z, w, s, zero, "", s, z) {DQ}'])
def test_qgemm_follows_with_either_output(write, replaced, output):
    before = write(f"{Q} f = Reshape(q, rows) {output.format('com.microsoft.QGemm')}", rank=2)
    after = replaced()
    assert (zero_points(after, "QGemm"), op_counts(after)) == ([("uint8", 121)], op_counts(before))


BRANCH = "g () => (float[1,2,4,4] r) { r = DequantizeLinear(q, s, z) }"


@pytest.mark.parametrize(
    ("other", "inputs", "outputs"),
    [
        ("b = Identity(x)", "", ", int8[1,2,4,4] q"),
        ("b = Cast <to = 1> (q)", "", ""),
        ("r = Relu(q) b = DequantizeLinear(r, s, z)", "", ""),
        ("b = DequantizeLinear(q, s, given)", ", int8 given", ""),
        ("c = Concat <axis = 0> (q, given) b = DequantizeLinear(c, s, z)", ", int8[1,2,4,4] given", ""),
        (f"b = If <then_branch = {BRANCH}, else_branch = {BRANCH}> (yes)", "", ""),
    ],
)
def test_what_needs_int8_still_gets_it(write, replaced, other, inputs, outputs):
    write(f"{Q} a = DequantizeLinear(q, s, z) {other} y = Add(a, b)", inputs, outputs)
    after = replaced()
    assert (zero_points(after, "QuantizeLinear"), op_counts(after)["Sub"]) == ([("uint8", 121)], 1)


@pytest.mark.parametrize(
    ("nodes", "inputs", "outputs"),
    [
        ("t = QuantizeLinear(x, s) y = DequantizeLinear(t, s)", "", ""),
        (DQ, ", int8[1,2,4,4] t", ""),
        (f"{Q} y = Neg(x)", "", ", int8[1,2,4,4] q"),
        (f"{Q} t = Relu(q) {DQ}", "", ""),
        (f'{Q} t = Resize <mode = "linear"> (q, "", twice) {DQ}', "", ""),
        (f"t = QuantizeLinear(x, s, z) {DQ}", ", int8 z", ""),
    ],
)
def test_nothing_to_gain_or_no_way(write, replaced, nodes, inputs, outputs):
    assert write(nodes, inputs, outputs).graph == replaced().graph


def test_inside_a_body(write, replaced):
    branch = "g () => (float[1,2,4,4] r) { q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z) }"
    write(f"y = If <then_branch = {branch}, else_branch = {branch}> (yes)")
    body = replaced().graph.node[0].attribute[0].g
    assert [onnx.numpy_helper.to_array(each).item() for each in body.initializer] == [121]


def test_a_deleted_instance_stays_int8(write, replaced):
    other = "n = Neg(x) r = QuantizeLinear(n, s, z) c = Concat <axis = 0> (q, r) b = DequantizeLinear(c, s, z)"
    write(f"{Q} a = DequantizeLinear(q, s, z) {other} y = Add(a, b)")
    assert zero_points(replaced(without="r"), "QuantizeLinear") == [("int8", -7), ("uint8", 121)]


@pytest.mark.parametrize(("flags", "pairs"), [((), 1), (("--include", "uint8_activations"), 2)])
def test_with_and_without_the_maxpool_plugin(write, replaced, flags, pairs):
    write(POOL)
    after = replaced(*flags)
    assert (zero_points(after), op_counts(after)["Cast"]) == ([("uint8", 121)] * pairs, 0)


@pytest.mark.parametrize(("name", "op"), [("resnet", "Conv"), ("bert", "MatMul")])
def test_a_quantizers_model_keeps_no_product_in_float(replaced, runner, name, op):
    shutil.copy(project_root() / f"ort_tests/graph/exports/{name}-static.onnx", "model.onnx")
    assert runner.run(replaced(), None, Options(save_optimized=Path("optimized.onnx"))).failure is None
    assert op_counts(onnx.load("optimized.onnx"))[op] == 0 < op_counts(onnx.load("model.onnx"))[op]


def test_the_readme_example(tmp_path):
    lines = example("README.md", "resnet-static")
    assert example("docs/plugins.md", "resnet-static") == lines
    (tmp_path / "ort_tests").symlink_to(project_root() / "ort_tests")
    assert run_example(lines, tmp_path).count("same: 1 output within tolerance") == 2
    assert {kind for kind, _ in zero_points(onnx.load(tmp_path / "replaced.onnx"), "QuantizeLinear")} == {"uint8"}


def test_the_table_of_the_docs(monkeypatch, capsys):
    model = project_root() / "ort_tests/graph/exports/resnet-static.onnx"
    monkeypatch.setattr("sys.argv", ["model_bench", "uint8", str(model)])
    monkeypatch.setattr(model_bench, "_ROUNDS", 1)
    model_bench.main()
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["as it is", "replaced", "replaced, without saturation"]
    assert min(float(row[3]) for row in rows) > 0.999
