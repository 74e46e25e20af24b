"""Operators that move or make elements, on scalars, empty tensors, strings and extreme arguments."""

import itertools

import numpy as np
import pytest

from ortpatch.audit.judge import checking_runner
from ortpatch.runtime.runner import Options
from support.classical import refusal, results
from support.graphs import parse, random
from support.operators import Call, call
from support.sessions import assert_same


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
@pytest.mark.parametrize("value", [0, 1])
def test_nonzero_of_a_scalar(value: int, dtype: str) -> None:
    assert call("NonZero", 13, np.array(value, dtype)).run()[0].shape == (0, value)
    assert call("NonZero", 13, np.array([value], dtype)).run()[0].shape == (1, value)


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_of_rows_of_strings(axis: int) -> None:
    x = np.arange(12).reshape(2, 2, 3).astype(str).astype(object)
    assert_same(call("Gather", 13, x, [1, -2, 1], axis=axis).run(), [x.take([1, -2, 1], axis)])


@pytest.mark.parametrize("k", [2**63 - 1, -(2**63)])
def test_diagonal_far_outside_the_matrix(k: int) -> None:
    x = random((3, 4))
    for upper in (0, 1):
        assert_same(call("Trilu", 14, x, k, upper=upper).run(), [x * (upper == (k < 0))])
    assert_same(call("EyeLike", 9, x, k=k).run(), [np.zeros_like(x)])


def test_one_hot_of_no_indices() -> None:
    assert call("OneHot", 11, np.zeros((0, 2), np.int64), 3, [0, 1]).run()[0].shape == (0, 2, 3)


def test_one_hot_truncates_a_float_index() -> None:
    indices = np.array([1.5, -0.5, -1.5, 2.9], np.float32)
    assert_same(call("OneHot", 11, indices, 3, [0, 1]).run(), [np.eye(3, dtype=np.int64)[[1, 0, 2, 2]]])


@pytest.mark.parametrize("attributes", [{}, {"axis": 0}], ids=str)
def test_unique_with_nan(attributes: dict[str, int]) -> None:
    x = np.array([np.nan, 2, 1, np.nan, 2], np.float32)
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    assert_same(call("Unique", 11, x, outputs=4, **attributes).run(), expected)


def test_unique_of_empty_slices() -> None:
    assert call("Unique", 11, random((3, 0)), axis=0).run()[0].shape == (1, 0)


def test_scatter_nd_of_strings_to_one_place() -> None:
    """Threads that shared the updates would damage the heap, or finish in any order."""
    words = np.array([str(index) * (index % 9 + 1) for index in range(2000)], object)
    updates = words[:, None].repeat(250, 1)
    node = call("ScatterND", 18, updates[:1], np.zeros((words.size, 1), np.int64), updates)
    with checking_runner() as child:
        for _ in range(5):
            result = child.run(node.model, node.feeds, Options(threads=4, log_severity=4))
            assert not result.failure
            assert result.outputs["y0"].tolist() == updates[-1:].tolist()


def test_last_part_of_a_split_may_be_empty() -> None:
    x = random(4)
    assert_same(call("Split", 18, x, outputs=3, num_outputs=3).run(), np.split(x, [2, 4]))


@pytest.mark.parametrize(("shapes", "axis"), [([(2, 3), (0,)], 1), ([(0,), (2, 3)], 0), ([(0, 2), (0,)], -1)])
def test_an_empty_input_of_concat_with_too_few_axes(shapes, axis) -> None:
    assert "rank" in refusal(call("Concat", 13, *map(random, shapes), axis=axis)).lower()


@pytest.mark.parametrize("shapes", [[(2, 3), (0, 5)], [(0, 5), (2, 3)], [(3, 0), (0, 2)]])
def test_an_empty_input_does_not_lengthen_a_concat(shapes) -> None:
    assert "shape" in refusal(call("Concat", 13, *map(random, shapes), axis=1))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("empty", [(0, 0), (0, 7), (0, 3, 2)])
def test_concat_ignores_an_empty_input_of_another_shape(empty, order) -> None:
    x = random((2, 3))
    assert_same(results(call("Concat", 13, *[x, random(empty)][::order], axis=0)), [x])


def test_an_empty_tensor_is_not_stacked_on_a_full_one() -> None:
    graph = """g (float[A] a, float[B] b) => (float[2, ?] y) {
        both = SequenceConstruct (a, b)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (both)
    }"""
    assert "shape" in refusal(Call(parse(graph), {"a": random(3), "b": random(0)}))


def test_tile_of_a_scalar() -> None:
    assert_same(call("Tile", 13, np.float32(2), np.zeros(0, np.int64)).run(), [np.array(2, np.float32)])


@pytest.mark.parametrize(("start", "limit", "delta"), [(0, 1000, 0.1), (2**24 - 2, 2**24 + 8, 1)])
def test_range_of_floats_does_not_drift(start: float, limit: float, delta: float) -> None:
    (y,) = call("Range", 11, *np.array([start, limit, delta], np.float32)).run()
    np.testing.assert_allclose(y, np.arange(start, limit, delta), 2e-7)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
@pytest.mark.parametrize("sign", [1, -1])
def test_range_wider_than_its_type(dtype: str, sign: int) -> None:
    top = sign * int(np.iinfo(dtype).max)
    arguments = -top, top, top // 3
    assert_same(call("Range", 11, *np.array(arguments, dtype)).run(), [np.array(range(*arguments), dtype)])


@pytest.mark.parametrize("threads", [1, 3])
def test_gather_nd_of_many_slices(threads: int) -> None:
    x, places = random((7, 5, 6, 2)), np.random.default_rng(0).integers(-5, 5, (7, 9000, 2))
    expected = x[np.arange(7)[:, None], places[..., 0], places[..., 1]]
    assert_same(call("GatherND", 13, x, places, batch_dims=1).run(intra_op_num_threads=threads), [expected])
    places[5, 77, 0] = 5
    with pytest.raises(Exception, match="invalid index found, index = 5"):
        call("GatherND", 13, x, places, batch_dims=1).run(intra_op_num_threads=threads)


@pytest.mark.parametrize("shape", [(3, 2, 4), (1, 5, 1), (2, 3, 0)], ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scatter_elements_along_each_axis(axis: int, shape: tuple[int, ...]) -> None:
    x, updates = np.arange(120).reshape(4, 5, 6), np.arange(np.prod(shape)).reshape(shape)
    places, expected = list(np.indices(shape)), x.copy()
    places[axis] = np.random.default_rng(0).integers(-4, 4, shape)
    np.add.at(expected, tuple(places), updates)
    assert_same(call("ScatterElements", 18, x, places[axis], updates, axis=axis, reduction="add").run(), [expected])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "object"])
def test_slice_with_any_steps(dtype):
    x = np.arange(3 * 4 * 7).reshape(3, 4, 7)
    x = x.astype(str).astype(object) if dtype == "object" else x.astype(dtype)
    cuts = [(0, 99, 1), (1, 99, 2), (-1, -99, -1), (5, 0, -3), (1, 9, 2**31 - 1), (2, 2, 2)]
    for cut in itertools.product(cuts, repeat=3):
        starts, ends, steps = np.array(cut).T
        (y,) = call("Slice", 13, x, starts, ends, [0, 1, 2], steps).run()
        np.testing.assert_array_equal(y, x[tuple(slice(*axis) for axis in cut)], strict=True)


def test_slice_with_steps_on_threads():
    x = np.arange(5 * 301 * 203, dtype=np.float32).reshape(5, 301, 203)
    (y,) = call("Slice", 13, x, [1, -1], [999, -999], [1, 2], [2, -2]).run(intra_op_num_threads=3)
    np.testing.assert_array_equal(y, x[:, 1::2, ::-2])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(2, 131, 7, 129), (3, 2, 5, 20011), (1, 1, 1, 3), (4, 9001, 2, 3)], ids=str)
def test_rows_that_threads_divide_anywhere(shape, threads):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for node, expected in [
        (call("Transpose", 13, x, perm=[0, 2, 1, 3]), x.transpose(0, 2, 1, 3)),
        (call("Concat", 13, x, x[:, :, :1], axis=2), np.concatenate([x, x[:, :, :1]], 2)),
        (call("Slice", 13, x, [-1, -1], [-(2**31)] * 2, [2, 3], [-1, -2]), x[:, :, ::-1, ::-2]),
    ]:
        np.testing.assert_array_equal(node.run(intra_op_num_threads=threads)[0], expected)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_unique_of_many_integers(dtype):
    x = np.tile(np.append(random(1500, dtype), np.array([np.iinfo(dtype).min, 0, np.iinfo(dtype).max], dtype)), 3)
    values, first, inverse, counts = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    assert_same(call("Unique", 11, x, outputs=4).run(), [values, first, inverse, counts])
    order = first.argsort()
    unsorted = [values[order], first[order], order.argsort()[inverse], counts[order]]
    assert_same(call("Unique", 11, x, outputs=4, sorted=0).run(), unsorted)
