"""The native functions behind onnxruntime.quantization's weight quantizers, against NumPy."""

import numpy as np
import pytest
from onnxruntime.capi import _pybind_state

from support.contrib import assert_close, pack, run_node
from support.graphs import Array, random
from support.sessions import assert_same

every_width = pytest.mark.parametrize("bits", [2, 4, 8])


def buffers(weights: Array, bits: int, block_size: int) -> list[Array]:
    k, n = weights.shape
    blocks = -(-k // block_size)
    return [
        np.zeros((n, blocks, block_size * bits // 8), np.uint8),
        np.zeros((n, blocks), weights.dtype),
        np.zeros((n, -(-blocks * bits // 8)), np.uint8),
    ]


def quantize(weights: Array, bits: int, block_size: int, symmetric: bool, outputs=None) -> list[Array]:
    codes, scales, zero_points = outputs = outputs or buffers(weights, bits, block_size)
    function = getattr(_pybind_state, f"quantize_matmul_{bits}bits")
    function(codes, weights, scales, zero_points, block_size, weights.shape[1], weights.shape[0], symmetric)
    return outputs


def reference(weights: Array, bits: int, block_size: int, symmetric: bool) -> list[Array]:
    """The bytes that 1.32.0 writes, including those that pad a block or a column."""
    (k, n), per_byte, largest, middle = weights.shape, 8 // bits, np.float32(2**bits - 1), np.float32(2 ** (bits - 1))
    blocks = np.pad(weights.T.astype(np.float32), [(0, 0), (0, -k % block_size)], "edge").reshape(n, -1, block_size)
    low, high = blocks.min(2), blocks.max(2)

    def nearest(x: Array) -> Array:
        return np.floor(x.astype(np.float64) + 0.5).clip(0, largest).astype(np.float32)

    def divide(a: Array, b: Array) -> Array:
        return np.divide(a, b, out=np.zeros_like(b), where=b != 0)

    if symmetric:
        scales, zeros = -np.where(np.abs(high) > np.abs(low), high, low) / middle, np.full_like(low, middle)
    else:
        scales = (np.maximum(high, 0) - np.minimum(low, 0)) / largest
        zeros = nearest(divide(-np.minimum(low, 0), scales))
    scales = scales.astype(weights.dtype)
    codes = nearest(blocks * divide(np.float32(1), scales.astype(np.float32))[..., None] + zeros[..., None])
    codes = codes.reshape(n, -1)
    codes[:, k:] = 0
    if k % (per_byte * block_size) > per_byte:
        unused = np.arange(k, k + -k % per_byte)
        codes[:, unused] = codes[:, unused - per_byte]
    zeros = np.pad(zeros, [(0, 0), (0, -zeros.shape[1] % per_byte)], constant_values=middle) * (not symmetric)
    return [pack(codes, bits).reshape(n, blocks.shape[1], -1), scales, pack(zeros, bits)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("symmetric", [False, True])
@every_width
def test_codes_scales_and_zero_points(bits, symmetric, dtype) -> None:
    for k, block_size in [(1, 16), (33, 16), (65, 16), (70, 32), (192, 64), (135, 128), (512, 256)]:
        weights = random((k, 12), dtype)
        # Ties, blocks of one sign, and blocks of zeros.
        weights[:, :4] = (weights[:, :4] * 8).round() / 8
        weights[:, 4], weights[:, 5], weights[:, 6] = np.abs(weights[:, 4]), -np.abs(weights[:, 5]), 0
        assert_same(quantize(weights, bits, block_size, symmetric), reference(weights, bits, block_size, symmetric))


@pytest.mark.parametrize("block_size", [32, 512])
@every_width
def test_matmul_nbits_reads_what_is_written(bits, block_size) -> None:
    weights = random((5, 101)).T
    codes, scales, zero_points = quantize(weights, bits, block_size, symmetric=False)
    inputs = {"A": np.eye(101, dtype=np.float32), "B": codes, "scales": scales, "zero_points": zero_points}
    [actual] = run_node("MatMulNBits", inputs, ["A"], K=101, N=5, bits=bits, block_size=block_size)
    assert_close(actual, weights, 1.01 / (2**bits - 1))


@pytest.mark.internal
@pytest.mark.parametrize(("index", "name"), list(enumerate(["dst", "scale", "zero_points"])))
def test_a_short_array_is_refused(index, name) -> None:
    weights = random((64, 4))
    outputs = buffers(weights, 8, 32)
    outputs[index] = outputs[index][:-1]
    with pytest.raises(Exception, match=f"{name} must be a contiguous array"):
        quantize(weights, 8, 32, False, outputs)
