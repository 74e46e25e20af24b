"""A rewrite that the optimizer should make, and the smallest graph that invites it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ortpatch.catalog.fusions.sketch import Drawing, Example, draw
from ortpatch.catalog.opsets import NEWEST_OPSET

OPSETS = range(12, NEWEST_OPSET + 1)


@dataclass(frozen=True)
class Fusion:
    name: str
    optimizer: str
    """The pass or rule, by the name that disables it."""
    drawing: Drawing
    gives: str = ""
    """Operator types that the optimized graph has, with spaces between them."""
    removes: str = ""
    """Operator types that it no longer has."""
    since: int = OPSETS[0]
    float16: bool = True
    """Whether the graph has a float16 twin that should be rewritten alike."""
    config: Mapping[str, str] = field(default_factory=dict)
    """Session options that turn the pass on."""
    tolerance: float = 1e-4

    @property
    def opsets(self) -> range:
        return range(self.since, OPSETS.stop)

    def example(self, opset: int, dtype: str = "float32") -> Example:
        return draw(self.drawing, opset, dtype)
