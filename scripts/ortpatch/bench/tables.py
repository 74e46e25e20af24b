"""A report as tables. They are Markdown, padded so that they read well on a terminal too."""

import re
from collections.abc import Iterator

from ortpatch.bench.report import OURS, Report, Row, threads_label
from ortpatch.bench.targets import judge
from ortpatch.tables import padded_markdown_table


def _duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "us") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _cell(row: Row, peer: str, speed: bool) -> str:
    if peer not in row.peers:
        return ""
    measurement = row.peers[peer]
    if measurement.error:
        return "failed"
    if not speed:
        return f"{measurement.typical('peak_bytes') / 1e6:.0f} MB, {_duration(measurement.typical('load_seconds'))}"
    if peer == OURS or not row.ran(OURS):
        return _duration(measurement.typical("seconds"))
    return f"{'differs: ' if measurement.difference else ''}{row.speedup(peer)}"


def _results(report: Report, threads: int, speed: bool) -> str:
    rows = [row for row in report.rows if row.threads == threads]
    rivals = report.rivals()
    body = [[row.workload, *(_cell(row, peer, speed) for peer in (OURS, *rivals))] for row in rows]
    return padded_markdown_table(["workload", OURS, *map(report.label, rivals)], body)


def _shares(report: Report) -> Iterator[list[str]]:
    for row in report.rows:
        if row.work and row.threads in report.rates and row.ran(OURS):
            seconds, least = row.peers[OURS].typical("seconds"), row.work.least_seconds(report.rates[row.threads])
            speed = f"{row.tokens / seconds:,.0f}" if row.tokens else ""
            yield [
                row.workload,
                str(row.threads),
                _duration(seconds),
                speed,
                _duration(least),
                f"{least / seconds:.0%}",
            ]


def _rates(report: Report) -> Iterator[str]:
    for threads, rate in report.rates.items():
        yield (
            f"With {threads_label(threads)}, a second has {rate.float_operations / 1e9:.0f} billion float32 "
            f"operations, {rate.integer_operations / 1e9:.0f} billion int8 ones, or "
            f"{rate.bytes_read / 1e9:.0f} GB read."
        )


def _targets(report: Report) -> list[list[str]]:
    lines = []
    for verdict in judge(report):
        target, row = verdict.target, verdict.row
        where = f"{row.workload}, {threads_label(row.threads)}" if row else ""
        lines.append([f"`{target.workloads}`", target.aim, verdict.status, where, str(verdict.ratio or "")])
    return lines


def _one_line(text: str) -> str:
    """Without the folders of paths, as a report gets published."""
    return " ".join(re.sub(r'(?<![\w"])/(?:[\w.+-]+/)+', "", text).split())[:300]


def _notes(report: Report) -> Iterator[str]:
    for name, reason in report.skipped.items():
        yield f"- {name} was left out: {_one_line(reason)}"
    for row in report.rows:
        for peer, measurement in row.peers.items():
            where = f"- {peer} on {row.workload}, {threads_label(row.threads)}"
            if measurement.error:
                yield f"{where}, failed: {_one_line(measurement.error)}"
            elif measurement.difference:
                yield f"{where}, differs from ours: {_one_line(measurement.difference)}"


def render(report: Report) -> str:
    parts = [f"onnxruntime {report.versions.get(OURS)} on {report.machine}; {report.date}."]
    for threads in report.thread_counts():
        parts += [
            f"### Speed, {threads_label(threads)}",
            "Our time for a run, and how many times as fast as each peer that is: the median, with its quartiles.",
            _results(report, threads, speed=True),
        ]
    for threads in report.thread_counts()[:1]:
        parts += [f"### Peak memory and load time, {threads_label(threads)}", _results(report, threads, speed=False)]
    if shares := list(_shares(report)):
        header = ["workload", "threads", OURS, "tokens a second", "the limit", "share"]
        parts += ["### Share of the machine's limit", "\n".join(_rates(report)), padded_markdown_table(header, shares)]
    if targets := _targets(report):
        parts += [
            "### Targets",
            padded_markdown_table(["workloads", "target", "result", "worst case", "ratio"], targets, 4),
        ]
    if notes := list(_notes(report)):
        parts += ["### Notes", "\n".join(notes)]
    return "\n\n".join(parts) + "\n"
