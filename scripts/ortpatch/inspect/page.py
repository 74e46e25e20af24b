"""The report as one HTML page, which has no script and loads nothing."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortpatch.inspect import report
from ortpatch.inspect.fit import Fit
from ortpatch.inspect.report import Report
from ortpatch.inspect.segments import Segment
from ortpatch.models.output import counted, printable

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
_OPEN_ROWS = 10
_LEFT, _GAP, _HEIGHT, _WIDTH = 40, 3, 30, 1100
_LANES = {"npu": 4, "cpu": 116}


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    top = f"<tr><th>{'<th>'.join(head)}" if head else ""
    body = "".join(f"<tr><td>{'<td>'.join(map(_text, row))}" for row in rows)
    return f'<div class="scroll"><table>{top}{body}</table></div>'


def _heading(segment: Segment) -> str:
    return _text(f"{counted(len(segment.nodes), 'node')}: {report.contents(segment.nodes)}")


def _drawing(fit: Fit) -> Iterator[str]:
    """Two lanes. A box's width follows its nodes, and a line's its bytes."""
    weights = [math.sqrt(len(each.nodes)) for each in fit.segments]
    unit = max((_WIDTH - _LEFT - _GAP * len(weights)) / sum(weights), 4)
    x, middles, boxes = float(_LEFT), {}, []
    for each, weight in zip(fit.segments, weights, strict=True):
        width, y = unit * weight, _LANES[each.device]
        middles[each.number] = x + width / 2
        number = f'<text x="{x + width / 2:.0f}" y="{y + 19}">{each.number}</text>'
        boxes.append(
            f'<a href="#s{each.number}" class="{each.device}"><title>#{each.number}, {_heading(each)}</title>'
            f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{_HEIGHT}" rx="3"/>'
            f"{number if width >= 8 * len(str(each.number)) else ''}</a>"
        )
        x += width + _GAP
    yield f'<div class="scroll"><svg width="{x:.0f}" height="150" role="img" aria-label="The segments, in order">'
    yield from (f'<text x="0" y="{y + 19}">{device.upper()}</text>' for device, y in _LANES.items())
    largest = max((each.bytes or 0 for each in fit.hand_offs), default=0) or 1
    edges = _LANES["npu"] + _HEIGHT, _LANES["cpu"]
    for move in fit.hand_offs:
        start, end = middles[move.source], middles[move.destination]
        first, last = edges if move.to == "cpu" else edges[::-1]
        bend, stroke = sum(edges) // 2, 1 + 4 * ((move.bytes or 0) / largest)
        yield (
            f'<path d="M{start:.0f} {first}C{start:.0f} {bend} {end:.0f} {bend} {end:.0f} {last}" '
            f'stroke-width="{stroke:.1f}"><title>{_text(move.tensor)}: {report.size(move.bytes)}</title></path>'
        )
    yield from (*boxes, "</svg></div>")


def _segments(fit: Fit) -> Iterator[str]:
    yield f"<h2>{report.totals(fit)}</h2>"
    yield from _drawing(fit)
    legend = "Segments run from left to right. A box is wider with more nodes, and a line with more bytes."
    yield from (f'<p class="note">{_text(line)}</p>' for line in (legend, *report.caveats(fit)))
    if fit.hand_offs:
        head = "size", "segments", "to", "tensor"
        rows = [
            (
                report.size(each.bytes),
                f"#{each.source} → #{each.destination}",
                each.to.upper(),
                each.tensor,
            )
            for each in fit.hand_offs
        ]
        yield "<h2>Hand-offs, costliest first</h2>" + _table(head, rows[:_OPEN_ROWS])
        if rest := rows[_OPEN_ROWS:]:
            yield f"<details><summary>{len(rest):,} more</summary>{_table(head, rest)}</details>"


def _fit(fit: Fit) -> Iterator[str]:
    yield f'<div class="verdict {"npu" if fit.converts else "fails"}"><p><b>{_text(report.verdict(fit))}</b></p>'
    yield from (f"<p>{_text(problem)}</p>" for problem in fit.problems)
    yield from (f'<p class="note">{_text(note)}</p>' for note in fit.notes)
    yield "</div>"
    drawn = fit.segments if fit.target.has_npu else []
    yield from _segments(fit) if drawn else ()
    yield "<h2>Operators by class</h2>"
    kinds = fit.kinds()
    for place in dict.fromkeys(kind.place for kind in kinds):
        own = [kind for kind in kinds if kind.place == place]
        count = counted(sum(len(kind.nodes) for kind in own), "node")
        yield f'<h3 class="{place}">{report.title(place, fit)}: {count}</h3>'
        yield _table(
            ("operator", "nodes", "first", "why"), ((k.operator, f"{len(k.nodes):,}", k.nodes[0], k.why) for k in own)
        )
    yield from ["<h2>Segments, in order</h2>"] if drawn else ()
    for each in drawn:
        nodes = _table((), ((node.node, node.operator, report.title(node.place, fit), node.why) for node in each.nodes))
        yield (
            f'<details class="segment {each.device}" id="s{each.number}">'
            f"<summary><b>#{each.number} {each.device.upper()}</b> {_heading(each)}</summary>{nodes}</details>"
        )


def render(found: Report) -> str:
    name, style = _text(found.model), Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    parts = [_HEAD, f"<title>{name}</title>", f"<style>\n{style}</style>", f"<h1>{name}</h1>"]
    if found.fit:
        parts += _fit(found.fit)
    parts += ["<h2>Model</h2>", _table((), report.facts(found.summary))]
    parts += ["<h2>Operators</h2>", _table((), report.operator_rows(found.summary))]
    if found.opset is not None:
        parts.append(f"<h2>At opset {found.opset}: {counted(len(found.changes), 'operator')} changed</h2>")
        parts.append(_table((), report.change_rows(found.changes)))
    return "\n".join([*parts, "</html>\n"])
