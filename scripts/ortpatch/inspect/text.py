"""The report for a terminal."""

from collections.abc import Iterator, Sequence

from ortpatch.inspect import report
from ortpatch.inspect.fit import Fit
from ortpatch.inspect.report import Report
from ortpatch.models.output import counted, printable
from ortpatch.tables import plain_lines

_ROWS = 20
_WIDEST = 40  # One long name must not push every row's columns apart.


def _table(rows: Sequence[Sequence[str]], total: int = 0) -> Iterator[str]:
    shown = [[printable(cell) for cell in row] for row in rows]
    for line in plain_lines(shown, _WIDEST):
        yield f"  {line}"
    if len(rows) < total:
        yield f"  and {total - len(rows):,} more; --json and --html have all"


def _fit(fit: Fit) -> Iterator[str]:
    yield from ("", f"Target {fit.target.name}")
    yield from (f"  {problem}" for problem in fit.problems)
    kinds = fit.kinds()
    for place in dict.fromkeys(kind.place for kind in kinds):
        own = [kind for kind in kinds if kind.place == place]
        yield from ("", f"{report.title(place, fit)}: {counted(sum(len(kind.nodes) for kind in own), 'node')}")
        rows = [(k.operator, f"{len(k.nodes):,}", k.why and f"{k.why} (first: {k.nodes[0]})") for k in own]
        yield from _table(rows[: 10 * _ROWS], len(rows))
    if fit.target.has_npu:
        yield from ("", report.totals(fit))
        parts = [
            (f"#{each.number}", each.device.upper(), counted(len(each.nodes), "node"), report.contents(each.nodes))
            for each in fit.segments[:_ROWS]
        ]
        yield from _table(parts, len(fit.segments))
        if fit.hand_offs:
            yield from ("", "Hand-offs, costliest first")
            moves = [
                (
                    report.size(each.bytes),
                    f"#{each.source} -> #{each.destination}",
                    f"to {each.to.upper()}",
                    each.tensor,
                )
                for each in fit.hand_offs[:_ROWS]
            ]
            yield from _table(moves, len(fit.hand_offs))
        yield from ("", *report.caveats(fit))
    else:
        yield ""
    yield from (*fit.notes, "", report.verdict(fit))


def render(found: Report) -> str:
    lines = [found.model, *_table(report.facts(found.summary)), "", "Operators"]
    lines += _table(report.operator_rows(found.summary))
    if found.opset is not None:
        lines += ["", f"At opset {found.opset}: {counted(len(found.changes), 'operator')} changed"]
        lines += _table(report.change_rows(found.changes))
    if found.fit:
        lines += _fit(found.fit)
    return "\n".join(map(printable, lines))
