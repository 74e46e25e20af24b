"""Compares two runs' outputs: names, types, shapes, NaNs and values."""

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
    """

    atol: float | None = None
    rtol: float | None = None
    scaled: bool = False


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
    atol, rtol = (default if value is None else value for value in (tolerance.atol, tolerance.rtol))
    wrong = error > atol + rtol * (size.max() if tolerance.scaled else size)
    largest = _largest(error, expected, actual), _largest(relative, expected, actual)
    if (nans := np.isnan(want) != np.isnan(got)).any():
        return Comparison(name, "nan", count(nans, "are NaN on one side only"), *largest)
    if wrong.any():
        return Comparison(name, "value", count(wrong, "differ"), *largest)
    return Comparison(name, None, "", *largest)
