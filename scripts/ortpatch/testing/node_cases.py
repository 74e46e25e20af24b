"""ONNX's node tests as one file in the cache. ONNX ships only the code that makes them, which is slow under qemu."""

import sys
from pathlib import Path

from ortpatch.build import cache, pins, process, tools
from ortpatch.files import project_root, replacing
from ortpatch.progress import say

OLDEST_PYTHON = (3, 11)  # that the pinned ONNX installs on


def onnx_version() -> str:
    return pins.load().dependencies["onnx"].pypi.partition("==")[2]


def prepare(cache_dir: Path) -> Path | None:
    """The cases of the ONNX that the wheel is built with, or None if they are not cached and this Python is too old."""
    writer = project_root() / "ort_tests/support/write_node_cases.py"
    file = cache_dir / "testing" / f"node-cases-{onnx_version()}-{cache.sha256(writer)[:12]}.pickle"
    with cache.locked(cache_dir / "locks" / file.stem):
        if not file.exists():
            if sys.version_info < OLDEST_PYTHON:
                return None
            python = tools.venv(cache_dir, "node-cases", [f"onnx=={onnx_version()}"])
            say("making ONNX's node tests")
            with replacing(file) as partial:
                process.output([python, "-I", writer, partial])
    return file
