"""A stand-in for ORT and its mirror, small enough to go through the real build in a second or two."""

import argparse
import difflib
import io
import json
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from ortpatch.build import (
    cache,
    checks,
    cmake_project,
    command,
    downloads,
    interpreters,
    pins,
    pipeline,
    toolchain,
    tree,
)
from ortpatch.build.options import ARCHITECTURES, Options, host_architecture
from ortpatch.errors import BuildError
from ortpatch.files import default_cache_dir

STANDIN = Path(__file__).with_name("standin")
REAL_PINS = json.loads(pins.PINS_FILE.read_bytes())
REAL_RECIPE = tree.RECIPE
HEADER = (
    "From: Tests <tests@ortpatch.invalid>\nSubject: A change\n\nWhy.\n\n"
    "Upstream-Status: Pending\nTests: ort_tests/test_x.py\n{trailers}---\n"
)


def tar(files, mode="w:gz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def deb(files):
    members = {"debian-binary": b"2.0\n", "control.tar": b"odd", "data.tar.xz": tar(files, "w:xz")}
    parts = (f"{name:48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2) for name, data in members.items())
    return b"!<arch>\n" + b"".join(parts)


class Project:
    """A checkout with its patches, a mirror and a cache."""

    def __init__(self, root, monkeypatch):
        self.root, self.mirror, self.patches = root, root / "mirror", root / "checkout" / "patches"
        self.cache = root / "the cache"
        self.source = shutil.copytree(STANDIN / "ort", root / "ort", ignore=shutil.ignore_patterns("__pycache__"))
        self.patches.mkdir(parents=True)
        (self.patches / "series").touch()
        recipe = shutil.copytree(STANDIN / "recipe", root / "recipe")
        for name in "unity.cmake", "paths.cmake":
            shutil.copy(REAL_RECIPE / name, recipe)
        self._write_pins(root / "pins.json")
        monkeypatch.setattr(pins, "PINS_FILE", root / "pins.json")
        monkeypatch.setattr(tree, "RECIPE", recipe)
        monkeypatch.setattr(command, "project_root", lambda: self.patches.parent)
        monkeypatch.setattr(downloads, "_PAUSES", (0, 0.001, 0.002))
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", self.mirror.as_uri())
        # What a test has not put in the cache or in these folders is missing: nothing comes from the network.
        monkeypatch.setenv("ORTPATCH_SNAPSHOT", (root / "snapshot").as_uri())
        monkeypatch.setenv("ORTPATCH_CONDA_CHANNEL", (root / "channel").as_uri())
        monkeypatch.chdir(self.patches.parent)

    def _serve(self, name, content):
        path = self.mirror / "pool/main/x" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return {"pool": f"x/{name}", "sha256": cache.sha256(path)}

    def _write_pins(self, path):
        files = {f"top/{file.relative_to(self.source)}": file for file in self.source.rglob("*") if file.is_file()}
        source = self._serve("ort_1+dfsg.tar.gz", tar({name: file.read_bytes() for name, file in files.items()}))
        numbers = self._serve("numbers.tar.gz", tar({"top/numbers.h": b"#define BASE 1\n"}))
        fallback = self._serve("numbers.deb", deb({"./numbers.h": b"#define BASE 1\n", "./usr/share/doc": b""}))
        numbers |= {"ort_patch": "cmake/patches/numbers.patch", "fallback": [{**fallback, "keep": "numbers"}]}
        self.official = self.mirror / "onnxruntime-1.21.0-py3-none-any.whl"
        with zipfile.ZipFile(self.official, "w") as wheel:
            for name in "__init__.py", "datasets/__init__.py", "datasets/sigmoid.onnx":
                wheel.writestr(f"onnxruntime/{name}", "official")
            wheel.writestr("onnxruntime/capi/onnxruntime_pybind11_state.cpython-311-x86_64-linux-gnu.so", "")
            metadata = "Metadata-Version: 2.1\nName: onnxruntime\nVersion: 1.21.0\n\nText.\n"
            info = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "entry_points.txt": "", "top_level.txt": ""}
            for name, text in info.items():
                wheel.writestr(f"onnxruntime-1.21.0.dist-info/{name}", text)
        official = {"pypi": "onnxruntime==1.21.0", "file": self.official.name, "sha256": cache.sha256(self.official)}
        self.newer = self.mirror / "onnxruntime-1.32.0-py3-none-any.whl"
        with zipfile.ZipFile(self.newer, "w") as wheel:
            for name in "__init__.py", "quantization/added.py":
                wheel.writestr(f"onnxruntime/{name}", "newer")
        newer = {"pypi": "onnxruntime==1.32.0", "file": self.newer.name, "sha256": cache.sha256(self.newer)}
        changed = {"series": 7, "source": source, "dependencies": {"numbers": numbers}}
        changed |= {"official_wheel": official, "newer_wheel": newer}
        path.write_text(json.dumps(REAL_PINS | changed))

    def use_cache(self, name, real_tools):
        """Start a cache that has the tools and the official wheel: installing them would take most of the time."""
        self.cache = self.root / name
        for folder in real_tools:
            self.borrow(folder)
        (self.cache / "downloads").mkdir(parents=True)
        for wheel in self.official, self.newer:
            shutil.copy(wheel, self.cache / "downloads")

    def borrow(self, folder):
        """Put a folder of the user's cache in this one."""
        link = self.cache / folder.parent.name / folder.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)

    def patch(self, name, file, before, after, requires=None):
        """Write a patch from one text of a file to another, where None is no file, and list it in the series."""
        names = [f"a/{file}" if before else "/dev/null", f"b/{file}" if after else "/dev/null"]
        mode = "" if before and after else f"{'new' if after else 'deleted'} file mode 100644\n"
        hunks = difflib.unified_diff((before or "").splitlines(True), (after or "").splitlines(True), *names)
        header = HEADER.format(trailers=f"Requires: {requires}\n" if requires else "")
        path = self.patches / name
        if not path.exists():
            with (self.patches / "series").open("a") as series:
                print(name, file=series)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{header}diff --git a/{file} b/{file}\n{mode}{''.join(hunks)}")

    def edit(self, name, file, old, new):
        text = (self.source / file).read_text()
        self.patch(name, file, text, text.replace(old, new))

    def options(self, **changes):
        pythons = interpreters.prepare([sys.executable])
        plain = {"architectures": (host_architecture(),), "pythons": pythons, "mirror": self.mirror.as_uri()}
        return Options(cache_dir=self.cache, patches_dir=self.patches, **plain | changes)

    def build(self, **changes):
        options = self.options(**changes)
        pipeline.fetch(options)
        return pipeline.build(options)

    def check_out(self, **changes):
        with pipeline.workspace(self.options(**changes)) as patched:
            patched.check_out()
        return patched

    def command(self, *words):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        common = ["--engine=host", f"--cache-dir={self.cache}", f"--mirror={self.mirror}"]
        return command.run(parser.parse_args([*common, *map(str, words)]))

    def compiled(self):
        """The files that the last build compiled."""
        (log,) = self.cache.glob(f"logs/onnxruntime-{host_architecture()}-*.log")
        return {Path(line).stem for line in log.read_text().splitlines() if "] Building " in line}

    def answer(self, wheel):
        folder = self.root / "unpacked"
        cache.remove(folder)
        shutil.unpack_archive(wheel, folder, "zip")
        code = "import onnxruntime; print(onnxruntime.answer)"
        return int(subprocess.check_output([sys.executable, "-S", "-c", code], cwd=folder))


@pytest.fixture(scope="session")
def real_tools():
    """From the user's cache, where a build has usually put them already."""
    shared, version = default_cache_dir().resolve(), ".".join(platform.python_version_tuple()[:2])
    host = host_architecture()
    folders = [
        cmake_project.compile_tools(shared),
        checks.audit_tools(shared),
        checks.import_tools(shared, version, host),
    ]
    return [*folders, interpreters.pinned(version, host, shared), *filter(None, [toolchain.find(host, shared).folder])]


@pytest.fixture(scope="session")
def cross_compilers():
    (foreign,) = set(ARCHITECTURES) - {host_architecture()}
    try:
        toolchain.require(foreign)
    except BuildError:
        pytest.skip(f"no cross compiler for {foreign} is pinned or installed")
    return toolchain.find(foreign, default_cache_dir().resolve())


@pytest.fixture
def project(real_tools, tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    project.use_cache("the cache", real_tools)
    return project
