"""The tools on the types that NumPy lacks, and on the newest opset. Stock 1.21.0 runs the models, without ml_dtypes."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

from ortpatch.compare import saved
from ortpatch.runtime import peers
from ortpatch.runtime.child import narrow
from ortpatch.runtime.compare import differences
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Runner
from support.graphs import parse

EVERY_TYPE = pytest.mark.parametrize("kind", narrow.TYPES.values(), ids=narrow.TYPES)
TRANSPOSE = "g ({0}[M,N] x) => ({0}[N,M] y) {{ y = Transpose(x) }}"


@pytest.fixture(scope="module")
def runner():
    with Runner(peers.stock("1.21.0")) as runner:
        yield runner


@EVERY_TYPE
def test_made_up_values_are_packed_as_onnx_packs_them(kind):
    x = seeded_inputs(parse(TRANSPOSE.format(kind.onnx_name)), {"x": (5, 7)})["x"]
    tensor = onnx.numpy_helper.from_array(x)
    assert np.isfinite(narrow.widened(x)).all() and len(np.unique(narrow.widened(x))) > 3
    assert (tensor.data_type, tensor.raw_data) == (kind.number, kind.pack(x))
    assert not differences({"x": x}, {"x": kind.unpack(tensor.raw_data, [5, 7])})


@pytest.mark.parametrize("shape", [(3, 5), (0, 2)])
@pytest.mark.parametrize("name", ["bfloat16", "float8e5m2", "int4"])
def test_a_stock_wheel_takes_and_gives_them(runner, name, shape):
    model = parse(TRANSPOSE.format(name))
    x = seeded_inputs(model, {"x": shape[::-1]})["x"].T
    result = runner.run(model, {"x": x})
    assert result.failure is None
    assert (result.outputs["y"].dtype, result.outputs["y"].tolist()) == (x.dtype, x.T.tolist())


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "problem"),
    [
        ("bfloat16", [1, 100], [1.01, 101], None),
        ("bfloat16", [1, 100], [1, 120], "value"),
        ("float8_e4m3fn", [1, np.nan], [1, np.nan], None),
        ("float8_e4m3fn", [1, 2], [1, np.nan], "nan"),
        ("float8_e5m2", [1, np.inf], [1.25, np.inf], "value"),
        ("int4", [-8, 7], [-8, 6], "value"),
    ],
)
def test_comparing(dtype, expected, actual, problem):
    found = differences({"y": np.array(expected, dtype)}, {"y": np.array(actual, dtype)})
    assert [each.problem for each in found] == [problem] * bool(problem)


def test_compare_reads_saves_and_loads_them(ortpatch, save, tmp_path):
    save(TRANSPOSE.format("int4"), opset=21, ir=10)
    compare = ["compare", "model.onnx", "--python", peers.stock("1.21.0")]
    np.save("x.npy", np.array([[-8, 7, 1]], ml_dtypes.int4))
    assert ortpatch(*compare, "--inputs", "x.npy", "--save-outputs", tmp_path / "run.zip").status == 0
    y = saved.load(tmp_path / "run.zip").outputs["y"]
    assert (y.dtype, y.tolist()) == (ml_dtypes.int4, [[-8], [7], [1]])
    assert ortpatch(*compare, "--load-outputs", tmp_path / "run.zip").status == 0
    np.save("x.npy", np.array([[8]]))
    assert "not an array of int4" in ortpatch(*compare, "--inputs", "x.npy").err


def test_audit_runs_a_bfloat16_model(ortpatch, save):
    save("g (bfloat16[4] x) => (bfloat16[4] y) { f = Cast <to = 1> (x) s = Sin(f) y = Cast <to = 16> (s) }")
    assert ortpatch("audit", "model.onnx", "--python", peers.stock("1.21.0")).status == 0


def test_inspect_knows_opset_29(ortpatch, save):
    weight = np.ones((2, 4), ml_dtypes.float6_e2m3fn)
    save(
        "g (float[4] x) => (float[2,4] y) { w = Cast <to = 1> (c) e = Expm1(x) y = Mul(e, w) }",
        "m.onnx",
        29,
        14,
        c=weight,
    )
    done = ortpatch("inspect", "m.onnx", "--target", "ort-1.32", "--json")
    assert done.status == 1
    assert "opset 29 of ai.onnx is too new: export with opset 28, where the exporter must do without Expm1" in str(
        json.loads(done.out)
    )
