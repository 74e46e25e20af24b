"""A pass rewrites the patterns that it can replace, and leaves their near misses alone."""

import numpy as np
import pytest

from ortpatch.runtime.runner import Runner
from support.graphs import nodes, parse, random
from support.sessions import assert_same, assert_valid, optimize, run


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_clip_with_integer_bounds_may_feed_a_quantize(dtype: str) -> None:
    graph = f"""g (float[4] x, {dtype} wanted) => ({dtype}[4] y) <{dtype} low = {{1}}, {dtype} high = {{5}}> {{
        size = Abs(wanted)
        zero = Clip(size, low, high)
        y = QuantizeLinear(x, scale, zero)
    }}"""
    assert_valid(parse(graph, 13, scale=np.float32(0.5)), {"x": random(4), "wanted": np.array(9, dtype)})


def test_the_positions_of_an_embedding_may_start_at_an_input() -> None:
    graph = """g (int64[B,S] ids, int64[B,S] segments, int64 start) => (float[B,S,4] y) {
        sizes = Shape(ids)
        length = Gather(sizes, one)
        steps = Range(start, length, one)
        row = Unsqueeze(steps, axes)
        positions = Expand(row, sizes)
        word = Gather(words, ids)
        place = Gather(places, positions)
        kind = Gather(kinds, segments)
        placed = Add(word, place)
        embedded = Add(placed, kind)
        normal = LayerNormalization(embedded, gain, gain)
        y = com.microsoft.Attention<num_heads = 1>(normal, w, b)
    }"""
    shapes = {"words": (5, 4), "places": (3, 4), "kinds": (2, 4), "gain": (4,), "w": (4, 12), "b": (12,)}
    weights = {name: random(shape) for name, shape in shapes.items()}
    model = parse(graph, 13, one=np.int64(1), axes=np.array([0], np.int64), **weights)
    feeds = {"ids": np.array([[4, 0, 2]]), "segments": np.array([[0, 1, 1]]), "start": np.array(0)}
    with Runner() as child:  # So that a crash fails this test and does not end the run.
        result = child.run(model.SerializeToString(), feeds)
    assert result.failure is None
    assert_same([np.asarray(result.outputs["y"])], run(model, feeds, level="none"), 1e-5)


def test_a_pad_whose_value_is_left_out_is_fused() -> None:
    graph = """g (float[1,1,4] x) => (float[1,1,4] y) { padded = Pad(x, pads, "") y = Conv(padded, w) }"""
    model = parse(graph, 13, pads=np.array([0, 0, 1, 0, 0, 1], np.int64), w=random((1, 1, 3)))
    assert not nodes(assert_valid(model, {"x": random((1, 1, 4))}, tolerance=1e-5), "Pad")


def test_fast_gelu_is_fused_after_a_cast() -> None:
    graph = """g (double[4] wide) => (float[4] y)
    <float three = {3}, float c = {0.044715}, float root = {0.7978846}, float one = {1}, float half = {0.5}> {
        x = Cast<to = 1>(wide)
        cube = Pow(x, three)
        term = Mul(cube, c)
        sum = Add(x, term)
        angle = Mul(sum, root)
        tanh = Tanh(angle)
        gate = Add(tanh, one)
        halved = Mul(x, half)
        gelu = Mul(halved, gate)
        y = Neg(gelu)
    }"""
    assert nodes(assert_valid(parse(graph, 13), {"wide": random(4, np.float64)}, tolerance=1e-5), "FastGelu")


def test_a_normalization_over_two_axes_does_not_take_the_add_before_it() -> None:
    """SkipLayerNormalization would normalize the last axis only. Not every release can run a gain that broadcasts."""
    graph = """g (float[2,3,4] x, float[2,3,4] skip) => (float[2,3,4] y) {
        sum = Add(x, skip)
        y = LayerNormalization<axis = 1>(sum, gain)
    }"""
    assert not nodes(optimize(parse(graph, 17, gain=random(4))), "SkipLayerNormalization")
