"""`series status`: the patches as a table, or as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from ortpatch.patches.patchset import Patch
from ortpatch.series.against import Finding
from ortpatch.series.fit import Fit
from ortpatch.series.table import size
from ortpatch.tables import plain_lines


def as_json(
    patches: Sequence[Patch], findings: Mapping[str, Finding], fits: Mapping[str, Fit]
) -> list[dict[str, object]]:
    return [
        {
            "patch": patch.name,
            "subject": patch.subject,
            "files": [file.path for file in patch.files],
            "added": size(patch)[0],
            "removed": size(patch)[1],
            "upstream_status": patch.status,
            "upstream_issues": patch.values("Upstream-Issue"),
            "requires": patch.requires,
            "tests": patch.tests,
            "against": asdict(findings[patch.name]) if patch.name in findings else None,
            "source": asdict(fits[patch.name]) if patch.name in fits else None,
        }
        for patch in patches
    ]


def as_text(patches: Sequence[Patch], findings: Mapping[str, Finding], fits: Mapping[str, Fit]) -> str:
    release = [f"ON {finding.release}" for finding in findings.values()][:1]
    rows = [["PATCH", "LINES", "TESTS", "UPSTREAM", *release, *(["IN THE SOURCE"] if fits else []), "SUBJECT"]]
    details: list[list[str]] = [[]]
    for patch in patches:
        # A reason or a URL would make every row too wide. --json has them.
        status = patch.status if patch.status.startswith("Fixed-In") else patch.status.split()[0]
        row, notes = [patch.name, "+{} -{}".format(*size(patch)), str(len(patch.tests)), status], []
        if finding := findings.get(patch.name):
            row.append(finding.verdict)
            notes.append(finding.reason)
        if fit := fits.get(patch.name):
            row.append(fit.verdict)
            notes += [
                *(f"at {place}" for place in fit.where),
                *(f"requires {name}, which conflicts" for name in fit.after),
            ]
        elif fits:
            row.append("not for ORT")
        rows.append([*row, patch.subject])
        details.append(notes)
    lines = []
    for line, notes in zip(plain_lines(rows), details, strict=True):
        lines += [line, *(f"    {note}" for note in notes)]
    return "\n".join(lines)
