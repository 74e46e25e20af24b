"""The runner, against real stock wheels."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from ortpatch.errors import BuildError, InputError
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.runner import Failure, Info, Options, Runner
from support.graphs import op_counts, parse

X = {"x": np.array([-1, 2], np.float32)}
NEGATE = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", 17)
SILU = parse("g (float[2] x) => (float[2] y) { s = Sigmoid(x) y = Mul(x, s) }")
# Stock 1.21.0's SkipLayerNormFusion dies of the empty name.
CRASH = parse(
    """g (float[1,1,2] a, float[1,1,2] b) => (float[1,1,2] y) { s = Add(a, b) y = LayerNormalization(s, gain, "") }""",
    gain=np.ones(2, np.float32),
)
HANG = parse(
    """g (float[2] x) => (float[2] y) {
        y = Loop(count, "", x) <body = b (int64 i, bool go, float[2] a) => (bool more, float[2] c) {
            more = Identity(go)
            c = Neg(a)
        }>
    }""",
    count=np.int64(2**62),
)


@pytest.fixture(scope="module")
def shared() -> Iterator[Runner]:
    with Runner(peers.stock("1.21.0")) as runner:
        yield runner


@pytest.fixture
def runner(shared: Runner) -> Runner:
    shared.timeout = 60
    return shared


def test_values_of_every_kind_make_the_round_trip(runner: Runner) -> None:
    model = parse(
        """g (float16[2,3] a, bool b, string[2] c, seq(int64[N]) d, uint8[0,2] e)
          => (float16[2,3] p, bool q, string[2] r, seq(int64[N]) s, uint8[0,2] t) {
            p = Identity(a) q = Identity(b) r = Identity(c) s = Identity(d) t = Identity(e)
        }"""
    )
    values = [
        np.arange(6, dtype=np.float16).reshape(3, 2).T,
        np.array(True),
        np.array(["naïve", ""], object),
        [np.arange(2), np.arange(3)],
        np.zeros((0, 2), np.uint8),
    ]
    result = runner.run(model, dict(zip("abcde", values, strict=True)))
    assert result.failure is None
    assert not differences(dict(zip("pqrst", values, strict=True)), result.outputs, Tolerance(0, 0))


def test_an_error_names_its_stage_and_keeps_the_child(runner: Runner) -> None:
    with runner.load(NEGATE) as session:
        refused, misfed = runner.run(b"not a model", X).failure, runner.run(NEGATE, {"x": np.zeros(3)}).failure
        assert refused and (refused.kind, refused.stage) == ("error", "load")
        assert misfed and (misfed.kind, misfed.stage) == ("error", "run")
        assert session.run(X)["y"].tolist() == [1, -2]


def test_a_crash_is_a_result_and_the_child_restarts(runner: Runner) -> None:
    earlier = runner.load(NEGATE)
    failure = runner.run(CRASH, None).failure
    assert failure and (failure.kind, failure.stage) == ("crash", "load")
    assert "Segmentation fault" in failure.message
    assert runner.run(NEGATE, X).outputs["y"].tolist() == [1, -2]
    with pytest.raises(Failure):
        earlier.run(X)


def test_a_hang_is_a_result_and_the_child_restarts(runner: Runner) -> None:
    runner.timeout = 1
    failure = runner.run(HANG, X).failure
    assert failure and failure.kind == "hang"
    runner.timeout = 60
    assert runner.run(NEGATE, X).outputs["y"].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("options", "fused"),
    [
        ({"level": "extended"}, True),
        ({"level": "basic"}, False),
        ({"disabled": ["QuickGeluFusion"]}, False),
        ({"config": {"optimization.disable_specified_optimizers": "QuickGeluFusion"}}, False),
    ],
)
def test_options_reach_the_optimizer(runner: Runner, tmp_path: Path, options: dict[str, Any], fused: bool) -> None:
    saved = tmp_path / "a model.onnx"
    result = runner.run(SILU, X, Options(save_optimized=saved, profile=True, **options))
    assert ("QuickGelu" in op_counts(onnx.load(saved))) == fused
    assert any(event.get("args", {}).get("op_name") == "QuickGelu" for event in result.profile) == fused


def test_the_log_is_that_of_one_run(runner: Runner) -> None:
    assert "QuickGeluFusion modified: 1" in runner.run(SILU, X, Options(log_severity=1)).log
    assert runner.run(SILU, X).log == ""


def test_a_missing_library_is_named(runner: Runner, tmp_path: Path) -> None:
    failure = runner.run(NEGATE, X, Options(libraries=[tmp_path / "libabsent.so"])).failure
    assert failure and "libabsent.so" in failure.message


def test_external_data_loads_by_path(runner: Runner, tmp_path: Path) -> None:
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.array([10, 20], np.float32))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert runner.run(tmp_path / "m.onnx", X).outputs["y"].tolist() == [9, 22]


def test_timing_goes_on_after_a_pause(runner: Runner) -> None:
    with runner.load(NEGATE) as session:
        session.bind(X)
        runner.pause()
        samples = session.time(0, at_least=3)
    assert len(samples) == 3 and min(samples) > 0


def test_peak_memory_can_be_reset(runner: Runner) -> None:
    model = parse("g (int64[1] n) => (float[1] y) { big = ConstantOfShape(n) y = ReduceSum(big) }")
    before = runner.memory(reset=True)
    runner.run(model, {"n": np.array([25_000_000])})
    assert runner.memory(reset=True).peak - before.now > 90e6
    assert runner.memory().peak - before.now < 50e6


def test_a_source_tree_in_the_current_folder_is_not_imported(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    monkeypatch.chdir(tmp_path)
    with Runner(peers.stock("1.21.0")) as runner:
        assert runner.info().version == "1.21.0"


def test_an_unusable_interpreter_is_explained(tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"cannot start .*absent"):
        Runner(tmp_path / "absent").info()
    with pytest.raises(BuildError, match="No module named"):
        Runner([sys.executable, "-I", "-S"]).info()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="1.15 has no wheel for this Python")
def test_the_oldest_release_with_numpy_1() -> None:
    model = onnx.ModelProto()
    model.CopyFrom(NEGATE)
    model.ir_version = 8
    with Runner(peers.stock("1.15")) as runner:
        result = runner.run(model, X, Options(disabled=["ConstantFolding"], profile=True))
    assert result.outputs["y"].tolist() == [1, -2] and result.profile


@pytest.mark.parametrize(
    ("build", "name"),
    [
        ("", "onnxruntime 1.21.0"),
        ("ORT Build Info: git-branch=HEAD, git-commit-id=e0b66cad28, build type=Release", "onnxruntime 1.21.0"),
        (
            "ORT Build Info: ortpatch=1.21.0+ortpatch.2, series=160d6f8afa24bf88, patches=all, build type=Release",
            "onnxruntime 1.21.0+ortpatch.2 [series 160d6f8a]",
        ),
        (
            "ORT Build Info: ortpatch=1.21.0+ortpatch.2, series=3ee6e728c85f0829, patches=a/b c/d, build type=Release",
            "onnxruntime 1.21.0+ortpatch.2 [series 3ee6e728, some patches]",
        ),
    ],
)
def test_a_wheels_name_tells_our_build_from_stock(build: str, name: str) -> None:
    assert Info("1.21.0", build, "3.11", "x86_64").name == name
