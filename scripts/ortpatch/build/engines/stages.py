"""Fetch, compile and import, each in the chosen place."""

import platform
import sys
import tempfile
from pathlib import Path

from ortpatch.build import checks, pipeline
from ortpatch.build.engines.choice import Host, Place, relative
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import Result
from ortpatch.build.testing import cpus
from ortpatch.build.testing.emulator import Emulator, needed_glibc_minor
from ortpatch.errors import OrtpatchError
from ortpatch.progress import say

_IMAGE_PYTHON = "3.11"


def compile_wheels(options: Options) -> list[str]:
    return [relative(result, options) for result in pipeline.build(options)]


def import_natively(options: Options, key: str) -> None:
    checks.check_import(Result(options.cache_dir / key), options.cache_dir, [sys.executable])


def import_under_qemu(options: Options, key: str) -> None:
    result = Result(options.cache_dir / key)
    try:
        emulator = Emulator.fetch(options, result)
    except OrtpatchError as error:
        say(f"note: {result.wheel.name} was not imported: {error}")
        return
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        emulator.make_environment(Path(folder))
        python = emulator.interpreter(Path(folder), cpus.of(result.architecture)[0])
        checks.check_import(result, options.cache_dir, [python])


def _host_can_load(result: Result) -> bool:
    """A container's wheel may be for a newer system than the host."""
    library, version = platform.libc_ver()
    return library == "glibc" and int(version.split(".")[1]) >= needed_glibc_minor(result.wheel)


def _check_import(result: Result, options: Options, place: Place) -> None:
    native = result.architecture == host_architecture()
    if native and not isinstance(place, Host) and result.python_version == _IMAGE_PYTHON:
        place.call(import_natively, options, relative(result, options), network=True)
    elif native and _host_can_load(result):
        checks.check_import_on_host(result, options)
    else:
        place.call(import_under_qemu, options, relative(result, options), network=True)


def build(options: Options, place: Place) -> list[Result]:
    place.call(pipeline.fetch, options, network=True)
    built = [Result(options.cache_dir / key) for key in place.call(compile_wheels, options, network=False)]
    for result in built:
        if not checks.was_imported(result):
            _check_import(result, options, place)
    return built
