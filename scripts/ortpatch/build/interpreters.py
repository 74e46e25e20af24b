"""The CPythons to build for. Their headers come from pinned packages, so a wheel does not depend on who builds it."""

import json
from collections.abc import Iterable
from pathlib import Path

from ortpatch.build import conda, process
from ortpatch.build.options import Python, host_architecture
from ortpatch.errors import BuildError, InputError

VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")

# Old syntax, so that an old interpreter can still say what it is.
_PROBE = """
import json, platform, sys
print(json.dumps({
    "kind": platform.python_implementation(), "version": "%d.%d" % sys.version_info[:2], "executable": sys.executable,
    "flags": getattr(sys, "abiflags", "")}))
"""


def _identify(executable: str) -> Python:
    try:
        answer = process.output(
            [Path(executable).expanduser() if "~" in executable else executable, "-E", "-c", _PROBE]
        )
        facts = json.loads(answer.splitlines()[-1])
        kind = f"{facts['kind']} {facts['version']}{facts['flags']}"
    except BuildError as error:
        raise InputError(f"--python: {error}") from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"--python: {executable} is not a Python interpreter") from None
    if kind not in [f"CPython {version}" for version in VERSIONS]:
        raise InputError(
            f"{executable} is {kind}; wheels can be built for CPython {VERSIONS[0]} to {VERSIONS[-1]} "
            "(not debug or free-threaded): name one with --python"
        )
    return Python(facts["version"], facts["executable"])


def prepare(executables: Iterable[str], cache_dir: Path | None = None) -> tuple[Python, ...]:
    """One entry for each version, as those of the same version take the same wheel. The cache is not touched."""
    pythons: dict[str, Python] = {}
    for executable in executables:
        python = _identify(executable)
        pythons.setdefault(python.version, python)
    return tuple(pythons.values())


def pinned(version: str, architecture: str, cache_dir: Path) -> Path:
    """The prefix of a pinned CPython. It has what importing a wheel needs, and no more: no ssl, no ctypes."""
    if not (packages := conda.pinned("pythons", architecture, version)):
        raise BuildError(f"no CPython {version} is pinned for {architecture}; build on x86_64 or aarch64")
    return conda.unpacked(f"python-{version}-{architecture}", packages, cache_dir)


def headers(python: Python, cache_dir: Path) -> Path:
    """They serve both architectures, which agree in all that pyconfig.h tells an extension module."""
    return pinned(python.version, host_architecture(), cache_dir) / f"include/python{python.version}"
