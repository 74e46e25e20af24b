"""What a plugin written for Polygraphy needs from its surroundings."""

import ast
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

import onnx_graphsurgeon as gs

_ORDERED_SET = "__ordered_set__"


class _LazyModule:
    def __init__(self, name: str, *_: object, **__: object) -> None:
        self._name = re.split(r"[<>=!~\s]", name)[0]  # It may come with a version: "onnx_graphsurgeon>=0.5.0".

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


def _exists(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def provide_polygraphy() -> None:
    """Where Polygraphy is not installed, the little of it that plugins import."""
    if _exists("polygraphy"):
        return
    package, mod, logger = (ModuleType(f"polygraphy{name}") for name in ("", ".mod", ".logger"))
    vars(mod).update(lazy_import=_LazyModule, has_mod=_exists, export=lambda *_, **__: lambda thing: thing)
    vars(logger).update(G_LOGGER=gs.logger.G_LOGGER)
    vars(package).update(mod=mod, logger=logger, __path__=[])
    sys.modules.update({module.__name__: module for module in (package, mod, logger)})


def _keeping_order(name: str) -> Callable[..., Any]:
    def method(self: "OrderedSet", *others: Iterable[Any]) -> Any:
        given = [other if isinstance(other, set | frozenset) else OrderedSet(other) for other in others]
        result = getattr(set, name)(self, *given)
        return OrderedSet(item for source in (self, *given) for item in source if item in result)

    return method


class OrderedSet(set[Any]):
    """A set that goes through its items in the order they came."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(items)
        super().__init__(self._order)

    def add(self, item: Any) -> None:
        self._order[item] = None
        super().add(item)

    def update(self, *others: Iterable[Any]) -> None:
        for item in [item for other in others for item in other]:
            self.add(item)

    def __iter__(self) -> Iterator[Any]:
        rest = sorted((item for item in super().__iter__() if item not in self._order), key=str)
        return iter([*(item for item in self._order if item in self), *rest])

    union = __or__ = _keeping_order("union")
    intersection = __and__ = _keeping_order("intersection")
    difference = __sub__ = _keeping_order("difference")
    copy = _keeping_order("copy")


class _OrderSets(ast.NodeTransformer):
    def _ordered(self, node: ast.expr, arguments: list[ast.expr]) -> ast.AST:
        return ast.copy_location(ast.Call(ast.Name(_ORDERED_SET, ast.Load()), arguments, []), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_set = isinstance(node.func, ast.Name) and node.func.id == "set" and not node.keywords
        return self._ordered(node, node.args) if is_set else node

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        return self._ordered(node, [ast.List(node.elts, ast.Load())])

    def visit_SetComp(self, node: ast.SetComp) -> ast.AST:
        self.generic_visit(node)
        return self._ordered(node, [ast.ListComp(node.elt, node.generators)])


class Loader(importlib.machinery.SourceFileLoader):
    """Loads a plugin's source with its sets in order of insertion, and writes no bytecode beside it.

    Published plugins give their tensors as `list(set(names))`, whose order changes from run to run. Sorting would be
    steady but wrong, and so would a fixed hash seed: the order that the author meant is that of the pattern.
    """

    def get_code(self, fullname: str) -> CodeType:
        tree = _OrderSets().visit(ast.parse(self.get_data(self.path), self.path))
        code: CodeType = compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)
        return code

    def exec_module(self, module: ModuleType) -> None:
        vars(module)[_ORDERED_SET] = OrderedSet
        super().exec_module(module)
