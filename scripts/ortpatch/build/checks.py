"""What a wheel must pass before it is handed out."""

import json
import re
import struct
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ortpatch.build import pins, process, tools
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import Result
from ortpatch.build.toolchain import PINNED_GLIBC_MINOR, Toolchain
from ortpatch.errors import BuildError
from ortpatch.progress import say

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_PT_GNU_STACK, _PF_X = 0x6474E551, 1

_IMPORT = """
import os, sys
sys.path[:0] = sys.argv[1:]
import numpy, onnxruntime, onnxruntime.datasets
session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"))
(y,) = session.run(None, {"x": numpy.zeros((3, 4, 5), numpy.float32)})
if abs(y - 0.5).max() > 1e-6:
    sys.exit("Sigmoid(0) is not 0.5")
print(onnxruntime.get_build_info())
print(os.confstr("CS_GNU_LIBC_VERSION"))
"""


def check_binary(name: str, content: bytes, architecture: str) -> None:
    machine, table, entry_size, count = struct.unpack_from("<18xH12xQ14xHH", content)
    if machine != _ELF_MACHINES[architecture]:
        raise BuildError(f"{name} is not compiled for {architecture}")
    segments = dict(struct.unpack_from("<II", content, table + i * entry_size) for i in range(count))
    # Without the segment, the loader assumes the worst.
    if segments.get(_PT_GNU_STACK, _PF_X) & _PF_X:
        raise BuildError(f"{name} asks for an executable stack, which newer glibc refuses to load")


def check_complete(names: Iterable[str], official_wheel: Path) -> None:
    def untagged(names: Iterable[str]) -> set[str]:
        return {re.sub(r"\.cpython-[^.]+", "", name) for name in names if re.match(r"onnxruntime/.*[^/]$", name)}

    with zipfile.ZipFile(official_wheel) as wheel:
        if missing := untagged(wheel.namelist()) - untagged(names):
            raise BuildError(f"the wheel lacks files of the official one: {', '.join(sorted(missing))}")


def audit_tools(cache_dir: Path) -> Path:
    return tools.packages(cache_dir, "audit", pins.load().tools["audit"])


def platform_tag(wheel: Path, compilers: Toolchain, cache_dir: Path, bundled: bool = False) -> str:
    """The oldest manylinux whose policy the wheel meets, by auditwheel. It may have `bundled` libraries of Debian's."""
    environment = {**process.plain_python_environment(), "PYTHONPATH": str(audit_tools(cache_dir))}
    command = [sys.executable, "-S", "-m", "auditwheel", "show", "--json", str(wheel)]
    report = json.loads(process.output(command, environment, wheel.parent))
    tag = str(report["overall_tag"])
    policy = re.fullmatch(rf"manylinux_2_(\d+)_{compilers.architecture}", tag)
    if not policy:
        needs = ", ".join(report["external_libs"]) or "symbols or instructions that no policy allows"
        raise BuildError(f"auditwheel finds that the wheel meets no manylinux policy: it needs {needs}")
    if int(policy[1]) > PINNED_GLIBC_MINOR:
        if compilers.folder and not bundled:
            raise BuildError(f"the wheel is {tag}: it uses symbols that manylinux_2_{PINNED_GLIBC_MINOR} lacks")
        cause = "a library that came compiled" if bundled else "the installed compiler"
        say(f"note: with {cause} the wheel is {tag}, so it needs a newer system than the official wheel does")
    return tag


def import_tools(cache_dir: Path, version: str, architecture: str) -> Path:
    """No one NumPy has wheels for all of our Pythons."""
    pinned = pins.load().tools
    return tools.packages(cache_dir, "import", pinned.get(f"import-{version}", pinned["import"]), version, architecture)


def was_imported(result: Result) -> bool:
    return (result.folder / "imported").exists()


def check_import(
    result: Result, cache_dir: Path, python: process.Command, env: Mapping[str, str] | None = None
) -> None:
    """Import the wheel and run a model. `python` is the command of an interpreter that fits it."""
    if was_imported(result):
        return
    numpy = import_tools(cache_dir, result.python_version, result.architecture)
    with tempfile.TemporaryDirectory(prefix="import-", dir=cache_dir) as folder, zipfile.ZipFile(result.wheel) as wheel:
        wheel.extractall(folder)
        command = [*python, "-S", "-s", "-c", _IMPORT, folder, numpy]
        try:
            answer = process.output(command, env or process.plain_python_environment(), Path(folder))
        except BuildError as error:
            raise BuildError(f"{result.wheel.name} does not import and run: {error}") from None
    found, _, libc = answer.strip().rpartition("\n")
    if found != result.manifest["build_info"]:
        raise BuildError(f"{result.wheel.name} calls itself '{found}', not '{result.manifest['build_info']}'")
    say(f"{result.wheel.name} imports and runs a model on {libc}")
    (result.folder / "imported").touch()


def check_import_on_host(result: Result, options: Options) -> None:
    """With the caller's own interpreter and glibc, where the build takes the pinned ones."""
    if result.architecture == host_architecture() and sys.platform == "linux":
        python = next(python for python in options.pythons if python.version == result.python_version)
        check_import(result, options.cache_dir, [python.executable])
    elif not was_imported(result):
        say(f"note: {result.wheel.name} was not imported, as it is for another machine; `test` runs it")
