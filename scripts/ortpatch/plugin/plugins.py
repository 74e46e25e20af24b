"""Finding plugins, and calling their code."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ortpatch.errors import InputError
from ortpatch.models.output import printable
from ortpatch.plugin import compatibility, patterns

SHIPPED = Path(__file__).with_name("shipped")
PATTERN = "pattern.py"


class Plugin:
    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self.file = folder / PATTERN
        self._folder = str(folder.absolute())
        self._modules: dict[str, ModuleType] = {}

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}: {printable(message)}")

    def has(self, function: str) -> bool:
        return callable(getattr(self._module, function, None))

    def call(self, function: str, *arguments: object, **keywords: object) -> Any:
        if not self.has(function):
            raise self.error(f"it has no function {function}")
        with self._running(function):
            result = getattr(self._module, function)(*arguments, **keywords)
            return list(result) if isinstance(result, Iterator) else result

    @functools.cached_property
    def metadata(self) -> dict[str, str]:
        """`name`, `op`, and `domain` if the plugin names one."""
        found = self.call("get_plugin_metadata")
        keys = ["name", "op"] + (["domain"] if isinstance(found, Mapping) and found.get("domain") is not None else [])
        if not isinstance(found, Mapping) or not all(isinstance(found.get(key), str) for key in keys):
            raise self.error(f"get_plugin_metadata must give a dict with the texts {', '.join(keys)}, not {found!r}")
        return {key: found[key] for key in keys}

    @functools.cached_property
    def _module(self) -> ModuleType:
        compatibility.provide_polygraphy()
        patterns.install()
        finder = importlib.machinery.FileFinder(
            self._folder,
            (compatibility.Loader, [".py"]),
            (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        )
        sys.path_importer_cache[self._folder] = finder
        loader = compatibility.Loader("pattern", str(self.file.absolute()))
        spec = importlib.util.spec_from_loader(loader.name, loader)
        assert spec
        module = self._modules[loader.name] = importlib.util.module_from_spec(spec)
        with self._running("importing it"):
            loader.exec_module(module)
        return module

    @contextlib.contextmanager
    def _running(self, what: str) -> Iterator[None]:
        """Two plugins may each have a helper module of one name, so a plugin's modules are known only while it runs."""
        sys.path.insert(0, self._folder)
        sys.modules.update(self._modules)
        count = len(sys.modules)
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if self._owns(each.filename)]
            place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else self.file
            if isinstance(error, SyntaxError) and error.lineno:
                place = f"{error.filename}:{error.lineno}"
            raise InputError(f"{place}: {what} failed: {type(error).__name__}: {printable(str(error))}") from None
        finally:
            if len(sys.modules) != count:
                files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.items()}
                self._modules |= {name: sys.modules[name] for name, file in files.items() if self._owns(str(file))}
            for name in self._modules:
                sys.modules.pop(name, None)
            with contextlib.suppress(ValueError):
                sys.path.remove(self._folder)

    def _owns(self, file: str) -> bool:
        return file.startswith(f"{self._folder}/")


def find(folder: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> list[Plugin]:
    if not folder.is_dir():
        raise InputError(f"--plugin-dir {folder}: there is no such folder")
    names = sorted(file.parent.name for file in folder.glob(f"*/{PATTERN}") if not file.parent.name.startswith("."))
    if not names:
        advice = "; name the folder above it" if (folder / PATTERN).exists() else ""
        raise InputError(f"--plugin-dir {folder} has no plugin: there is no NAME/{PATTERN} in it{advice}")
    for name in (*include, *exclude):
        if name not in names:
            raise InputError(f"{folder} has no plugin {name!r}; it has {', '.join(names)}")
    return [Plugin(folder / name) for name in names if name not in exclude and (name in include or not include)]


def named(name: str, plugins: Sequence[Plugin]) -> Plugin:
    """The plugin that a config means: by its folder, or else by the name in its metadata. Raises LookupError."""
    by_folder = [plugin for plugin in plugins if plugin.name == name]
    if by_folder and (not by_folder[0].has("get_plugin_metadata") or by_folder[0].metadata["name"] == name):
        return by_folder[0]
    found, broken = [], ""
    for plugin in plugins:
        try:
            if plugin.metadata["name"] == name:
                found.append(plugin)
        except InputError as error:
            broken = f" ({error})"
    if len(found) > 1:
        raise LookupError(f"{' and '.join(str(each.file) for each in found)} are both called {name!r}")
    if not found and not by_folder:
        raise LookupError(f"{plugins[0].file.parent.parent} has no plugin called {name!r}{broken}")
    return (found or by_folder)[0]
