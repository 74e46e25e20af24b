"""A program written against a released version still runs: its names exist, and its calls mean what they did."""

import ast
import importlib
import inspect
from functools import reduce
from pathlib import Path

import pytest

from ortpatch.build import pins

ENGINES = {"onnxruntime", "openvino", "torch"}  # The tools do not depend on them.


def released() -> dict[str, list[str]]:
    _, *blocks = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").strip().split("\n\n")
    return {module: entries for module, *entries in (block.split("\n  ") for block in blocks)}


def check_calls(parameters: str, today: inspect.Signature) -> None:
    """Tries the longest call by position, the longest by keyword, and the shortest."""
    old = ast.parse(f"def f({parameters}): ...").body[0].args
    positional = [each.arg for each in old.posonlyargs + old.args]
    keywords = {each.arg: each.arg for each in old.kwonlyargs}
    named = {each.arg: each.arg for each in old.args}
    for bound in (
        today.bind(*positional, **keywords),
        today.bind(*positional[: len(old.posonlyargs)], **named, **keywords),
    ):
        assert bound.arguments == {name: name for name in [*positional, *keywords]}
    required = {each.arg: None for each, default in zip(old.kwonlyargs, old.kw_defaults, strict=True) if not default}
    today.bind(*positional[: len(positional) - len(old.defaults)], **required)
    kinds = {each.kind for each in today.parameters.values()}
    assert not old.vararg or inspect.Parameter.VAR_POSITIONAL in kinds
    assert not old.kwarg or inspect.Parameter.VAR_KEYWORD in kinds


@pytest.mark.parametrize(("name", "entries"), [pytest.param(*item, id=item[0]) for item in released().items()])
def test_a_module_takes_its_released_calls(name: str, entries: list[str]) -> None:
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in ENGINES:
            raise
        pytest.skip(f"needs {error.name}")
    for entry in entries:
        path, _, parameters = entry.removesuffix(")").partition("(")
        found = reduce(getattr, path.split("."), module)
        if entry.endswith(")"):
            today = inspect.signature(found)
            try:
                check_calls(parameters, today)
            except (AssertionError, TypeError):
                pytest.fail(f"{name}.{entry} was released, but now it takes {today}")


def test_pins_take_both_released_orders() -> None:
    now = pins.load()
    first = (now.onnxruntime, now.series, now.source, now.official_wheel)
    assert pins.Pins(*first, now.dependencies, now.tools) == now
    other = pins.Pins(*first, now.source, "mirror", now.dependencies, now.tools)
    assert (other.newer_wheel, other.debian_snapshot) == (now.source, "mirror")
    assert (other.dependencies, other.tools) == (now.dependencies, now.tools)
