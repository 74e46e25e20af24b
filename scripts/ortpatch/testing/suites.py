"""What native and emulated runs share: the test dependencies, pytest's command line and its environment."""

import ast
import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.errors import BuildError
from ortpatch.files import project_root, read_text

WHEEL_SUITES = ("ort_tests/graph", "ort_tests/kernels", "ort_tests/performance")
ALL_SUITES = (*WHEEL_SUITES, "ort_tests/tools")

PASSED, FAILED, USAGE_ERROR, NO_TESTS = 0, 1, 4, 5  # pytest's exit statuses


def requirements() -> list[str]:
    """The project's dependencies and its `test` extra. Python 3.10 has no TOML reader, but both are plain lists."""
    file = project_root() / "pyproject.toml"
    text = read_text(file)
    found: list[str] = []
    for key in "dependencies", "test":
        if not (match := re.search(rf"^{key} = (\[.*?\]) *$", text, re.MULTILINE | re.DOTALL)):
            raise BuildError(f"{file} has no list called {key}")
        found += ast.literal_eval(match[1])
    return found


def command(python: Path, suites: Sequence[str], report: Path, cache_dir: Path) -> list[str]:
    """To be run in the project's root. Tests named in arguments that follow take the place of `suites`."""
    settings = {
        "testpaths": " ".join(suites),
        "junit_suite_name": report.stem,
        "cache_dir": cache_dir / "testing/pytest" / report.stem,  # the project may be read-only
    }
    overrides = [f"--override-ini={name}={value}" for name, value in settings.items()]
    return [str(python), "-m", "pytest", f"--junitxml={report}", *overrides]


@contextlib.contextmanager
def environment(cache_dir: Path) -> Iterator[dict[str, str]]:
    """Variables under which `ortpatch` imports, but not its neighbours: the user's own onnxruntime may be one."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        Path(folder, "ortpatch").symlink_to(Path(__file__).resolve().parents[1])
        yield {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "ORTPATCH_TEST_"))},
            "PYTHONPATH": folder,
            "ORTPATCH_CACHE_DIR": str(cache_dir),
            "HYPOTHESIS_STORAGE_DIRECTORY": str(cache_dir / "testing/hypothesis"),
        }
