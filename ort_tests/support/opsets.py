"""The opsets that a sweep covers.

They end where the installed wheel does, so that on a stock wheel a test fails only for the fault that it is about.
test_opsets.py checks that ours reaches the newest.
"""

from typing import Any

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as native

from ortpatch.catalog.opsets import newest_loaded
from support.sessions import session


def _loads(model: onnx.ModelProto) -> bool:
    try:
        session(model, log_severity_level=4)
    except (native.Fail, native.InvalidArgument, native.InvalidGraph, native.NotImplemented):
        return False
    return True


NEWEST = newest_loaded(_loads)


def marks(opset: int) -> tuple[pytest.MarkDecorator, ...]:
    """Only the newest opset of a sweep runs under emulation."""
    return () if opset == NEWEST else (pytest.mark.native,)


def opsets_from(first: int) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("opset", [pytest.param(n, marks=marks(n)) for n in range(first, NEWEST + 1)])


def opsets_and_newest(*older: int) -> pytest.MarkDecorator:
    """The last of the older opsets makes way for the newest under emulation."""
    params: list[Any] = [opset for opset in older[:-1] if opset < NEWEST]
    params += [pytest.param(older[-1], marks=pytest.mark.native)] if older[-1] < NEWEST else []
    return pytest.mark.parametrize("opset", [*params, NEWEST])
