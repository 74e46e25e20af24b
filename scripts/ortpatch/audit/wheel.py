"""What the catalog says about a wheel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ortpatch.audit.fixes import Fixes
from ortpatch.audit.judge import Status, Verdict, judge
from ortpatch.audit.junit import Check
from ortpatch.catalog.cases import Case
from ortpatch.progress import Progress
from ortpatch.runtime.runner import Info, Runner


@dataclass(frozen=True)
class Row:
    case: Case
    verdict: Verdict
    patches: Sequence[str]


@dataclass(frozen=True)
class WheelReport:
    runtime: Info
    rows: Sequence[Row]

    @property
    def faults(self) -> list[Row]:
        return [row for row in self.rows if row.verdict.status.is_fault]

    def count(self, status: Status) -> int:
        return sum(row.verdict.status is status for row in self.rows)

    def to_json(self) -> dict[str, Any]:
        cases = [
            {
                "name": row.case.name,
                "pass": row.case.optimizer,
                "description": row.case.description,
                "report": row.case.report,
                "status": row.verdict.status.value,
                "detail": row.verdict.detail,
                "patches": row.patches,
            }
            for row in self.rows
        ]
        return {"faults": len(self.faults), "counts": {s.value: self.count(s) for s in Status}, "cases": cases}

    def checks(self) -> list[Check]:
        return [Check(row.case.optimizer, row.case.name, row.verdict, _explain(row)) for row in self.rows]

    def __str__(self) -> str:
        kinds = Counter(row.verdict.status.value for row in self.faults)
        summary = f"{self.runtime.name} on {self.runtime.machine}: {len(self.rows)} cases, "
        summary += f"{self.count(Status.OK)} ok, {self.count(Status.NOT_APPLICABLE)} not applicable, "
        summary += f"{len(self.faults)} fault{'' if len(self.faults) == 1 else 's'}"
        if kinds:
            summary += f" ({', '.join(f'{kind}: {count}' for kind, count in kinds.most_common())})"
        return "\n\n".join([*map(_explain, self.faults), summary])


def _explain(row: Row) -> str:
    case = row.case
    lines = [f"{row.verdict.status.value}: {case.name} ({case.optimizer})", case.description, row.verdict.detail]
    return "\n  ".join([*lines, f"fixed by: {', '.join(row.patches) or 'no patch of the series'}"])


def audit_wheel(runner: Runner, cases: Sequence[Case], fixes: Fixes) -> WheelReport:
    runtime, rows = runner.info(), []
    with Progress(runtime.name) as progress:
        for done, case in enumerate(sorted(cases, key=lambda case: (case.optimizer, case.name))):
            progress.update(done, len(cases))
            rows.append(Row(case, judge(case, runner), fixes.of_case(case)))
    return WheelReport(runtime, rows)
