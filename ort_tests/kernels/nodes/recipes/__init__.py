"""A recipe gives a node the shapes and values that its schema cannot. Each module here holds one family."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from ..draft import Draft

Recipe = Callable[[Draft], None]
_RECIPES: dict[str, Recipe] = {}
# Operators that have a kernel and cannot be tried as a single node, each with the reason.
EXEMPT: dict[str, str] = {}


def recipe(*names: str, domain: str = "") -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        for name in names:
            key = f"{domain}::{name}" if domain else name
            assert key not in _RECIPES, f"{key} has two recipes"
            _RECIPES[key] = function
        return function

    return register


@cache
def recipes() -> dict[str, Recipe]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(_RECIPES.items()))


def unary(n: Draft) -> None:
    n.input(0, n.shape())


def broadcasting(n: Draft) -> None:
    """Every input of the schema, or one to four of a variadic one, with shapes that broadcast together."""
    shape = n.shape()
    variadic = n.schema.inputs[-1].option == "Variadic"
    for index in range(n.integer(1, 4) if variadic else len(n.schema.inputs)):
        n.input(index, n.broadcastable(shape))
