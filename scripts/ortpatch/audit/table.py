"""The faults of several wheels side by side, as a Markdown page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.audit.judge import Status
from ortpatch.audit.wheel import WheelReport
from ortpatch.tables import markdown_table

_MARKS = {Status.OK: "ok", Status.NOT_APPLICABLE: "n/a"}
_LEFT = Path(__file__).with_name("left.md")  # the end of the page, which no case shows


def _totals(reports: Sequence[WheelReport]) -> Iterator[Sequence[object]]:
    for status in sorted(Status, key=lambda status: not status.is_fault):
        if any(counts := [report.count(status) for report in reports]):
            yield [status.value, *counts]
    yield ["**faults**", *(f"**{len(report.faults)}**" for report in reports)]


def _faults(reports: Sequence[WheelReport]) -> Iterator[Sequence[object]]:
    for rows in zip(*(report.rows for report in reports), strict=True):
        statuses, case = [row.verdict.status for row in rows], rows[0].case
        if any(status.is_fault for status in statuses):
            marks = (_MARKS.get(status, f"**{status.value}**") for status in statuses)
            yield [case.optimizer, f"`{case.name}`", *marks, ", ".join(f"`{name}`" for name in rows[0].patches)]


def render(reports: Sequence[WheelReport]) -> str:
    versions = ["ortpatch" if report.runtime.is_ours else report.runtime.version for report in reports]
    machines = " and ".join(sorted({report.runtime.machine for report in reports}))
    parts = [
        "# Faults",
        f"What the {len(reports[0].rows)} cases of the catalog show on each release of ONNX Runtime, on {machines}.\n"
        "`ortpatch audit --table` writes this page; [audit.md](audit.md) explains the verdicts.",
        markdown_table(["verdict", *versions], _totals(reports), escape="|"),
        "## Cases",
        "Those that fail on at least one of these wheels. Each is a file in `scripts/ortpatch/catalog/cases/`,\n"
        "which begins by saying what goes wrong.",
        markdown_table(["pass", "case", *versions, "patch"], _faults(reports), escape="|"),
        _LEFT.read_text(encoding="utf-8").rstrip(),
    ]
    return "\n\n".join(parts)
