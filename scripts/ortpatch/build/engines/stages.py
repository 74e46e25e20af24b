"""Fetch, compile and import, each in the chosen place."""

import platform
import sys
import tempfile
from pathlib import Path

from ortpatch.build import checks, pipeline
from ortpatch.build.engines.choice import Host, Place
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import Result
from ortpatch.build.testing import cpus
from ortpatch.build.testing.emulator import Emulator
from ortpatch.errors import OrtpatchError
from ortpatch.progress import say

_IMAGE_PYTHON = "3.11"


def _result(options: Options, key: str) -> Result:
    return Result(options.cache_dir / "wheels" / key)


def compile_wheels(options: Options) -> list[str]:
    return [result.folder.name for result in pipeline.build(options)]


def import_natively(options: Options, key: str) -> None:
    checks.check_import(_result(options, key), options.cache_dir, [sys.executable])


def import_under_qemu(options: Options, key: str) -> None:
    result = _result(options, key)
    try:
        emulator = Emulator.fetch(options, result.architecture, result.python_version)
    except OrtpatchError as error:
        say(f"note: {result.wheel.name} was not imported: {error}")
        return
    with tempfile.TemporaryDirectory(prefix=".environment-", dir=options.cache_dir) as folder:
        emulator.make_environment(Path(folder))
        python = emulator.interpreter(Path(folder), cpus.of(result.architecture)[0])
        checks.check_import(result, options.cache_dir, [python])


def _host_can_load(result: Result) -> bool:
    """A container's wheel may be for a newer system than the host."""
    library, version = platform.libc_ver()
    needed = int(result.wheel.name.partition("manylinux_2_")[2].partition("_")[0])
    return library == "glibc" and int(version.split(".")[1]) >= needed


def _check_import(result: Result, options: Options, place: Place) -> None:
    native = result.architecture == host_architecture()
    if native and not isinstance(place, Host) and result.python_version == _IMAGE_PYTHON:
        place.call(import_natively, options, result.folder.name, network=True)
    elif native and _host_can_load(result):
        checks.check_import_on_host(result, options)
    else:
        place.call(import_under_qemu, options, result.folder.name, network=True)


def build(options: Options, place: Place) -> list[Result]:
    place.call(pipeline.fetch, options, network=True)
    built = [_result(options, key) for key in place.call(compile_wheels, options, network=False)]
    for result in built:
        if not checks.was_imported(result):
            _check_import(result, options, place)
    return built
