"""What a run measured, and its JSON form."""

import json
import math
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from ortpatch.bench.limits import Work
from ortpatch.bench.machine import Machine
from ortpatch.errors import InputError
from ortpatch.files import read_bytes

FORMAT = 1
OURS, STOCK, NEWEST, PYTORCH, OPENVINO, NCNN = "ours", "stock", "newest", "pytorch", "openvino", "ncnn"


@dataclass(frozen=True)
class Ratio:
    """The median of the rounds' ratios, and their quartiles."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, numerators: list[float], denominators: list[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
        return cls(*map(float, np.percentile(ratios, [50, 25, 75])))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}-{self.high:.2f})"


@dataclass
class Measurement:
    """One peer on one workload."""

    seconds: list[float] = field(default_factory=list)  # For each round, the median time of a run.
    load_seconds: list[float] = field(default_factory=list)  # For each fresh process.
    peak_bytes: list[float] = field(default_factory=list)  # Likewise; above what the imported runtime holds.
    error: str = ""
    difference: str = ""  # How its outputs differ from ours.

    def typical(self, quantity: str) -> float:
        return float(median(getattr(self, quantity)))


@dataclass(frozen=True)
class Row:
    workload: str
    threads: int
    peers: dict[str, Measurement]
    work: Work | None = None
    tokens: int = 0  # That one run reads or makes.

    def ran(self, *peers: str) -> bool:
        return all(peer in self.peers and not self.peers[peer].error for peer in peers)

    def speedup(self, peer: str) -> Ratio:
        """Above 1, ours is faster."""
        return Ratio.of(self.peers[peer].seconds, self.peers[OURS].seconds)

    def cost(self, peer: str, quantity: str) -> Ratio:
        """Above 1, ours takes more."""
        return Ratio.of(getattr(self.peers[OURS], quantity), getattr(self.peers[peer], quantity))


@dataclass(frozen=True)
class Report:
    date: str
    machine: Machine
    versions: dict[str, str]
    build: str  # Our wheel's get_build_info().
    rows: list[Row] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # Peers and workloads, with the reason.
    rates: dict[int, Work] = field(default_factory=dict)  # The machine's limits, for each thread count.

    def label(self, peer: str) -> str:
        return f"{peer} {self.versions[peer]}" if peer in self.versions else f"ours, {peer}"

    def thread_counts(self) -> list[int]:
        return sorted({row.threads for row in self.rows})

    def rivals(self) -> list[str]:
        """Every name in the rows but ours: the peers, then our twins."""
        names = dict.fromkeys(peer for row in self.rows for peer in row.peers)
        return [peer for peer in {**self.versions, **names} if peer != OURS and peer in names]

    def to_json(self) -> dict[str, Any]:
        data = {"format": FORMAT, **asdict(self)}
        for row, stored in zip(self.rows, data["rows"], strict=True):
            rivals = [peer for peer in row.peers if peer != OURS and row.ran(OURS, peer)]
            stored["speedups"] = {peer: asdict(row.speedup(peer)) for peer in rivals}
        return data


def threads_label(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def _row(data: dict[str, Any]) -> Row:
    peers = {name: Measurement(**values) for name, values in data["peers"].items()}
    work = Work(**data["work"]) if data.get("work") else None
    row = Row(str(data["workload"]), int(data["threads"]), peers, work, int(data.get("tokens", 0)))
    whole = [row.peers[peer] for peer in dict.fromkeys([OURS, *row.peers]) if not row.peers[peer].error]
    for quantity in ("seconds", "load_seconds", "peak_bytes"):
        series = [getattr(measurement, quantity) for measurement in whole]
        if not all(values and len(values) == len(series[0]) for values in series):
            raise ValueError(f"{row.workload} lacks some of its {quantity}")
        if not all(0 < value < math.inf for values in series for value in values):
            raise ValueError(f"{row.workload} has {quantity} that are not positive numbers")
    return row


def load(path: Path) -> Report:
    try:
        data = json.loads(read_bytes(path))
        if data["format"] != FORMAT:
            raise InputError(f"{path} has format {data['format']}; this ortpatch reads format {FORMAT}")
        machine = Machine(**data["machine"])
        rows = [_row(row) for row in data["rows"]]
        if not rows:
            raise ValueError("it has no rows")
        rates = {int(threads): Work(**values) for threads, values in data.get("rates", {}).items()}
        if not all(all(astuple(rate)) for rate in rates.values()):
            raise ValueError("one of its rates is zero")
        return Report(data["date"], machine, dict(data["versions"]), data["build"], rows, dict(data["skipped"]), rates)
    except KeyError as error:
        raise InputError(f"{path} is not a benchmark report: it has no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a benchmark report: {error}") from None
