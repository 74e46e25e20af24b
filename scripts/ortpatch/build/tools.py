"""Python packages that the build installs for itself, in the cache."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from ortpatch.build import cache, process
from ortpatch.build.options import host_architecture
from ortpatch.environments import Environment, pip_command
from ortpatch.errors import BuildError
from ortpatch.progress import say

_INSTALL = ["install", "--quiet", "--no-warn-conflicts", "--no-warn-script-location", "--no-user"]


def _run_pip(python: str | Path, arguments: process.Command) -> None:
    environment = {**process.plain_python_environment(), "PIP_REQUIRE_VIRTUALENV": "0"}
    process.output(pip_command(python, arguments), environment)


def venv(cache_dir: Path, name: str, requirements: Sequence[str], python: str | Path = sys.executable) -> Path:
    """The interpreter of a virtual environment of `python` that has the requirements."""
    identity = process.output([python, "-I", "-c", "import sys; print(sys.version, sys.base_prefix)"])
    # An environment holds its own path and its interpreter's, and both differ in a container.
    folder = cache_dir / "tools" / f"{name}-{cache.digest(identity, cache_dir, requirements)}"
    environment = Environment(folder)
    with cache.locked(cache_dir / "locks" / folder.name):
        if not environment.holds():
            say(f"setting up the {name} environment")
            try:
                process.output(environment.create_command(python, "-I"))
            except BuildError as error:
                raise BuildError(f"{error}\nOn Debian and Ubuntu: apt-get install python3-venv") from None
            if requirements:
                _run_pip(environment.python, [*_INSTALL, *requirements])
            environment.mark()
    return environment.python


def own_pip(cache_dir: Path, arguments: process.Command) -> None:
    """Run pip for this interpreter, which need not have one."""
    spec = importlib.util.find_spec("pip")
    # Isolated mode does not see a pip in the user's own site folder.
    usable = spec is not None and (spec.origin or "").startswith(sys.prefix)
    _run_pip(sys.executable if usable else venv(cache_dir, "pip", []), arguments)


def pip(cache_dir: Path, arguments: process.Command, version: str, architecture: str) -> None:
    """Run pip on binary wheels for some CPython and architecture, which need not be this one's."""
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    target = [f"--python-version={version}", "--implementation=cp", "--only-binary=:all:"]
    target += [f"--platform={platform}_{architecture}" for platform in platforms]
    own_pip(cache_dir, [*arguments, *target])


def packages(
    cache_dir: Path, name: str, requirements: Sequence[str], version: str = "3.10", architecture: str | None = None
) -> Path:
    """A folder with the requirements, for PYTHONPATH. Unlike an environment, it is not tied to one interpreter."""
    architecture = architecture or host_architecture()
    folder = cache_dir / "tools" / f"{name}-{cache.digest(requirements, version, architecture)}"
    with cache.locked(cache_dir / "locks" / folder.name):
        if not folder.is_dir():
            say(f"installing {', '.join(requirements)}")
            with cache.filling(folder) as partial:
                pip(cache_dir, [*_INSTALL, "--no-compile", "--target", partial, *requirements], version, architecture)
    return folder
