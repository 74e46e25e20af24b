"""Whole builds of the stand-in."""

import base64
import csv
import dataclasses
import hashlib
import json
import shutil
import struct
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ortpatch.build import cache, checks, interpreters
from ortpatch.build.options import host_architecture
from ortpatch.errors import BuildError

ANSWER = "core/answer.cc"
TAG = f"cp{sys.version_info[0]}{sys.version_info[1]}"


def read(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_command_leaves_a_wheel_and_a_failure_takes_it_away(project, capsys):
    project.patch("deps/numbers/more.patch", "numbers.h", "#define BASE 10\n", "#define BASE 20\n")
    project.edit("a/offset.patch", ANSWER, "return 0", "return 3")
    assert project.command("--shared-lib") == 0
    dist = project.patches.parent / "dist"
    (wheel,), (manifest_file,), (library,) = (list(dist.glob(pattern)) for pattern in ("*.whl", "*.json", "*.tar.gz"))
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [str(wheel), str(manifest_file), str(library)]
    assert "imports and runs a model on glibc" in printed.err
    assert wheel.name.startswith(f"onnxruntime-1.21.0+ortpatch.7-{TAG}-{TAG}-manylinux_2_")
    assert project.answer(wheel) == 23

    files, info = read(wheel), "onnxruntime-1.21.0+ortpatch.7.dist-info"
    assert b"Version: 1.21.0+ortpatch.7\nRequires-Dist: numpy >= 1.21.6\n" in files[f"{info}/METADATA"]
    assert b"__version__ = '1.21.0'" in files["onnxruntime/capi/build_and_package_info.py"]
    assert b"\nAuthor: The ortpatch maintainers\n" in files[f"{info}/METADATA"]
    notices = files["onnxruntime/ThirdPartyNotices.txt"]
    assert notices.startswith((project.source / "ThirdPartyNotices.txt").read_bytes() + b"\n_____\n\nNotices added")
    assert files["onnxruntime/quantization/added.py"] == b"newer"
    assert files["onnxruntime/datasets/sigmoid.onnx"] == b"official"
    record = {name: checksum for name, checksum, _ in csv.reader(files.pop(f"{info}/RECORD").decode().splitlines())}
    for name, content in files.items():
        assert base64.urlsafe_b64decode(record[name][7:] + "=") == hashlib.sha256(content).digest()

    manifest = json.loads(manifest_file.read_text())
    assert manifest["sha256"] == cache.sha256(wheel)
    assert [patch["name"] for patch in manifest["patches"]] == ["deps/numbers/more.patch", "a/offset.patch"]
    assert manifest["build_info"].startswith("ORT Build Info: ortpatch=1.21.0+ortpatch.7, series=")
    with tarfile.open(library) as archive:
        top = library.name.removesuffix(".tar.gz")
        assert archive.getmember(f"{top}/lib/libonnxruntime.so").linkname == "libonnxruntime.so.1.21.0"

    project.edit("a/offset.patch", ANSWER, "return 0", "return mistake")
    with pytest.raises(BuildError, match=r"(?s)answer\.cc:2:\d+: error: 'mistake'.*The whole log is .*\.log"):
        project.command("--shared-lib")
    assert not list(dist.iterdir())

    project.edit("a/offset.patch", ANSWER, "return 0", "return 4")
    (result,) = project.build()
    assert (project.answer(result.wheel), result.manifest["compiled_apart"]) == (24, [])


def test_only_what_changed_is_built_again(project, monkeypatch):
    project.patch("py/extra.patch", "python/extra.py", None, "x = 1\n")
    (first,) = project.build()
    assert {"unity_0_cxx.cxx", "binding.c"} <= project.compiled()

    project.patch("py/extra.patch", "python/extra.py", None, "x = 2\n")
    assert read(project.build()[0].wheel)["onnxruntime/extra.py"] == b"x = 2\n"
    assert project.compiled() == {"info.c"}

    (plain,) = project.build(without=("py",))
    assert "onnxruntime/extra.py" not in read(plain.wheel)
    assert "patches=none" in plain.manifest["build_info"]

    (python,) = project.options().pythons
    shutil.copytree(interpreters.headers(python, project.cache), project.cache / "other/include/python3.99")
    with monkeypatch.context() as patch:
        patch.setattr(interpreters, "pinned", lambda *_: project.cache / "other")
        (other,) = project.build(without=("py",), pythons=(dataclasses.replace(python, version="3.99"),))
    assert project.compiled() == {"binding.c"}
    assert "-cp399-cp399-" in other.wheel.name
    assert any(".cpython-399-" in name for name in read(other.wheel))

    # Another clone, with neither a mirror nor objects.
    project.patch("py/extra.patch", "python/extra.py", None, "x = 1\n")
    project.patches = shutil.copytree(project.patches, project.root / "clone")
    shutil.rmtree(project.mirror)
    shutil.rmtree(project.cache / "objects")
    assert project.build() == [first]
    assert not (project.cache / "objects").exists()


def test_builds_at_once_and_in_another_cache_give_the_same_bytes(project, real_tools):
    with ThreadPoolExecutor() as pool:
        (first,), (second,) = pool.map(lambda _: project.build(shared_lib=True), range(2))
    assert first == second
    project.use_cache("elsewhere", real_tools)
    (third,) = project.build(shared_lib=True)
    for file in third.wheel, third.manifest_file, third.shared_lib:
        assert file.read_bytes() == (first.folder / file.name).read_bytes()

    third.wheel.write_bytes(b"damaged")
    assert project.build(shared_lib=True)[0].wheel.read_bytes() == first.wheel.read_bytes()


def test_clashing_names_are_compiled_apart_and_remembered(project, capsys):
    project.edit("a/clash.patch", "core/other.cc", "const", "static int offset() { return 1; }\nconst")
    project.patch("a/new.patch", "core/new.cc", None, "static int offset() { return 2; }\n")
    (result,) = project.build()
    assert project.answer(result.wheel) == 10
    assert result.manifest["compiled_apart"] == ["core/answer.cc", "core/other.cc"]
    assert "compiling them apart" in capsys.readouterr().err

    project.patch("a/new.patch", "core/new.cc", None, "static int offset() { return 3; }\n")
    project.build()
    assert project.compiled() == {"new.cc", "info.c"}
    assert project.build(without=("a/clash",))[0].manifest["compiled_apart"] == []


def test_cross_build(project, cross_compilers):
    foreign = cross_compilers.architecture
    if cross_compilers.folder:
        project.borrow(cross_compilers.folder)
    (result,) = project.build(architectures=(foreign,))
    assert result.wheel.name.endswith(f"_{foreign}.whl")
    binding = read(result.wheel)[
        f"onnxruntime/capi/onnxruntime_pybind11_state.cpython-{TAG[2:]}-{foreign}-linux-gnu.so"
    ]
    assert struct.unpack_from("<H", binding, 18) == ({"x86_64": 62, "aarch64": 183}[foreign],)
    with pytest.raises(BuildError, match="not compiled for"):
        checks.check_binary("binding", binding, host_architecture())


def test_faulty_wheels_are_refused(project):
    link = "target_link_libraries(onnxruntime_pybind11_state core"
    faults = [
        ("cmake/CMakeLists.txt", link, f"{link} -Wl,-z,execstack", "executable stack"),
        ("cmake/CMakeLists.txt", link, f"{link} -Wl,--no-as-needed onnxruntime", "no manylinux policy.*libonnxruntime"),
        ("python/__init__.py", "return info", "raise ImportError('broken')", "(?s)does not import.*broken"),
        (
            "python/datasets/__init__.py",
            (project.source / "python/datasets/__init__.py").read_text(),
            "",
            "lacks files",
        ),
    ]
    for file, old, new, message in faults:
        project.edit("a/fault.patch", file, old, new)
        with pytest.raises(BuildError, match=message):
            project.command()
        assert not list(project.patches.parent.glob("dist/*"))
