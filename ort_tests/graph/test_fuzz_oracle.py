"""The graph generator's oracle sees the faults that it is there for, and no others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from sys import executable
from typing import Any

import numpy as np
import pytest

from graph.fuzz.campaign import Campaign
from graph.fuzz.known import (
    HIDDEN_INFINITY,
    INFINITE_WEIGHT,
    INTERPOLATED_INFINITY,
    NAN_IN_MAX_POOL,
    known_fault,
)
from graph.fuzz.oracle import Verdict, judge_sample
from graph.fuzz.recipes import Sample
from ortpatch.runtime.runner import Model, Options, Result, Runner
from support.cpu import IS_ARM
from support.dying import DAMAGES, dying_python
from support.graphs import Array, parse

pytestmark = pytest.mark.native


class Faulty(Runner):
    """Stands for a wheel whose optimizer changes the output y."""

    change: Callable[[Array], Array]

    def run(
        self,
        model: Model,
        feeds: Mapping[str, Any] | None,
        options: Options | None = None,
        names: Sequence[str] | None = None,
    ) -> Result:
        result = super().run(model, feeds, options, names)
        if options and options.level == "none":
            return result
        return replace(result, outputs={"y": self.change(result.outputs["y"])})


@pytest.fixture(scope="module")
def symptom() -> Any:
    with Faulty() as runner:

        def judged(sample: Sample, errors: Sequence[float]) -> str:
            runner.change = lambda y: (y + np.array(errors)).astype(y.dtype)
            verdict = judge_sample(runner, sample)
            assert not verdict.skipped
            return verdict.symptom

        yield judged


def added(a: Sequence[float], b: Sequence[float], kind: str = "float", op: str = "Add") -> Sample:
    model = parse(f"g ({kind}[2] a, {kind}[2] b) => ({kind}[2] y) {{ y = {op}(a, b) }}")
    dtype = np.float32 if kind == "float" else kind
    return Sample(model, {"a": np.array(a, dtype), "b": np.array(b, dtype)})


@pytest.mark.parametrize(("kind", "large", "step", "error"), [("float", 2**20, 0.25, 1e-7), ("float16", 2048, 4, 2e-4)])
def test_a_small_wrong_value_shows_beside_a_large_one(
    symptom: Any, kind: str, large: float, step: float, error: float
) -> None:
    sample = added([large, 2**-10], [large, 2**-10], kind)
    assert symptom(sample, [step, 0]) == ""
    assert symptom(sample, [0, error]) == "wrong value"
    assert symptom(sample, [256 * step, 0]) == "wrong value"


def test_a_small_value_has_the_rounding_of_its_terms(symptom: Any) -> None:
    """Both sums are 1."""
    sample = added([4097, 0.5], [-4096, 0.5])
    assert symptom(sample, [2**-11, 0]) == ""
    assert symptom(sample, [0, 2**-11]) == "wrong value"


@pytest.mark.parametrize(("score", "verdict"), [(-90, ""), (-87, "wrong value")])
def test_only_a_subnormal_weight_of_softmax_may_be_zero(symptom: Any, score: float, verdict: str) -> None:
    model = parse("g (float[2] a) => (float[2] y) { s = Softmax(a) y = Mul(s, k) }", k=np.float32(2.0**120))
    with Runner() as runner:
        weight = runner.run(model, feeds := {"a": np.float32([0, score])}).outputs["y"][1]
    assert weight > 0
    assert symptom(Sample(model, feeds), [0, -weight]) == verdict


def test_a_selected_value_must_be_exact(symptom: Any) -> None:
    assert symptom(added([1, 2], [2, 1], op="Max"), [2**-22, 0]) == "wrong value"


def test_a_quantized_value_may_take_the_next_step_only_at_a_tie(symptom: Any) -> None:
    graph = "g (float[2] a) => (uint8[2] y) { s = Add(a, a) y = QuantizeLinear(s, scale) }"
    sample = Sample(parse(graph, scale=np.float32(1)), {"a": np.array([1.25, 1.125], np.float32)})
    assert symptom(sample, [1, 0]) == ""
    assert symptom(sample, [2, 0]) == "wrong value"
    assert symptom(sample, [0, 1]) == "wrong value"


def test_values_that_are_not_finite_are_judged(symptom: Any) -> None:
    sample = added([np.inf, 1], [1, 1])
    assert symptom(sample, [0, 0]) == ""
    assert symptom(sample, [0, 1e-3]) == "wrong value"
    assert symptom(sample, [np.nan, 0]) == "wrong nan"


def test_an_error_without_optimization_is_a_fault() -> None:
    graph = "g (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }"
    with Runner() as runner:
        verdict = judge_sample(runner, Sample(parse(graph), {"a": np.ones(2, "f"), "b": np.ones(3, "f")}))
    assert verdict.symptom == "unoptimized run error"


def test_a_crash_without_optimization_is_saved_with_the_models_before_it(tmp_path: Path) -> None:
    harmful = parse(f"{DAMAGES} (float[2] x) => (float[2] y) {{ y = Abs(x) }}")
    with Runner(dying_python(executable, tmp_path)) as runner:
        campaign = Campaign(runner)
        assert campaign.newest_opset
        runner.label = "harmful"
        runner.run(harmful, None)
        campaign.run("expand", 1, seed=0)
    (finding,) = campaign.findings.values()
    path = finding.save(tmp_path)
    assert finding.verdict.symptom == "crash after other models"
    assert "had run harmful" in path.read_text()
    assert harmful.SerializeToString() in [each.read_bytes() for each in path.with_suffix(".history").glob("*.onnx")]


def pooled(second: float) -> Sample:
    graph = "g (float[1,16,2,2] x) => (float[1,16,1,1] y) { y = MaxPool<kernel_shape = [2, 2]>(x) }"
    return Sample(parse(graph), {"x": np.tile(np.array([[4, second], [2, 1]], np.float32), (1, 16, 1, 1))})


def convolved(weight: float, channels: int = 16) -> Sample:
    graph = f"g (float[1,{channels},1,1] x) => (float[1,1,1,1] y) {{ y = Conv<pads = [0, 1, 0, 0]>(x, w) }}"
    model = parse(graph, w=np.tile(np.float32([weight, 1]), (1, channels, 1, 1)))
    return Sample(model, {"x": np.ones((1, channels, 1, 1), np.float32)})


def resized(last: float) -> Sample:
    graph = """g (float[1,16,1,2] x) => (float[1,16,2,4] y) {
        sums = Conv(x, w)
        y = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(sums, "", scales)
    }"""
    model = parse(graph, w=np.ones((16, 16, 1, 1), np.float32), scales=np.float32([1, 1, 2, 2]))
    return Sample(model, {"x": np.tile(np.float32([1, last]), (1, 16, 1, 1))})


KNOWN = pytest.mark.parametrize(
    ("fault", "sample", "ordinary"),
    [
        (NAN_IN_MAX_POOL, pooled(np.nan), pooled(3)),
        (INFINITE_WEIGHT, convolved(np.inf), convolved(3)),
        (INTERPOLATED_INFINITY, resized(np.inf), resized(3)),
    ],
    ids=["NaN in a MaxPool", "infinite Conv weight", "infinity in a Resize"],
)


@KNOWN
@pytest.mark.skipif(IS_ARM, reason="there is no NCHWc layout")
@pytest.mark.xfail(strict=True, reason="the NCHWc kernels differ from the plain ones")
def test_a_known_fault_is_gone(fault: str, sample: Sample, ordinary: Sample) -> None:
    with Runner() as runner:
        assert not judge_sample(runner, sample).symptom, fault


def test_a_first_layer_multiplies_an_infinite_weight_by_the_padding() -> None:
    with Runner() as runner:
        assert not judge_sample(runner, convolved(np.inf, channels=1)).symptom


@KNOWN
def test_a_known_fault_explains_no_other(fault: str, sample: Sample, ordinary: Sample) -> None:
    assert known_fault(sample, Verdict("wrong nan")) == fault
    # The fault of Resize only moves NaNs, so it explains no wrong number.
    assert known_fault(sample, Verdict("wrong value")) == ("" if fault == INTERPOLATED_INFINITY else fault)
    assert not known_fault(sample, Verdict("run crash"))
    for symptom in "wrong value", "wrong nan":
        assert not known_fault(ordinary, Verdict(symptom))
        assert not known_fault(added([np.nan, 1], [1, 1]), Verdict(symptom))


def attended(value: float) -> Sample:
    """Each column of the values holds `value` at another token, which the queries before it do not see."""
    text = """g (float[1, 7, 160, 16] q, float[1, 1, 160, 16] k, float[1, 1, 160, 16] v) => (float[1, 7, 160, 16] y) {
        keys = Expand (k, heads) values = Expand (v, heads) y = Attention <is_causal = 1> (q, keys, values) }"""
    feeds = {name: np.ones((1, 7 if name == "q" else 1, 160, 16), np.float32) for name in "qkv"}
    feeds["v"][0, 0, range(9, 160, 10), range(16)] = value
    return Sample(parse(text, 23, heads=np.array([1, 7, 1, 1])), feeds)


@pytest.mark.xfail(strict=True, reason=HIDDEN_INFINITY, raises=AssertionError)
def test_grouping_the_heads_moves_no_nan() -> None:
    with Runner() as runner:
        assert not judge_sample(runner, attended(np.inf)).symptom


def test_only_a_hidden_infinity_explains_a_nan_of_attention() -> None:
    assert known_fault(attended(np.inf), Verdict("wrong nan")) == HIDDEN_INFINITY
    assert not known_fault(attended(np.inf), Verdict("wrong value"))
    assert not known_fault(attended(3), Verdict("wrong nan"))
