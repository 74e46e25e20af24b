"""Seeded arrays of every element type."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_WORDS = np.array(["", "a", "b", "A", "ab", "a b", " a  b ", "12", "-1.5", "é", "Straße", "日本"], object)


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name


@cache
def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)


@cache
def extremes(dtype: np.dtype[Any]) -> Array:
    info = limits(dtype)
    if is_integer(dtype):
        low, high = int(info.min), int(info.max)
        # The last two are the first integers that a float and a double cannot hold.
        candidates = [low, low + 1, high, high - 1, high // 2 + 1, 0, 1, -1, 2**24 + 1, 2**53 + 1]
        return np.array([value for value in candidates if low <= value <= high], dtype)
    big, tiny = float(info.max), float(info.tiny)
    values = np.array([np.inf, np.nan, 0, 1, 0.5, 2.5, big, tiny, tiny / 4, 2 * big**0.5, min(big, 100)])
    return np.concatenate([values, -values]).astype(dtype)


def ordinary(
    rng: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...], low: float | None, high: float | None
) -> Array:
    """Uniform between the limits, both included. Without limits, normal floats and small integers."""
    if dtype.kind == "O":
        return _WORDS[rng.integers(0, len(_WORDS), int(np.prod(shape)))].reshape(shape)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if is_integer(dtype):
        info = limits(dtype)
        first = max(int(info.min), -9 if low is None else int(low))
        last = min(int(info.max), max(9, first + 9) if high is None else int(high))
        return np.asarray(rng.integers(first, last, shape, np.int64 if first < 0 else np.uint64, True)).astype(dtype)
    if low is not None and high is not None:
        return np.asarray(rng.uniform(low, high, shape)).astype(dtype)
    values = np.asarray(rng.standard_normal(shape)) * 2
    if low is not None or high is not None:
        values = low + np.abs(values) if high is None else high - np.abs(values)
    return np.asarray(values).astype(dtype)


def with_extremes(rng: np.random.Generator, array: Array, share: float, finite: bool) -> Array:
    pool = extremes(array.dtype)
    if finite and is_float(array.dtype):
        pool = pool[np.isfinite(pool.astype(np.float64))]
    pool = pool[rng.integers(0, len(pool), rng.choice([1, 2, 8]))]  # Few kinds, so that NaN does not drown the rest.
    flat = array.flatten()
    places = np.flatnonzero(rng.random(flat.size) < share)
    flat[places] = pool[rng.integers(0, len(pool), len(places))]
    return flat.reshape(array.shape)
