"""The faults that are known and left. A recipe declares each, and marks the nodes that may meet it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KnownFault:
    operator: str  # Whose marked nodes show it in its strict xfail. Recipes of other operators may name it too.
    sentence: str  # As docs/node-generator.md lists it.
    stock_is_right: bool


KNOWN: list[KnownFault] = []


def known_fault(operator: str, sentence: str, *, stock_is_right: bool = False) -> KnownFault:
    """To be called when a module of recipes is imported. `operator` is written as "Add" or "com.microsoft::Gelu"."""
    KNOWN.append(fault := KnownFault(operator, sentence, stock_is_right))
    return fault
