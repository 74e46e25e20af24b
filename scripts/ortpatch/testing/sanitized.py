"""An interpreter that has our wheel, with the CPU kernels and the passes compiled under AddressSanitizer."""

import shlex
import shutil
from pathlib import Path

from ortpatch.build import cache, pipeline, process, toolchain
from ortpatch.build.engines.choice import Place
from ortpatch.build.objects import Objects
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import Result
from ortpatch.files import write_atomically
from ortpatch.runtime import peers

_TARGET = "ortpatch_asan"
# The leak checker needs ptrace, which containers forbid. Instrumented code marks the free slots of Abseil's tables, and
# the other objects fill them without lifting the mark.
ASAN_OPTIONS = "detect_leaks=0:allow_user_poisoning=0"
# A model may ask for more memory than there is, which is no fault of a kernel.
_SETTINGS = f"{ASAN_OPTIONS}:allocator_may_return_null=1:max_allocation_size_mb=2048:abort_on_error=1"
# Python is not instrumented, so the sanitizer must be loaded before it, and with it the C++ library that it hooks.
_PRELOADED = ("libasan.so", "libstdc++.so.6")


def _folder(options: Options) -> Path:
    return options.cache_dir / "testing/asan"


def compile_binding(options: Options) -> None:
    """Leaves it in the cache with the libraries to preload, where the host finds them also after a container's run."""
    compilers = toolchain.find(host_architecture(), options.cache_dir)
    with pipeline.workspace(options) as patched, cache.filling(_folder(options)) as folder:
        patched.check_out()
        objects = Objects(patched, compilers, options)
        objects.compile(options.pythons[0], [_TARGET], ["-DORTPATCH_SANITIZED_BINDING=ON"])
        shutil.copyfile(objects.project.folder / f"{_TARGET}.so", folder / f"{_TARGET}.so")
        for name in _PRELOADED:
            shutil.copyfile(process.output([compilers.cxx, f"-print-file-name={name}"]).strip(), folder / name)


def interpreter(result: Result, options: Options, place: Place) -> Path:
    place.call(compile_binding, options, network=False)
    folder = _folder(options)
    # An environment belongs to a wheel's path, so this copy gets one that no other command uses.
    wheel = Path(shutil.copy(result.wheel, folder))
    python = peers.ours(wheel, python=options.pythons[0].executable, cache_dir=options.cache_dir)
    (binding,) = python.parents[1].glob("lib/*/site-packages/onnxruntime/capi/onnxruntime_pybind11_state*.so")
    shutil.move(folder / f"{_TARGET}.so", binding)
    # LD_PRELOAD cannot hold a path with spaces; LD_LIBRARY_PATH can.
    variables = {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": ":".join(_PRELOADED), "ASAN_OPTIONS": _SETTINGS}
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), str(python)]
    launcher = folder / "python"
    write_atomically(launcher, f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    launcher.chmod(0o755)
    return launcher
