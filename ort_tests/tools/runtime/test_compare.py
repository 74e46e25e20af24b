from typing import Any

import numpy as np
import pytest

from ortpatch.runtime.compare import Tolerance, compare, differences

NAN, INF = float("nan"), float("inf")


def floats(*values: float, dtype: str = "float32") -> Any:
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("expected", "actual", "problem"),
    [
        (floats(1, NAN, INF, -INF, 0), floats(1.00001, NAN, INF, -INF, -0.0), None),
        (floats(1), floats(1.005), "value"),
        (floats(1, dtype="float16"), floats(1.005, dtype="float16"), None),
        (floats(1, dtype="float64"), floats(1.00001, dtype="float64"), "value"),
        (floats(1), floats(NAN), "nan"),
        (floats(NAN), floats(1), "nan"),
        (floats(INF), floats(-INF), "value"),
        (floats(INF), floats(3e38), "value"),
        (floats(1), floats(INF), "value"),
        (floats(1), floats(1, dtype="float64"), "type"),
        (floats(1), np.float32(1), "shape"),
        (floats(), floats(), None),
        (np.array([2**62]), np.array([2**62 + 1]), "value"),
        (np.array([-(2**63)]), np.array([2**63 - 1]), "value"),
        (np.array(True), np.array(False), "value"),
        (np.array(["a"], object), np.array(["a"]), None),
        (np.array(["a"], object), np.array(["b"], object), "value"),
        ([floats(1)], [floats(1), floats(1)], "shape"),
        ([floats(1)], floats(1), "type"),
        ([], [], None),
        (None, None, None),
        (None, floats(1), "type"),
        ([{1: 0.5}], [{1: 0.500001}], None),
        ([{1: 0.5}], [{1: 0.6}], "value"),
    ],
)
def test_problems(expected: Any, actual: Any, problem: str | None) -> None:
    assert [comparison.problem for comparison in compare({"y": expected}, {"y": actual})] == [problem]


def test_names_must_match() -> None:
    found = differences({"a": floats(1)}, {"b": floats(1)})
    assert [(each.name, each.problem) for each in found] == [("a", "missing"), ("b", "extra")]


def test_the_largest_errors_are_located() -> None:
    (found,) = compare({"y": np.array([[100, 1], [1, 1]], np.int8)}, {"y": np.array([[-100, 1], [5, 1]], np.int8)})
    assert found.absolute and (found.absolute.error, found.absolute.index) == (200, (0, 0))
    assert found.relative and (found.relative.error, found.relative.index) == (4, (1, 0))
    assert "2 of 4 values differ" in str(found) and "expected 100, got -100" in str(found)


@pytest.mark.parametrize(
    ("tolerance", "agree"),
    [(Tolerance(), False), (Tolerance(atol=0.1), True), (Tolerance(rtol=0.1), True), (Tolerance(scaled=True), True)],
)
def test_tolerances(tolerance: Tolerance, agree: bool) -> None:
    assert (not differences({"y": floats(1000, 1)}, {"y": floats(1000, 1.05)}, tolerance)) == agree


@pytest.mark.parametrize(
    ("expected", "actual", "rmse", "cosine"),
    [
        ([0.0, 0.0], [0.0, 0.0], 0, 1),
        ([0.0, 0.0], [2.0, 2.0], 2, 0),
        ([1e200, 1e200], [-1e200, -1e200], 2e200, -1),
        ([1e-200, 0], [0, 1e-200], 1e-200, 0),
        (np.int8([-128, 127]), np.int8([127, -128]), 255, -2 * 128 * 127 / (128**2 + 127**2)),
        (np.float16([6e4, 6e4]), np.float16([3e4, 3e4]), 3e4, 1),
        ([1j, 0], [0j, 1], 1, 0),
        ([np.nan, -np.inf, 3.0, 0.0], [np.nan, -np.inf, 1.0, 0.0], 1, 1),
    ],
)
def test_root_mean_square_error_and_cosine(expected, actual, rmse, cosine):
    (found,) = compare({"y": np.array(expected)}, {"y": np.array(actual)})
    assert (found.rmse, found.cosine) == (pytest.approx(rmse, abs=0, rel=1e-9), pytest.approx(cosine))


@pytest.mark.parametrize(("last", "problem"), [(0.3, None), (np.nan, "nan"), (np.inf, "value")])
def test_a_cosine_excuses_no_nan_or_infinity(last, problem):
    (found,) = compare({"y": np.array([0.1, 0.7, 0.3])}, {"y": np.array([0.1, 0.7, last])}, Tolerance(min_cosine=1))
    assert found.problem == problem
