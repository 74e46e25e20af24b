"""The text of a pull request, under the headings of ORT's template."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.patches.patchset import Patch
from ortpatch.series.against import FIXED, NEEDED, PARTLY_FIXED, compare
from ortpatch.series.named_tests import CASE_TESTS, source_of
from ortpatch.series.trial import Trial
from ortpatch.tables import markdown_table

_VERDICTS = {
    NEEDED: "still has the fault",
    PARTLY_FIXED: "still has part of the fault",
    FIXED: "no longer has the fault",
}


@dataclass(frozen=True)
class Evidence:
    before: Trial
    after: Trial
    newest: Trial


def _reproducer(root: Path, patch: Patch, evidence: Evidence, gtests: Sequence[str]) -> Iterator[str]:
    yield "#### Reproducer"
    if gtests:
        yield f"The new C++ tests:\n\n```sh\nonnxruntime_test_all --gtest_filter='{':'.join(gtests)}'\n```"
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


def compose(
    root: Path, patches: Sequence[Patch], evidence: Evidence, gtests: Sequence[str], figures: str | None
) -> str:
    """`patches` ends with the one that the request is for."""
    *required, patch = patches
    parts = [f"# {patch.subject}", "### Description", patch.prose]
    if required:
        parts += ["It builds on the earlier commits of this branch:", "\n".join(f"- {p.subject}" for p in required)]
    parts.append("### Motivation and Context")
    parts += [f"Addresses {url}" for url in patch.values("Upstream-Issue")]
    parts += [*_reproducer(root, patch, evidence, gtests), *_results(patch, evidence)]
    speed = [f"Shown by the {value}" for value in patch.values("Proof")] + ([figures] if figures else [])
    parts += ["#### Speed", *speed] if speed else []
    return "\n\n".join(filter(None, parts)) + "\n"
