"""`ortpatch bench`."""

import argparse
import datetime
import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ortpatch.bench import limits, lineup, machine, tables, workloads
from ortpatch.bench.measure import measure
from ortpatch.bench.report import OURS, Report, load
from ortpatch.bench.targets import judge
from ortpatch.catalog.hub import HubError
from ortpatch.errors import BuildError, InputError
from ortpatch.files import check_destination, read_text, write_atomically, write_json
from ortpatch.progress import Progress, say
from ortpatch.runtime import peers

_BEGIN, _END = "<!-- bench:begin -->", "<!-- bench:end -->"
_MAX_THREADS = 1024


def _threads(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word == "all" or (word.isdecimal() and 0 < int(word) <= _MAX_THREADS) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of thread counts, such as 1,4,all")
    return sorted({machine.cores() if word == "all" else int(word) for word in words})


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="words or globs, such as resnet18, float16-b1 or 'gqa-*-int4'")
    add("--list", action="store_true", help="name the workloads and stop")
    add("--python", metavar="EXE", help="an interpreter that has our wheel (default: install the one in dist/)")
    add(
        "--peer",
        action="append",
        default=[],
        metavar="NAME[=EXE]",
        help="stock, newest, pytorch, openvino or ncnn (default: all five), or any name with an interpreter that has "
        "onnxruntime; may be repeated",
    )
    add("--threads", type=_threads, default="1,all", metavar="N,...", help="thread counts (default: 1,all)")
    add("--seconds", type=_seconds, default=0.3, help="time for each peer in each row (default: %(default)s)")
    add("--cache-dir", type=Path, metavar="DIR", help="where the peers are installed")
    add("--output", type=Path, metavar="FILE.json", help="the report, and its chart beside it (default: in reports/)")
    add("--from", dest="source", type=Path, metavar="FILE.json", help="show an earlier report; measure nothing")
    add("--page", type=Path, metavar="FILE.md", help=f"put the results between this page's {_BEGIN} and {_END}")
    add("--json", action="store_true", help="print the report as JSON")
    add("--check", action="store_true", help="exit 1 unless every target of the chosen workloads is met")


def _to_json(report: Report) -> dict[str, Any]:
    verdicts = [
        {**asdict(verdict.target), "status": verdict.status, "ratio": verdict.ratio and asdict(verdict.ratio)}
        for verdict in judge(report)
    ]
    return {**report.to_json(), "targets": verdicts}


def _measure(arguments: argparse.Namespace, output: Path) -> Report:
    chosen, choices = workloads.select(arguments.workloads), lineup.parse(arguments.peer)
    ours = lineup.Peer(OURS, arguments.python or peers.ours(cache_dir=arguments.cache_dir))
    present, absent = lineup.assemble(ours, choices, arguments.cache_dir)
    versions = {peer.name: info.version for peer, info in present.items()}
    report = Report(datetime.date.today().isoformat(), machine.describe(), versions, present[ours].build, [], absent)
    say(f"measuring {', '.join(map(report.label, versions))}")
    if (busy := os.getloadavg()[0]) > report.machine.cores / 2:
        say(f"warning: the load average is {busy:.1f}; other work will disturb the measurements")
    if any(workload.counted for workload in chosen):
        try:
            report.rates.update(limits.rates(arguments.threads))
        except BuildError as error:
            report.skipped["The share of the limit"] = str(error)
    with Progress("bench") as progress:
        for done, workload in enumerate(chosen):
            progress.update(done, len(chosen))
            try:
                report.rows.extend(measure(workload, list(present), arguments.threads, arguments.seconds))
            except HubError as error:
                report.skipped[workload.name] = str(error)
            if report.rows:
                write_json(output, _to_json(report))  # An interrupted run keeps what it has measured.
    if not report.rows:
        raise BuildError(f"nothing was measured: {report.skipped[chosen[0].name]}")
    return report


def _save(report: Report, path: Path) -> None:
    from ortpatch.bench.chart import draw  # matplotlib takes a while to import.

    write_json(path, _to_json(report))
    write_atomically(path.with_suffix(".png"), draw(report))
    say(f"wrote {path} and {path.with_suffix('.png')}")


def _around_results(page: Path) -> tuple[str, str]:
    before, _, rest = read_text(page).partition(f"{_BEGIN}\n")
    _, end, after = rest.partition(_END)
    if not end:
        raise InputError(f"{page} has no place for the results: add a line {_BEGIN} and a line {_END}")
    return f"{before}{_BEGIN}\n", _END + after


def _update_page(report: Report, page: Path) -> None:
    before, after = _around_results(page)
    _save(report, page.with_suffix(".json"))
    picture = f"![Our speed beside each peer's]({quote(page.with_suffix('.png').name)})"
    write_atomically(page, f"{before}{picture}\n\n{tables.render(report)}{after}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        for workload in workloads.select(arguments.workloads or ["*"]):
            print(workload.name + ("" if workload.default else "  (only when named)"))
        return 0
    output = arguments.output
    if output and (output.suffix != ".json" or output.is_dir()):
        raise InputError(f"--output {output}: name a file that ends in .json")
    # Before minutes of measuring, not after.
    for path in (output, output.with_suffix(".png")) if output else ():
        check_destination(path, filter(None, [arguments.source, arguments.page]))
    if arguments.page:
        for path in arguments.page, arguments.page.with_suffix(".json"), arguments.page.with_suffix(".png"):
            check_destination(path)
        _around_results(arguments.page)
    if arguments.source:
        if arguments.workloads or arguments.peer or arguments.python:
            raise InputError("--from shows a whole report: it takes no workloads, --peer or --python")
        report = load(arguments.source)
    else:
        output = output or Path("reports", f"bench-{datetime.datetime.now():%Y%m%d-%H%M%S}.json")
        report = _measure(arguments, output)

    print(json.dumps(_to_json(report), indent=2) if arguments.json else tables.render(report).rstrip(), flush=True)
    if output:
        _save(report, output)
    if arguments.page:
        _update_page(report, arguments.page)
    wrong = any(not row.ran(OURS) or any(peer.difference for peer in row.peers.values()) for row in report.rows)
    return int(wrong or (arguments.check and any(verdict.status != "met" for verdict in judge(report))))
