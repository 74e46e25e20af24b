"""The result of a comparison, as text and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ortpatch.models.output import counted, printable
from ortpatch.runtime.compare import Comparison, Largest

FORMAT = 1


def _number(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number."""
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else str(value)


def _largest(largest: Largest | None) -> dict[str, Any] | None:
    if largest is None:
        return None
    return {name: list(value) if name == "index" else _number(value) for name, value in vars(largest).items()}


@dataclass(frozen=True)
class Report:
    expected: str
    actual: str
    comparisons: Sequence[Comparison]
    failure: str | None = None  # Why the second run gave no outputs.

    @property
    def agrees(self) -> bool:
        return not self.failure and not any(each.problem for each in self.comparisons)

    def __str__(self) -> str:
        lines = [f"expected: {self.expected}", f"actual:   {self.actual}", ""]
        for each in self.comparisons:
            lines.append(f"{each.name}: {each.detail or 'agrees'}")
            for kind, largest in ("absolute", each.absolute), ("relative", each.relative):
                if largest:
                    lines.append(f"  largest {kind} error {largest if largest.error else 0}")
            if each.rmse is not None:
                lines.append(f"  root-mean-square error {each.rmse:.3g}, cosine {each.cosine:.9g}")
        wrong, total = sum(bool(each.problem) for each in self.comparisons), counted(len(self.comparisons), "output")
        if self.failure:
            lines.append(f"DIFFERENT: {self.failure}")
        else:
            lines += ["", f"DIFFERENT: {wrong} of {total}" if wrong else f"same: {total} within tolerance"]
        return "\n".join(map(printable, lines))

    def to_json(self) -> dict[str, Any]:
        outputs = [
            {
                **vars(each),
                "absolute": _largest(each.absolute),
                "relative": _largest(each.relative),
                "rmse": None if each.rmse is None else _number(each.rmse),
            }
            for each in self.comparisons
        ]
        sides = {"expected": self.expected, "actual": self.actual}
        return {"format": FORMAT, **sides, "agrees": self.agrees, "failure": self.failure, "outputs": outputs}
