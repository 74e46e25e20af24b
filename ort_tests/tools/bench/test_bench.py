"""The benchmark's bookkeeping. Nothing here depends on how fast anything is."""

import json
import socket
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ortpatch.bench import machine, ncnn_model, report, tables, targets, workloads
from ortpatch.bench.lineup import Peer
from ortpatch.bench.measure import is_close_call, measure
from ortpatch.bench.report import Measurement, Ratio, Report, Row
from ortpatch.catalog import simple
from ortpatch.cli import main
from ortpatch.files import write_json
from ortpatch.runtime import peers
from ortpatch.runtime.child import wire
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Session


def timed(*seconds: float, memory: float = 1e6, difference: str = "") -> Measurement:
    return Measurement(list(seconds), [0.1], [memory], difference=difference)


def report_of(*rows: Row) -> Report:
    versions = {"ours": "1.21.0+ortpatch.1", "stock": "1.21.0"}
    return Report("2026-01-01", machine.Machine("CPU", "x86_64", ["AVX2"], 2), versions, "", list(rows))


def control(stock: Measurement, threads: int = 1) -> Row:
    return Row("control", threads, {"ours": timed(1, 1, 1), "stock": stock})


def test_ratios_pair_the_rounds() -> None:
    row = Row("control", 1, {"ours": timed(1, 10, 100), "stock": timed(4, 20, 300)})
    assert row.speedup("stock") == Ratio(3, 2.5, 3.5)


@pytest.mark.parametrize(
    ("stock", "status"),
    [
        (timed(0.98, 0.98, 0.98), "met"),
        (timed(0.9, 0.96, 1.1), "missed, within the spread"),
        (timed(0.9, 0.9, 0.9), "missed"),
        (timed(2, 2, 2, difference="y: is missing"), "failed"),
        (Measurement(error="load crash"), "not measured"),
    ],
)
def test_verdicts(stock: Measurement, status: str) -> None:
    found = {verdict.target.peer: verdict.status for verdict in targets.judge(report_of(control(stock)))}
    assert found == {"stock": status, "newest": "not measured"}


def test_the_worst_row_decides() -> None:
    verdict, _ = targets.judge(report_of(control(timed(2, 2, 2)), control(timed(0.5, 0.5, 0.5), threads=2)))
    assert verdict.status == "missed" and verdict.row and verdict.row.threads == 2


def test_memory_must_stay_under_its_bound() -> None:
    row = Row("large-mlp-float16", 1, {"ours": timed(1, memory=130), "stock": timed(1, memory=100)})
    verdicts = [verdict for verdict in targets.judge(report_of(row)) if verdict.target.peer == "stock"]
    found = {verdict.target.quantity: verdict.status for verdict in verdicts}
    assert found == {"seconds": "met", "load_seconds": "met", "peak_bytes": "missed"}


def test_every_target_has_a_default_workload() -> None:
    names = [workload.name for workload in workloads.select([])]
    # The exports need torch and the single operators are many, so they run only when named.
    names += [workload.name for workload in workloads.select(["opset23", "real", "int8", "op"])]
    for target in targets.TARGETS:
        assert any(workloads.matches(name, target.workloads) for name in names), target


@pytest.mark.parametrize("peer", ["stock", "newest"])
def test_every_row_must_be_level_with_each_stock_wheel(peer: str) -> None:
    for workload in workloads.select(["*"]):
        if peer == "stock" and workload.name.startswith("opset23"):
            continue  # It cannot load them.
        row = Row(workload.name, 1, {"ours": timed(1), peer: timed(0.96)})
        verdicts = [v for v in targets.judge(report_of(row)) if v.target.bound <= 1 and v.target.threads is None]
        assert "missed" in [verdict.status for verdict in verdicts], workload.name


@pytest.mark.parametrize(
    ("speedup", "processes", "close"),
    [(1, 3, True), (0.94, 3, True), (1.05, 3, False), (0.9, 3, False), (1, 12, False)],
)
def test_a_call_is_close_on_either_side(speedup: float, processes: int, close: bool) -> None:
    assert is_close_call(Measurement([1], [0.1] * processes), timed(speedup)) == close


@pytest.mark.parametrize(("stock_seconds", "processes"), [(0.97, 5), (2, 1)])
def test_a_close_call_gets_more_processes(monkeypatch, stock_seconds: float, processes: int) -> None:
    speeds = {}
    monkeypatch.setattr(Session, "time", lambda self, _: [speeds.setdefault(self, [1, stock_seconds][len(speeds) % 2])])
    model, python = simple.silu(8, "float32"), peers.stock("1.21.0")
    workload = workloads.Workload("silu", lambda: (model, seeded_inputs(model)))
    (row,) = measure(workload, [Peer("ours", python), Peer("stock", python)], [1], 0.001)
    assert len(row.peers["stock"].load_seconds) == processes


@pytest.mark.parametrize("array", [np.arange(7, dtype="float16")[1:], np.array(3), np.eye(3)[:, :2]])
def test_a_timed_input_starts_a_page(array: np.ndarray) -> None:
    parent, child = socket.socketpair()
    with parent, child:
        wire.send(parent, array)
        copy = wire.receive(child)
    assert copy.ctypes.data % 4096 == 0
    np.testing.assert_array_equal(copy, array, strict=True)


def test_patterns_match_whole_words() -> None:
    chosen = workloads.select(["resnet18-*-b8", "control"])
    assert [workload.name for workload in chosen] == ["resnet18-float16-b8", "resnet18-float32-b8", "control"]
    assert not workloads.matches("silu-float16-2^10", "2^1")


def test_an_arm_cpu_is_described() -> None:
    found = machine.describe("Features\t: fp asimd asimdhp sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n")
    assert "0xd40" in found.cpu and found.instruction_sets == ["NEON", "FP16", "SVE"]


def test_a_whole_run(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    python, output = peers.stock("1.21.0"), tmp_path / "new folder" / "run.json"
    options = [f"--python={python}", f"--peer=stock={python}", "--threads=1,2", "--seconds=0.01", f"--output={output}"]
    assert main(["bench", "gqa-decode-float32", "--json", *options]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(output.read_text())
    assert [(row["threads"], list(row["speedups"])) for row in printed["rows"]] == [
        (1, ["stock", "unfused"]),
        (2, ["stock", "unfused"]),
    ]
    assert output.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "ours, unfused" in tables.render(report.load(output))


def silu_beside(other: workloads.Twin) -> Row:
    model = simple.silu(8, "float32")
    workload = workloads.Workload("silu", lambda: (model, seeded_inputs(model)), twin=other)
    (row,) = measure(workload, [Peer("ours", peers.stock("1.21.0"))], [1], 0.01)
    return row


def test_wrong_outputs_and_failures_are_recorded() -> None:
    wrong = silu_beside(workloads.Twin("other", model=lambda: simple.mlp(width=8, layers=1)))
    assert "values differ" in wrong.peers["other"].difference
    assert "differs: " in tables.render(report_of(wrong))
    broken = silu_beside(workloads.Twin("other", model=lambda: simple.silu(9)))
    assert broken.ran("ours") and not broken.ran("other")
    assert "other on silu, 1 thread, failed: run error" in tables.render(report_of(broken))
    broken.peers["other"].error = 'Load model from /home/me/.cache/model.onnx failed in "/layers.0/attn"'
    assert 'Load model from model.onnx failed in "/layers.0/attn"' in tables.render(report_of(broken))


def test_peers_take_turns_and_the_idle_one_is_frozen(monkeypatch: pytest.MonkeyPatch) -> None:
    children: list[Any] = []
    turns = []
    start, time = subprocess.Popen, Session.time

    def recording_start(*arguments: Any, **keywords: Any) -> Any:
        children.append(start(*arguments, **keywords))
        return children[-1]

    def watching_time(session: Session, seconds: float) -> list[float]:
        samples = time(session, seconds)
        if seconds:
            turns.append([Path(f"/proc/{child.pid}/stat").read_text().split()[2] == "T" for child in children[-2:]])
        return samples

    monkeypatch.setattr(subprocess, "Popen", recording_start)
    monkeypatch.setattr(Session, "time", watching_time)
    silu_beside(workloads.Twin("other"))
    assert [sum(frozen) for frozen in turns] == [1] * len(turns)
    assert [frozen.index(False) for frozen in turns[:6]] == [0, 1, 1, 0, 0, 1]
    assert all(child.returncode is not None for child in children[-2:])


def test_a_page_gets_the_results_and_keeps_its_text(tmp_path: Path) -> None:
    source, page = tmp_path / "run.json", tmp_path / "my page.md"
    write_json(source, report_of(control(timed(0.5, 0.5, 0.5))).to_json())
    page.write_bytes(b"\xef\xbb\xbfbefore\r\n<!-- bench:begin -->\r\nstale\r\n<!-- bench:end -->\r\nafter\r\n")
    assert main(["bench", f"--from={source}", f"--page={page}"]) == 0
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "0.50 (0.50-0.50)" in text and "(my%20page.png)" in text
    assert report.load(page.with_suffix(".json")) == report.load(source)
    assert main(["bench", f"--from={source}", "--check"]) == 1


def test_a_difference_exits_1(tmp_path: Path) -> None:
    write_json(tmp_path / "run.json", report_of(control(timed(1, 1, 1, difference="y: is missing"))).to_json())
    assert main(["bench", f"--from={tmp_path / 'run.json'}"]) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a benchmark report"),
        ("[]", "not a benchmark report"),
        ('{"format": 1}', "it has no 'machine'"),
        ('{"format": 2}', "has format 2"),
        (json.dumps({**report_of(control(timed(1, 1, 1))).to_json(), "rows": []}), "no rows"),
        (json.dumps(report_of(control(timed(1, 1, 7))).to_json()).replace("7]", "0]"), "not positive"),
    ],
    ids=range(6),
)
def test_bad_reports(tmp_path: Path, capsys: pytest.CaptureFixture[str], content: str, message: str) -> None:
    (tmp_path / "run.json").write_text(content)
    assert main(["bench", f"--from={tmp_path / 'run.json'}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("resnet19", "no workload matches"),
        ("--peer=tensorflow", "NAME=PYTHON"),
        ("--peer=ours=python", "cannot be the name"),
        ("--output=run.png", "ends in .json"),
        (f"--page={Path(report.__file__)}", "no place for the results"),
    ],
)
def test_bad_arguments(capsys: pytest.CaptureFixture[str], argument: str, message: str) -> None:
    assert main(["bench", argument]) == 2
    assert message in capsys.readouterr().err


def test_a_model_that_ncnn_cannot_convert_costs_only_its_own_cell(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ncnn_model, "converter", lambda: Path("false"))
    model = simple.silu(8)
    workload = workloads.Workload("silu", lambda: (model, seeded_inputs(model)), ncnn=True)
    (row,) = measure(workload, [Peer("ours", peers.stock("1.21.0")), Peer("ncnn", "unused")], [1], 0.01)
    assert row.ran("ours")
    assert "ncnn on silu, 1 thread, failed: false ended with status 1" in tables.render(report_of(row))
