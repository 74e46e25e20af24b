"""Interpreters that have a stock release of onnxruntime, or our wheel, installed. Standard library only.

Each is a virtual environment in the cache, made once under a lock, and usable offline afterwards.
"""

import contextlib
import hashlib
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.environments import Environment, pip_command
from ortpatch.errors import BuildError, InputError
from ortpatch.files import default_cache_dir, project_root
from ortpatch.locks import locked
from ortpatch.progress import say

LATEST = "latest"
_LATEST_MAX_AGE = 7 * 24 * 3600
_FIRST_WITH_NUMPY_2 = (1, 19)


def stock(
    release: str, extras: Sequence[str] = (), *, python: str | Path = sys.executable, cache_dir: Path | None = None
) -> Path:
    """An interpreter with the official wheel of `release`: "1.21.0", "1.21" (its last patch release) or "latest"."""
    if release == LATEST:
        requirements = ["onnxruntime"]
    elif match := re.fullmatch(r"([0-9]+)\.([0-9]+)(\.[0-9]+)?", release):
        requirements = [f"onnxruntime=={release}{'' if match[3] else '.*'}"]
        if (int(match[1]), int(match[2])) < _FIRST_WITH_NUMPY_2:
            requirements.append("numpy<2")
    else:
        raise InputError(f"{release!r} is not a release: write it as 1.21.0, or {LATEST}")
    with _locked(f"stock-{release}", python, extras, cache_dir) as environment:
        if not environment.holds(release):
            _create(environment, python, [*requirements, *extras], release)
        elif release == LATEST and time.time() - environment.ready.stat().st_mtime > _LATEST_MAX_AGE:
            environment.ready.unlink()  # An upgrade that is cut short must not pass for a whole environment.
            with contextlib.suppress(BuildError):  # Offline, the one we have will do.
                _install(environment, ["--upgrade", "--retries=0", *requirements])
            environment.mark(release)
        return environment.python


def find_wheel(dist: Path | None = None, architecture: str | None = None) -> Path:
    """The newest wheel of ours that this interpreter can install: in `dist`, or else ./dist or the checkout's."""
    folders = [dist] if dist else [Path("dist"), project_root() / "dist"]
    architecture = architecture or platform.machine()
    pattern = f"onnxruntime-*+ortpatch*-cp{sys.version_info[0]}{sys.version_info[1]}-*{architecture}.whl"
    for folder in folders:
        if wheels := list(folder.glob(pattern)):
            return max(wheels, key=lambda wheel: wheel.stat().st_mtime).absolute()
    raise BuildError(
        f"{folders[0]} has no wheel for Python {sys.version_info[0]}.{sys.version_info[1]} on {architecture}: "
        "build one with `python build.py` or `ortpatch build`"
    )


def ours(
    wheel: Path | None = None,
    extras: Sequence[str] = (),
    *,
    python: str | Path = sys.executable,
    cache_dir: Path | None = None,
) -> Path:
    """An interpreter with `wheel` installed, by default the one in dist/. It follows the wheel when that is rebuilt."""
    wheel = (wheel or find_wheel()).absolute()
    try:
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {wheel}: {error.strerror}") from None
    with _locked("wheel", python, [*extras, str(wheel)], cache_dir) as environment:
        if not environment.holds():
            _create(environment, python, [str(wheel), *extras], digest)
        elif not environment.holds(digest):
            environment.mark("")  # Its dependencies are still good, if we are offline.
            _install(environment, ["--force-reinstall", "--no-deps", str(wheel)])
            environment.mark(digest)
        return environment.python


@contextlib.contextmanager
def _locked(name: str, python: str | Path, keys: Sequence[str], cache_dir: Path | None) -> Iterator[Environment]:
    if not (executable := shutil.which(python)):
        raise InputError(f"no interpreter at {python}")
    key = hashlib.sha256(repr([str(Path(executable).resolve()), *sorted(keys)]).encode()).hexdigest()[:12]
    root = (cache_dir or default_cache_dir()).absolute() / "peers"
    with locked(root / f"{name}-{key}.lock", "command"):
        yield Environment(root / f"{name}-{key}")


def _create(environment: Environment, python: str | Path, requirements: Sequence[str], content: str) -> None:
    say(f"installing {Path(requirements[0]).name} in {environment.folder}")
    _call(environment.create_command(python), "cannot make a virtual environment")
    _install(environment, requirements)
    environment.mark(content)


def _install(environment: Environment, arguments: Sequence[str]) -> None:
    command = pip_command(environment.python, ["install", "--prefer-binary", *arguments])
    _call(command, f"cannot install {' '.join(arguments)}")


def _call(command: Sequence[str], complaint: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise BuildError("\n  ".join([f"{complaint}:", *(done.stderr or done.stdout).strip().splitlines()[-5:]]))
