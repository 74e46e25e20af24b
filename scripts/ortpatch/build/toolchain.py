"""The compilers for an architecture, and how many of them this machine can run at once."""

import math
import os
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
_OWN_RUNTIME = ("-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a")


@dataclass(frozen=True)
class Toolchain:
    architecture: str
    cc: str
    cxx: str
    strip: str
    glibc_minor: int
    identity: dict[str, str]  # Equal identities make equal binaries; it holds no path.
    link_flags: tuple[str, ...] = ()
    sysroot: Path | None = None  # the pinned toolchain's glibc; None for a compiler of the user's

    @property
    def cross(self) -> bool:
        return self.architecture != host_architecture()

    def cmake_arguments(self) -> list[str]:
        arguments = [f"-DCMAKE_C_COMPILER={self.cc}", f"-DCMAKE_CXX_COMPILER={self.cxx}"]
        if self.sysroot:
            arguments.append(f"-DORTPATCH_TOOLCHAIN={self.sysroot.parents[1].resolve()}")
        for kind in ("EXE", "SHARED", "MODULE") if self.link_flags else ():
            arguments.append(f"-DCMAKE_{kind}_LINKER_FLAGS={' '.join(self.link_flags)}")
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
    return Toolchain(architecture, cc, cxx, strip, PINNED_GLIBC_MINOR, identity, _OWN_RUNTIME, folder / target / "sysroot")


def find(architecture: str, cache_dir: Path | None = None) -> Toolchain:
    """The pinned toolchain, fetched if the cache lacks it; for this machine's architecture, CC and CXX come first."""
    if sys.platform != "linux":
        raise BuildError("the wheels are for Linux; on this system, build with --engine docker or podman")
    chosen = architecture == host_architecture() and (os.environ.get("CC") or os.environ.get("CXX"))
    packages = conda.pinned("toolchains", host_architecture(), architecture)
    if chosen or not packages:
        return _installed(architecture)
    return _pinned(architecture, packages, cache_dir or default_cache_dir())


def _installed(architecture: str) -> Toolchain:
    if architecture == host_architecture():
        names, package = [os.environ.get("CC") or "gcc", os.environ.get("CXX") or "g++", "strip"], "g++"
    else:
        names = [f"{architecture}-linux-gnu-{tool}" for tool in ("gcc", "g++", "strip")]
        package = f"g++-{architecture.replace('_', '-')}-linux-gnu"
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
