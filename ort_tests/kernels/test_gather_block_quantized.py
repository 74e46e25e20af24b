"""GatherBlockQuantized, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from support.contrib import codes, pack, run_node
from support.graphs import Array, parse, random
from support.sessions import assert_same, run

INDICES = np.array([[1, 0, -1], [2, 2, -3]])
FLOAT_TYPES = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def gather(data: Array, indices: Array, scales: Array, zero_points=None, fed=("indices",), **attributes) -> Array:
    inputs = {"data": data, "indices": indices, "scales": scales, "zero_points": zero_points}
    return run_node("GatherBlockQuantized", inputs, fed, **attributes)[0]


def block_shape(shape: tuple[int, ...], axis: int, block_size: int) -> tuple[int, ...]:
    return tuple(-(-size // block_size) if i == axis % len(shape) else size for i, size in enumerate(shape))


def dequantize(values: Array, scales: Array, zero_points: Array, axis: int, block_size: int) -> Array:
    blocks = np.arange(values.shape[axis]) // block_size
    shifted = values.astype(np.float32) - zero_points.astype(np.float32).take(blocks, axis)
    return (shifted * scales.astype(np.float32).take(blocks, axis)).astype(scales.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("shape", [(3, 64), (4, 40), (3, 2, 76)], ids=str)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_uint8(bits, shape, has_zero_points, dtype) -> None:
    values, scales = codes(shape, bits), random(block_shape(shape, -1, 16), dtype)
    zeros = codes(scales.shape, bits, seed=1) if has_zero_points else np.full(scales.shape, 2 ** (bits - 1))
    packed_zeros = pack(zeros, bits) if has_zero_points else None
    actual = gather(pack(values, bits), INDICES, scales, packed_zeros, bits=bits, block_size=16, quantize_axis=-1)
    assert_same([actual], [dequantize(values, scales, zeros, -1, 16)[INDICES]])


@pytest.mark.parametrize("quantize_axis", [0, 1, -1])
@pytest.mark.parametrize("gather_axis", [0, -2, 2])
@pytest.mark.parametrize("kind", ["int4", "uint4"])
def test_4_bit_types_on_any_axes(kind, gather_axis, quantize_axis) -> None:
    shape, dtype = (17, 19, 33), getattr(ml_dtypes, kind)
    scales = random(block_shape(shape, quantize_axis, 16))
    values, zeros = (codes(s, 4) - 8 * (kind == "int4") for s in (shape, scales.shape))
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    actual = gather(values.astype(dtype), INDICES.astype(np.int32), scales, zeros.astype(dtype), block_size=16, **axes)
    assert_same([actual], [dequantize(values, scales, zeros, quantize_axis, 16).take(INDICES, gather_axis)])


@pytest.mark.parametrize(
    ("gather_axis", "quantize_axis", "block_size", "scales_shape"),
    [(0, 2, 16, (3, 5, 2)), (0, 2, 0, (1, 1, 1)), (1, 2, 16, (1, 5, 2)), (2, 0, 0, (1, 5, 1)), (0, 1, 16, (3, 1, 19))],
    ids=str,
)
@pytest.mark.parametrize("kind", FLOAT_TYPES)
def test_float_data(kind, gather_axis, quantize_axis, block_size, scales_shape) -> None:
    every_code = np.arange(3 * 5 * 19).reshape(3, 5, 19) % (16 if kind == "float4_e2m1fn" else 256)
    data, scales = every_code.astype(np.uint8).view(getattr(ml_dtypes, kind)), random(scales_shape)
    actual = gather(data, INDICES, scales, gather_axis=gather_axis, quantize_axis=quantize_axis, block_size=block_size)
    with np.errstate(invalid="ignore"):
        expected = dequantize(data, scales, np.zeros_like(scales), quantize_axis, block_size or 32)
    assert_same([actual], [expected.take(INDICES, gather_axis)])


def test_tied_embeddings() -> None:
    """As the builder of onnxruntime-genai writes them: the table is the weight of the last product, reshaped."""
    graph = """g (int64[1, 3] ids) => (float[1, 3, 64] embedded, float[1, 3, 10] logits) {
        table = Reshape (weight, shape)
        embedded = com.microsoft.GatherBlockQuantized <bits = 4, block_size = 32> (table, ids, scales)
        logits = com.microsoft.MatMulNBits <K = 64, N = 10, bits = 4, block_size = 32> (embedded, weight, scales)
    }"""
    values, scales, ids = codes((10, 64), 4), random((10, 2)), np.array([[9, 0, 4]])
    model = parse(graph, weight=pack(values, 4).reshape(10, 2, 16), scales=scales, shape=np.array([10, 32]))
    table = dequantize(values, scales, np.full((10, 2), 8), 1, 32)
    assert_same(run(model, {"ids": ids}), [table[ids], table[ids] @ table.T], 1e-4)


def test_an_index_out_of_range_gives_zeros() -> None:
    indices = np.array([3, -4, 2**62, -(2**63), 2])
    actual = gather(np.full((3, 16), 129, np.uint8), indices, np.ones((3, 1), np.float32), bits=8)
    assert actual.tolist() == [[0] * 16] * 4 + [[1] * 16]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3000,)], ids=str)
def test_any_shape_of_indices_on_several_threads(shape) -> None:
    values, scales, indices = codes((8, 256), 4), random((8, 2)), np.asarray(codes(shape, 3))
    actual = gather(pack(values, 4), indices, scales, threads=3)
    assert_same([actual], [dequantize(values, scales, np.full((8, 2), 8), 1, 128)[indices]])


@pytest.mark.internal
@pytest.mark.parametrize("fed", [("indices",), ("data", "indices", "scales", "zero_points")], ids=["constant", "fed"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 3}, "bits"),
        ({"block_size": 0, "scales": np.ones((3, 1), np.float32)}, "block_size"),
        ({"gather_axis": 1}, "gather_axis must be 0"),
        ({"quantize_axis": 0}, "quantize_axis must be the last"),
        ({"scales": np.ones((3, 1), np.float32)}, "scales.* do not match"),
        ({"scales": np.ones((1, 2), np.float32)}, "scales.* do not match"),
        ({"zero_points": np.ones((3, 2), np.uint8)}, "zero.points"),
    ],
)
def test_what_does_not_fit_is_refused(change, message, fed) -> None:
    arguments = {"data": np.ones((3, 16), np.uint8), "scales": np.ones((3, 2), np.float32), "block_size": 16}
    with pytest.raises(Exception, match=message):
        gather(indices=INDICES, fed=fed, **arguments | change)


@pytest.mark.internal
def test_float_data_takes_no_zero_points() -> None:
    data = np.ones((3, 1), ml_dtypes.float8_e5m2)
    with pytest.raises(Exception, match="take no zero_points"):
        gather(data, INDICES, np.ones((3, 1), np.float32), data)
