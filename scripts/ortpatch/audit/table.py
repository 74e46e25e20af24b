"""The faults of several wheels side by side, as a Markdown page."""

from collections.abc import Iterable, Iterator, Sequence

from ortpatch.audit.judge import Status
from ortpatch.audit.wheel import WheelReport

_MARKS = {Status.OK: "ok", Status.NOT_APPLICABLE: "n/a"}
_KEPT = """\
## Left as they are

These rewrites also change results, but they trade accuracy for speed on purpose. The patches keep them.

| pass | what changes | to avoid it |
| --- | --- | --- |
| WeightBiasQuantization | A float weight of a node between DequantizeLinear and QuantizeLinear is rounded to int8. \
| disable the pass |
| QDQSelectorActionTransformer | A MatMul with a 4-bit weight becomes MatMulNBits, which rounds its input to int8. \
| set `session.qdq_matmulnbits_accuracy_level` to 1 |
| DoubleQDQPairsRemover | Two Q/DQ pairs become one, which rounds once. Our wheel merges them only if the first scale \
is at most twice the second. | disable the pass |

One fault remains. ReshapeFusion may write -1 for a size that the model computes, and a Reshape cannot infer that size
for a tensor that turns out to be empty at run time. The run then ends in an error, not a wrong result. A guard would
cost every model with a dynamic batch this fusion; disable the pass if you feed empty batches."""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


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
    versions = ["ortpatch" if "ortpatch=" in report.runtime.build else report.runtime.version for report in reports]
    machines = " and ".join(sorted({report.runtime.machine for report in reports}))
    parts = [
        "# Optimizer faults",
        f"What the {len(reports[0].rows)} cases of the catalog show on each release of ONNX Runtime, on {machines}.\n"
        "`ortpatch audit --table` writes this page; [audit.md](audit.md) explains the verdicts.",
        _table(["verdict", *versions], _totals(reports)),
        "## Cases",
        "Those that fail on at least one of these wheels. Each is a file in `scripts/ortpatch/catalog/cases/`,\n"
        "which begins by saying what goes wrong.",
        _table(["pass", "case", *versions, "patch"], _faults(reports)),
        _KEPT,
    ]
    return "\n\n".join(parts)
