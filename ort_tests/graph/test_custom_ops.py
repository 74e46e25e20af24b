"""The custom-operator library on stock wheels, and the README's example, which uses it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortpatch
from ortpatch.build import custom_ops
from ortpatch.files import project_root, read_text
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Options, Runner
from support.graphs import op_counts

pytestmark = pytest.mark.native

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(scope="module")
def library() -> Path:
    path = Path(os.environ.get(custom_ops.TEST_VARIABLE) or project_root() / "dist" / custom_ops.LIBRARY)
    assert path.is_file(), "there is no library: build it with `python build.py --custom-ops`"
    return path.absolute()


@pytest.mark.parametrize("release", ["1.21.0", peers.LATEST])
def test_every_float16_is_within_one_ulp(library: Path, release: str) -> None:
    x = EVERY_FLOAT16[np.isfinite(EVERY_FLOAT16)]
    with Runner(peers.stock(release)) as runner:
        for alpha in 1.0, 1.702:
            graph = f"g (float16[N] x) => (float16[N] y) {{ y = ai.ortpatch.QuickGelu <alpha = {alpha}> (x) }}"
            model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "ai.ortpatch": 1]> {graph}')
            with np.errstate(all="ignore"):
                exact = (x / (1 + np.exp(-float(np.float32(alpha)) * x.astype(np.float64)))).astype(np.float16)
            for threads in 1, 3:
                with runner.load(model, Options(libraries=[library], threads=threads)) as session:
                    y = session.run({"x": x})["y"]
                assert np.abs(y.view(np.uint16).astype(int) - exact.view(np.uint16)).max() <= 1


def example(page: str) -> str:
    (block,) = re.findall(
        r"```sh\n([^`]*ortpatch plugin replace[^`]*ortpatch compare[^`]*)```", read_text(project_root() / page)
    )
    return str(block)


def test_the_readme_example(library: Path, tmp_path: Path) -> None:
    """Line by line, as it stands. Only the build is not run again: `library` is its result."""
    build, *lines = example("README.md").splitlines()
    assert example("docs/plugins.md") == example("README.md")
    assert build.split("#")[0].strip() == "python build.py --custom-ops"
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / custom_ops.LIBRARY).symlink_to(library)
    # The newest stock wheel stands in for the one that a user has installed beside ortpatch.
    python, stock = shlex.quote(sys.executable), shlex.quote(str(peers.stock(peers.LATEST)))
    functions = f"""
        python() {{ command {python} "$@"; }}
        ortpatch() {{ if [ "$1" = compare ]; then set -- "$@" --python {stock}; fi; python -m ortpatch "$@"; }}
    """
    (tmp_path / "path").mkdir()
    (tmp_path / "path/ortpatch").symlink_to(Path(ortpatch.__file__).parent)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "path")}
    command = ["bash", "-ec", "\n".join([functions, *lines])]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "same: 1 output within tolerance" in done.stdout
    assert "onnxruntime 1.21.0" not in done.stdout

    before, after = (op_counts(onnx.load(tmp_path / name)) for name in ("model.onnx", "replaced.onnx"))
    matched = int(re.findall(r"'silu': (\d+)", done.stdout)[0])
    assert after["QuickGelu"] == before["Sigmoid"] - after["Sigmoid"] == matched - 1 > 0  # The edit kept one.
