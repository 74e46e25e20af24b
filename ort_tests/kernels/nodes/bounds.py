"""Judges each value by its own rounding bound.

A float may be off by a few roundings of its own size. It may also be off by as much as the exact result moves when
the inputs move by a few roundings, which is all that a stable algorithm can promise where terms cancel. That
movement is measured, and only for a node that fails without it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .draft import Bound, Draft
from .values import Array, is_float, is_integer, limits

Outputs = Mapping[str, Any]
_TRIALS = 8


def _ulps(dtype: np.dtype[Any]) -> int:
    return 16 if dtype.itemsize > 2 else 2  # Narrow floats are computed in a wider type, and rounded once or twice.


class Expectation:
    def __init__(
        self,
        draft: Draft,
        outputs: Outputs,
        inputs: Mapping[int, Any],
        evaluate: Callable[[Mapping[int, Any]], Outputs | None],
    ) -> None:
        """`evaluate` gave these outputs for these inputs."""
        self._draft = draft
        self._outputs = outputs
        self._inputs = inputs
        self._evaluate = evaluate

    def difference(self, actual: Outputs) -> str | None:
        """The first thing that is wrong, starting with one word for its kind."""
        with np.errstate(all="ignore"):
            found = (self._compare(name, value, actual[name]) for name, value in self._outputs.items())
            return next(filter(None, found), None)

    def _compare(self, name: str, want: Any, got: Any) -> str | None:
        if want is None or got is None:
            return None if want is got else f"type of {name}: only one side is an empty optional"
        if isinstance(got, dict):
            if not isinstance(want, dict) or want.keys() != got.keys():
                return f"keys of {name}: {list(got)}, expected {want}"
            return self._compare(name, np.array([want[key] for key in got]), np.array(list(got.values()), np.float32))
        if isinstance(got, list):
            if len(want) != len(got):
                return f"length of {name}: {len(got)}, expected {len(want)}"
            return next(filter(None, (self._compare(name, *pair) for pair in zip(want, got, strict=True))), None)
        want = np.asarray(want)
        if want.dtype.name == "float8_e4m3fn" and got.dtype == np.uint8:  # In a sequence, Python gets the codes.
            got = got.view(want.dtype)
        if want.shape != got.shape:
            return f"shape of {name}: {list(got.shape)}, expected {list(want.shape)}"
        wrong = self._wrong(name, want, got) if got.size else np.False_
        if not wrong.any():
            return None
        at = tuple(int(axis) for axis in np.unravel_index(wrong.argmax(), got.shape))
        finite = not is_float(got.dtype) or np.isfinite([float(want[at]), float(got[at])]).all()
        count = f"{np.count_nonzero(wrong)} of {got.size}"
        return f"{'value' if finite else 'non-finite'} in {name}{list(at)}: {got[at]}, expected {want[at]} ({count})"

    def _wrong(self, name: str, want: Array, got: Array) -> Array:
        general, own = (self._draft.bounds.get(key) for key in (None, int(name[1:])))
        bounds = [bound for bound in (general, own) if bound] or [Bound()]
        defined = ~np.asarray(bounds[0].undefined | bounds[-1].undefined)
        absolute = sum(bound.absolute for bound in bounds)
        if got.dtype.kind == "O":
            return np.asarray((want.astype(object) != got) & defined)
        if not is_float(got.dtype):
            wrong = (want.astype(got.dtype) != got) & defined
            if is_integer(got.dtype) and np.any(absolute):
                wrong &= np.abs(want.astype(np.float64) - got.astype(np.float64)) > absolute
            return np.asarray(wrong)
        exact, rounded, actual = (each.astype(np.float64) for each in (want, want.astype(got.dtype), got))
        wrong = np.asarray((rounded != actual) & ~(np.isnan(rounded) & np.isnan(actual)) & defined)
        if not wrong.any():
            return wrong
        info = limits(got.dtype)
        ulps = max((bound.ulps for bound in bounds if bound.ulps is not None), default=None)
        ulps = (0 if self._draft.is_exact else _ulps(got.dtype)) if ulps is None else ulps
        size = np.abs(exact) + sum(bound.magnitude for bound in bounds)
        # Vector code flushes the subnormals of float and double.
        underflow = float(info.smallest_subnormal if got.dtype.name == "float16" else info.tiny)
        allowed = ulps * float(info.eps) * size + absolute + (underflow if ulps else 0)
        error = np.abs(actual - exact)
        wrong &= ~((error <= allowed) & np.isfinite(error))
        if wrong.any() and not self._draft.is_exact and isinstance(self._outputs[name], np.ndarray | np.generic):
            wrong &= ~((error <= allowed + ulps * self._movement(name, exact)) & np.isfinite(error))
        return wrong

    def _movement(self, name: str, exact: Array) -> Array:
        movement = np.zeros(exact.shape)
        for outputs in self._trials:
            if np.shape(outputs[name]) == exact.shape:
                change = np.abs(np.asarray(outputs[name]).astype(np.float64) - exact)
                movement = np.maximum(movement, np.where(np.isfinite(change), change, 0))
        return movement

    @cached_property
    def _trials(self) -> list[Outputs]:
        rng = np.random.default_rng(0)

        def nudged(index: int, value: Any) -> Any:
            if not isinstance(value, np.ndarray) or not is_float(value.dtype) or index in self._draft.steady:
                return value
            own = self._draft.inputs[index].dtype
            if own.itemsize == 1:
                return value
            factor = 1 + float(limits(own).eps) * rng.choice([-1, 0, 1], value.shape)
            return np.asarray(value.astype(np.float64) * factor).astype(value.dtype)

        trials = ({index: nudged(index, value) for index, value in self._inputs.items()} for _ in range(_TRIALS))
        return [outputs for outputs in map(self._evaluate, trials) if outputs]
