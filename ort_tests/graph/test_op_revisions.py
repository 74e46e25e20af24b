"""The optimizer's table of operator revisions agrees with the schemas that the wheel was built with."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
from onnxruntime.capi import _pybind_state

pytestmark = [pytest.mark.internal, pytest.mark.native]

PATCHES = Path(__file__).parents[2] / "patches"
FIRST_CLASSIFIED_OPSET = 13
# ORT registered this in ONNX's domain before ONNX had the operator.
ORT_OWN = ("LayerNormalization", 1)
Revision = tuple[str, int]


@pytest.fixture(scope="module")
def table() -> list[tuple[str, Revision]]:
    """The rows that some patch adds and none removes."""
    rows: Counter[tuple[str, Revision]] = Counter()
    for patch in PATCHES.rglob("*.patch"):
        text = patch.read_text(encoding="utf-8", errors="replace")
        for sign, kind, name, opset in re.findall(r"^([-+])(SAME_AS_PREVIOUS|DIFFERS)\((\w+), (\d+)\)", text, re.M):
            rows[kind, (name, int(opset))] += 1 if sign == "+" else -1
    assert rows, f"no table in {PATCHES}"
    return list(rows.elements())


@pytest.fixture(scope="module")
def revisions() -> dict[Revision, tuple[Any, Any]]:
    """Each revision that is not its operator's first: the schema before it, and its own."""
    history = defaultdict(list)
    for schema in sorted(_pybind_state.get_all_operator_schema(), key=lambda schema: schema.since_version):
        if schema.domain == "" and (schema.name, schema.since_version) != ORT_OWN:
            history[schema.name].append(schema)
    return {
        (new.name, new.since_version): (old, new)
        for schemas in history.values()
        for old, new in pairwise(schemas)
        if new.since_version >= FIRST_CLASSIFIED_OPSET
    }


def signature(schema: Any) -> dict[str, Any]:
    """All that a pass can read of a node, other than types."""
    return {
        "attributes": {
            name: (found.type, found.required, found._default_value) for name, found in schema.attributes.items()
        },
        "inputs": [(formal.name, formal.option) for formal in schema.inputs],
        "outputs": [(formal.name, formal.option) for formal in schema.outputs],
    }


def test_every_revision_is_classified_once(
    table: list[tuple[str, Revision]], revisions: dict[Revision, tuple[Any, Any]]
) -> None:
    assert sorted(revision for _, revision in table) == sorted(revisions)


def test_revisions_called_the_same_differ_only_in_types(
    table: list[tuple[str, Revision]], revisions: dict[Revision, tuple[Any, Any]]
) -> None:
    same = {revision: revisions[revision] for kind, revision in table if kind == "SAME_AS_PREVIOUS"}
    assert ("Conv", 22) in same
    assert [revision for revision, (old, new) in same.items() if signature(old) != signature(new)] == []


@pytest.mark.parametrize(
    "revision", [("Resize", 19), ("Softmax", 13), ("Pad", 19), ("Mod", 28), ("BitShift", 28), ("Gemm", 29)], ids=str
)
def test_a_new_meaning_is_not_called_the_same(revision: Revision, table: list[tuple[str, Revision]]) -> None:
    """A schema does not show these: a new value of an attribute, a new meaning of `axis`, or operands of a new kind."""
    assert ("DIFFERS", revision) in table
