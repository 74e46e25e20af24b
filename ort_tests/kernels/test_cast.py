"""Casts between float16 and float32, which surround every float16 node that ORT runs in float32."""

import numpy as np
import onnxruntime as ort
import pytest

from support.graphs import Array, parse, random, type_name
from support.guard_pages import GuardedRunner
from support.sessions import session

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)


def cast(source: str, target: str) -> ort.InferenceSession:
    to = {"float32": 1, "float16": 10}[target]
    return session(parse(f"g ({type_name(source)}[N] x) => ({type_name(target)}[N] y) {{ y = Cast <to = {to}> (x) }}"))


def assert_exact(x: Array, y: Array) -> None:
    """Bit for bit what NumPy gives, except that a NaN may be any NaN."""
    with np.errstate(all="ignore"):
        wanted = x.astype(y.dtype)
    bits = f"u{y.itemsize}"
    bad = np.flatnonzero(np.where(np.isnan(x), ~np.isnan(y), y.view(bits) != wanted.view(bits)))
    assert not bad.size, f"{bad.size} wrong, such as {x[bad[:4]]}: {y[bad[:4]]} for {wanted[bad[:4]]}"


def test_every_float16_widens_exactly() -> None:
    assert_exact(EVERY_FLOAT16, cast("float16", "float32").run(None, {"x": EVERY_FLOAT16})[0])


def test_every_float16_narrows_to_itself() -> None:
    with np.errstate(invalid="ignore"):
        x = EVERY_FLOAT16.astype(np.float32)
    assert_exact(x, cast("float32", "float16").run(None, {"x": x})[0])


def test_narrowing_rounds_ties_to_even() -> None:
    # 65536 stands in for infinity: the last tie decides between the largest float16 and overflow.
    steps = np.append(EVERY_FLOAT16[:0x7C00].astype(np.float32), np.float32(65536))
    ties = ((steps[:-1] + steps[1:]) / 2).view(np.uint32)
    around = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    x = np.concatenate([around, -around])
    assert_exact(x, cast("float32", "float16").run(None, {"x": x})[0])


def test_narrowing_values_outside_float16() -> None:
    # The first two are NaNs with a payload only in bits that float16 lacks, which truncation turns into infinities.
    extremes = np.array([0x7F800001, 0xFF800001, 0x7F7FFFFF, 0xFF7FFFFF, 0x00000001, 0x80000001], np.uint32)
    x = np.concatenate([extremes, random(4001, np.uint32), extremes]).view(np.float32)
    assert_exact(x, cast("float32", "float16").run(None, {"x": x})[0])


@pytest.mark.parametrize(("source", "target"), [("float16", "float32"), ("float32", "float16")])
def test_every_length_stays_inside_its_buffers(source: str, target: str) -> None:
    runner = GuardedRunner(cast(source, target))
    values = random(160, source)
    inputs = [values[length : 2 * length] for length in range(1, 80)]
    outputs = [runner.run(x, np.dtype(target), at_end=True) for x in inputs]
    assert_exact(np.concatenate(inputs), np.concatenate(outputs))
