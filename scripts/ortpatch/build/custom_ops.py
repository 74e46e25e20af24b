"""The patches' QuickGelu kernels as a custom-operator library for stock wheels. It needs no compile of ORT."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortpatch.build import cache, checks, pipeline, toolchain, tree
from ortpatch.build.cmake_project import CMakeProject
from ortpatch.build.engines.choice import Place
from ortpatch.build.options import Options, host_architecture
from ortpatch.errors import InputError
from ortpatch.files import replacing

LIBRARY = "libortpatch_ops.so"
TEST_VARIABLE = "ORTPATCH_TEST_CUSTOM_OPS"
_KERNELS = [f"onnxruntime/core/mlas/lib/quickgelu_kernel_{name}.cpp" for name in ("portable", "sve")]


def file_name(architecture: str) -> str:
    """This machine's has the plain name, so that the same command works on every machine."""
    return LIBRARY if architecture == host_architecture() else LIBRARY.replace(".so", f"-{architecture}.so")


def has_kernels(options: Options) -> bool:
    return {file.path for patch in tree.selection(options)[0] for file in patch.files}.issuperset(_KERNELS)


def require_kernels(options: Options) -> None:
    if not has_kernels(options):
        raise InputError("--custom-ops needs the patches that add the QuickGelu kernels, which this selection lacks")


def withdraw(architectures: Sequence[str], output_dir: Path) -> None:
    for architecture in architectures:
        (output_dir / file_name(architecture)).unlink(missing_ok=True)


def compile_libraries(options: Options) -> list[str]:
    """A library for each architecture, relative to the cache."""
    libraries = []
    with pipeline.workspace(options) as patched:
        for architecture in options.architectures:
            compilers = toolchain.find(architecture, options.cache_dir)
            key = cache.digest(patched.id, compilers.identity, cache.sha256(Path(__file__)))
            library = Path("custom-ops", f"{architecture}-{key}", LIBRARY)
            if not (options.cache_dir / library).is_file():
                patched.check_out()
                project = CMakeProject("custom-ops", patched.folder / "recipe/custom_ops", compilers, options)
                project.configure(f"-DORT_SOURCE_DIR={patched.folder / 'ort'}")
                project.ninja("ortpatch_ops")
                checks.check_binary(LIBRARY, (project.folder / LIBRARY).read_bytes(), architecture)
                with replacing(options.cache_dir / library) as copy:
                    shutil.copy(project.folder / LIBRARY, copy)
            libraries.append(str(library))
    return libraries


def build(options: Options, architectures: Sequence[str], place: Place) -> dict[str, Path]:
    """The library in the cache for each of these architectures."""
    options = replace(options, architectures=tuple(architectures), pythons=())
    place.call(pipeline.fetch, options, network=True)
    built = place.call(compile_libraries, options, network=False)
    return {architecture: options.cache_dir / name for architecture, name in zip(architectures, built, strict=True)}


def publish(libraries: dict[str, Path], output_dir: Path) -> list[Path]:
    for architecture, library in libraries.items():
        with replacing(output_dir / file_name(architecture)) as copy:
            shutil.copy(library, copy)
    return [output_dir / file_name(architecture) for architecture in libraries]
