"""The compilers for an architecture, and how many of them this machine can run at once."""

import math
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import cache, conda, process
from ortpatch.build.options import host_architecture
from ortpatch.build.pins import Pin
from ortpatch.errors import BuildError
from ortpatch.files import default_cache_dir

PINNED_GLIBC_MINOR = 28
_MEMORY_PER_JOB = 3 << 30
# Old systems lack this libstdc++, so each binary holds its own: hidden, as other libraries in the process bring theirs.
_OWN_LIBSTDCXX = "-static-libstdc++ -Wl,--exclude-libs,libstdc++.a"
# This holds libgcc's arithmetic, such as float16 conversions, and not its unwinder. That stays the system's libgcc_s:
# an exception from a custom operator must be thrown and caught by the same one.
_OWN_LIBGCC = "-lgcc"


@dataclass(frozen=True)
class Toolchain:
    architecture: str
    cc: str
    cxx: str
    strip: str
    glibc_minor: int
    identity: dict[str, str]  # Equal identities make equal binaries; it holds no path.
    folder: Path | None = None  # of the pinned toolchain; None for an installed compiler

    @property
    def cross(self) -> bool:
        return self.architecture != host_architecture()

    @property
    def library_path(self) -> list[Path]:
        """Where the pinned toolchain has the target's shared libstdc++, libgcc_s and sanitizers."""
        if not self.folder:
            return []
        return sorted(self.folder.glob("lib/gcc/*/*")) if self.cross else [self.folder / "lib"]

    def loader(self, *libraries: Path) -> list[str]:
        """The words to put before a program so that it runs on the pinned glibc, not on this machine's."""
        if not self.folder:
            return []
        glibc = self.folder / self.identity["target"] / "sysroot/lib64"
        path = ":".join(map(str, [glibc, *self.library_path, *libraries]))
        return [str(glibc / f"ld-2.{self.glibc_minor}.so"), "--inhibit-cache", "--library-path", path]

    def cmake_arguments(self) -> list[str]:
        arguments = [f"-DCMAKE_C_COMPILER={self.cc}", f"-DCMAKE_CXX_COMPILER={self.cxx}"]
        if self.folder:
            arguments.append(f"-DORTPATCH_TOOLCHAIN={self.folder.resolve()}")
            # The linker lists the toolchain's files without quoting spaces, and ninja would then link every time.
            arguments.append("-DCMAKE_LINK_DEPENDS_USE_LINKER=OFF")
            arguments += [f"-DCMAKE_{kind}_LINKER_FLAGS={_OWN_LIBSTDCXX}" for kind in ("EXE", "SHARED", "MODULE")]
            arguments += [f"-DCMAKE_{language}_STANDARD_LIBRARIES={_OWN_LIBGCC}" for language in ("C", "CXX")]
        if self.cross:
            arguments += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={self.architecture}"]
        return arguments


def _forget_prefix(folder: Path) -> None:
    """conda's specs file gives every binary a search path into the toolchain. GCC's built-in specs do not."""
    for specs in folder.glob("lib/gcc/*/*/specs"):
        specs.unlink()


def _pinned(architecture: str, packages: list[Pin], cache_dir: Path) -> Toolchain:
    folder = conda.unpacked(f"gcc-{architecture}", packages, cache_dir, _forget_prefix)
    target = f"{architecture}-conda-linux-gnu"
    cc, cxx, strip = (str(folder / "bin" / f"{target}-{tool}") for tool in ("gcc", "g++", "strip"))
    identity = {"target": target, "host": host_architecture(), "glibc": f"2.{PINNED_GLIBC_MINOR}"}
    identity |= {pin.file: pin.sha256 for pin in packages}
    return Toolchain(architecture, cc, cxx, strip, PINNED_GLIBC_MINOR, identity, folder)


def _packages(architecture: str) -> list[Pin]:
    """Empty if the user names a compiler, or if none is pinned for this pair of architectures."""
    if sys.platform != "linux":
        raise BuildError("the wheels are for Linux; on this system, build with --engine docker or podman")
    if architecture == host_architecture() and (os.environ.get("CC") or os.environ.get("CXX")):
        return []
    if platform.libc_ver()[0] != "glibc":
        raise BuildError("the toolchain runs only on a Linux with glibc; build with --engine docker or podman")
    return conda.pinned("toolchains", host_architecture(), architecture)


def require(architecture: str) -> None:
    """Report a compiler that the user must install or mend, without downloading anything."""
    if not _packages(architecture):
        _installed(architecture)


def find(architecture: str, cache_dir: Path | None = None) -> Toolchain:
    """The pinned toolchain, fetched if the cache lacks it; for this machine's architecture, CC and CXX come first."""
    if packages := _packages(architecture):
        return _pinned(architecture, packages, cache_dir or default_cache_dir())
    return _installed(architecture)


def _installed(architecture: str) -> Toolchain:
    if architecture == host_architecture():
        names, package = [os.environ.get("CC") or "gcc", os.environ.get("CXX") or "g++", "strip"], "g++"
    else:
        names = [f"{architecture}-linux-gnu-{tool}" for tool in ("gcc", "g++", "strip")]
        package = f"g++-{architecture.replace('_', '-')}-linux-gnu"
    return _programs(architecture, names, package)


def clang() -> Toolchain:
    """The one that is installed, for this machine."""
    return _programs(host_architecture(), ["clang", "clang++", "strip"], "clang")


def _programs(architecture: str, names: list[str], package: str) -> Toolchain:
    advice = f"On Debian and Ubuntu: apt-get install {package}"
    if missing := [name for name in names if not shutil.which(name)]:
        raise BuildError(f"cannot compile for {architecture} without {', '.join(missing)}. {advice}")
    cc, cxx, strip = (str(shutil.which(name)) for name in names)

    def ask(*command: str) -> str:
        return process.output(command, {**os.environ, "LC_ALL": "C"}).strip()

    try:
        macros = ask(cxx, "-std=c++17", "-x", "c++", "-dM", "-E", "-include", "cstdlib", os.devnull)
    except BuildError as error:
        raise BuildError(f"the C++ compiler does not work: {error}\n{advice}") from None
    glibc = re.search(r"#define __GLIBC_MINOR__ (\d+)", macros)
    if not glibc:
        raise BuildError(f"{cxx} does not compile for glibc, as a manylinux wheel needs; use --engine docker or podman")
    identity = {
        "target": ask(cxx, "-dumpmachine"),
        "c": ask(cc, "--version").splitlines()[0],
        "c++": ask(cxx, "--version").splitlines()[0],
        "binutils": ask(strip, "--version").splitlines()[0],
        "glibc": f"2.{glibc[1]}",
        "host": host_architecture(),
    }
    for library in "libc.so.6", "libstdc++.so":
        if (path := Path(ask(cxx, f"-print-file-name={library}"))).is_file():
            identity[library] = cache.sha256(path)
    return Toolchain(architecture, cc, cxx, strip, int(glibc[1]), identity)


def _numbers(path: Path, pattern: str) -> list[int]:
    """The pattern's groups in a file of the kernel's; none if there is no such file or limit."""
    try:
        match = re.search(pattern, path.read_text(), re.MULTILINE)
    except OSError:
        return []
    return [int(group) for group in match.groups()] if match else []


def default_jobs(root: Path = Path("/")) -> int:
    """A job for each core, as far as free memory and a container's limits allow."""
    limits = [len(os.sched_getaffinity(0))]
    limits += [(free << 10) // _MEMORY_PER_JOB for free in _numbers(root / "proc/meminfo", r"^MemAvailable: +(\d+)")]
    cgroup = root / "sys/fs/cgroup"
    for file in "memory.max", "memory/memory.limit_in_bytes":
        limits += [size // _MEMORY_PER_JOB for size in _numbers(cgroup / file, r"^(\d+)")]
    if quota := _numbers(cgroup / "cpu.max", r"^(\d+) (\d+)"):
        limits.append(math.ceil(quota[0] / quota[1]))
    return max(1, min(limits))
