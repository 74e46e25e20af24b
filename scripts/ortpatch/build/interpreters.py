"""The CPythons to build for, and copies of their headers in the cache."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from ortpatch.build import archives, cache, process
from ortpatch.build.options import Python
from ortpatch.errors import BuildError, InputError
from ortpatch.files import write_atomically

VERSIONS = ("3.10", "3.11", "3.12", "3.13")

# Old syntax, so that an old interpreter can still say what it is.
_PROBE = """
import json, platform, sys, sysconfig
print(json.dumps({
    "kind": platform.python_implementation(), "version": "%d.%d" % sys.version_info[:2], "executable": sys.executable,
    "flags": getattr(sys, "abiflags", ""), "include": sysconfig.get_path("include"), "system": sys.platform,
    "multiarch": sysconfig.get_config_var("MULTIARCH") or "", "config": sysconfig.get_config_h_filename()}))
"""


def _copy_headers(facts: dict[str, str], cache_dir: Path) -> str | None:
    include = Path(facts["include"])
    if facts["system"] != "linux" or not (include / "Python.h").is_file():
        return None
    files = {name: content for name, content in archives.read_folder(include).items() if name.endswith(".h")}
    # Debian's and Fedora's pyconfig.h only pick the real one. This machine's serves both architectures: both are LP64.
    multiarch = include.parent / facts["multiarch"] / include.name / "pyconfig.h"
    for config in include / "pyconfig-64.h", multiarch, Path(facts["config"]):
        if config.is_file():
            files["pyconfig.h"] = config.read_bytes()
            break
    name = f"{facts['version']}-{cache.digest(files)}"
    folder = cache_dir / "headers" / name
    with cache.locked(cache_dir / "locks" / "headers"):
        if not folder.is_dir():
            with cache.filling(folder) as partial:
                for file, content in files.items():
                    write_atomically(partial / file, content)
    return name


def _prepare(executable: str, cache_dir: Path) -> Python:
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
    return Python(facts["version"], facts["executable"], _copy_headers(facts, cache_dir))


def prepare(executables: Iterable[str], cache_dir: Path) -> tuple[Python, ...]:
    """One entry for each version: interpreters of the same version take the same wheel."""
    pythons: dict[str, Python] = {}
    for executable in executables:
        python = _prepare(executable, cache_dir)
        pythons.setdefault(python.version, python)
    return tuple(pythons.values())


def headers(python: Python, cache_dir: Path) -> Path:
    """If the interpreter came without headers, another of its version will do, such as a container's."""
    name = python.headers
    if name is None and (other := shutil.which(f"python{python.version}")):
        name = _prepare(other, cache_dir).headers
    if name is None:
        raise BuildError(
            f"{python.executable} has no C headers. On Debian and Ubuntu: apt-get install python{python.version}-dev"
        )
    return cache_dir / "headers" / name
