"""A model that is given as bytes has no path, and the passes must read its weights all the same."""

import copy
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.catalog.fusions.attention import Gpt2
from ortpatch.catalog.fusions.sketch import draw
from support import weights
from support.graphs import nodes, op_counts, parse
from support.sessions import assert_same, optimize, run

EXAMPLES = weights.examples()


def with_external_weights(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Shapes, axes and the scales of a Resize stay inside, where ONNX's shape inference needs them."""
    model = copy.deepcopy(model)
    scales = {name for node in nodes(model, "Resize") for name in node.input[1:]}
    for tensor in model.graph.initializer:
        if tensor.HasField("raw_data") and tensor.data_type != onnx.TensorProto.INT64 and tensor.name not in scales:
            (folder / tensor.name).write_bytes(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, tensor.name)
            tensor.ClearField("raw_data")
    return model


@pytest.mark.parametrize(
    "name", [n if "layer-" in n or "convolution" in n else pytest.param(n, marks=pytest.mark.native) for n in EXAMPLES]
)
def test_a_model_given_as_bytes_finds_its_external_data(
    name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    model, feeds = EXAMPLES[name].model, EXAMPLES[name].feeds
    monkeypatch.chdir(tmp_path)
    assert_same(run(with_external_weights(model, tmp_path), feeds), run(model, feeds))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_that_an_earlier_pass_left_in_memory(dtype: str) -> None:
    """The int4 weights become those of three MatMulNBits, which in float32 are then packed into one."""
    example = weights.attention_layer(dtype, int4=True)
    assert dtype == "float16" or op_counts(optimize(example.model))["MatMulNBits"] == 1
    assert_same(run(example.model, example.feeds), run(example.model, example.feeds, level="none"), 5e-2)


def test_an_external_condition_is_folded(tmp_path: Path) -> None:
    graph = """g (float[2] x) => (float[2] y) {
        y = If (c) <then_branch = a () => (float[2] p) { p = Neg (x) },
                    else_branch = b () => (float[2] q) { q = Abs (x) }>
    }"""
    onnx.save(with_external_weights(parse(graph, c=np.True_), tmp_path), tmp_path / "model.onnx")
    assert_same(run(tmp_path / "model.onnx", {"x": np.ones(2, np.float32)}), [-np.ones(2, np.float32)])


@pytest.mark.parametrize("opset", [12, 21])
def test_an_external_causal_mask_is_fused(opset: int, tmp_path: Path) -> None:
    example, saved = draw(Gpt2(), opset), tmp_path / "optimized.onnx"
    onnx.save(with_external_weights(example.model, tmp_path), tmp_path / "model.onnx")
    outputs = run(tmp_path / "model.onnx", example.feeds, optimized_model_filepath=str(saved))
    assert op_counts(onnx.load(saved, load_external_data=False))["Attention"] == 1
    assert_same(outputs, run(example.model, example.feeds, level="none"), 1e-4)
