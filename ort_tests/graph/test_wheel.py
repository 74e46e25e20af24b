"""The wheel says what it is, and can stand in for the official one."""

import ctypes
import importlib.metadata
import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime.datasets
import pytest

from ortpatch.runtime import peers
from support.sessions import assert_same, run

BASE = "1.21.0"
BINARIES = Path(ort.__file__).parent / "capi"

_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_DESCRIBE = """
import importlib.metadata, json, onnxruntime

def names(owner):
    return [name for name in dir(owner) if not name.startswith("_")]

wheel = importlib.metadata.distribution("onnxruntime")
classes = [name for name in names(onnxruntime) if isinstance(getattr(onnxruntime, name), type)]
print(json.dumps({
    "files": [str(file) for file in wheel.files if file.parts[0] == "onnxruntime" and file.suffix != ".pyc"],
    "requirements": wheel.requires,
    "commands": [f"{entry.name}={entry.value}" for entry in wheel.entry_points],
    "names": names(onnxruntime) + [f"{c}.{name}" for c in classes for name in names(getattr(onnxruntime, c))],
}))
"""


@pytest.mark.internal
def test_the_version_names_the_series() -> None:
    assert re.fullmatch(rf"{re.escape(BASE)}\+ortpatch\.\d+", importlib.metadata.version("onnxruntime"))
    assert ort.__version__.partition("+")[0] == ort.get_version_string().partition("+")[0] == BASE


@pytest.mark.internal
def test_the_build_info_names_the_series() -> None:
    assert "ortpatch" in ort.get_build_info()


def stack_flags(library: Path) -> list[int]:
    with library.open("rb") as file:
        header = file.read(64)
        (offset,), (size, count) = struct.unpack_from("<Q", header, 32), struct.unpack_from("<HH", header, 54)
        file.seek(offset)
        segments = [struct.unpack_from("<II", file.read(size)) for _ in range(count)]
    return [flags for kind, flags in segments if kind == _PT_GNU_STACK]


def test_no_library_wants_an_executable_stack() -> None:
    """glibc 2.41 refuses to load one that does. A library with no stack segment at all is taken to want it."""
    libraries = sorted(BINARIES.glob("*.so*"))
    assert len(libraries) >= 3
    for library in libraries:
        assert [flags & _PF_X for flags in stack_flags(library)] == [0], library.name


def test_the_c_library_loads() -> None:
    library = ctypes.CDLL(str(BINARIES / f"libonnxruntime.so.{BASE}"))
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p * 2)
    get_api, get_version = library.OrtGetApiBase().contents
    assert ctypes.CFUNCTYPE(ctypes.c_char_p)(get_version)().decode().partition("+")[0] == BASE
    assert ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)(get_api)(21)


def test_the_providers_are_the_official_ones() -> None:
    assert ort.get_available_providers() == ["AzureExecutionProvider", "CPUExecutionProvider"]
    assert ort.get_device() == "CPU"


def example(name: str) -> Path:
    return Path(onnxruntime.datasets.get_example(f"{name}.onnx"))


def test_the_example_models_run() -> None:
    """With the input names and shapes that ORT's tutorials use."""
    x = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    assert_same(run(example("mul_1"), {"X": x}), [x * x])
    assert_same(run(example("sigmoid"), {"x": np.zeros((3, 4, 5), np.float32)}), [np.full((3, 4, 5), 0.5, np.float32)])
    labels, probabilities = run(example("logreg_iris"), {"float_input": x})
    assert labels.tolist() == [max(row, key=row.get) for row in probabilities]
    assert [sorted(row) for row in probabilities] == [[0, 1, 2]] * 3


def test_it_runs_without_proc_and_sys() -> None:
    """As in a chroot or a serverless sandbox."""
    hide = 'mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec "$@"'
    sandbox = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
    if not shutil.which("unshare") or subprocess.run([*sandbox, "true"], check=False).returncode:
        pytest.skip("this user cannot make a mount namespace")
    script = """import numpy, onnxruntime.datasets
session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("mul_1.onnx"))
print(session.run(None, {"X": numpy.ones((3, 2), "float32")})[0].sum())"""
    assert subprocess.check_output([*sandbox, sys.executable, "-c", script], text=True) == "21.0\n"


@pytest.fixture(scope="module")
def descriptions() -> list[dict[str, list[str]]]:
    """Ours, then the official wheel's."""
    pythons = (sys.executable, peers.stock(BASE))
    return [json.loads(subprocess.check_output([python, "-c", _DESCRIBE])) for python in pythons]


@pytest.mark.native
@pytest.mark.parametrize("kind", ["files", "requirements", "commands", "names"])
def test_has_all_that_the_official_wheel_has(kind: str, descriptions: list[dict[str, list[str]]]) -> None:
    ours, official = ({item.replace(" ", "") for item in description[kind]} for description in descriptions)
    assert official
    assert not official - ours
