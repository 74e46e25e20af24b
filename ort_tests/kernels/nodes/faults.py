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


def table() -> str:
    """The count and the list, in Markdown. The recipes must have been imported."""
    behind = sum(fault.stock_is_right for fault in KNOWN)
    lines = [f"{len(KNOWN)} faults are known and left. The newest stock wheel is right on {behind} of them.", ""]
    lines += ["| operator | fault | stock is right |", "|---|---|---|"]
    for fault in sorted(KNOWN, key=lambda fault: (fault.operator, fault.sentence)):
        lines.append(f"| {fault.operator} | {fault.sentence} | {'yes' if fault.stock_is_right else 'no'} |")
    return "\n".join(lines) + "\n"
