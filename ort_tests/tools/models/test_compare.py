import base64
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ortpatch.compare import saved
from ortpatch.runtime import peers

RELU = "g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"


@pytest.fixture
def compare(ortpatch, save):
    save(RELU, "relu.onnx")
    save(RELU.replace("Relu", "Identity"), "identity.onnx")
    return lambda *words: ortpatch("compare", "--python", peers.stock("1.21.0"), *words)


def test_default_inputs_have_both_signs(compare):
    done = compare("relu.onnx", "identity.onnx", "--shape", "x:8x3")
    assert (done.status, "DIFFERENT: 1 of 1 output" in done.out) == (1, True)


def test_reports_the_largest_errors_and_where(compare):
    Path("x.json").write_text('{"x": [[1, -0.5, 2], [3, 4, -2]]}')
    done = compare("identity.onnx", "relu.onnx", "--inputs", "x.json", "--json", "--atol", "2")
    report = json.loads(done.out)
    assert (done.status, report["format"], report["agrees"]) == (0, 1, True)
    assert report["outputs"][0]["absolute"] == {"error": 2, "index": [1, 2], "expected": -2, "actual": 0}
    assert report["outputs"][0]["relative"]["index"] == [0, 1]


def test_type_shape_and_nans(compare, save):
    save("g (float[8] x) => (float[8] a, float[8] b, float[8] c) { a = Abs(x) b = Abs(x) c = Abs(x) }", "a.onnx")
    nodes = "a = Cast <to = 10> (x)  b = Concat <axis = 0> (x, x)  c = Sqrt(x)"
    save(f"g (float[8] x) => (float16[8] a, float[16] b, float[8] c) {{ {nodes} }}", "b.onnx")
    done = compare("a.onnx", "b.onnx", "--json")
    assert (done.status, [each["problem"] for each in json.loads(done.out)["outputs"]]) == (1, ["type", "shape", "nan"])


def test_one_model_alone_is_run_unoptimized_and_optimized(compare):
    report = json.loads(compare("relu.onnx", "--json").out)
    assert [report[side].split()[-1] for side in ("expected", "actual")] == ["none", "all"]


def test_a_model_that_only_the_second_wheel_refuses_is_a_difference(ortpatch, save):
    save(RELU, opset=23, ir=11)
    done = ortpatch("compare", "model.onnx", "--python", peers.stock("latest"), "--python", peers.stock("1.21.0"))
    assert (done.status, "DIFFERENT: model.onnx on onnxruntime 1.21.0" in done.out) == (1, True)


def test_a_saved_run_carries_its_inputs(compare):
    assert compare("relu.onnx", "--save-outputs", "run", "--seed", "7", "--shape", "x:9x3").status == 0
    assert compare("relu.onnx", "--load-outputs", "run").status == 0
    assert "of 27 values differ" in compare("identity.onnx", "--load-outputs", "run").out


def test_every_kind_of_value_survives_the_file():
    values = {
        "../half": np.array([1, np.nan], np.float16),
        "text": np.array([["a\0", "é"]], object),
        "list": [np.arange(2), {1: 0.5}],
        "none": None,
    }
    saved.save(saved.Run("a run", {"x": np.array(True)}, values), Path("run"))
    np.testing.assert_equal(saved.load(Path("run")).outputs, values)


def encoded(array, pickle=False):
    data = io.BytesIO()
    np.save(data, array, allow_pickle=pickle)
    return {"array": base64.b64encode(data.getvalue()).decode(), "polygraphy_class": "ndarray"}


def polygraphy_outputs(array):
    outputs = {"y": {"values": encoded(array, pickle=True), "polygraphy_class": "LazyArray"}}
    return json.dumps({"lst": [["runner", [{"outputs": outputs}]]], "polygraphy_class": "RunResults"})


def test_polygraphys_files(compare):
    x = np.array([[-1, 0, 1]], np.float32)
    Path("inputs.json").write_text(json.dumps([{"x": encoded(x)}]))
    Path("outputs.json").write_text(polygraphy_outputs(x.clip(0)))
    loading = "--load-outputs", "outputs.json"
    assert "--inputs" in compare("relu.onnx", *loading).err
    assert [compare(name, *loading, "--inputs", "inputs.json").status for name in ("relu.onnx", "identity.onnx")] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--load-outputs pickled.json", "an array cannot be read"),
        ("--load-outputs newer", "has format 2"),
        ("--load-outputs cut", "cut short"),
        ("--load-outputs relu.onnx", "not a file of saved outputs"),
        ("--save-outputs relu.onnx", "would overwrite"),
        ("--custom-ops absent.so", "no such file"),
        ("--level none", "nothing to compare"),
        ("--level none --level basic --level all", "or twice"),
        ("--atol -1", "not a number of 0 or more"),
        ("--min-cosine 99", "between 0 and 1"),
        ("--shape x:3", "does not fit"),
        ("other.onnx", "needs the inputs ['z']"),
        ("custom.onnx", "give its library with --custom-ops"),
    ],
)
def test_bad_input(compare, save, words, message):
    Path("pickled.json").write_text(polygraphy_outputs(np.array([{}], object)))
    with zipfile.ZipFile("newer", "w") as archive:
        archive.writestr("run.json", '{"format": 2}')
    Path("cut").write_bytes(Path("newer").read_bytes()[:30])
    save(RELU.replace("x", "z"), "other.onnx")
    save(RELU.replace("Relu", "my.Op"), "custom.onnx", domains=["my"])
    done = compare("relu.onnx", *words.split())
    assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("bounds", "status"),
    [
        ("", 1),
        ("--max-rmse 1.5", 0),
        ("--max-rmse 1.4", 1),
        ("--min-cosine 0.79", 0),
        ("--min-cosine 0.81", 1),
        ("--min-cosine 0.79 --max-rmse 1.4", 1),
        ("--min-cosine 0.79 --atol 1", 1),
        ("--min-cosine 0.81 --atol 3", 1),
    ],
)
def test_bounds_on_an_output_as_a_whole(ortpatch, save, bounds, status):
    for op in "Identity", "Relu":
        save(f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}", f"{op}.onnx")
    Path("x.json").write_text('{"x": [4, -3, 0, 0]}')
    words = "Identity.onnx", "Relu.onnx", "--inputs", "x.json", "--python", peers.stock("1.21.0"), *bounds.split()
    done = ortpatch("compare", *words)
    assert (done.status, "root-mean-square error 1.5, cosine 0.8\n" in done.out) == (status, True), done.out


def test_json_has_the_error_and_the_cosine(compare):
    Path("x.json").write_text('{"x": [[4, -3, 0], [0, 0, -Infinity]]}')
    (output,) = json.loads(compare("identity.onnx", "relu.onnx", "--inputs", "x.json", "--json").out)["outputs"]
    assert (output["rmse"], output["cosine"]) == ("inf", pytest.approx(0.8))


def test_polygraphys_folders(compare):
    Path("inputs").mkdir()
    Path("outputs").mkdir()
    loading = "--load-outputs", "outputs", "--inputs", "inputs"
    assert "outputs is a folder, but not one that Polygraphy saved" in compare("relu.onnx", *loading).err
    for index in 1, 0:
        x = np.array([[-index - 1, 0, 1]], np.float32)
        Path(f"inputs/{index:010}.json").write_text(json.dumps({"x": encoded(x)}))
        Path(f"outputs/{index:010}.json").write_text(polygraphy_outputs(x.clip(0)))
    Path("inputs/._0000000000.json").write_bytes(b"\0\5\x16\7")  # As macOS leaves in an archive.
    assert compare("relu.onnx", *loading).status == 0
    done = compare("identity.onnx", *loading)
    assert (done.status, "got -1)" in done.out, "holds 2 iterations; using the first" in done.err) == (1, True, True)
