"""Another processor's CPython under qemu-user. Both are unpacked in the cache: no root, no binfmt."""

import compileall
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import cache, downloads
from ortpatch.build.engines import cpus, debian
from ortpatch.build.engines.cpus import Cpu
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import Result
from ortpatch.build.toolchain import Toolchain
from ortpatch.errors import BuildError, InputError
from ortpatch.progress import say

# Debian 12's qemu 7.2 lacks the Neoverse cores, and newer onnxruntime wheels crash under it. Debian 13's is static,
# so it runs anywhere.
_QEMU_SUITE = "trixie"
_PYTHON_SUITES = {"3.11": "bookworm", "3.13": "trixie"}
_GLIBC_MINORS = {"bookworm": 36, "trixie": 41}
# These would choose code, or libraries, for the real processor.
_UNSET = ("-U", "OPENBLAS_CORETYPE", "-U", "LD_LIBRARY_PATH", "-U", "LD_PRELOAD")


def require_python(version: str) -> None:
    if version not in _PYTHON_SUITES:
        raise InputError(
            f"qemu runs Debian's CPython, which is {' or '.join(_PYTHON_SUITES)}, so it cannot run a wheel for "
            f"{version}; name one of those with --python"
        )


def needed_glibc_minor(wheel: Path) -> int:
    return min(map(int, re.findall(r"manylinux_2_(\d+)_", wheel.name)))


def precompile(folder: Path, version: str) -> None:
    """Python compiles a module some twenty times faster here than under qemu, and the bytecode is the same."""
    marker = folder / ".precompiled"
    if version == f"{sys.version_info[0]}.{sys.version_info[1]}" and not marker.exists():
        compileall.compile_dir(folder, quiet=2, rx=re.compile(r"/(tests|sympy|mpmath|transformers)/"))
        marker.touch()


def _unpacked(options: Options, packages: Sequence[str], suite: str, architecture: str, keep: tuple[str, ...]) -> Path:
    folder = options.cache_dir / "emulation" / f"{packages[0]}-{cache.digest(packages, suite, architecture, keep)}"
    with cache.locked(options.cache_dir / "locks" / folder.name):
        if not folder.is_dir():
            say(f"fetching {packages[0]} for {architecture} from Debian {suite}")
            with cache.filling(folder) as partial:
                mirror = downloads.find_mirror(options.mirror)
                debian.unpack(debian.download(packages, suite, architecture, mirror, partial / "apt"), partial, keep)
                cache.remove(partial / "apt")
    return folder


def _qemu(options: Options, architecture: str) -> Path:
    program = f"usr/bin/qemu-{architecture}"
    return _unpacked(options, ["qemu-user"], _QEMU_SUITE, host_architecture(), (program,)) / program


@dataclass(frozen=True)
class Emulator:
    qemu: Path
    root: Path
    version: str

    @staticmethod
    def fetch(options: Options, result: Result) -> "Emulator":
        """The emulator that can run this wheel."""
        architecture, version = result.architecture, result.python_version
        require_python(version)
        suite = _PYTHON_SUITES[version]
        if needed_glibc_minor(result.wheel) > _GLIBC_MINORS[suite]:
            raise BuildError(
                f"qemu runs Debian {suite}'s glibc, which is too old for {result.wheel.name}; "
                "build with the pinned toolchain, or with --engine docker or podman"
            )
        return Emulator.of(options, architecture, version)

    @staticmethod
    def of(options: Options, architecture: str, version: str) -> "Emulator":
        qemu, suite = _qemu(options, architecture), _PYTHON_SUITES[version]
        keep = ("lib", "usr/lib", "usr/bin/python")
        root = _unpacked(options, [f"python{version}", "libstdc++6"], suite, architecture, keep)
        precompile(root / f"usr/lib/python{version}", version)
        return Emulator(qemu, root, version)

    def make_environment(self, folder: Path, packages: Sequence[Path] = ()) -> Path:
        """Lays out a virtual environment that also sees `packages`, and returns its site-packages."""
        site = folder / f"lib/python{self.version}/site-packages"
        site.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "pyvenv.cfg").write_text(f"home = {self.root}/usr/bin\ninclude-system-site-packages = false\n")
        (site / "dependencies.pth").write_text("".join(f"{path}\n" for path in packages))
        return site

    def command(self, cpu: Cpu) -> list[str]:
        """The words to put before a program."""
        return [str(self.qemu), "-cpu", cpu.name, "-L", str(self.root), *_UNSET]

    def interpreter(self, folder: Path, cpu: Cpu) -> Path:
        """The environment's Python on `cpu`. It takes this script for `sys.executable`, so it can start itself."""
        script = folder / "bin" / f"python-{cpu.name}"
        words = [*self.command(cpu), "-0", str(script), f"{self.root}/usr/bin/python{self.version}"]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        script.chmod(0o755)
        return script


def fits_pinned_glibc(result: Result, compilers: Toolchain) -> bool:
    return compilers.folder is not None and needed_glibc_minor(result.wheel) <= compilers.glibc_minor


def launcher(options: Options, result: Result, compilers: Toolchain, *libraries: Path) -> list[str]:
    """The words to put before a program that loads the result: the pinned glibc if it fits, and qemu if need be."""
    loader = compilers.loader(*libraries) if fits_pinned_glibc(result, compilers) else []
    if not compilers.cross:
        return loader
    cpu = cpus.of(result.architecture)[0]
    if not loader:
        return Emulator.fetch(options, result).command(cpu)
    return [str(_qemu(options, result.architecture)), "-cpu", cpu.name, *_UNSET, *loader]
