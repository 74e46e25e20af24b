"""What the tools say of this wheel."""

import json

import numpy as np
import onnx
import pytest

from ortpatch import cli
from ortpatch.catalog import cases
from ortpatch.exports.small import FOLDER
from support.graphs import parse

pytestmark = [pytest.mark.native, pytest.mark.internal]


def test_audit_and_compare_name_the_build(capsys):
    for command in ("audit", "compare"):
        assert cli.main([command, str(FOLDER / "resnet.onnx")]) == 0
        assert "on onnxruntime 1.21.0+ortpatch." in capsys.readouterr().out


@pytest.mark.parametrize(
    "path", [FOLDER / "bert-float16.onnx", *sorted(cases.FOLDER.glob("lost-*"))], ids=lambda path: path.stem
)
def test_the_wheel_has_no_loss_that_it_is_the_remedy_for(path, capsys):
    assert cli.main(["audit", str(path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["runtime"]["version"] == "1.21.0"
    assert "+ortpatch." in report["runtime"]["name"]
    assert report["losses"] == []


def test_a_residual_that_is_kept_in_float32_is_no_wrong_result(tmp_path, capsys):
    """Beside 2048, float16 drops each term that the layers add."""
    layers = " ".join(
        f"n{i}, , , s{i + 1} = com.microsoft.SkipSimplifiedLayerNormalization (s{i}, t{i}, gain) t{i + 1} = Tanh (n{i})"
        for i in range(150)
    )
    text = f"g (float16[1, 2, 8] t0) => (float16[1, 2, 8] s150, float16[1, 2, 8] t150) {{ {layers} }}"
    onnx.save(parse(text, s0=np.full((1, 2, 8), 2048, "float16"), gain=np.ones(8, "float16")), tmp_path / "model.onnx")
    assert cli.main(["audit", str(tmp_path / "model.onnx")]) == 0
    assert "it adds up in output s150" in capsys.readouterr().out
