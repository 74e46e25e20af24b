"""The reductions of ScatterElements and ScatterND on float16, bfloat16 and bool."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Array, parse, random
from support.operators import call
from support.sessions import assert_same, run

REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
PLACES = np.array([3, 0, 3, -1, 1])
pytestmark = pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])


def indices(op: str) -> Array:
    return PLACES[:, None] if op == "ScatterND" else PLACES


def reduced(x: Array, updates: Array, reduction: str) -> Array:
    y = x.copy()
    REDUCTIONS[reduction].at(y, PLACES, updates)
    return y


def assert_reduces_float16(op: str, opset: int, reduction: str) -> None:
    x, updates = random(4, "float16"), random(5, "float16", seed=1)
    assert_same(call(op, opset, x, indices(op), updates, reduction=reduction).run(), [reduced(x, updates, reduction)])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_float16(op: str, reduction: str) -> None:
    assert_reduces_float16(op, 18, reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_float16_in_revision_29(op: str, reduction: str) -> None:
    assert_reduces_float16(op, 29, reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_bfloat16(op: str, reduction: str) -> None:
    graph = f"""g (float[4] x, float[5] u) => (float[4] y) {{
        narrow_x = Cast <to = {TensorProto.BFLOAT16}> (x)
        narrow_u = Cast <to = {TensorProto.BFLOAT16}> (u)
        narrow_y = {op} <reduction = "{reduction}"> (narrow_x, indices, narrow_u)
        y = Cast <to = {TensorProto.FLOAT}> (narrow_y)
    }}"""
    x, updates = np.array([1, -2, 3, 0.5], np.float32), np.array([2, 4, -1.5, 3, -8], np.float32)
    assert_same(run(parse(graph, 18, indices=indices(op)), {"x": x, "u": updates}), [reduced(x, updates, reduction)])


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_extremes_of_truth_values(op: str, reduction: str) -> None:
    x, updates = np.array([1, 0, 1, 0], bool), np.array([0, 0, 1, 0, 1], bool)
    assert_same(call(op, 18, x, indices(op), updates, reduction=reduction).run(), [reduced(x, updates, reduction)])
