"""`series prove`: a patch's tests fail without it and pass with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.patches.patchset import Patch
from ortpatch.progress import say
from ortpatch.series.named_tests import missing_tests
from ortpatch.series.trial import Case, Trial
from ortpatch.series.wheels import Wheels


@dataclass(frozen=True)
class Proof:
    patch: str
    verdict: str  # proved, not proved, or passes: all that can be asked of this patch's tests.
    reason: str
    problems: list[str]
    before: list[Case]
    after: list[Case]


def exemption(patch: Patch) -> str | None:
    """Why this patch's tests cannot be expected to fail on an official wheel."""
    if patch.dependency or (patch.name.startswith("build/") and patch.status.startswith("Inappropriate")):
        return "only this build needs it"
    proof = next((value for value in patch.values("Proof") if value.startswith(("benchmark", "aarch64", "avx2"))), None)
    return f"its gain is shown by the {proof}" if proof else None


def require_tests(root: Path, patches: Sequence[Patch]) -> None:
    if missing := [problem for patch in patches for problem in missing_tests(root, patch)]:
        raise InputError("\n".join(missing))


def _problems_on_ours(patch: Patch, ours: Trial) -> list[str]:
    problems = []
    for trailer in patch.tagged("Tests"):
        cases = ours.cases([trailer.value])
        bad = [case for case in cases if case.outcome in ("failed", "error")]
        # One skipped case is no fault: it may be for another CPU. A test that never ran is.
        if all(case.outcome == "skipped" for case in cases):
            bad = cases[:1]
        problems += [f"{patch.path}:{trailer.line}: {c.test} on our wheel: {c.outcome}: {c.summary}" for c in bad]
    return problems


def judge(patch: Patch, without: Trial | None, ours: Trial, baseline: str) -> Proof:
    before, after = without.cases(patch.tests) if without else [], ours.cases(patch.tests)
    passed = {case.test for case in after if case.outcome == "passed"}
    if problems := _problems_on_ours(patch, ours):
        return Proof(patch.name, "not proved", "its tests do not all pass on our wheel", problems, before, after)
    skipped = f"; {len(after) - len(passed)} skipped" if len(after) > len(passed) else ""
    if reason := exemption(patch):
        return Proof(patch.name, "passes", f"{len(passed)} pass on our wheel{skipped}; {reason}", [], before, after)
    evidence = [case for case in before if case.outcome == "failed" and case.test in passed]
    if not evidence:
        unclear = [f"{c.test} {baseline}: {c.outcome}: {c.summary}" for c in before if c.outcome != "passed"]
        reason = f"no test fails {baseline}" if patch.tests else "it has no Tests trailer"
        return Proof(patch.name, "not proved", reason, unclear, before, after)
    notes = [f"by a {value}" for value in patch.values("Proof")]
    notes += ["by tests of our internals only"] if all(case.internal for case in evidence) else []
    reason = "; ".join([f"{len(evidence)} of {len(passed)} fail {baseline}{skipped}", *notes])
    return Proof(patch.name, "proved", reason, [], before, after)


def prove(root: Path, patches: Sequence[Patch], wheels: Wheels, *, rebuild: bool) -> list[Proof]:
    require_tests(root, patches)
    ours = wheels.on_ours(patches)
    strict = [patch for patch in patches if not exemption(patch)]
    if not rebuild:
        stock = wheels.on_base(strict)
        baseline = f"on {stock.version}"
        return [judge(patch, stock if patch in strict else None, ours, baseline) for patch in patches]
    proofs = []
    for patch in patches:
        without = None
        if patch in strict and patch.tests and not _problems_on_ours(patch, ours):
            say(f"building without {patch.name}")
            without = wheels.without(patch)
        proofs.append(judge(patch, without, ours, "without it"))
    return proofs


def describe(proofs: Sequence[Proof]) -> str:
    width = max((len(proof.patch) for proof in proofs), default=0)
    lines = []
    for proof in proofs:
        lines.append(f"{proof.verdict:<10}  {proof.patch:<{width}}  {proof.reason}")
        lines += [f"    {problem}" for problem in proof.problems[:10]]
        lines += [f"    and {len(proof.problems) - 10} more"] if len(proof.problems) > 10 else []
    verdicts = [proof.verdict for proof in proofs]
    proved, passing, failed = (verdicts.count(verdict) for verdict in ("proved", "passes", "not proved"))
    return "\n".join([*lines, f"{proved} proved, {passing} only required to pass, {failed} not proved"])
