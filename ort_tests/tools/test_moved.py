"""Module paths that were released still work after a move."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ortpatch
from ortpatch.moved import MOVED, current_name

# Written out, so that a row which leaves the table fails a test.
RELEASED = {
    "ortpatch.bench": "model_tools",
    "ortpatch.build": "command testing",
    "ortpatch.build.testing": "cpp cpus emulated emulator native node_cases plan sanitized shared_lib suites",
    "ortpatch.models": "compare given inspect plugin",
    "ortpatch.models.compare": "command report saved sides",
    "ortpatch.models.inspect": (
        "changes command fit folding page placement report restrictions segments summary target tensors text wheels"
    ),
    "ortpatch.models.inspect.wheels": "judge nodes probing record wheel",
    "ortpatch.models.plugin": (
        "attributes command compatibility config edit flags instances int8_operators log match patterns plan "
        "plugins rewrite saving scopes tensors validity view"
    ),
    "ortpatch.series": "diff git header patchset",
}
NAMES = [f"{package}.{module}" for package, modules in RELEASED.items() for module in modules.split()]


def python(*words: str) -> str:
    """The output of a fresh interpreter, in which nothing was imported by its new name first."""
    environment = {**os.environ, "PYTHONPATH": str(Path(ortpatch.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, *words], env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.parametrize("name", sorted({*NAMES, *MOVED}))
def test_an_old_path_gives_the_same_module(name: str) -> None:
    module = importlib.import_module(name)
    assert module is importlib.import_module(current_name(name))
    assert module.__spec__ and module.__name__ == module.__spec__.name == current_name(name) != name


@pytest.mark.parametrize("statement", ["from {package} import {module} as found", "import {name}; found = {name}"])
def test_each_form_of_import_works(statement: str) -> None:
    lines = []
    for name in reversed(NAMES):  # a module before its package
        package, _, module = name.rpartition(".")
        lines += [statement.format(package=package, module=module, name=name), "print(found.__name__)"]
    assert python("-c", "\n".join(lines)).split() == [current_name(name) for name in reversed(NAMES)]


@pytest.mark.parametrize("name", ["ortpatch.bench.model_tools", "ortpatch.models.inspect.wheels.record"])
def test_an_old_path_runs_as_a_program(name: str) -> None:
    assert python("-m", name, "--help").startswith("usage:")


def test_the_old_paths_of_the_build_need_only_the_standard_library() -> None:
    python("-S", "-c", "import ortpatch.build.command, ortpatch.build.testing.suites, ortpatch.series.patchset")


@pytest.mark.parametrize("name", ["ortpatch.models.plugin.absent", "ortpatch.models.plugins"])
def test_a_module_that_never_existed_is_not_found(name: str) -> None:
    with pytest.raises(ModuleNotFoundError, match=name):
        importlib.import_module(name)
