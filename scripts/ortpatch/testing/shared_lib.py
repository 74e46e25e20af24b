"""Links a C program to the packed library through its CMake config, and runs a model with it."""

import tarfile
import tempfile
import zipfile
from pathlib import Path

from ortpatch.build import process, toolchain
from ortpatch.build.cmake_project import compile_tools
from ortpatch.build.engines import emulator
from ortpatch.build.options import Options
from ortpatch.build.results import Result
from ortpatch.errors import BuildError
from ortpatch.files import project_root
from ortpatch.progress import say
from ortpatch.testing import suites


def _link(archive: Path, compilers: toolchain.Toolchain, folder: Path, cache_dir: Path) -> Path:
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(folder / "library")
    (prefix,) = (folder / "library").iterdir()
    tools = compile_tools(cache_dir)
    cmake = tools / "cmake/data/bin/cmake"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_MAKE_PROGRAM={tools / 'bin/ninja'}"]
    settings += compilers.cmake_arguments()
    process.output([cmake, "-S", project_root() / "ort_tests/c", "-B", folder / "objects", "-G", "Ninja", *settings])
    process.output([cmake, "--build", folder / "objects"])
    return folder / "objects/sigmoid"


def run(options: Options, key: str) -> int:
    """A status as pytest's. This runs where the library was built."""
    result = Result(options.cache_dir / key)
    if not result.shared_lib:
        raise BuildError(f"{result.folder} has no packed library to test")
    compilers = toolchain.find(result.architecture, options.cache_dir)
    runner = emulator.launcher(options, result, compilers)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder, zipfile.ZipFile(result.wheel) as wheel:
        model = wheel.extract("onnxruntime/datasets/sigmoid.onnx", folder)
        try:
            program = _link(result.shared_lib, compilers, Path(folder), options.cache_dir)
            found = process.output([*runner, program, model]).strip()
        except BuildError as error:
            say(f"the C program failed with {result.shared_lib.name}: {error}")
            return suites.FAILED
    if found != result.manifest["build_info"]:
        say(f"{result.shared_lib.name} calls itself '{found}', not '{result.manifest['build_info']}'")
        return suites.FAILED
    return suites.PASSED
