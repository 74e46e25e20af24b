"""The catalog's fusions as test parameters, and what each must leave behind."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pytest

from ortpatch.catalog.fusions.fusion import Fusion
from support.opsets import NEWEST, marks

PLAIN_LAYOUT = ["NchwcTransformer"]
"""With these passes disabled, a float32 graph comes out the same on every CPU."""


def at_every_opset(fusions: Iterable[Fusion]) -> list[Any]:
    """Pairs of a fusion and an opset. Only the newest opset runs under emulation."""
    return [
        pytest.param(fusion, opset, id=f"{fusion.name}-{opset}", marks=marks(opset))
        for fusion in fusions
        for opset in fusion.opsets
        if opset <= NEWEST
    ]


def assert_fused(fusion: Fusion, counts: Counter[str]) -> None:
    assert set(fusion.gives.split()) <= set(counts), counts
    assert not set(fusion.removes.split()) & set(counts), counts
