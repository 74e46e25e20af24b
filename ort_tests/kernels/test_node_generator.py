"""The quick mode of the node generator, its known faults, and whether it can see a fault."""

import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from kernels.nodes import children, faults, oracle, schemas
from kernels.nodes.campaign import Campaign, Case, Tally
from kernels.nodes.draft import Draft
from kernels.nodes.faults import KNOWN, KnownFault, known_fault
from kernels.nodes.recipes import BROKEN, EXEMPT, FAMILY, recipes, uncovered
from ortpatch.audit.judge import checking_runner
from ortpatch.files import project_root
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.cpu import IS_ARM
from support.dying import DAMAGES, dying_python

STOCK = "1.32.0"  # Not "latest": a new release must not change what a seeded test finds.
VALID, HOSTILE = 8, 4  # Nodes for each operator.
FAMILIES = sorted({FAMILY[name] for name in recipes()})
HERE = [name for name in recipes() if not (IS_ARM and name.startswith("com.microsoft.nchwc::"))]  # x86 alone has NCHWc.
PAGE = project_root() / "docs/node-generator.md"
on_x86 = pytest.mark.skipif(IS_ARM, reason="the rounding bounds and known faults are those of x86_64")


@pytest.fixture(scope="module")
def operators() -> schemas.Operators:
    return schemas.operators(sys.executable)


@pytest.fixture(scope="module")
def ours() -> Iterator[Runner]:
    with children.runner(sys.executable) as runner:
        yield runner


@pytest.fixture(scope="module")
def stock() -> Iterator[Runner]:
    with children.runner(peers.stock(STOCK)) as runner:
        yield runner


def cases(family: str, operators: schemas.Operators, count: int, hostile: bool = False) -> list[Case]:
    names = [name for name in recipes() if FAMILY[name] == family]
    return [Case(name, 0, number, hostile) for name in names if name in operators for number in range(count)]


def assert_explained(tally: Tally, operators: schemas.Operators) -> None:
    if findings := tally.listed(*oracle.UNEXPLAINED):
        pytest.fail("\n".join(finding.text(operators) for finding in findings), pytrace=False)


def test_every_operator_with_a_kernel_has_a_recipe(operators: schemas.Operators) -> None:
    assert not BROKEN
    assert not uncovered(operators)
    assert not {*HERE, *EXEMPT} - operators.keys()


@on_x86
@pytest.mark.native
@pytest.mark.parametrize("family", FAMILIES)
def test_valid_nodes_are_right(family: str, operators: schemas.Operators, ours: Runner, stock: Runner) -> None:
    tally = Campaign(operators, ours, stock).run(cases(family, operators, VALID))
    assert_explained(tally, operators)
    assert tally.total()["agrees"] >= tally.total().total() / 4


@pytest.mark.native
@pytest.mark.parametrize("family", FAMILIES)
def test_hostile_nodes_end_no_process(family: str, operators: schemas.Operators, ours: Runner) -> None:
    assert_explained(Campaign(operators, ours, None).run(cases(family, operators, HOSTILE, True)), operators)


def test_a_node_of_each_operator_ends_no_process(operators: schemas.Operators) -> None:
    """This is the part that runs under qemu too."""
    with checking_runner() as runner:
        tally = Campaign(operators, runner, None, compares=False).run(Case(name, 0, 0) for name in HERE)
    assert_explained(tally, operators)
    assert tally.total()["unchecked"] > len(HERE) / 2


@on_x86
@pytest.mark.native
@pytest.mark.xfail(strict=True, raises=AssertionError)
@pytest.mark.parametrize("fault", KNOWN, ids=lambda fault: fault.operator)
def test_a_known_fault_is_gone(fault: KnownFault, operators: schemas.Operators, ours: Runner, stock: Runner) -> None:
    drafts = (Case(fault.operator, 0, number).draft(operators) for number in range(3000))
    for draft in islice((draft for draft in drafts if fault in draft.known_faults), 200):
        draft.known_faults = [fault]
        verdict = oracle.judge(ours, stock, draft)
        assert verdict.outcome != "known", verdict.detail


@pytest.mark.skipif(not PAGE.exists(), reason="an installed ortpatch has no such page")
def test_the_docs_list_the_known_faults() -> None:
    assert faults.table() in PAGE.read_text(), "paste in what `ci/fuzz-nodes --known` prints"


def _square_roots(operators: schemas.Operators, errors: list[float]) -> Draft:
    """Its reference is off by these shares, which to the oracle is a kernel that is."""
    draft = Draft(operators["Sqrt"], "")
    draft.give(0, np.array([1e-10, 1e10]), kind="tensor(float)")
    draft.expect(lambda x: np.sqrt(x) * np.add(1, errors))
    return draft


@pytest.mark.native
def test_each_value_has_its_own_bound(operators: schemas.Operators, ours: Runner) -> None:
    assert oracle.judge(ours, None, _square_roots(operators, [1e-7, 1e-7])).outcome == "agrees"
    for errors in ([1e-4, 0], [0, np.nan]):
        assert oracle.judge(ours, None, _square_roots(operators, errors)).outcome == "disputed"


@pytest.mark.native
def test_a_known_fault_excuses_no_crash(
    operators: schemas.Operators, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(faults, "KNOWN", [])
    draft = _square_roots(operators, [0.5, 0])
    draft.known(known_fault("Sqrt", "It is wrong.", stock_is_right=True))
    draft.amendments.append(lambda model: setattr(model, "doc_string", DAMAGES))
    with Runner(dying_python(sys.executable, tmp_path)) as runner:
        assert [oracle.judge(runner, None, draft).outcome for _ in range(2)] == ["known", "fault"]


@pytest.mark.native
def test_the_long_mode_finds_a_fault_of_the_base_release(tmp_path: Path) -> None:
    wheels = ["--python", str(peers.stock("1.21.0")), "--stock", str(peers.stock(STOCK))]
    options = ["--operator", "STFT", "--nodes", "60", "--hostile", "0", "--output", str(tmp_path)]
    done = subprocess.run(
        [sys.executable, "-m", "kernels.nodes", *wheels, *options],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(str(Path(file).parents[2]) for file in (peers.__file__, faults.__file__))},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1, done.stderr
    assert "fault STFT/0/" in done.stdout
    assert {path.suffix for path in tmp_path.glob("fault-STFT-*")} == {".txt", ".onnx", ".npz"}
