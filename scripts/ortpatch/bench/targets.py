"""What we aim for, and whether a report shows it."""

from dataclasses import dataclass
from typing import Literal

from ortpatch.bench.report import NEWEST, OPENVINO, OURS, PYTORCH, STOCK, Ratio, Report, Row
from ortpatch.bench.workloads import OPSET_21, UNFUSED, matches

LEVEL = 0.97  # No row may be slower than this beside a stock wheel.
_NAMES = {"seconds": "speed", "load_seconds": "load time", "peak_bytes": "peak memory"}


@dataclass(frozen=True)
class Target:
    """Our speed must be at least `bound` times the peer's; our load time or memory at most that."""

    workloads: str
    peer: str
    bound: float
    threads: int | None = 1  # None is every count.
    quantity: str = "seconds"

    @property
    def aim(self) -> str:
        return f"{_NAMES[self.quantity]} {'>=' if self.quantity == 'seconds' else '<='} {self.bound:g}x {self.peer}"

    def margin(self, value: float) -> float:
        """Negative where the value misses the bound."""
        return value - self.bound if self.quantity == "seconds" else self.bound - value

    def ratio(self, row: Row) -> Ratio:
        return row.speedup(self.peer) if self.quantity == "seconds" else row.cost(self.peer, self.quantity)


TARGETS = (
    Target("silu-float16-2^20", STOCK, 6),
    Target("silu-float16-2^20", NEWEST, 2.5),
    Target("silu-float16-2^20", PYTORCH, 2),
    Target("silu-float32-2^20", NEWEST, 1),
    Target("int8-cnn-opset22", OPSET_21, 0.97, threads=None),
    Target("int8-cnn-opset22-b1", NEWEST, 0.97),
    Target("int8-resnet50-static", NEWEST, 2.5),
    Target("int8-resnet50-static", OPENVINO, 1),
    Target("int8-pools-416", NEWEST, 1.6),
    Target("int8-pools-416", OPENVINO, 1),
    Target("int8-efficientnet-static", NEWEST, 1.5),
    Target("int8-unet-static", NEWEST, 1.1),
    Target("int8-minilm-dynamic", NEWEST, 1.3),
    Target("gqa", UNFUSED.name, 1, threads=None),
    Target("efficientnet-float16-b1", NEWEST, 1.2),
    Target("efficientnet-float32-b1", NEWEST, 1.2),
    Target("resnet18-float16-b1", NEWEST, 1.5),
    Target("resnet18-float32-b1", NEWEST, 1.5),
    Target("yolov8n-*-b1", NEWEST, 1.3),
    Target("real-resnet50", NEWEST, 1.2),
    Target("real-pp-ocr", NEWEST, 1.15),
    Target("real-piper", NEWEST, 1.1),
    Target("opset23", NEWEST, 1),
    Target("real-smollm2-float16-decode", NEWEST, 1.8),
    Target("real-smollm2-float16-prompt", NEWEST, 1),
    Target("real-smollm2-float32-decode", NEWEST, 1.25),
    Target("real-smollm2-int4-decode*", NEWEST, 1.5),
    Target("real-smollm2-int4-prompt", NEWEST, 1.8),
    Target("real-minilm", NEWEST, 1.15),
    Target("real-minilm", OPENVINO, 1),
    Target("opset23-minilm", NEWEST, 1.15),
    Target("real-whisper-encoder", NEWEST, 1.15),
    Target("real-whisper-encoder", OPENVINO, 1),
    Target("opset23", NEWEST, LEVEL, threads=None),  # The base release cannot load these.
    Target("*-b[18]", STOCK, 1, threads=None),
    Target("*-b[18]", NEWEST, LEVEL, threads=None),
    *(
        Target(pattern, peer, LEVEL, threads=None)
        for pattern in ("real", "smollm2", "silu", "int8", "gqa", "large", "op", "control")
        for peer in (STOCK, NEWEST)
    ),
    Target("large", STOCK, 1.2, quantity="load_seconds"),
    Target("large", STOCK, 1.2, quantity="peak_bytes"),
)

Status = Literal["met", "missed", "missed, within the spread", "failed", "not measured"]


@dataclass(frozen=True)
class Verdict:
    """How the target fares in the worst of its rows."""

    target: Target
    status: Status
    row: Row | None = None
    ratio: Ratio | None = None


def _judge(target: Target, rows: list[Row]) -> Verdict:
    for row in rows:
        # A fast wrong answer meets no target.
        if not row.ran(OURS) or (row.ran(target.peer) and row.peers[target.peer].difference):
            return Verdict(target, "failed", row)
    measured = [(row, target.ratio(row)) for row in rows if row.ran(target.peer)]
    if not measured:
        return Verdict(target, "not measured")
    row, ratio = min(measured, key=lambda pair: target.margin(pair[1].median))
    if target.margin(ratio.median) >= 0:
        return Verdict(target, "met", row, ratio)
    close = all(max(target.margin(each.low), target.margin(each.high)) >= 0 for _, each in measured)
    return Verdict(target, "missed, within the spread" if close else "missed", row, ratio)


def judge(report: Report) -> list[Verdict]:
    """A verdict for each target whose workloads are in the report."""
    verdicts = []
    for target in TARGETS:
        rows = [row for row in report.rows if matches(row.workload, target.workloads)]
        if rows:
            verdicts.append(_judge(target, [row for row in rows if target.threads in (None, row.threads)]))
    return verdicts
