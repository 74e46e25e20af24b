"""Running CMake and ninja on an object folder in the cache."""

import os
import re
import sys
from pathlib import Path

from ortpatch.build import cache, pins, process, toolchain, tools
from ortpatch.build.options import Options
from ortpatch.build.toolchain import Toolchain
from ortpatch.errors import InputError

# These would change the binaries without being part of any key.
_IGNORED = re.compile(
    r"(CMAKE_|PYTHON|GIT_).*|(C|CXX|CPP|LD|ASM|MAKE)FLAGS|C(PATH|_INCLUDE_PATH|PLUS_INCLUDE_PATH)"
    r"|ASM|LD_RUN_PATH|DESTDIR|CLICOLOR_FORCE"
)


def check_cache_path(cache_dir: Path) -> None:
    """CMake's lists and globs, ninja and the linker's options give these characters a meaning of their own."""
    if special := re.search(r"""[][;,:#$*?|"\\\n]""", str(cache_dir)):
        raise InputError(f"CMake cannot build in {cache_dir}, as its path has {special[0]!r}; use --cache-dir")


def compile_tools(cache_dir: Path) -> Path:
    return tools.packages(cache_dir, "compile", pins.load().tools["compile"])


class CMakeProject:
    """One project's objects for one toolchain. Use it while the build lock is held."""

    def __init__(self, name: str, source: Path, compilers: Toolchain, options: Options) -> None:
        self.name, self.source, self.toolchain, self.options = name, source, compilers, options
        self._tools = compile_tools(options.cache_dir)
        # CMake records absolute paths, so a container that sees the cache elsewhere gets a folder of its own.
        key = cache.digest(compilers.identity, compilers.cc, compilers.cxx, self._tools)
        self.folder = options.cache_dir / "objects" / f"{name}-{compilers.architecture}-{key}"
        self.log = options.cache_dir / "logs" / f"{self.folder.name}.log"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log.unlink(missing_ok=True)

    def _run(self, verb: str, command: process.Command) -> None:
        environment = {name: value for name, value in os.environ.items() if not _IGNORED.fullmatch(name)}
        environment |= {
            # Some dependencies ask git for their version, and would find a repository around the cache.
            "GIT_CEILING_DIRECTORIES": str(self.options.cache_dir),
            "LC_ALL": "C",
            "NINJA_STATUS": "[%f/%t] ",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            "SOURCE_DATE_EPOCH": "0",
        }
        process.logged(command, self.log, f"{verb} {self.name} for {self.toolchain.architecture}", environment)

    def python(self) -> Path:
        """An interpreter for code generators, at a path that stays the same whichever Python runs the build."""
        link = self.folder / "python"
        link.unlink(missing_ok=True)
        link.symlink_to(Path(sys.executable).resolve())
        return link

    def cmake(self, verb: str, *arguments: str | Path) -> None:
        self._run(verb, [self._tools / "cmake/data/bin/cmake", *arguments])

    def configure(self, *arguments: str) -> None:
        common = [
            *("-S", str(self.source), "-B", str(self.folder), "-G", "Ninja"),
            *("--compile-no-warning-as-error", "--no-warn-unused-cli", "-Wno-dev", "-Wno-deprecated"),
            f"-DCMAKE_MAKE_PROGRAM={self._tools / 'bin/ninja'}",
            f"-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={self.options.cache_dir / 'tree/recipe/paths.cmake'}",
            *self.toolchain.cmake_arguments(),
        ]
        try:
            self.cmake("configuring", *common, *arguments)
        except BaseException:
            # It may hold the results of checks that failed for a passing reason. The objects stay valid.
            (self.folder / "CMakeCache.txt").unlink(missing_ok=True)
            raise

    def ninja(self, *targets: str) -> None:
        jobs = self.options.jobs or toolchain.default_jobs()
        self._run("compiling", [self._tools / "bin/ninja", "-C", self.folder, f"-j{jobs}", *targets])
