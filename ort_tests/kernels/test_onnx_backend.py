"""ONNX's own node tests, as ONNX writes them. docs/node-tests.md has the results."""

import os

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

from ortpatch.build.engines import cpus
from ortpatch.files import project_root, read_text
from ortpatch.testing import node_cases
from support import cpu, node_tests
from support.node_tests import Case, difference, problem

LEAST_PASSES = 2100
EMULATED_CPU = os.environ.get("ORTPATCH_TEST_CPU")
# Emulation is slow. So one processor runs all cases, and the others those whose kernels depend on the processor.
RUNS_ALL = EMULATED_CPU in (None, cpus.of("aarch64")[0].name)
DISPATCHED_TYPES = {TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8}

GROUPS = node_tests.known_failures()
ON_THIS_CPU = node_tests.FAIL_IN_FLOAT16_ARITHMETIC if cpu.has_float16_arithmetic() else ()
KNOWN = {name for group in GROUPS for name in group.cases} | {*ON_THIS_CPU}


def release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def is_chosen(case: Case) -> bool:
    inputs = onnx.ModelProto.FromString(case.model).graph.input
    return RUNS_ALL or any(value.type.tensor_type.elem_type in DISPATCHED_TYPES for value in inputs)


@pytest.fixture(scope="module")
def cases() -> dict[str, Case]:
    if release(onnx.__version__) < release(node_cases.onnx_version()) or not (found := node_tests.load_cases()):
        pytest.skip(f"the cases need onnx {node_cases.onnx_version()}, which this Python cannot have")
    return found


@pytest.fixture(scope="module")
def problems(cases: dict[str, Case]) -> dict[str, str | None]:
    """What is wrong, or None, for each case that runs here."""
    skipped = node_tests.left_to_chance()
    return {name: problem(case) for name, case in cases.items() if name not in skipped and is_chosen(case)}


def test_each_case_passes_unless_it_is_listed(problems: dict[str, str | None]) -> None:
    assert len(problems) > 100
    assert not {name: wrong for name, wrong in problems.items() if wrong and name not in KNOWN}


@pytest.mark.native
def test_each_case_passes_without_the_optimizer_too(cases: dict[str, Case]) -> None:
    level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert not {name: wrong for name, case in cases.items() if name not in KNOWN and (wrong := problem(case, level))}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xfail(reason=group.title, raises=AssertionError, strict=True))
        for group in GROUPS
        if not group.by_chance
        for name in group.cases
    ],
)
def test_a_listed_case(cases: dict[str, Case], name: str) -> None:
    assert not problem(cases[name])


@pytest.mark.xfail(bool(ON_THIS_CPU), reason="the Conv sums in float16", raises=AssertionError, strict=True)
@pytest.mark.parametrize("name", node_tests.FAIL_IN_FLOAT16_ARITHMETIC)
def test_a_case_that_depends_on_the_processor(cases: dict[str, Case], name: str) -> None:
    assert not problem(cases[name])


@pytest.mark.skipif(not RUNS_ALL, reason="this processor runs only some of the cases")
def test_enough_cases_pass(cases: dict[str, Case], problems: dict[str, str | None]) -> None:
    passes = sum(wrong is None for wrong in problems.values())
    assert passes >= LEAST_PASSES
    assert passes == len(cases) - len(KNOWN), "the page has another number"


def test_node_tests_pass_wherever_they_pass_on_stock(cases: dict[str, Case], problems: dict[str, str | None]) -> None:
    stock = node_tests.stock_record()
    assert (stock["onnx"], stock["cases"]) == (node_cases.onnx_version(), len(cases)), "run ci/node-tests --record"
    # The record is from x86_64.
    passes = {*stock["passes"]} - {*ON_THIS_CPU}
    assert passes and passes <= cases.keys() - KNOWN
    assert not {name: problems[name] for name in passes if problems.get(name)}


@pytest.mark.skipif(not (project_root() / "ci").is_dir(), reason="an installed package has no such page")
def test_the_page_is_current() -> None:
    assert read_text(node_tests.PAGE) == node_tests.page(), "run ci/node-tests"


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.array([1.002]), np.array([1.0])),
        (np.array([np.nan]), np.array([1.0])),
        (np.array([np.inf]), np.array([-np.inf])),
        (np.array([1.0]), np.array([1.0], np.float32)),
        (np.array([1.0]), np.array(1.0)),
        (np.array(["a"], object), np.array(["b"], object)),
        ([np.array(1)], [np.array(2)]),
        ([np.array(1)], [np.array(1), np.array(1)]),
        (None, np.array(1)),
        (None, []),
    ],
)
def test_the_comparison_sees_a_difference(actual: object, expected: object) -> None:
    assert difference(actual, expected, 1e-3, 1e-7)
    assert not difference(expected, expected, 1e-3, 1e-7)
