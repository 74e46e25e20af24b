"""Fourier transforms, windows and the mel matrix."""

import numpy as np
from onnx import TensorProto

from ..draft import Draft
from ..faults import known_fault
from . import recipe

_FLOATS = ("float32", "float64", "float16", "bfloat16")
_FLOAT_COEFFICIENTS = known_fault(
    "HammingWindow", "In double, its coefficients are still floats. So are BlackmanWindow's."
)
_HALF_EDGES = known_fault("MelWeightMatrix", "With edges of float16, it can refuse an output of float16.")


def _allow_for_sums(n: Draft, axis: int | None = None) -> None:
    """A fast transform mixes every input into every output, also those whose exact weight is zero.

    Unless the sums are divided, their error grows with the Euclidean norm along the `axis` that is summed.
    """
    x = np.abs(n.inputs[0].astype(np.float64))
    n.within(magnitude=(x if axis is None else np.linalg.norm(x, axis=axis)).max(initial=0))


@recipe("DFT")
def dft(n: Draft) -> None:
    shape = n.shape(2, 3, empty=False, most=300)
    inverse, onesided = n.maybe("inverse", 0, 1), n.maybe("onesided", 0, 1)
    axis = 1 if n.version < 20 else len(shape) - 1
    if n.chance():
        axis = n.integer(0, len(shape) - 1)
        n.argument("axis", n.pick(axis, axis - len(shape) - 1))
    n.input(0, (*shape, 1 + inverse if onesided else n.pick(1, 2)), extreme=False)
    if n.chance() or (inverse and onesided and shape[axis] == 1):
        n.give("dft_length", n.pick(shape[axis], n.size(empty=False, most=65)))
    n.spare("dft_length", reason="the signal is padded to any length")
    _allow_for_sums(n, None if inverse else axis)


@recipe("STFT")
def stft(n: Draft) -> None:
    length = n.size(empty=False, most=65)
    frame, step = n.integer(1, length), n.integer(1, 9)
    n.input(0, (n.size(most=3), length, 1 if (onesided := n.maybe("onesided", 1, 0)) else n.pick(1, 2)), extreme=False)
    n.give("frame_step", step)
    given = n.pick(["window"], ["frame_length"], ["window", "frame_length"], [])
    if "window" in given:
        n.input("window", [frame], 0, 1)
    if "frame_length" in given:
        n.give("frame_length", frame)
    frame = frame if given else length

    def transform(signal, _step, window, _frame):
        values = signal[..., 0] + (1j * signal[..., 1] if signal.shape[2] == 2 else 0)
        frames = np.lib.stride_tricks.sliding_window_view(values, frame, axis=1)[:, ::step]
        spectra = np.fft.fft(frames * (1 if window is None else window))[..., : frame // 2 + 1 if onesided else frame]
        return np.stack([spectra.real, spectra.imag], axis=-1)

    n.expect(transform, "onnx.reference cannot take an empty batch, and is slow")
    _allow_for_sums(n)


@recipe("BlackmanWindow", "HammingWindow", "HannWindow")
def window(n: Draft) -> None:
    size, periodic = n.give(0, n.size(empty=False)), n.maybe("periodic", 1, 0)
    if n.chance():
        n.set(output_datatype=n.element_type("T2", *_FLOATS))
    n.within(magnitude=1)
    if n.op != "HannWindow" and n.attributes.get("output_datatype") == TensorProto.DOUBLE:
        n.known(_FLOAT_COEFFICIENTS)
    n.undefined(size == 1 and not periodic, reason="the formula divides zero by zero")


@recipe("MelWeightMatrix")
def mel(n: Draft) -> None:
    rate = n.pick(8000, 16000)
    for index, value in enumerate(
        [n.integer(1, 9), n.pick(16, 33, 128), rate, n.pick(0, 128), n.pick(0.3, 0.45) * rate]
    ):
        n.give(index, value)
    if n.chance():
        n.set(output_datatype=n.element_type("T3", *_FLOATS))
    n.steady |= {3, 4}
    if n.dtype(3) == np.float16 and n.attributes.get("output_datatype") == TensorProto.FLOAT16:
        n.known(_HALF_EDGES)
    n.within(absolute=1e-7)  # onnx.reference computes in float.
