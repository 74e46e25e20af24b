"""The optimizer's table of operator revisions agrees with the schemas that the wheel was built with."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
from onnxruntime.capi import _pybind_state

pytestmark = [pytest.mark.internal, pytest.mark.native]

PATCH = Path(__file__).parents[2] / "patches/opset/revision-table.patch"
FIRST_CLASSIFIED_OPSET = 13
# ORT registered this in ONNX's domain before ONNX had the operator.
ORT_OWN = ("LayerNormalization", 1)
Revision = tuple[str, int]


@pytest.fixture(scope="module")
def table() -> list[tuple[str, Revision]]:
    lines = re.findall(r"^\+(SAME_AS_PREVIOUS|DIFFERS)\((\w+), (\d+)\)", PATCH.read_text(encoding="utf-8"), re.M)
    assert lines, f"no table in {PATCH}"
    return [(kind, (name, int(opset))) for kind, name, opset in lines]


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


@pytest.mark.parametrize("revision", [("Resize", 19), ("Softmax", 13), ("Pad", 19)], ids=str)
def test_a_new_meaning_is_not_called_the_same(revision: Revision, table: list[tuple[str, Revision]]) -> None:
    """A schema does not show these: a new value of a string attribute, or a new meaning of `axis`."""
    assert ("DIFFERS", revision) in table
