"""Fetch, compile and import, each in the chosen place."""

import tempfile
from pathlib import Path

from ortpatch.build import checks, interpreters, pipeline, process, toolchain
from ortpatch.build.engines import cpus, emulator
from ortpatch.build.engines.choice import Place, relative
from ortpatch.build.options import Options
from ortpatch.build.results import Result
from ortpatch.errors import OrtpatchError
from ortpatch.progress import say


def compile_wheels(options: Options) -> list[str]:
    return [relative(result, options) for result in pipeline.build(options)]


def _interpreter(options: Options, result: Result, compilers: toolchain.Toolchain, scratch: Path) -> process.Command:
    """A CPython for the wheel, on the oldest processor and glibc that the wheel is meant for."""
    version, architecture = result.python_version, result.architecture
    if not compilers.cross or emulator.fits_pinned_glibc(result, compilers):
        prefix = interpreters.pinned(version, architecture, options.cache_dir)
        return [*emulator.launcher(options, result, compilers, prefix / "lib"), prefix / f"bin/python{version}"]
    debian = emulator.Emulator.fetch(options, result)
    debian.make_environment(scratch)
    return [debian.interpreter(scratch, cpus.of(architecture)[0])]


def import_wheel(options: Options, key: str) -> None:
    result = Result(options.cache_dir / key)
    compilers = toolchain.find(result.architecture, options.cache_dir)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        try:
            python = _interpreter(options, result, compilers, Path(scratch))
        except OrtpatchError as error:
            if not compilers.cross:
                raise
            say(f"note: {result.wheel.name} was not imported: {error}")
            return
        checks.check_import(result, options.cache_dir, python)


import_natively = import_under_qemu = import_wheel  # Released names. The wheel decides whether it takes qemu.


def build(options: Options, place: Place) -> list[Result]:
    place.call(pipeline.fetch, options, network=True)
    built = [Result(options.cache_dir / key) for key in place.call(compile_wheels, options, network=False)]
    for result in built:
        if not checks.was_imported(result):
            place.call(import_wheel, options, relative(result, options), network=True)
    return built
