"""The table of patterns."""

from collections.abc import Callable
from dataclasses import dataclass

from ..builder import Builder

Writer = Callable[[Builder], str | list[str]]


@dataclass(frozen=True)
class Pattern:
    write: Writer  # Adds the nodes, and gives their results.
    passes: tuple[str, ...]  # Those that it is meant to set off.
    since: int  # The first opset that can express it.
    share: int  # Of a long run: more for a pattern with many forms.
    reference: bool  # The pass runs even with optimizations off, so onnx.reference gives the right answer.


PATTERNS: dict[str, Pattern] = {}


def pattern(*passes: str, since: int = 13, share: int = 1, reference: bool = False) -> Callable[[Writer], Writer]:
    def register(write: Writer) -> Writer:
        PATTERNS[write.__name__] = Pattern(write, passes, since, share, reference)
        return write

    return register
