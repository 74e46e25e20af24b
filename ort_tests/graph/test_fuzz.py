"""Generated graphs: the optimized model loads, and equals the unoptimized one. ci/fuzz is the long mode."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortpatch
from graph.fuzz.campaign import MOST_SKIPPED, Campaign
from graph.fuzz.patterns import PATTERNS
from graph.fuzz.recipes import OPSETS, Recipe, build
from ortpatch.audit.passes import class_name, pass_names
from ortpatch.runtime import peers
from ortpatch.runtime.compare import differences
from ortpatch.runtime.runner import Options, Runner
from support.graphs import op_counts

pytestmark = pytest.mark.native

GRAPHS = 25  # For each share of a pattern.


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    with Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def stock() -> Iterator[Runner]:
    with Runner(peers.stock("1.21.0")) as runner:
        yield runner


def fixed_recipes(pattern: str, count: int) -> list[Recipe]:
    opsets = [opset for opset in OPSETS if opset >= PATTERNS[pattern].since]
    return [Recipe(pattern, opsets[seed % len(opsets)], seed) for seed in range(count)]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_optimizing_changes_no_result(runner: Runner, pattern: str) -> None:
    campaign, count = Campaign(runner), GRAPHS * PATTERNS[pattern].share
    campaign.run(pattern, count, seed=0)
    assert not campaign.findings, "\n".join(finding.text() for finding in campaign.findings.values())
    assert campaign.compared[pattern] >= count * (1 - 2 * MOST_SKIPPED)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_checker_accepts_the_graphs(pattern: str) -> None:
    valid = 0
    for recipe in fixed_recipes(pattern, 20):
        try:
            model = build(recipe).model
        except onnx.shape_inference.InferenceError:
            continue  # The search skips these.
        onnx.checker.check_model(model, full_check=True)
        valid += 1
    assert valid >= 20 * (1 - MOST_SKIPPED)


@pytest.mark.parametrize(("pattern", "optimizer"), [(name, p) for name in PATTERNS for p in PATTERNS[name].passes])
def test_a_pattern_sets_off_its_pass(runner: Runner, tmp_path: Path, pattern: str, optimizer: str) -> None:
    """Otherwise a search that finds nothing would say nothing."""
    names = [name for name in pass_names(runner) if class_name(name) == optimizer]
    if optimizer == "NchwcTransformer" and not names:
        pytest.skip("this processor has no NCHWc kernels")

    def rewritten(recipe: Recipe) -> bool:
        path, graphs = tmp_path / "optimized.onnx", []
        try:
            model = build(recipe).model
        except onnx.shape_inference.InferenceError:
            return False
        for disabled in ([], names):
            if runner.run(model, None, Options(disabled=disabled, save_optimized=path)).failure:
                return False
            optimized = onnx.load(path, load_external_data=False)
            graphs.append((op_counts(optimized), sorted(tensor.data_type for tensor in optimized.graph.initializer)))
        return graphs[0] != graphs[1]

    assert any(map(rewritten, fixed_recipes(pattern, 200)))


@pytest.mark.parametrize(
    ("pattern", "symptom", "twist"),
    [
        ("reciprocal_product", "wrong value", "type: int"),
        ("gathered_range", "wrong shape", "range: "),
        ("quick_gelu", "load error", "type: double"),
        ("skip_layer_norm", "load crash", "no bias"),
    ],
)
def test_it_finds_known_faults_of_the_stock_wheel(stock: Runner, pattern: str, symptom: str, twist: str) -> None:
    campaign = Campaign(stock)
    for seed in range(40):
        campaign.run(pattern, 25, seed)
        if any(key.startswith(f"{pattern}: {symptom}") and twist in key for key in campaign.findings):
            return
    pytest.fail(f"found only {list(campaign.findings)}")


def test_the_long_mode_leaves_reproducers(stock: Runner, tmp_path: Path) -> None:
    options = ["--python", str(peers.stock("1.21.0")), "--pattern", "gathered_range", "--graphs", "60"]
    folders = [Path(ortpatch.__file__).parents[1], Path(__file__).parents[1]]
    finished = subprocess.run(
        [sys.executable, "-m", "graph.fuzz", *options, "--output", str(tmp_path)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
    )
    paths = list(tmp_path.glob("*.onnxtxt"))
    assert finished.returncode == 1, finished.stderr
    assert paths
    assert f"{len(paths)} kinds of failure" in finished.stdout
    for path in paths:
        model, feeds = onnx.parser.parse_model(path.read_text()), dict(np.load(path.with_suffix(".npz")))
        plain, optimized = stock.run(model, feeds, Options("none")), stock.run(model, feeds)
        assert (
            plain.failure
            or optimized.failure
            or differences(plain.outputs, optimized.outputs)
            or "weights" in path.name
        )
