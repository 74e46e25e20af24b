"""docs/faults.md counts the faults that the generators know."""

from pathlib import Path

from graph.fuzz import known
from kernels.nodes.faults import KNOWN
from kernels.nodes.recipes import recipes
from ortpatch import audit

LEFT = (Path(audit.__file__).parent / "left.md").read_text(encoding="utf-8")


def test_the_faults_of_kernels_are_counted():
    assert recipes()
    assert f"(node-generator.md#known-faults) | {len(KNOWN)} |" in LEFT


def test_the_faults_of_passes_are_counted():
    assert f"(graph-generator.md#known-faults) | {sum(name.isupper() for name in vars(known))} |" in LEFT
