"""Compiles and links the patched tree with settings that upstream's CI has and our wheel does not."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.build import pipeline, toolchain
from ortpatch.build.engines.choice import Place
from ortpatch.build.objects import Objects
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.process import StepFailed
from ortpatch.errors import InputError
from ortpatch.files import write_json
from ortpatch.progress import say

_CLANG = "clang"
_COMMON = (
    "ORTPATCH_UNOPTIMIZED=ON",
    "CMAKE_CXX_FLAGS_RELEASE=-O0",  # Without NDEBUG, so that assertions are compiled too.
    "CMAKE_EXPORT_COMPILE_COMMANDS=OFF",  # `series pr` would take its flags from there.
    "onnxruntime_ENABLE_PYTHON=OFF",
    "onnxruntime_USE_AZURE=OFF",
)
BUILDS = {
    "minimal": ("onnxruntime_MINIMAL_BUILD=ON", "onnxruntime_DISABLE_EXCEPTIONS=ON"),
    "extended-minimal": ("onnxruntime_MINIMAL_BUILD=ON", "onnxruntime_EXTENDED_MINIMAL_BUILD=ON"),
    "no-contrib": ("onnxruntime_DISABLE_CONTRIB_OPS=ON",),
    # ORT takes any compiler from version 13 on to know AVX-NE-CONVERT, which clang's assembler does only from 16 on.
    _CLANG: ("CMAKE_ASM_FLAGS=-fno-integrated-as",),
}


def build(options: Options, name: str) -> str:
    """What the compiler or the linker says if it fails, or else nothing."""
    compilers = toolchain.clang() if name == _CLANG else toolchain.find(host_architecture(), options.cache_dir)
    with pipeline.workspace(options) as tree:
        tree.check_out()
        objects = Objects(tree, compilers, options, name)
        try:
            objects.compile(options.pythons[0], ["onnxruntime"], [f"-D{pair}" for pair in (*_COMMON, *BUILDS[name])])
        except StepFailed as failure:
            return str(failure)
    return ""


def execute(options: Options, place: Place, reports: Path, arguments: Sequence[str]) -> int:
    if unknown := [name for name in arguments if name not in BUILDS]:
        raise InputError(f"there is no build called {unknown[0]}; choose from {', '.join(BUILDS)}")
    place.call(pipeline.fetch, options, network=True)
    errors = {}
    for name in arguments or BUILDS:
        errors[name] = place.call(build, options, name, network=False)
        if errors[name]:
            say(errors[name])
        print(f"{name}: {'FAILED' if errors[name] else 'compiles and links'}", flush=True)
    write_json(reports / "other-builds.json", {"format": 1, "errors": errors})
    return 1 if any(errors.values()) else 0
