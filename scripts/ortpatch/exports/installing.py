"""The ways of docs/python.md to install onnxruntime-genai without losing our wheel."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from ortpatch.build import process
from ortpatch.exports.recipes import GENAI, call

_PROJECT = """\
[project]
name = "example"
version = "0"
requires-python = "=={python}.*"
dependencies = ["onnxruntime", "{genai}"]

[tool.uv]
override-dependencies = ["onnxruntime"]

[tool.uv.sources]
onnxruntime = {{ path = {wheel} }}
"""
UV = "uv==0.13.15"


def _pip(wheel: Path, folder: Path, uv: Path) -> None:
    call(Path(sys.executable), "-m", "venv", folder / ".venv")
    for arguments in [str(wheel)], ["--no-deps", GENAI]:
        call(folder / ".venv/bin/python", "-m", "pip", "install", "--no-compile", *arguments)


def _uv_pip(wheel: Path, folder: Path, uv: Path) -> None:
    process.output([uv, "venv", "--python", sys.executable], cwd=folder)
    for arguments in [str(wheel)], ["--no-deps", GENAI]:
        process.output([uv, "pip", "install", "--python", ".venv", *arguments], cwd=folder)


def _uv_project(wheel: Path, folder: Path, uv: Path) -> None:
    python = "{}.{}".format(*sys.version_info)
    settings = _PROJECT.format(python=python, genai=GENAI, wheel=json.dumps(str(wheel)))
    (folder / "pyproject.toml").write_text(settings)
    process.output([uv, "sync", "--python", sys.executable], cwd=folder)


WAYS: dict[str, Callable[[Path, Path, Path], None]] = {"pip": _pip, "uv pip": _uv_pip, "a uv project": _uv_project}


def installed_version(way: str, wheel: Path, folder: Path, uv: Path) -> str:
    """That of onnxruntime, in a new environment in `folder` where onnxruntime-genai imports."""
    WAYS[way](wheel.absolute(), folder, uv)
    script = "import importlib.metadata, onnxruntime_genai; print(importlib.metadata.version('onnxruntime'))"
    return call(folder / ".venv/bin/python", "-c", script).strip()
