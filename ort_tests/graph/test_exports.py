"""Small models from today's exporters and quantizers give the newest stock wheel's outputs. See ci/small-exports."""

import numpy as np
import onnx
import pytest

from ortpatch.exports.small import EXPECTED, FOLDER, RECIPES
from ortpatch.runtime.compare import differences
from support.graphs import op_counts
from support.sessions import session


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_an_export_agrees_with_the_newest_wheel(recipe, level):
    if recipe.steps == "quantize_dynamic" and level == "none":
        level = "extended"  # The first that keeps x86's int8 kernels from saturating.
    stored = np.load(FOLDER / f"{recipe.name}.npz")
    expected = {name.removeprefix(EXPECTED): stored[name] for name in stored if name.startswith(EXPECTED)}
    inputs = {name: stored[name] for name in stored if not name.startswith(EXPECTED)}
    outputs = session(FOLDER / f"{recipe.name}.onnx", level, config=recipe.options.config).run(list(expected), inputs)
    assert all(np.ptp(value) > 0.1 * np.abs(value).max() for value in expected.values()), "any output would agree"
    assert not differences(expected, dict(zip(expected, outputs, strict=True)), recipe.tolerance)


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("bert-opset23", {"Attention"}),
        ("bert-dynamic", {"MatMulInteger"}),
        ("bert-int8-weights", {"MatMulNBits"}),
        ("llama-genai-int4", {"GatherBlockQuantized", "GroupQueryAttention", "MatMulNBits"}),
        ("llama-torch-opset23", {"Attention", "RMSNormalization", "RotaryEmbedding"}),
        ("resnet-static", {"QuantizeLinear"}),
    ],
)
def test_an_export_has_the_operators_that_it_is_there_for(name, operators):
    assert operators <= op_counts(onnx.load(FOLDER / f"{name}.onnx")).keys()


def test_x64quantprecision_takes_a_weight_with_two_readers():
    session(FOLDER / "bert-static.onnx", config={"session.x64quantprecision": "1"})


def test_no_export_names_a_python_file():
    assert [file.name for file in FOLDER.glob("*.onnx") if b".py" in file.read_bytes()] == []
