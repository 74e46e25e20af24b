"""`series prove --alone`: patches build and work without the rest of the series, as they must in a pull request."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.patches.patchset import Patch, with_requirements
from ortpatch.series import table
from ortpatch.series.project import Project
from ortpatch.series.prove import Proof, exemption, require_tests
from ortpatch.series.trial import Trial
from ortpatch.series.wheels import Wheels


def ready_to_send(project: Project, series: Sequence[Patch]) -> list[Patch]:
    """The small patches that upstream still needs, and that require nothing which it has fixed."""
    return [
        patch
        for patch in table.to_send(project, series)
        if not patch.values("Large")
        and not any(part.status.startswith("Fixed-In") for part in with_requirements(series, [patch]))
    ]


def _judge(patch: Patch, stock: Trial, alone: Trial) -> Proof:
    if patch.name.startswith("helpers/"):
        return Proof(patch.name, "passes", "it builds, and has no effect by itself", [], [], [])
    after = alone.cases(patch.tests)
    passed = {case.test for case in after if case.outcome == "passed"}
    # A test that sweeps over types or opsets has cases for other patches, so these do not decide the verdict.
    left = [f"{case.test}: {case.summary}" for case in after if case.outcome in ("failed", "error")]
    note = f"; {len(left)} need other patches" if left else ""
    if reason := exemption(patch):
        verdict = "passes" if passed or not left else "not proved"
        return Proof(patch.name, verdict, f"{len(passed)} pass alone{note}; {reason}", left, [], after)
    before = stock.cases(patch.tests)
    faults = {case.test for case in before if case.outcome == "failed"}
    reason = f"{len(faults & passed)} of the {len(faults)} that fail on {stock.version} pass alone{note}"
    return Proof(patch.name, "proved" if faults & passed else "not proved", reason, left, before, after)


def prove(root: Path, patches: Sequence[Patch], wheels: Wheels) -> list[Proof]:
    require_tests(root, patches)
    alone = wheels.with_only(patches)
    stock = wheels.on_base([patch for patch in patches if not exemption(patch)])
    return [_judge(patch, stock, alone) for patch in patches]
