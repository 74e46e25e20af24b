"""Released module paths that have moved. An old path imports the very module that the new one does."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import cast

# A package takes its modules along, and a later row may move one of them further.
MOVED = {
    "ortpatch.bench.model_tools": "ortpatch.model_bench",
    "ortpatch.build.command": "ortpatch.build_command",
    "ortpatch.build.testing": "ortpatch.testing",
    "ortpatch.models.compare": "ortpatch.compare",
    "ortpatch.models.given": "ortpatch.runtime.given",
    "ortpatch.models.inspect": "ortpatch.inspect",
    "ortpatch.models.plugin": "ortpatch.plugin",
    "ortpatch.series.diff": "ortpatch.patches.diff",
    "ortpatch.series.git": "ortpatch.git",
    "ortpatch.series.header": "ortpatch.patches.header",
    "ortpatch.series.patchset": "ortpatch.patches.patchset",
    # `from ortpatch.build.testing import cpus` looks for the module under the package's new name.
    "ortpatch.testing.cpus": "ortpatch.build.engines.cpus",
    "ortpatch.testing.emulator": "ortpatch.build.engines.emulator",
}


def current_name(name: str) -> str:
    for old, new in MOVED.items():
        if name == old or name.startswith(f"{old}."):
            name = new + name.removeprefix(old)
    return name


class _Alias(importlib.abc.Loader):
    def __init__(self, target: ModuleSpec) -> None:
        self._target = target

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever it finds in sys.modules afterwards, so the real module keeps its own name and spec.
        sys.modules[module.__name__] = importlib.import_module(self._target.name)

    def get_code(self, _: str) -> CodeType | None:
        """For `python -m`."""
        return cast(importlib.abc.InspectLoader, self._target.loader).get_code(self._target.name)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        current = current_name(name)
        if current == name or (found := importlib.util.find_spec(current)) is None:
            return None
        spec = ModuleSpec(name, _Alias(found), origin=found.origin)
        spec.submodule_search_locations = found.submodule_search_locations
        return spec


def install() -> None:
    # First, or Python would find a moved package's files by itself and run them again under the old name.
    sys.meta_path.insert(0, _Finder())
