"""The shape that inference gives the output of GroupQueryAttention."""

import numpy as np

from support.graphs import parse, random
from support.sessions import run


def test_a_value_of_unknown_shape_does_not_make_the_query_packed() -> None:
    """The optimizer folds the Shape node, so the result is what inference found."""
    graph = """g (float[1, 3, 32] q, float[1, 3, 8] k, float[1, 1, 3, 8] boxed, int64[?] axes) => (int64[3] shape) {
        v = Squeeze (boxed, axes)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 1>
            (q, k, v, "", "", last, total)
        shape = Shape (y)
    }"""
    model = parse(graph, 21, last=np.int32([2]), total=np.array(3, np.int32))
    feeds = {"q": random((1, 3, 32)), "k": random((1, 3, 8)), "boxed": random((1, 1, 3, 8)), "axes": np.int64([0])}
    assert run(model, feeds)[0].tolist() == [1, 3, 32]
