"""Compares two runs' outputs: names, types, shapes, NaNs and values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ortpatch.runtime.child import narrow

Problem = Literal["missing", "extra", "type", "shape", "nan", "value"]

# Both absolute and relative. Integers, booleans, strings and floats of at most 8 bits must be equal.
TOLERANCES = {
    "bfloat16": 8e-2,
    "float16": 1e-2,
    "float32": 1e-4,
    "float64": 1e-7,
    "complex64": 1e-4,
    "complex128": 1e-7,
}
# The audit asks more of float64: a rewrite that passes a constant through float32 errs by less than 1e-7.
AUDIT_TOLERANCES = {name: TOLERANCES[name] for name in ("float16", "float32")} | {"float64": 1e-9}


@dataclass(frozen=True)
class Largest:
    """The largest error of one kind, and where it is."""

    error: float
    index: tuple[int, ...]
    expected: Any
    actual: Any

    def __str__(self) -> str:
        return f"{self.error:.3g} at {list(self.index)} (expected {self.expected:.8g}, got {self.actual:.8g})"


@dataclass(frozen=True)
class Comparison:
    name: str
    problem: Problem | None = None
    detail: str = ""
    absolute: Largest | None = None
    relative: Largest | None = None
    rmse: float | None = None
    cosine: float | None = None

    def __str__(self) -> str:
        parts = [self.detail or "agrees"]
        if self.absolute and self.absolute.error:
            parts.append(f"largest absolute error {self.absolute}")
        if self.relative and self.relative.error:
            parts.append(f"largest relative error {self.relative}")
        return f"{self.name}: {'; '.join(parts)}"


@dataclass(frozen=True)
class Tolerance:
    """Values agree when |actual - expected| <= atol + rtol * |expected|. None follows the type.

    With `scaled`, rtol applies to the tensor's largest finite magnitude instead: the rounding of a deep network is
    in proportion to its large values, even where they cancel.

    `max_rmse` and `min_cosine` bound a tensor as a whole. With either, single values are judged only if atol or rtol
    is given too.
    """

    atol: float | None = None
    rtol: float | None = None
    scaled: bool = False
    max_rmse: float | None = None
    min_cosine: float | None = None

    @property
    def judges_single_values(self) -> bool:
        return (self.atol, self.rtol) != (None, None) or (self.max_rmse, self.min_cosine) == (None, None)


def compare(
    expected: Mapping[str, Any], actual: Mapping[str, Any], tolerance: Tolerance | None = None
) -> list[Comparison]:
    """One comparison for each output, or for each element of one that is a sequence or a map."""
    return list(_compare_maps(expected, actual, tolerance or Tolerance()))


def differences(
    expected: Mapping[str, Any], actual: Mapping[str, Any], tolerance: Tolerance | None = None
) -> list[Comparison]:
    return [comparison for comparison in compare(expected, actual, tolerance) if comparison.problem]


def _compare_maps(
    expected: Mapping[Any, Any], actual: Mapping[Any, Any], tolerance: Tolerance, parent: str | None = None
) -> Iterator[Comparison]:
    for key in {**expected, **actual}:
        name = key if parent is None else f"{parent}[{key!r}]"
        if key not in actual:
            yield Comparison(name, "missing", "is missing")
        elif key not in expected:
            yield Comparison(name, "extra", "was not expected")
        else:
            yield from _compare_values(name, expected[key], actual[key], tolerance)


def _kind(value: Any) -> str:
    if value is None:
        return "an empty optional"
    if isinstance(value, list | dict):
        return "a sequence" if isinstance(value, list) else "a map"
    dtype = np.asarray(value).dtype
    return "string" if dtype.kind in "OSU" else str(dtype.name)


def _compare_values(name: str, expected: Any, actual: Any, tolerance: Tolerance) -> Iterator[Comparison]:
    if _kind(expected) != _kind(actual):
        yield Comparison(name, "type", f"is {_kind(actual)}, expected {_kind(expected)}")
    elif isinstance(expected, list) and len(expected) != len(actual):
        yield Comparison(name, "shape", f"has {len(actual)} elements, expected {len(expected)}")
    elif isinstance(expected, list | dict) and (expected or actual):
        if isinstance(expected, list):
            expected, actual = dict(enumerate(expected)), dict(enumerate(actual))
        yield from _compare_maps(expected, actual, tolerance, name)
    elif expected is None or isinstance(expected, list | dict):
        yield Comparison(name)
    else:
        dtype = np.float32 if type(expected) is float else None  # A map's float32 values arrive as Python floats.
        yield _compare_arrays(name, np.asarray(expected, dtype), np.asarray(actual, dtype), tolerance)


def _position(flat: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(axis) for axis in np.unravel_index(flat, shape))


def _largest(errors: NDArray[Any], expected: NDArray[Any], actual: NDArray[Any]) -> Largest:
    index = _position(errors.argmax(), expected.shape)
    return Largest(float(errors.max()), index, expected[index].item(), actual[index].item())


def _root_mean_square(values: NDArray[Any]) -> float:
    sizes = np.abs(values)
    largest = float(sizes.max(initial=0))
    # Scaled first, as the squares of float64 values can overflow or vanish.
    return largest * math.sqrt(np.square(sizes / largest).mean()) if 0 < largest < math.inf else largest


def _cosine(want: NDArray[Any], got: NDArray[Any]) -> float:
    """Over the places where both are finite. Two zero tensors have 1, and a zero tensor and another have 0."""
    finite = np.isfinite(want) & np.isfinite(got)
    want, got = (values[finite].astype(np.result_type(values, np.float64)) for values in (want, got))
    first, second = _root_mean_square(want), _root_mean_square(got)
    if not first or not second:
        return float(first == second)
    # From the distance of the two directions: unlike their product, it gives exactly 1 for equal tensors.
    return max(1 - _root_mean_square(want / first - got / second) ** 2 / 2, -1.0)


def _beyond_bounds(rmse: float, cosine: float, tolerance: Tolerance) -> list[str]:
    found = []
    if tolerance.max_rmse is not None and rmse > tolerance.max_rmse:
        found.append(f"the root-mean-square error is above {tolerance.max_rmse}")
    if tolerance.min_cosine is not None and cosine < tolerance.min_cosine:
        found.append(f"the cosine is below {tolerance.min_cosine}")
    return found


def _compare_arrays(name: str, expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance) -> Comparison:
    def count(wrong: NDArray[Any], what: str) -> str:
        first = list(_position(wrong.argmax(), expected.shape))
        return f"{np.count_nonzero(wrong)} of {wrong.size} values {what}, first at {first}"

    if expected.shape != actual.shape:
        return Comparison(name, "shape", f"has shape {list(actual.shape)}, expected {list(expected.shape)}")
    if not expected.size:
        return Comparison(name)
    default = TOLERANCES.get(expected.dtype.name, 0.0)
    expected, actual = narrow.widened(expected), narrow.widened(actual)
    want, got = expected.ravel(), actual.ravel()
    if expected.dtype.kind in "OSU":
        wrong = want.astype(str) != got.astype(str)
        return Comparison(name, "value", count(wrong, "differ")) if wrong.any() else Comparison(name)

    with np.errstate(all="ignore"):
        if expected.dtype.kind in "biu":
            # Exact even beyond 2^53: unsigned subtraction wraps to the true distance.
            error = (np.maximum(want, got).astype(np.uint64) - np.minimum(want, got).astype(np.uint64)).astype(float)
        else:
            error = np.abs(np.subtract(want, got, dtype=np.result_type(want, np.float64)))
            error[np.isnan(error)] = 0  # Equal infinities, and NaNs, which are judged apart.
        size = np.abs(want.astype(np.result_type(want, np.float64)))
        size[~np.isfinite(size)] = 0
        relative = np.where(error > 0, error / size, 0)
        rmse, cosine = _root_mean_square(error), _cosine(want, got)
    atol, rtol = (default if value is None else value for value in (tolerance.atol, tolerance.rtol))
    wrong = error > atol + rtol * (size.max() if tolerance.scaled else size)
    measures = _largest(error, expected, actual), _largest(relative, expected, actual), rmse, cosine
    if (nans := np.isnan(want) != np.isnan(got)).any():
        return Comparison(name, "nan", count(nans, "are NaN on one side only"), *measures)
    if not tolerance.judges_single_values:
        wrong = np.isinf(error)  # The cosine leaves infinities out, so it cannot excuse a wrong one.
    reasons = ([count(wrong, "differ")] if wrong.any() else []) + _beyond_bounds(rmse, cosine, tolerance)
    return Comparison(name, "value" if reasons else None, "; ".join(reasons), *measures)
