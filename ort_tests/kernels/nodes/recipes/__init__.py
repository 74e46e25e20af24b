"""A recipe gives a node the shapes and values that its schema cannot. Each module here holds one family."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Callable
from functools import cache

from ..draft import Draft
from ..schemas import Operators

Recipe = Callable[[Draft], None]
_RECIPES: dict[str, Recipe] = {}
FAMILY: dict[str, str] = {}  # For each operator, the module that gave it its recipe.
# Operators that have a kernel and cannot be tried as a single node, each with the reason.
EXEMPT: dict[str, str] = {}
# Modules that could not be imported, each with its error. The others can still be run; a test wants this empty.
BROKEN: dict[str, str] = {}


def recipe(*names: str, domain: str = "") -> Callable[[Recipe], Recipe]:
    family = sys._getframe(1).f_globals["__name__"].rpartition(".")[2]  # The function may be a shared one.

    def register(function: Recipe) -> Recipe:
        for name in names:
            key = f"{domain}::{name}" if domain else name
            assert key not in _RECIPES, f"{key} has two recipes"
            _RECIPES[key], FAMILY[key] = function, family
        return function

    return register


@cache
def recipes() -> dict[str, Recipe]:
    for module in pkgutil.iter_modules(__path__):
        try:
            importlib.import_module(f"{__name__}.{module.name}")
        except Exception:
            BROKEN[module.name] = traceback.format_exc(-1)
    return dict(sorted(_RECIPES.items()))


def uncovered(operators: Operators) -> list[str]:
    """The operators that have a CPU kernel, and neither a recipe nor a reason to do without."""
    served = {name for name, revisions in operators.items() if any(revision.kernels for revision in revisions)}
    return sorted(served - recipes().keys() - EXEMPT.keys())


def unary(n: Draft) -> None:
    n.input(0, n.shape())


def broadcasting(n: Draft) -> None:
    """Every input of the schema, or one to four of a variadic one, with shapes that broadcast together."""
    shape = n.shape()
    variadic = n.schema.inputs[-1].option == "Variadic"
    for index in range(n.integer(1, 4) if variadic else len(n.schema.inputs)):
        n.input(index, n.broadcastable(shape))
