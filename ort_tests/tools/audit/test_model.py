"""`ortpatch audit MODEL`, on stock 1.21.0."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest

from ortpatch.audit.blame import blame
from ortpatch.catalog import gqa
from ortpatch.catalog.cases import FOLDER, load_case
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Options

Audit = Callable[..., tuple[int, Any]]

# Stock takes the fourth power for a square. Here that lies in the middle of a graph.
BURIED = """
buried (int64[batch, tokens] rows) => (float[batch, tokens, 4] y, float[batch, tokens, 4] z)
<float four = {4}, float eps = {1e-5}, float[4] gain = {1, 2, -1, 0.5}>
{
  e = Gather(table, rows)
  a = Tanh(e)
  b = MatMul(a, weight)
  z = Sin(b)
  p = Pow(b, four)
  mean = ReduceMean<axes = [-1]>(p)
  sum = Add(mean, eps)
  root = Sqrt(sum)
  n = Div(b, root)
  scaled = Mul(n, gain)
  c = Cos(scaled)
  y = Add(c, z)
}
"""
# Each 0.5 is a tie, which QLinearAveragePool and QuantizeLinear break differently. Sin then makes much of that.
TIES = """
ties (uint8[1, 4, 16, 16] x) => (float[1, 4, 8, 8] y)
<float one = {1}, uint8 zero = {1}>
{
  real = DequantizeLinear(x, one, zero)
  pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(real)
  q = QuantizeLinear(pooled, one, zero)
  back = DequantizeLinear(q, one, zero)
  y = Sin(back)
}
"""


def save(folder: Path, graph: str, *, external: bool = False, **weights: tuple[int, ...]) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    for name, shape in weights.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "my model.onnx", save_as_external_data=external, location="weights", size_threshold=32)
    return folder / "my model.onnx"


def buried(folder: Path, external: bool = False) -> Path:
    return save(folder, BURIED, external=external, table=(50, 16), weight=(16, 4))


def run_script(report: Path, python: Path) -> subprocess.CompletedProcess[str]:
    script = report.read_text().partition("```python\n")[2].partition("```")[0]
    return subprocess.run([python, "-c", script], cwd=report.parent, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("name", "disabled"),
    [
        ("divmul-after-identity", ["DivMulFusion"]),
        ("skip-layernorm-empty-bias", ["SkipLayerNormFusion"]),
        ("pad-zeros-before-maxpool", ["Pad_Fusion"]),
        ("relu-quant-negative-scale", ["ReluQuantRewrite"]),
        ("layernorm-pow-four", ["LayerNormFusionL1", "SimplifiedLayerNormFusion"]),
        ("qdq-gemm-alpha", ["QDQSelectorActionTransformer"]),
        ("gather-range-is-output", ["GatherToSliceFusion"]),
        ("cast-float-int-bool", None),
    ],
)
def test_names_the_pass_and_the_way_around_it(audit: Audit, name: str, disabled: list[str] | None) -> None:
    path = FOLDER / f"{name}.onnxtxt"
    status, report = audit(path, "--json")
    assert (status, report["pass"]) == (1, load_case(path).optimizer)
    assert report["workaround"] == (disabled and {"level": "all", "disabled_optimizers": disabled})


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lost-qdq-maxpool-opset22", "opset 22"), ("lost-swish-fp16", "float16"), ("lost-pad-conv-opset21", "opset 21")],
)
def test_a_loss_is_reported_and_fails_only_when_strict(audit: Audit, name: str, cause: str) -> None:
    path = FOLDER / f"{name}.onnxtxt"
    status, report = audit(path, "--json")
    assert (status, report["status"]) == (0, "ok")
    assert (report["losses"][0]["pass"], report["losses"][0]["cause"]) == (load_case(path).optimizer, cause)
    assert audit(path, "--strict")[0] == 1


@pytest.mark.parametrize("external", [False, True])
def test_finds_the_first_tensor_and_reduces(audit: Audit, tmp_path: Path, external: bool) -> None:
    model, output = buried(tmp_path / "in", external), tmp_path / "out"
    beside = sorted(model.parent.iterdir())
    status, report = audit(model, "--shape", "rows:2x5", "--reduce", "--output", output, "--json")
    assert (status, report["pass"], report["first_difference"]["tensor"]) == (1, "SimplifiedLayerNormFusion", "scaled")
    assert sorted(model.parent.iterdir()) == beside

    reduced = onnx.load(output / "model.onnx")
    onnx.checker.check_model(reduced, full_check=True)
    assert [node.op_type for node in reduced.graph.node] == ["Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul"]
    assert np.load(output / "inputs.npz")["b"].shape == (2, 5, 4)
    assert audit(output / "model.onnx", "--inputs", output / "inputs.npz", "--json")[1]["pass"] == report["pass"]

    status, error = audit(model, "--reduce", "--output", output)
    assert (status, "is in the way" in error) == (2, True)


def test_the_script_in_the_bug_report_shows_the_fault(audit: Audit, tmp_path: Path) -> None:
    audit(buried(tmp_path), "--reduce", "--output", tmp_path / "out")
    done = run_script(tmp_path / "out" / "report.md", peers.stock("1.21.0", ["onnx"]))
    assert "Not equal to tolerance" in done.stderr


def test_rounding_that_grows_is_no_fault_unless_a_tolerance_says_so(audit: Audit, tmp_path: Path) -> None:
    model = save(tmp_path, TIES)
    status, report = audit(model, "--json")
    assert (status, report["status"]) == (0, "ok")
    assert "no step is off by more than rounding" in report["detail"]
    status, report = audit(model, "--json", "--atol", "0.01")
    assert (status, report["pass"], report["first_difference"]["tensor"]) == (1, "QDQSelectorActionTransformer", "q")


def test_int8_products_of_a_4_bit_weight_are_no_fault(audit: Audit, tmp_path: Path) -> None:
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
      g (float[4, 32] x) => (float[4, 2] y) <float[1, 2] scale = {0.5, 0.25}>
      { w = DequantizeLinear<axis = 0, block_size = 32>(packed, scale) y = MatMul(x, w) }""")
    packed = onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [32, 2], bytes(range(0, 224, 7)), raw=True)
    model.graph.initializer.append(packed)
    onnx.save(model, tmp_path / "int4.onnx")
    status, report = audit(tmp_path / "int4.onnx", "--json")
    assert (status, "MatMulNBits rounds its input" in report["detail"]) == (0, True)


def test_random_operators_raise_no_alarm(audit: Audit, tmp_path: Path) -> None:
    graph = "g (float[9] x) => (float[9] y) { i = Identity(x) r = RandomNormalLike(i) y = Add(x, r) }"
    assert audit(save(tmp_path, graph))[0] == 0


def test_attention_gets_lengths_that_fit(audit: Audit, tmp_path: Path) -> None:
    onnx.save(gqa.layer_model(gqa.Layer(hidden=32, heads=2, kv_heads=1, head_size=16)), tmp_path / "gqa.onnx")
    assert audit(tmp_path / "gqa.onnx", "--timeout", "10")[0] == 0


def test_a_hang_ends_at_the_time_limit(audit: Audit, tmp_path: Path) -> None:
    graph = """g (float[1] x) => (float[1] y) <bool go = {1}> {
      y = Loop("", go, x)
        <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }>
    }"""
    status, report = audit(save(tmp_path, graph), "--timeout", "1", "--json")
    assert (status, report["status"], report["pass"]) == (1, "hang", None)


def test_given_inputs_decide(audit: Audit, tmp_path: Path) -> None:
    """Zeros before a MaxPool matter only to negative values."""
    path = FOLDER / "pad-zeros-before-maxpool.onnxtxt"
    case = load_case(path)
    ((name, value),) = case.feeds(case.model()).items()
    np.save(tmp_path / "negative.npy", -np.abs(value).astype(np.float64))
    (tmp_path / "positive.json").write_text(f'{{"{name}": {np.abs(value).tolist()}}}', encoding="utf-8-sig")
    assert audit(path, "--inputs", f"{name}={tmp_path / 'negative.npy'}")[0] == 1
    assert audit(path, "--inputs", tmp_path / "positive.json")[0] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "inputs.json:1: not JSON"),
        ('{"columns": [[1]]}', "has no input 'columns'"),
        ('{"rows": [[1.5]]}', "is not an array of int64"),
        ('{"rows": [[1], [1, 2]]}', "is not an array of int64"),
        ('{"rows": [1]}', "does not fit input 'rows'"),
        ('{"rows": [[99]]}', "even unoptimized"),
    ],
)
def test_bad_inputs_are_refused(audit: Audit, tmp_path: Path, content: str, message: str) -> None:
    (tmp_path / "inputs.json").write_text(content)
    status, error = audit(buried(tmp_path), "--inputs", tmp_path / "inputs.json")
    assert status == 2
    assert message in error


def test_a_bad_model_is_refused(audit: Audit, tmp_path: Path) -> None:
    model = buried(tmp_path, external=True)
    (tmp_path / "weights").unlink()
    (tmp_path / "short.onnx").write_bytes(model.read_bytes()[:99])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "bad.onnxtxt").write_text("g (")
    messages = {
        model.name: "is missing",
        "short.onnx": "is cut short",
        "empty.onnx": "no graph",
        "bad.onnxtxt": "not ONNX text syntax",
        "absent.onnx": "cannot read",
    }
    for name, message in messages.items():
        status, error = audit(tmp_path / name)
        assert status == 2
        assert message in error


def test_a_pass_that_only_prepares_the_pattern_is_not_blamed() -> None:
    names = ["DivMulFusion", "ConstantFolding", "GeluFusion"]
    found = blame(names, lambda options: not {"DivMulFusion", "ConstantFolding"} & set(options.disabled))
    assert (found.optimizer, found.avoid) == ("DivMulFusion", Options(disabled=["DivMulFusion"]))


def test_a_pass_without_a_known_name_is_avoided_by_level() -> None:
    found = blame(["GeluFusion"], lambda options: options.level in ("all", "extended"))
    assert (found.optimizer, found.avoid) == (None, Options("basic"))
    assert str(found.workaround()).endswith("ORT_ENABLE_BASIC")
