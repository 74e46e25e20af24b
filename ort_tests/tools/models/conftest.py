import textwrap
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest

from ortpatch import cli


@dataclass
class Done:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "my models").mkdir()
    monkeypatch.chdir(tmp_path / "my models")


@pytest.fixture
def ortpatch(capsys):
    def run(*words):
        try:
            status = cli.main(list(map(str, words)))
        except SystemExit as error:
            status = error.code
        return Done(status, *capsys.readouterr())

    return run


@pytest.fixture
def save():
    """Writes a model from ONNX's text syntax. `weights` are arrays."""

    def write(text, name="model.onnx", opset=17, ir=8, domains=(), external=False, **weights):
        imports = "".join(f', "{domain}": 1' for domain in domains)
        model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{imports}]>\n{text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in weights.items())
        Path(name).parent.mkdir(exist_ok=True)
        onnx.save(model, name, save_as_external_data=external, location="weights.bin", size_threshold=0)
        return onnx.load(name, load_external_data=False)

    return write


@pytest.fixture
def plugin():
    """Writes plugins/FOLDER/pattern.py."""

    def write(folder, *parts, name=None, op="Fused", domain=None):
        metadata = {"name": name or folder, "op": op} | ({} if domain is None else {"domain": domain})
        file = Path("plugins", folder, "pattern.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(map(textwrap.dedent, parts)) + f"\ndef get_plugin_metadata():\n    return {metadata}\n")
        return file

    return write
