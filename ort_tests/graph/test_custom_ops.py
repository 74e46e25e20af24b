"""The custom-operator library on stock wheels, and the example that uses it."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.build import custom_ops
from ortpatch.files import project_root
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Options, Runner
from support.examples import example, run_example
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


def test_the_example_of_the_docs(library: Path, tmp_path: Path) -> None:
    """Line by line, as it stands. Only the build is not run again: `library` is its result."""
    build, *lines = example("docs/plugins.md", "--custom-ops")
    assert build.split("#")[0].strip() == "python build.py --custom-ops"
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / custom_ops.LIBRARY).symlink_to(library)
    printed = run_example(lines, tmp_path)
    assert "same: 1 output within tolerance" in printed
    assert "onnxruntime 1.21.0" not in printed

    before, after = (op_counts(onnx.load(tmp_path / name)) for name in ("model.onnx", "replaced.onnx"))
    matched = int(re.findall(r"'silu': (\d+)", printed)[0])
    assert after["QuickGelu"] == before["Sigmoid"] - after["Sigmoid"] == matched - 1 > 0  # The edit kept one.
