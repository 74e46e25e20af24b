"""The vector kernels of RotaryEmbedding read nothing behind their caches."""

import ctypes
import mmap

import numpy as np
import pytest

from support.graphs import parse, random
from support.sessions import run

pytestmark = pytest.mark.native  # qemu also reads the lanes that a mask leaves out.


def before_a_guard_page(values: np.ndarray) -> np.ndarray:
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("pairs", [1, 7, 12])
def test_interleaved_pairs_at_the_end_of_the_cache(pairs: int) -> None:
    graph = f"""g (float[1,1,1,{2 * pairs}] x, float[1,{pairs}] cos, float[1,{pairs}] sin) => (float[1,1,1,?] y) {{
        y = com.microsoft.RotaryEmbedding <interleaved = 1> (x, position, cos, sin)
    }}"""
    model = parse(graph, position=np.int64([[0]]))
    x, angles = random((1, 1, 1, 2 * pairs)), random((1, pairs), seed=1)
    (y,) = run(model, {"x": x, "cos": before_a_guard_page(np.cos(angles)), "sin": before_a_guard_page(np.sin(angles))})
    np.testing.assert_allclose(y.view(np.complex64), x.view(np.complex64) * np.exp(1j * angles), atol=1e-5)
