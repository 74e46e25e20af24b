"""A report as a picture: a line for each workload, a panel for each thread count."""

import io
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ortpatch.bench.report import OURS, Report, threads_label

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"
_LINE_INCHES = 0.27


def draw(report: Report) -> bytes:
    """The chart, as a PNG."""
    workloads = list(dict.fromkeys(row.workload for row in report.rows))
    counts, rivals = report.thread_counts(), report.rivals()
    styles: dict[str, dict[str, Any]] = {
        peer: {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4.5}
        for index, peer in enumerate(rivals)
    }
    figure = Figure(figsize=(max(9, 3 + 4 * len(counts)), 2.2 + _LINE_INCHES * len(workloads)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    extent = [0.8, 2.0]
    for panel, threads in zip(panels, counts, strict=True):
        for row in (row for row in report.rows if row.threads == threads):
            line = workloads.index(row.workload)
            if line % 2 == 0:
                panel.axhspan(line - 0.5, line + 0.5, color="0.95", zorder=0)
            shown = [peer for peer in rivals if row.ran(OURS, peer) and not row.peers[peer].difference]
            for place, peer in enumerate(shown):
                ratio = row.speedup(peer)
                spread = [[ratio.median - ratio.low], [ratio.high - ratio.median]]
                panel.errorbar(
                    ratio.median, line + 0.7 * ((place + 0.5) / len(shown) - 0.5), xerr=spread, **styles[peer]
                )
                extent += [ratio.low, ratio.high]
        panel.axvline(1, color="0.2", linewidth=1, zorder=1)
        panel.set(
            title=threads_label(threads), xscale="log", xlabel="our speed / the peer's (right of 1: ours is faster)"
        )
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(axis="x", color="0.85", linewidth=0.6)
        panel.tick_params(axis="y", length=0, labelsize=9)
    panels[0].set_yticks(range(len(workloads)), workloads)
    panels[0].set(xlim=(min(extent) / 1.1, max(extent) * 1.1), ylim=(len(workloads) - 0.5, -0.5))
    figure.suptitle(f"onnxruntime {report.versions.get(OURS)} beside its peers\n{report.machine}", fontsize=10)
    if rivals:
        handles = [Line2D([], [], linestyle="", label=report.label(peer), **styles[peer]) for peer in rivals]
        figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False, fontsize=9, columnspacing=1)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
