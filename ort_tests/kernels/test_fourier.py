"""DFT and STFT agree with NumPy's transforms in double, to the precision of their own type."""

from typing import Any

import numpy as np
import pytest

from support.graphs import Array, random
from support.operators import call


def as_complex(x: Array) -> Array:
    wide = x.astype(np.float64)
    return wide[..., 0] + 1j * wide[..., 1] if x.shape[-1] == 2 else wide[..., 0]


def assert_spectrum(actual: Array, exact: Array, dtype: str) -> None:
    expected = np.stack([exact.real, exact.imag], -1) if np.iscomplexobj(exact) else exact[..., None]
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=np.finfo(dtype).eps, atol=1e-12)


# The components of the input, and the attributes.
KINDS = {
    "real": (np.fft.fft, 1, {}),
    "complex": (np.fft.fft, 2, {}),
    "inverse": (np.fft.ifft, 2, {"inverse": 1}),
    "onesided": (np.fft.rfft, 1, {"onesided": 1}),
    "real-inverse": (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_dft(kind: str, dtype: str) -> None:
    function, components, attributes = KINDS[kind]
    x = random((3, 33, 8, components), dtype)
    for axis, length in (0, None), (1, None), (-2, None), (1, 1), (1, 3), (1, 16), (-3, 100), (2, 11):
        exact = function(as_complex(x), length, axis % 4)
        [new] = call("DFT", 20, x, length, axis, **attributes).run(intra_op_num_threads=3)
        [old] = call("DFT", 17, x, length, axis=axis, **attributes).run()
        assert_spectrum(new, exact, dtype)
        assert_spectrum(old, exact, dtype)


def test_dft_of_one_signal_along_the_default_axis() -> None:
    x = random((10, 2))
    assert_spectrum(call("DFT", 20, x, None, None).run()[0], np.fft.fft(as_complex(x)), "float32")


def test_dft_of_a_matrix_of_real_signals() -> None:
    x = random((3, 10))
    assert_spectrum(call("DFT", 17, x).run()[0], np.fft.fft(x.astype(np.float64)), "float32")


def test_dft_of_an_empty_batch() -> None:
    assert call("DFT", 20, random((0, 6, 1))).run()[0].shape == (0, 6, 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("components", "onesided"), [(1, 1), (1, 0), (2, 0)])
@pytest.mark.parametrize(("length", "step"), [(16, 5), (25, 10), (203, 1)])
def test_stft(length: int, step: int, components: int, onesided: int, dtype: str) -> None:
    x, window = random((2, 203, components), dtype), random(length, dtype, seed=1)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    function = np.fft.rfft if onesided else np.fft.fft
    for inputs, weights in ((window, None), window), ((None, length), 1), ((window, length), window):
        [actual] = call("STFT", 17, x, step, *inputs, onesided=onesided).run(intra_op_num_threads=3)
        assert_spectrum(actual, function(frames * weights), dtype)


@pytest.mark.parametrize(
    ("op_type", "shape", "inputs", "message"),
    [
        ("DFT", (2, 4, 1), [0], "dft_length"),
        ("DFT", (2, 4, 1), [None, 2], "last one"),
        ("DFT", (2, 4, 1), [None, 3], "out of range"),
        ("DFT", (2, 4, 3), [], "must end in"),
        ("STFT", (2, 8, 1), [0, None, 4], "frame_step"),
        ("STFT", (2, 8, 1), [1, None, 9], "smaller than the signal"),
        ("STFT", (2, 8, 1), [1, None, 0], "frame_length"),
        ("STFT", (2, 8, 1), [1, np.ones(3, np.float32), 4], "size of the window"),
        ("STFT", (8,), [1, None, 4], "must end in"),
    ],
)
def test_a_bad_input_is_refused(op_type: str, shape: tuple[int, ...], inputs: list[Any], message: str) -> None:
    with pytest.raises(Exception, match=message):
        call(op_type, 20, random(shape), *inputs).run()


def test_a_window_of_unknown_rank() -> None:
    x, window = random((2, 8, 1)), random(4)
    [actual] = call("STFT", 17, x, 4, window, constants=[0]).run()
    np.testing.assert_allclose(as_complex(actual), np.fft.rfft(x.reshape(2, 2, 4) * window), atol=1e-5)
