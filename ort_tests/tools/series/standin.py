"""A tiny ORT and a project around it, so that the series commands need neither a download nor a build."""

import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ortpatch.cli import main

POOL = "onnxruntime/core/pool.cc"
WINDOWS = "tools/windows.bat"
POOL_TEXT = "".join(f"int value{n} = {n};\n" for n in range(1, 41))
UPSTREAM = {
    "VERSION_NUMBER": "1.21.0\n",
    "cmake/CMakeLists.txt": "project(onnxruntime)\n",
    ".clang-format": "BasedOnStyle: Google\n",
    POOL: POOL_TEXT,
    WINDOWS: "one\r\n\r\ntwo\r\nthree\r\n",
}
TEST = "ort_tests/test_ort.py"
TEST_TEXT = """\
import os
import signal

import onnxruntime
import pytest


def test_a():
    assert "a" in onnxruntime.FIXES, "a is broken"


PARTS = ["b1", "b2"]


@pytest.mark.parametrize("fix", PARTS)
def test_b(fix):
    assert fix in onnxruntime.FIXES


def test_crash():
    if "crash" not in onnxruntime.FIXES:
        os.kill(os.getpid(), signal.SIGTERM)


def test_guard():
    assert onnxruntime.__version__


def test_skipped_without_a():
    if "a" not in onnxruntime.FIXES:
        pytest.skip("no a")


def test_always_skipped():
    pytest.skip("never runs")


@pytest.mark.internal
def test_internal():
    assert "ortpatch" in onnxruntime.__version__
"""


def git(folder: Path, *arguments: str | Path) -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def repository(folder: Path, files: dict[str, str]) -> Path:
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "upstream")
    return folder


def interpreter(folder: Path, version: str, *fixes: str) -> Path:
    """A Python whose onnxruntime is two lines long."""
    script = f"#!/bin/sh\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={shlex.quote(str(folder))} "
    script += f'exec {shlex.quote(sys.executable)} "$@"\n'
    write(folder, {"onnxruntime.py": f"__version__ = {version!r}\nFIXES = {fixes!r}\n", "python": script})
    (folder / "python").chmod(0o755)
    return folder / "python"


@dataclass
class Bench:
    """The project, with its tree in ort/."""

    root: Path
    capture: pytest.CaptureFixture[str]
    out: str = ""
    err: str = ""

    @property
    def tree(self) -> Path:
        return self.root / "ort"

    def patch(self, name: str) -> Path:
        return self.root / "patches" / f"{name}.patch"

    def run(self, *arguments: str | Path) -> int:
        status = main(["series", *map(str, arguments)])
        self.out, self.err = self.capture.readouterr()
        return status

    def commit(self, name: str, files: dict[str, str], *trailers: str, status: str = "Pending") -> None:
        write(self.tree, files)
        git(self.tree, "add", "-A")
        ending = "\n".join([f"Upstream-Status: {status}", *trailers, f"Patch: {name}.patch"])
        git(self.tree, "commit", "-qm", f"Change {name}\n\nBecause of {name}.\n\n{ending}")

    def edited(self, old: str, new: str) -> dict[str, str]:
        text = (self.tree / POOL).read_text()
        assert old in text
        return {POOL: text.replace(old, new)}

    def add(self, name: str, *tests: str, trailers: tuple[str, ...] = (), status: str = "Pending") -> None:
        """Exports a patch that adds a file."""
        lines = [*trailers, *(f"Tests: {TEST}::{test}" for test in tests)]
        self.commit(name, {f"{name}.txt": "new\n"}, *lines, status=status)
        assert self.run("export") == 0, self.err

    def files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in (self.root / "patches").rglob("*") if path.is_file()}
