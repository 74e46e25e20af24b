"""The revisions from opset 27 on that give an old operator a new attribute or meaning."""

import itertools
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support.elements import one_node, result
from support.graphs import Array, random
from support.operators import INTEGERS, call
from support.sessions import assert_same


def extremes(dtype: str) -> Array:
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -1, 0, 1, 5, limits.max - 1, limits.max]
    return np.array([value for value in values if value >= limits.min], dtype)


def broadcasts(x: Array, y: Array) -> list[tuple[Array, Array]]:
    """All pairs of two vectors, in each of the three ways that a kernel may be handed them."""
    return [(x[:, None], y), (x, y[:, None]), (np.repeat(x, len(y)), np.tile(y, len(x)))]


@pytest.mark.parametrize(("opset", "dtype"), [*((28, name) for name in INTEGERS), *((11, n) for n in INTEGERS[1::2])])
def test_bitshift(opset: int, dtype: str) -> None:
    bits = np.iinfo(dtype).bits
    amounts = np.concatenate([extremes(dtype), np.array([bits - 1, bits, bits + 1, 2 * bits - 1], dtype)])
    for x, y in broadcasts(extremes(dtype), amounts):
        wide, by = x.astype(object), np.where((y < 0) | (y > bits), bits, y).astype(object)
        for direction, exact in ("LEFT", wide << by), ("RIGHT", wide >> by):
            expected = (exact % 2**bits).astype(f"uint{bits}").view(dtype)
            assert_same(call("BitShift", opset, x, y, direction=direction).run(), [expected])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_mod_of_floats(dtype: str) -> None:
    values = np.array([0.0, -0.0, 2, -2, 5.5, -5.5, 0.1, -1e-7, 60000, np.inf, -np.inf, np.nan], dtype)
    for (x, y), (fmod, function) in itertools.product(broadcasts(values, values), enumerate([np.mod, np.fmod])):
        with np.errstate(all="ignore"):
            expected = function(x, y)
        [actual] = call("Mod", 28, x, y, fmod=fmod).run()
        assert_same([actual], [expected])
        assert_same([np.signbit(actual[expected == 0])], [np.signbit(expected[expected == 0])])


@pytest.mark.parametrize("opset", [13, 28])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_mod_of_integers(dtype: str, opset: int) -> None:
    values = extremes(dtype)
    for x, y in broadcasts(values, values[values != 0]):
        a, b = x.astype(object), y.astype(object)
        for fmod, exact in enumerate([a % b, np.sign(a) * (abs(a) % abs(b))]):
            assert_same(call("Mod", opset, x, y, fmod=fmod).run(), [exact.astype(dtype)])


def test_mod_refuses() -> None:
    with pytest.raises(Exception, match="modulo by zero"):
        call("Mod", 28, [1, 2], [3, 0]).run()
    with pytest.raises(Exception, match="fmod attribute must be true"):
        call("Mod", 27, [1.0], [3.0]).run()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("attributes", [{}, {"stash_type": TensorProto.DOUBLE}])
@pytest.mark.parametrize("bounds", [(0, 4096, 1), (5, -3, -0.75), (1, 1, 1), (3, 0, 1)])
def test_range_counts_in_the_stash_type(bounds: tuple[float, ...], attributes: dict[str, int], dtype: Any) -> None:
    actual = result(one_node("Range", *(np.array(value, dtype) for value in bounds), opset=27, **attributes))
    assert_same([actual], [np.arange(*bounds, dtype=np.float64).astype(dtype).astype(np.float64)])


@pytest.mark.parametrize(
    ("bounds", "stash_type", "message"),
    [
        ((0, 4, 0), 1, "zero"),
        ((0, np.inf, 1), 1, "length"),
        ((np.nan, 4, 1), 1, "length"),
        ((0, 4, 1), 6, "stash_type"),
    ],
)
def test_range_refuses(bounds: tuple[float, ...], stash_type: int, message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("Range", 27, *map(np.float16, bounds), stash_type=stash_type).run()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint8"])
@pytest.mark.parametrize(("opset", "mode"), [(12, None), (13, None), (28, None), (28, "DCR"), (28, "CRD")])
def test_space_to_depth_and_back(opset: int, mode: str | None, dtype: str) -> None:
    x, attributes = random((2, 5, 6, 12), dtype), {"blocksize": 3, **({"mode": mode} if mode else {})}
    order = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
    deep = x.reshape(2, 5, 2, 3, 4, 3).transpose(order).reshape(2, 45, 2, 4)
    assert_same(call("SpaceToDepth", opset, x, **attributes).run(), [deep])
    assert_same(call("DepthToSpace", opset, deep, **attributes).run(), [x])


@pytest.mark.parametrize("block", [1, 2, 5])
@pytest.mark.parametrize(("batch", "rows", "columns"), [(2, 1, 1), (1, 7, 2), (2, 2, 33), (0, 2, 2), (1, 2, 0)])
def test_space_to_depth_of_any_width(batch: int, rows: int, columns: int, block: int) -> None:
    x = random((batch, 3, rows * block, columns * block))
    deep = x.reshape(batch, 3, rows, block, columns, block).transpose(0, 3, 5, 1, 2, 4)
    deep = deep.reshape(batch, 3 * block**2, rows, columns)
    assert_same(call("SpaceToDepth", 13, x, blocksize=block).run(), [deep])
    assert_same(call("DepthToSpace", 13, deep, blocksize=block).run(), [x])


def test_space_to_depth_refuses_an_unknown_mode() -> None:
    with pytest.raises(Exception, match="mode"):
        call("SpaceToDepth", 28, random((1, 1, 2, 2)), blocksize=2, mode="RDC").run()


@pytest.mark.parametrize(("dtype", "constants"), [("float32", []), ("float32", [1]), ("float64", []), ("float16", [1])])
@pytest.mark.parametrize(
    ("rows", "depth", "bias"),
    [
        ((), 5, (4,)),
        ((), 5, None),
        ((3,), 5, (3, 1)),
        ((3,), 0, (4,)),
        ((2, 3), 5, ()),
        ((2, 3), 5, (2, 1, 4)),
        ((2, 1, 3), 5, (3, 1)),
        ((2, 3), 0, None),
        ((0, 3), 5, (4,)),
        ((3, 70), 65, (3, 70, 4)),
    ],
)
def test_gemm_of_any_rank(rows: tuple[int, ...], depth: int, bias: Any, dtype: str, constants: list[int]) -> None:
    a, b = random((*rows, depth), dtype), random((depth, 4), dtype, seed=1)
    c = None if bias is None else random(bias, dtype, seed=2)
    expected = (0.5 * (a.astype(np.float64) @ b) - (0 if c is None else 2 * c)).astype(dtype)
    for trans_a, trans_b in itertools.product((0, 1), repeat=2):
        left, right = a.swapaxes(-1, -2) if trans_a and rows else a, b.T if trans_b else b
        attributes = {"alpha": 0.5, "beta": -2.0, "transA": trans_a, "transB": trans_b}
        actual = call("Gemm", 29, left, right, c, constants=constants, **attributes).run(intra_op_num_threads=2)
        assert_same(actual, [expected], 64 * np.finfo(dtype).eps if dtype != "float16" else 2e-3)


def test_gemm_ignores_the_bias_when_beta_is_zero() -> None:
    a, b = random((2, 3, 5)), random((5, 4))
    assert_same(call("Gemm", 29, a, b, np.full(4, np.nan, np.float32), beta=0.0).run(), [a @ b], 1e-5)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (1, 4)], "scalar"),
        ([(2, 3, 5), (2, 5, 4)], "matrix"),
        ([(2, 3, 5), (4, 4)], "mismatch"),
        ([(2, 3, 5), (5, 4), (2, 4)], "bias"),
        ([(5,), (5, 4), (1, 4)], "bias"),
    ],
)
def test_gemm_refuses(shapes: list[tuple[int, ...]], message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("Gemm", 29, *(np.ones(shape, np.float32) for shape in shapes)).run()


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize(
    ("opset", "attributes", "alpha", "beta"),
    [(28, {}, 25 / 46, 21 / 46), (29, {}, 0.54, 0.46), (29, {"alpha": 0.75}, 0.75, 0.46), (29, {"beta": 2.0}, 0.54, 2)],
)
def test_hamming_window(opset: int, attributes: dict[str, float], alpha: float, beta: float, periodic: int) -> None:
    expected = alpha - beta * np.cos(2 * np.pi * np.arange(9) / (8 + periodic))
    actual = call("HammingWindow", opset, 9, periodic=periodic, **attributes).run()
    assert_same(actual, [expected.astype(np.float32)], 1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axes", [None, [], [-1], [1, 2]])
@pytest.mark.parametrize("epsilon", [None, 0.5])
def test_mean_variance_normalization(epsilon: float | None, axes: list[int] | None, dtype: str) -> None:
    x = random((2, 3, 4, 5), dtype)
    x[:, 1] = 2  # No variance, for some choices of axes.
    normalization = call("MeanVarianceNormalization", 29, x, epsilon=epsilon, axes=axes or None)
    if axes == []:
        normalization.model.graph.node[0].attribute.add(name="axes", type="INTS")
    wide, over = x.astype(np.float64), (0, 2, 3) if axes is None else tuple(axes) or None
    expected = (wide - wide.mean(over, keepdims=True)) / (wide.std(over, keepdims=True) + (epsilon or 1e-9))
    assert_same(normalization.run(), [expected.astype(dtype)], 2e-3 if dtype == "float16" else 1e-5)


def test_mean_variance_normalization_refuses_an_axis_out_of_range() -> None:
    with pytest.raises(Exception, match="out of range"):
        call("MeanVarianceNormalization", 29, random((2, 3))).run()


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_gather_nd_takes_int32_indices(index_type: str) -> None:
    data, indices = random((2, 3, 4)), np.array([[[1], [-3]], [[-1], [2]]], index_type)
    assert_same(call("GatherND", 29, data, indices, batch_dims=1).run(), [data[[[0], [1]], indices[..., 0]]])


@pytest.mark.parametrize(
    ("data", "indices", "batch_dims", "message"),
    [
        ((2, 3), [[2]], 0, "invalid index"),
        ((0, 3), [[0]], 0, "invalid index"),
        ((2, 3), [[0]], 1, "batch dimensions"),
        ((2, 3), [[0]] * 3, 1, "batch dimensions"),
        ((2, 3), 0, 0, "rank"),
    ],
)
def test_gather_nd_refuses(data: tuple[int, ...], indices: Any, batch_dims: int, message: str) -> None:
    with pytest.raises(Exception, match=message):
        call("GatherND", 29, random(data), np.array(indices, np.int32), batch_dims=batch_dims).run()


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min", "mean"])
@pytest.mark.parametrize("indices", [[[1, -1], [0, 2]], [[-2]], [[]]], ids=["rows", "plane", "all"])
def test_scatter_nd_takes_int32_indices(indices: list[list[int]], reduction: str) -> None:
    data = random((2, 4, 3))
    updates = random((len(indices), *data.shape[len(indices[0]) :]), seed=1)
    combine = {"none": lambda _, b: b, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    expected = data.copy()
    for index, update in zip(map(tuple, indices), updates, strict=True):
        expected[index] = combine.get(reduction, lambda a, b: (a + b) / 2)(data[index], update)
    actual = call("ScatterND", 29, data, np.array(indices, np.int32), updates, reduction=reduction).run()
    assert_same(actual, [expected])


def scatters(data: Array, rows: Array, updates: Array, opset: int = 29, reduction: str = "mean") -> list[Any]:
    """Both operators, set to scatter whole rows of a matrix."""
    elements = np.broadcast_to(rows[:, None], updates.shape)
    return [
        call("ScatterND", opset, data, rows[:, None], updates, reduction=reduction),
        call("ScatterElements", opset, data, elements, updates, reduction=reduction),
    ]


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
def test_scatter_mean(dtype: str) -> None:
    data, rows, updates = random((4, 50), dtype), np.array([2, 0, -2, 2, -1, 0]), random((6, 50), dtype, seed=1)
    limits = np.iinfo(dtype) if dtype in INTEGERS else np.finfo(dtype)
    data[:, :2] = updates[:, :2] = np.array([limits.min, limits.max], dtype)  # Their sums overflow.
    exact = np.vectorize(Fraction, [object])
    groups = [exact(np.vstack([data[row], *updates[rows % 4 == row]]).astype(object)) for row in range(4)]
    expected = np.array([g.sum(0) // len(g) if dtype in INTEGERS else g.sum(0) / len(g) for g in groups]).astype(dtype)
    for scatter in scatters(data, rows, updates):
        assert_same(scatter.run(), [expected], 0 if dtype in INTEGERS else 2 * limits.eps)


def test_scatter_mean_of_special_values() -> None:
    data, updates = np.array([[1, np.inf, np.inf, np.nan]]), np.array([[-np.inf, 1, -np.inf, 1]])
    for scatter in scatters(data, np.array([0]), updates):
        assert_same(scatter.run(), [np.array([[-np.inf, np.inf, np.nan, np.nan]])])
    for scatter in scatters(data, np.array([], np.int64), updates[:0]):
        assert_same(scatter.run(), [data])


@pytest.mark.parametrize(
    ("opset", "dtype", "row", "reduction", "message"),
    [
        (28, "float32", 0, "mean", "reduction"),
        (29, "float32", 0, "median", "reduction"),
        (29, "bool", 0, "mean", "bool|mean"),
        (29, "float32", 2, "mean", "indice"),
    ],
)
def test_scatter_refuses(opset: int, dtype: str, row: int, reduction: str, message: str) -> None:
    for scatter in scatters(np.ones((2, 3), dtype), np.array([row]), np.ones((1, 3), dtype), opset, reduction):
        with pytest.raises(Exception, match=message):
            scatter.run()
