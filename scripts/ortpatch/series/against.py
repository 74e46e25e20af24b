"""`series status --against`: which patches does an official release still need?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.files import write_atomically
from ortpatch.patches.patchset import Patch
from ortpatch.progress import say
from ortpatch.series.commits import mail_header
from ortpatch.series.prove import exemption, require_tests
from ortpatch.series.trial import Trial
from ortpatch.series.wheels import Wheels

NEEDED, PARTLY_FIXED, FIXED, UNKNOWN = "still needed", "partly fixed", "fixed upstream", "not judged"


@dataclass(frozen=True)
class Finding:
    release: str
    verdict: str
    reason: str
    tests: list[str]  # The Tests values that it rests on. With others, it is out of date.


def compare(patch: Patch, base: Trial, release: Trial) -> Finding:
    def finding(verdict: str, reason: str) -> Finding:
        return Finding(release.version, verdict, reason, patch.tests)

    if reason := exemption(patch):
        return finding(UNKNOWN, reason)
    # Many tests guard what was always right. Only those that fail on the base release can show a fix.
    faults = {case.test for case in base.cases(patch.tests) if case.outcome == "failed" and not case.internal}
    if not faults:
        return finding(UNKNOWN, f"no test of public behaviour fails on {base.version}")
    cases = [case for case in release.cases(patch.tests) if not case.internal]
    fixed = sum(case.outcome == "passed" for case in cases if case.test in faults)
    left = sum(case.outcome == "failed" for case in cases if case.test in faults)
    new = sum(case.outcome == "failed" for case in cases if case.test not in faults)
    reason = f"{fixed} of the {len(faults)} tests that fail on {base.version} pass"
    reason += f"; {new} others fail" if new else ""
    if not_run := len(faults) - fixed - left:
        reason += f"; {not_run} could not run"
    if left or (new and fixed):
        return finding(PARTLY_FIXED if fixed else NEEDED, reason)
    return finding(UNKNOWN if not_run else FIXED, reason)


def survey(root: Path, patches: Sequence[Patch], wheels: Wheels, release: str) -> dict[str, Finding]:
    require_tests(root, patches)
    judged = [patch for patch in patches if not exemption(patch)]
    trial = wheels.on_release(release, judged)
    base = wheels.on_base(judged)
    return {patch.name: compare(patch, base, trial) for patch in patches}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def new_status(status: str, finding: Finding) -> str:
    kind, _, value = status.partition(" ")
    claimed = kind == "Fixed-In" and _numbers(value) <= _numbers(finding.release)
    if finding.verdict == FIXED and kind != "Inappropriate" and not claimed:
        return f"Fixed-In {finding.release}"
    return "Pending" if finding.verdict in (NEEDED, PARTLY_FIXED) and claimed else status


def write_status(patch: Patch, finding: Finding) -> None:
    status = new_status(patch.status, finding)
    if status != patch.status:
        trailers = tuple(replace(t, value=status) if t.key == "Upstream-Status" else t for t in patch.trailers)
        write_atomically(patch.path, mail_header(replace(patch, trailers=trailers)) + patch.diff())
        say(f"{patch.name}: {patch.status} -> {status}")
