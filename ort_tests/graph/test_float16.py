"""float16 nodes that the CPU runs in float32 are converted before the fusions, and not after them."""

from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest

from support import cpu, silu
from support.cost import measure
from support.graphs import Array, nodes, op_counts, parse, random
from support.opsets import NEWEST
from support.sessions import assert_same, assert_valid, optimize, run, session

PASS = "Float16Promotion"
LIMIT_ENTRY = "optimization.float16_weight_conversion_limit"
TOLERANCE = 1e-2
TENSOR = "float16[4, 8]"
FEEDS = {"x": random((4, 8), np.float16)}
CONSTANTS = {
    "w": random((8, 8), np.float16, scale=0.3),
    "b": random(8, np.float16, seed=1),
    "half": np.array(0.5, np.float16),
    "rows": np.array([3, 1, 1, 0]),
}


def small(body: str, outputs: str = f"{TENSOR} y", opset: int = NEWEST) -> onnx.ModelProto:
    used = set(body.replace(",", " ").replace("(", " ").replace(")", " ").split())
    constants = {name: value for name, value in CONSTANTS.items() if name in used}
    return parse(f"g ({TENSOR} x) => ({outputs}) {{ {body} }}", opset, **constants)


def valid(model: onnx.ModelProto, **more_feeds: Array) -> onnx.ModelProto:
    return assert_valid(model, {**FEEDS, **more_feeds}, tolerance=TOLERANCE)


@pytest.mark.parametrize("steps", ["matmul", "matmul tanh matmul", "matmul silu swiglu matmul residual"])
def test_only_the_input_and_the_output_are_cast(steps: str) -> None:
    model = silu.chain(steps)
    assert_valid(model, silu.feeds(), tolerance=silu.TOLERANCE)
    assert measure(model, silu.feeds()).kernels["Cast"] == 2


def test_float_fusions_apply() -> None:
    counts = op_counts(valid(small("product = MatMul (x, w) y = Mul (product, half)")))
    assert counts == {"Cast": 2, "FusedMatMul": 1}


@pytest.mark.skipif(cpu.has_float16_arithmetic(), reason="float16 Convs stay float16 on this CPU")
def test_a_conv_takes_its_activation() -> None:
    counts = op_counts(assert_valid(silu.chain("conv tanh conv"), silu.feeds(), tolerance=silu.TOLERANCE))
    assert (counts["Cast"], counts["Tanh"]) == (2, 0)


@pytest.mark.parametrize("op", ["Gelu", "HardSwish", "Mish", "Softmax", "Softplus", "Elu", "LogSoftmax"])
def test_an_operator_with_a_function_body_costs_no_more_than_in_float(op: str) -> None:
    model = small(f"y = {op} (x)")
    valid(model)
    in_float = parse(f"g (float[4, 8] x) => (float[4, 8] y) {{ y = {op} (x) }}", NEWEST)
    assert measure(model, FEEDS).launches <= measure(in_float, {"x": FEEDS["x"].astype(np.float32)}).launches + 2


@pytest.mark.parametrize("op", ["Gelu", "Softmax", "Softplus", "Elu", "Selu", "LogSoftmax"])
def test_the_float_kernel_is_preferred_to_a_function_body_without_optimization(op: str) -> None:
    opset = 20 if op == "Gelu" else 18
    model = small(f"y = {op} (x)", opset=opset)
    assert op_counts(optimize(model, level="none")) == {"Cast": 2, op: 1}
    in_float = parse(f"g (float[4, 8] x) => (float[4, 8] y) {{ y = {op} (x) }}", opset)
    (expected,) = run(in_float, {"x": FEEDS["x"].astype(np.float32)}, level="none")
    assert_same(run(model, FEEDS, level="none"), [expected.astype(np.float16)])


@pytest.mark.parametrize("body", ["y = Gather (x, rows)", "t = Transpose (x) y = Gather <axis = 1> (t, rows)"])
def test_nodes_that_only_move_values_get_no_cast(body: str) -> None:
    assert not nodes(valid(small(body, "float16[?, ?] y")), "Cast")


def test_an_embedding_table_over_the_limit_is_never_converted() -> None:
    graph = "g (int64[4] ids) => (float16[4, 8] y) { found = Gather (table, ids) y = Tanh (found) }"
    model, feeds = parse(graph, table=random((5000, 8), np.float16)), {"ids": np.array([0, 4999, 7, 7])}
    result = assert_valid(model, feeds, tolerance=TOLERANCE, config={LIMIT_ENTRY: "0"})
    assert [tensor.data_type for tensor in result.graph.initializer] == [onnx.TensorProto.FLOAT16]
    assert measure(model, feeds, config={LIMIT_ENTRY: "0"}).intermediate_bytes < 1000


def large_matmul() -> tuple[onnx.ModelProto, int]:
    weight = random((8, 4096), np.float16)
    return parse(f"g ({TENSOR} x) => (float16[4, 4096] y) {{ y = MatMul (x, w) }}", w=weight), weight.nbytes


@pytest.mark.internal
@pytest.mark.parametrize(("margin", "element"), [(0, "FLOAT"), (-1, "FLOAT16")], ids=["at-the-limit", "over-it"])
def test_the_limit_decides_the_type_of_large_weights(margin: int, element: str) -> None:
    model, size = large_matmul()
    result = assert_valid(model, FEEDS, tolerance=TOLERANCE, config={LIMIT_ENTRY: str(size + margin)})
    assert [tensor.data_type for tensor in result.graph.initializer] == [getattr(onnx.TensorProto, element)]


@pytest.mark.internal
@pytest.mark.parametrize("limit", ["lots", "-1", "1.5"])
def test_a_limit_that_is_no_byte_count_is_refused(limit: str) -> None:
    with pytest.raises(Exception, match=LIMIT_ENTRY):
        session(large_matmul()[0], config={LIMIT_ENTRY: limit})


def test_weights_in_an_external_file(tmp_path: Path) -> None:
    model, _ = large_matmul()
    expected = run(model, FEEDS, level="none")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert_same(run(tmp_path / "model.onnx", FEEDS), expected, TOLERANCE)
    assert measure(tmp_path / "model.onnx", FEEDS).kernels["Cast"] == 2


def test_a_weight_that_the_caller_can_override_stays_an_input() -> None:
    model = small("y = MatMul (x, w)")
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT16, [8, 8]))
    assert_valid(model, FEEDS, {**FEEDS, "w": -CONSTANTS["w"]}, tolerance=TOLERANCE)


BRANCHES = f"""<then_branch = yes () => ({TENSOR} a) {{ a = MatMul (t, w) }},
                else_branch = no () => ({TENSOR} c) {{ c = Identity (t) }}>"""
LOOP_BODY = f"""<body = turn (int64 i, bool go, {TENSOR} before) => (bool again, {TENSOR} after) {{
    again = Identity (go) product = MatMul (before, w) after = Add (product, t) }}>"""
# Each has values that something needs in float16, or in another type, beside nodes that run in float32.
BOUNDARIES = {
    "intermediate-is-an-output": ("t = Tanh (x) y = Sin (t)", f"{TENSOR} y, {TENSOR} t"),
    "weight-is-an-output": ("y = MatMul (x, w)", f"{TENSOR} y, float16[8, 8] w"),
    "weight-is-also-gathered": ("y = MatMul (x, w) z = Gather (w, rows)", f"{TENSOR} y, {TENSOR} z"),
    "one-value-twice": ("t = Tanh (x) y = Mul (t, t)", f"{TENSOR} y"),
    "own-cast-is-an-output": ("t = Tanh (x) y = Cast <to = 1> (t)", "float[4, 8] y"),
    "own-casts-twice": ("t = Tanh (x) y = Cast <to = 1> (t) z = Cast <to = 1> (t)", "float[4, 8] y, float[4, 8] z"),
    "own-cast-beside-a-reader": ("y = Cast <to = 1> (x) z = Tanh (x)", f"float[4, 8] y, {TENSOR} z"),
    "cast-to-double": ("t = Tanh (x) y = Cast <to = 11> (t)", "double[4, 8] y"),
    "comparison": ("t = Abs (x) m = Less (t, half) y = Where (m, x, t)", f"{TENSOR} y, bool[4, 8] m"),
    "integer-output": ("t = Neg (x) y = ArgMax <axis = 1> (t)", "int64[4, 1] y"),
    "shape-only": ("t = Tanh (x) y = Shape (t) z = Sin (t)", f"int64[2] y, {TENSOR} z"),
    "type-from-the-input": ("t = Tanh (x) e = EyeLike (t) y = Add (t, e)", f"{TENSOR} y"),
    "cast-like": ("t = Tanh (x) r = CastLike (rows, t) y = MatMul (r, t)", "float16[8] y"),
    "statistics": ("t = Tanh (x) y, m = LayerNormalization (t, b, b)", f"{TENSOR} y, float[4, 1] m"),
    "sequence": ("t = Tanh (x) s = SequenceConstruct (t, x) y = ConcatFromSequence <axis = 0> (s)", "float16[8, 8] y"),
    "read-by-branches": (f"t = MatMul (x, w) k = Cast <to = 9> (half) y = If (k) {BRANCHES}", f"{TENSOR} y"),
    "read-by-a-loop": (
        f"t = Tanh (x) n = Size (rows) k = Cast <to = 9> (half) y = Loop (n, k, x) {LOOP_BODY}",
        f"{TENSOR} y",
    ),
}


@pytest.mark.parametrize("case", BOUNDARIES)
def test_boundaries_keep_their_types(case: str) -> None:
    valid(small(*BOUNDARIES[case]))


def test_a_cast_to_float16_still_rounds() -> None:
    graph = "g (float[3] x) => (float16[3] y) { rounded = Cast <to = 10> (x) y = Identity (rounded) }"
    assert_valid(parse(graph), {"x": np.array([1.0001, 7e4, 1e-9], np.float32)})


STEPS = [
    "{y} = Tanh ({a})",
    "{y} = Relu ({a})",
    "{y} = Add ({a}, {c})",
    "{y} = Add ({a}, b)",
    "{y} = Mul ({a}, half)",
    "{y} = Max ({a}, {c})",
    "{y} = MatMul ({a}, w)",
    "{y} = Gemm ({a}, w, b)",
    "{y} = Softmax ({a})",
    "{y} = Gather ({a}, rows)",
    "{y} = Clip ({a}, , half)",
    "{y}g = Sigmoid ({a}) {y} = Mul ({a}, {y}g)",
    "{y}s = Shape ({c}) {y} = Reshape ({a}, {y}s)",
    "{y}l, {y}r = Split <axis = 1, num_outputs = 2> ({a}) {y} = Concat <axis = 1> ({y}r, {y}l)",
    "{y}f = Cast <to = 1> ({a}) {y}s = Sin ({y}f) {y} = Cast <to = 10> ({y}s)",
]


def random_model(seed: int) -> onnx.ModelProto:
    chooser, values, lines = Random(seed), ["x"], []
    for index in range(chooser.randint(3, 8)):
        lines.append(chooser.choice(STEPS).format(y=f"t{index}", a=values[-1], c=chooser.choice(values)))
        values.append(f"t{index}")
    outputs = sorted({values[-1], chooser.choice(values[1:])})
    return small(" ".join(lines), ", ".join(f"{TENSOR} {name}" for name in outputs))


@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(n, marks=pytest.mark.native) for n in range(5, 100))])
def test_random_graphs_stay_correct_and_get_no_slower(seed: int) -> None:
    model = random_model(seed)
    valid(model)
    assert measure(model, FEEDS).launches <= measure(model, FEEDS, disabled=[PASS]).launches
