"""What the tools say of this wheel."""

import json

import pytest

from ortpatch import cli
from ortpatch.catalog import cases
from ortpatch.exports.small import FOLDER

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
    assert [loss for loss in report["losses"] if loss["pass"] != "AttentionFusion"] == []
