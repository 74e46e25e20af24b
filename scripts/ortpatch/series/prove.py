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

TRIES = 3  # A race, or a read of memory that nothing wrote, does not show in every run.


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


def _prove_patch(patch: Patch, stock: Trial | None, ours: Trial, wheels: Wheels) -> Proof:
    """With no `stock`, the comparison is with a build that lacks the patch."""
    baseline = f"on {stock.version}" if stock else "without it"
    if exemption(patch):
        return judge(patch, None, ours, baseline)
    if not patch.tests or _problems_on_ours(patch, ours):
        return judge(patch, stock, ours, baseline)
    if not stock:
        say(f"building without {patch.name}")
    first = judge(patch, stock or wheels.without(patch), ours, baseline)
    if first.verdict == "proved":
        return first
    for attempt in range(2, TRIES + 1):
        again = wheels.on_base([patch]) if stock else wheels.without(patch)
        if (later := judge(patch, again, ours, f"{baseline}, on try {attempt}")).verdict == "proved":
            return later
    return first


def prove(root: Path, patches: Sequence[Patch], wheels: Wheels, *, rebuild: bool) -> list[Proof]:
    require_tests(root, patches)
    ours = wheels.on_ours(patches)
    stock = None if rebuild else wheels.on_base([patch for patch in patches if not exemption(patch)])
    return [_prove_patch(patch, stock, ours, wheels) for patch in patches]


def describe(proofs: Sequence[Proof]) -> str:
    width = max((len(proof.patch) for proof in proofs), default=0)
    lines = []
    # Failures go last, where a log that keeps only its end still has them.
    for proof in sorted(proofs, key=lambda proof: proof.verdict == "not proved"):
        lines.append(f"{proof.verdict:<10}  {proof.patch:<{width}}  {proof.reason}")
        lines += [f"    {problem}" for problem in proof.problems[:10]]
        lines += [f"    and {len(proof.problems) - 10} more"] if len(proof.problems) > 10 else []
    verdicts = [proof.verdict for proof in proofs]
    proved, passing, failed = (verdicts.count(verdict) for verdict in ("proved", "passes", "not proved"))
    return "\n".join([*lines, f"{proved} proved, {passing} only required to pass, {failed} not proved"])
