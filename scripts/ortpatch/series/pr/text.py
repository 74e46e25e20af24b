"""The text of a pull request, under the headings of ORT's template."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.patches.patchset import Patch
from ortpatch.series.against import FIXED, NEEDED, PARTLY_FIXED, compare
from ortpatch.series.named_tests import CASE_TESTS, source_of
from ortpatch.series.pr import upstream
from ortpatch.series.pr.outline import Outline, size
from ortpatch.series.trial import Trial
from ortpatch.tables import markdown_table

_VERDICTS = {
    NEEDED: "still has the fault",
    PARTLY_FIXED: "still has part of the fault",
    FIXED: "no longer has the fault",
}
_PROCESSORS = {"aarch64": "an aarch64 processor", "avx2": "an x86_64 processor with no more than AVX2"}


@dataclass(frozen=True)
class Evidence:
    before: Trial
    after: Trial
    newest: Trial


def processor_caveat(patch: Patch) -> str | None:
    """What the proof check leaves open for a patch that matters only on some processors."""
    kind, _, run = "".join(patch.values("Proof")).partition(" ")
    if kind not in _PROCESSORS:
        return None
    return (
        f"The proof check passes with no run on {_PROCESSORS[kind]}: it runs the tests only on the local processor "
        f"({platform.machine()}), and none has to fail without the change. "
        f"The patch names this run as its proof, which the check did not repeat: {run}"
    )


def _commands(gtests: Mapping[str, Sequence[str]], base: str) -> Iterator[str]:
    commands = [f"{program} --gtest_filter='{':'.join(names)}'" for program, names in gtests.items() if names]
    if commands:
        yield "\n".join(["The new C++ tests:", "", "```sh", *commands, "```"])
    if gtests.get(upstream.OPERATOR_PROGRAM):
        yield f"On {base}, the operator tests are in `{upstream.MAIN_PROGRAM}`."


def _reproducer(root: Path, patch: Patch, evidence: Evidence, gtests: Mapping[str, Sequence[str]]) -> Iterator[str]:
    yield "#### Reproducer"
    yield from _commands(gtests, evidence.before.version)
    failures = [case for case in evidence.before.cases(patch.tests) if case.outcome == "failed"]
    if failures:
        # Prefer what anyone can run on a release, and what the newest one still gets wrong.
        left = {case.test for case in evidence.newest.cases(patch.tests) if case.outcome == "failed"}
        case = min(failures, key=lambda case: (case.internal, case.test not in left))
        if case.test.startswith(CASE_TESTS):
            yield "A model, in the text form that `onnx.parser.parse_model` reads:"
            yield f"```\n{source_of(root, case.test)}\n```"
        else:
            yield f"From Python, with `{case.test}` of the ortpatch test suite:"
            yield f"```python\n{source_of(root, case.test)}\n```"
        excerpt = "\n".join(line[:200] for line in case.message.strip().splitlines()[:12])
        yield f"On the official {evidence.before.version} wheel it gives:\n\n```\n{excerpt}\n```"
    elif processor_caveat(patch):
        yield f"No test fails on {evidence.before.version} on the local processor. See the limits below."
    else:
        yield f"No test fails on {evidence.before.version}: the results are the same with and without this change."


def _tally(trial: Trial, test: str) -> str:
    counts = Counter(case.outcome for case in trial.cases([test]))
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))


def _results(patch: Patch, evidence: Evidence) -> Iterator[str]:
    trials = evidence.before, evidence.after, evidence.newest
    heads = ["Test", f"Before ({evidence.before.version})", "After", f"Newest release ({evidence.newest.version})"]
    rows = [[f"`{test.rpartition('/')[2]}`", *(_tally(trial, test) for trial in trials)] for test in patch.tests]
    yield "#### Results"
    yield markdown_table(heads, rows, escape="|<")
    yield f'"After" is {evidence.after.version}, which has this change among other patches.'
    finding = compare(patch, evidence.before, evidence.newest)
    verdict = _VERDICTS.get(finding.verdict, "could not be judged by these tests")
    yield f"The newest release, {finding.release}, {verdict}: {finding.reason}."


def _limits(patch: Patch, base: str, outline: Outline | None) -> Iterator[str]:
    yield "#### Limits"
    yield f"This change was built and tested only on ONNX Runtime {base}, not on the main branch."
    if caveat := processor_caveat(patch):
        yield caveat
    if not outline:
        return
    for old in outline.moved:
        new = upstream.MOVED_HEADERS[old]
        if outline.upstream_paths:
            yield f"It includes `{new}`, the path on main. That line was not compiled: on {base} the path is `{old}`."
        else:
            yield f"It includes `{old}`, the path on {base}. On main that must become `{new}`."
    if outline.unconfirmed:
        names = ", ".join(f"`{header}`" for header in outline.unconfirmed)
        yield f"These test headers have their paths of {base}, and may have moved on main: {names}."
    yield " ".join([f"The branch changes {size(outline.files)}.", *patch.values("Large")])


def compose(
    root: Path,
    patches: Sequence[Patch],
    evidence: Evidence,
    gtests: Sequence[str] | Mapping[str, Sequence[str]],
    figures: str | None,
    outline: Outline | None = None,
) -> str:
    """`patches` ends with the one that the request is for. `gtests` are by program, or all in the main one."""
    *required, patch = patches
    programs = gtests if isinstance(gtests, Mapping) else {upstream.MAIN_PROGRAM: gtests}
    parts = [f"# {patch.subject}", "### Description", patch.prose]
    if required:
        parts += ["It builds on the earlier commits of this branch:", "\n".join(f"- {p.subject}" for p in required)]
    parts.append("### Motivation and Context")
    parts += [f"Addresses {url}" for url in patch.values("Upstream-Issue")]
    parts += [*_reproducer(root, patch, evidence, programs), *_results(patch, evidence)]
    # A proof on another processor need not be about speed, and is among the limits.
    proofs = [] if processor_caveat(patch) else patch.values("Proof")
    speed = [f"Shown by the {value}" for value in proofs] + ([figures] if figures else [])
    parts += ["#### Speed", *speed] if speed else []
    parts += _limits(patch, evidence.before.version, outline)
    return "\n\n".join(filter(None, parts)) + "\n"
