"""A crash is a fault even if it does not recur, and is reported with the models that ran before."""

import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.audit.judge import Status, judge, run_surely
from ortpatch.catalog.cases import FOLDER, load_case
from ortpatch.runtime import history
from ortpatch.runtime.runner import Options, Runner
from support.dying import DAMAGES, dying_python
from support.graphs import parse

X = {"x": np.array([-1, 2], np.float32)}
HARMLESS = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", 17)
HARMFUL = parse(f"{DAMAGES} (float[2] x) => (float[2] y) {{ y = Abs(x) }}", 17)


@pytest.fixture
def runner(stock: Path, tmp_path: Path) -> Iterator[Runner]:
    with Runner(dying_python(stock, tmp_path)) as runner:
        yield runner


def test_a_crash_that_does_not_recur_keeps_its_history(runner: Runner, tmp_path: Path) -> None:
    for runner.label, model in ("first", HARMLESS), ("second", HARMFUL):
        assert not run_surely(runner, model, X, Options("basic")).failure
    runner.label = "third"
    failure = run_surely(runner, HARMLESS, X).failure
    assert failure and failure.kind == "crash"
    assert "Aborted" in failure.message and failure.message.endswith("newest first, second, first")

    history.save(failure.history, tmp_path / "saved")
    loads = json.loads((tmp_path / "saved/loads.json").read_text())
    assert [(load["label"], load["options"]["level"]) for load in loads] == [
        ("first", "basic"),
        ("second", "basic"),
        ("third", "all"),
    ]
    assert onnx.load(tmp_path / "saved/0001.onnx") == HARMFUL
    assert np.load(tmp_path / "saved/0001.npz")["x"].tolist() == [-1, 2]


def test_audit_names_the_cases_before_a_crash(runner: Runner) -> None:
    first, second = (load_case(FOLDER / f"{name}.onnxtxt") for name in ("layernorm-pow-four", "lost-conv-add-opset22"))
    judge(first, runner)
    runner.label = "harmful"
    runner.run(HARMFUL, X)
    verdict = judge(second, runner)
    assert verdict.status is Status.CRASH
    assert "harmful, layernorm-pow-four" in verdict.detail


def test_a_crash_that_recurs_is_the_models_own(runner: Runner) -> None:
    runner.run(HARMLESS, X)
    failure = run_surely(runner, load_case(FOLDER / "skip-layernorm-empty-bias.onnxtxt").model(), None).failure
    assert failure and (failure.kind, failure.history) == ("crash", ())
    assert "did not recur" not in failure.message


def test_a_death_between_two_models_is_not_lost(runner: Runner, tmp_path: Path) -> None:
    runner.label = "first"
    runner.run(HARMLESS, X)
    child = int((tmp_path / "dying.py.pid").read_text())
    os.kill(child, signal.SIGABRT)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    failure = run_surely(runner, HARMLESS, X).failure
    assert failure and failure.kind == "crash" and failure.message.endswith("first")
