import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.catalog import classifiers, detector, quantized, simple
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Options, Runner
from support.graphs import op_counts

Builder = Callable[..., onnx.ModelProto]

# The published parameter counts, in millions.
NETWORKS: dict[Builder, float] = {
    classifiers.efficientnet_b0: 5.3,
    classifiers.mobilenet_v3: 5.5,
    classifiers.resnet18: 11.7,
    detector.yolov8n: 3.2,
}


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    with Runner(peers.stock("1.21.0")) as runner:
        yield runner


@pytest.mark.parametrize("build", NETWORKS, ids=lambda build: build.__name__)
def test_a_network_is_the_same_in_every_form(runner: Runner, build: Builder) -> None:
    single, half = build("float32", 22, "batch", size=64), build("float16", 13, 2, size=64)
    for model in (single, half):
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version <= 10
    assert round(sum(math.prod(weight.dims) for weight in half.graph.initializer) / 1e6, 1) == NETWORKS[build]

    x = seeded_inputs(half)["x"]
    y = runner.run(single, {"x": x.astype(np.float32)}).outputs["y"]
    assert not differences({"y": y.astype(np.float16)}, runner.run(half, {"x": x}).outputs, Tolerance(scaled=True))
    assert 0.3 < y.std() < 100
    assert np.abs(y[0] - y[1]).max() > 0.01, "the input must reach the output"


def test_the_int8_cnn_shows_the_fault_of_opset_22(runner: Runner, tmp_path: Path) -> None:
    kernels = {}
    for opset in (21, 22):
        model = quantized.int8_cnn(opset, size=64)
        onnx.checker.check_model(model, full_check=True)
        result = runner.run(model, seeded_inputs(model), Options(save_optimized=tmp_path / "optimized.onnx"))
        assert len(np.unique(result.outputs["y"])) > 5
        kernels[opset] = op_counts(onnx.load(tmp_path / "optimized.onnx"))
    assert kernels[21]["NhwcMaxPool"] == kernels[22]["MaxPool"] == 5


def test_the_control_has_nothing_to_fuse(runner: Runner, tmp_path: Path) -> None:
    model = simple.control()
    result = runner.run(model, seeded_inputs(model), Options(save_optimized=tmp_path / "optimized.onnx"))
    assert np.isfinite(result.outputs["y"]).all()
    assert op_counts(onnx.load(tmp_path / "optimized.onnx")) == op_counts(model)
