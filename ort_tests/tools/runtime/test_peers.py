"""Peer environments, made from stand-in wheels with no index."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from ortpatch.errors import BuildError, InputError
from ortpatch.runtime import peers


@pytest.fixture(autouse=True)
def only_local_wheels(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.setenv("ORTPATCH_CACHE_DIR", str(tmp_path / "the cache"))


def write_wheel(folder: Path, version: str, mark: str) -> Path:
    wheel, info = folder / f"onnxruntime-{version}-py3-none-any.whl", f"onnxruntime-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("onnxruntime.py", f"print({mark!r}, end='')")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "onnxruntime.py,,\n")
    return wheel


def installed(python: Path) -> str:
    return subprocess.check_output([python, "-c", "import onnxruntime"], text=True)


def test_latest_is_kept_offline_and_refreshed_when_old(tmp_path: Path) -> None:
    wheel = write_wheel(tmp_path, "1.30.0", "old")
    python = peers.stock("latest")
    ready = python.parent.parent / "ready"
    wheel.unlink()
    os.utime(ready, (0, 0))
    assert installed(peers.stock("latest")) == "old"
    write_wheel(tmp_path, "1.31.0", "newer")
    assert installed(peers.stock("latest")) == "old"
    os.utime(ready, (0, 0))
    assert installed(peers.stock("latest")) == "newer"


def test_ours_follows_a_rebuilt_wheel_of_the_same_name(tmp_path: Path) -> None:
    for mark in ("first", "rebuilt"):
        assert installed(peers.ours(write_wheel(tmp_path, "1.21.0+ortpatch.1", mark))) == mark


def test_bad_requests_are_explained(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="not a release"):
        peers.stock("../1.21")
    with pytest.raises(InputError, match="no interpreter"):
        peers.stock("1.21.0", python=tmp_path / "absent")
    with pytest.raises(BuildError, match="has no wheel"):
        peers.find_wheel(tmp_path)
