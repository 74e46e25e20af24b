"""Buffers that touch unreadable pages, so that a kernel which strays outside them dies."""

import ctypes
import mmap

import numpy as np
import onnxruntime as ort

from support.graphs import Array

_PROT_NONE = 0
_FILL = 0xA5


def guarded_page() -> Array:
    """One page of bytes between two pages that allow no access."""
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for offset in (0, 2 * size):
        address = ctypes.c_void_p(pages.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), _PROT_NONE) == 0
    return pages[size : 2 * size]


class GuardedRunner:
    """Runs an elementwise model from `x` to `y` in place on guarded pages."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self._session = session
        self._binding = session.io_binding()
        self._input, self._output = guarded_page(), guarded_page()

    def run(self, values: Array, output_type: np.dtype[np.generic], at_end: bool) -> Array:
        def place(size: int) -> slice:
            return slice(mmap.PAGESIZE - size, None) if at_end else slice(size)

        x = self._input[place(values.nbytes)].view(values.dtype)
        y = self._output[place(values.size * output_type.itemsize)].view(output_type)
        x[:] = values
        self._output.fill(_FILL)
        self._binding.bind_input("x", "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
        self._binding.bind_output("y", "cpu", 0, y.dtype.type, y.shape, y.ctypes.data)
        self._session.run_with_iobinding(self._binding)
        result = y.copy()
        y.view(np.uint8).fill(_FILL)
        assert self._output.tobytes().count(_FILL) == mmap.PAGESIZE, f"wrote beside an output of {y.size} values"
        assert x.tobytes() == values.tobytes(), "changed the input"
        return result
