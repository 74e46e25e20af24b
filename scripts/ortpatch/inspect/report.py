"""What `inspect` has found, and the sentences that its text and its page share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ortpatch.inspect.changes import Change
from ortpatch.inspect.fit import Fit
from ortpatch.inspect.placement import Placement
from ortpatch.inspect.summary import Summary
from ortpatch.models.output import counted

FORMAT = 1
TITLES = {
    "fails": "conversion fails",
    "unknown": "unknown",
    "cpu": "falls back to the CPU",
    "npu": "runs on the NPU",
    "folded": "folded by the converter",
}


@dataclass(frozen=True)
class Report:
    model: str
    summary: Summary
    fit: Fit | None
    opset: int | None
    changes: list[Change]

    def to_json(self) -> dict[str, Any]:
        found = {"format": FORMAT, "model": self.model, **asdict(self.summary)}
        if fit := self.fit:
            found["target"] = {
                "name": fit.target.name,
                "converts": fit.converts,
                "notes": fit.notes,
                "versions": [vars(each) for each in fit.versions],
                "symbolic_inputs": fit.symbolic_inputs,
                "load_error": fit.load_error,
                "nodes": [
                    {"class" if k == "place" else k: v for k, v in vars(each).items()} for each in fit.placements
                ],
                "segments": [{**vars(each), "nodes": [node.node for node in each.nodes]} for each in fit.segments],
                "hand_offs": [vars(each) for each in fit.hand_offs],
                "hand_off_bytes": sum(each.bytes or 0 for each in fit.hand_offs),
                "assumed_shapes": fit.assumed,
            }
        if self.opset is not None:
            found["opset_changes"] = {"opset": self.opset, "operators": [asdict(each) for each in self.changes]}
        return found


def title(place: str, fit: Fit) -> str:
    if fit.target.wheel and place == "fails":
        return "does not load"
    return TITLES[place] if fit.target.has_npu or place != "cpu" else "runs on the CPU"


def size(count: int | None) -> str:
    return "size unknown" if count is None else counted(count, "byte")


def verdict(fit: Fit) -> str:
    if not fit.converts:
        step = "loading" if fit.target.wheel or fit.target.python else "conversion"
        return f"The model does not fit {fit.target.name}: {step} would fail."
    unknown = sum(each.heading == "unknown" for each in fit.placements)
    return f"The model fits {fit.target.name}" + (
        f", but for {counted(unknown, 'node')} of unknown class." if unknown else "."
    )


def totals(fit: Fit) -> str:
    npu = sum(each.device == "npu" for each in fit.segments)
    unsized = sum(each.bytes is None for each in fit.hand_offs)
    moved = size(sum(each.bytes or 0 for each in fit.hand_offs)) + (
        f", and {unsized} of unknown size" if unsized else ""
    )
    return (
        f"{counted(len(fit.segments), 'segment')} ({npu} NPU, {len(fit.segments) - npu} CPU), "
        f"{counted(len(fit.hand_offs), 'hand-off')} ({moved})"
    )


def caveats(fit: Fit) -> list[str]:
    lines = ["Only nodes known to run on the NPU are counted there. Folded nodes are in no segment."]
    if fit.assumed:
        shapes = ", ".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in fit.assumed.items())
        lines.append(f"Bytes assume {shapes}; --shape sets the real sizes.")
    return lines


def contents(nodes: Sequence[Placement], most: int = 6) -> str:
    counts = Counter(node.operator for node in nodes).most_common()
    words = [op if count == 1 else f"{count} {op}" for op, count in counts[:most]]
    return ", ".join(words + ["..."] * (len(counts) > most))


def facts(summary: Summary) -> list[tuple[str, str]]:
    rows = [
        ("IR version", str(summary.ir_version)),
        ("opsets", ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())),
        ("producer", summary.producer),
        ("nodes", f"{sum(count.total for count in summary.operators):,}"),
        ("functions", str(summary.functions or "")),
        ("external data", ", ".join(summary.external_data[:5] + ["..."] * (len(summary.external_data) > 5))),
    ]
    rows += [("input", f"{value.name}: {value}") for value in summary.inputs]
    rows += [("output", f"{value.name}: {value}") for value in summary.outputs]
    return [row for row in rows if row[1]]


def operator_rows(summary: Summary) -> list[tuple[str, str, str]]:
    rows = []
    for count in summary.operators:
        places = ("subgraphs", count.in_subgraphs), ("functions", count.in_functions)
        rows.append((count.operator, f"{count.total:,}", ", ".join(f"{n:,} in {where}" for where, n in places if n)))
    return rows


def change_rows(changes: Sequence[Change]) -> list[tuple[str, str, str, str]]:
    return [
        (
            *(("", "") if index else (change.operator, f"{change.revision} -> {change.new_revision or 'none'}")),
            each.kind,
            each.detail,
        )
        for change in changes
        for index, each in enumerate(change.differences)
    ]
