"""A shallow QLinearConv takes the 2 x 2 MaxPool that follows it, and gives the same bytes."""

import numpy as np
import pytest

from support.graphs import attribute, nodes, parse, random, type_name
from support.sessions import assert_valid

HALVING = "kernel_shape = [2, 2], strides = [2, 2]"


def pooled(dtype="uint8", filters=(19, 3, 3, 3), pool=HALVING, scale=0.002, zero=0, more="", **options):
    """The optimized model, once it has given the unoptimized one's results on images of odd and even sizes."""
    image = f"{type_name(dtype)}[N, {filters[1]}, H, W] x"
    text = f"""g ({image}) => ({type_name(dtype)}[N, M, P, Q] y {more}) {{
        c = QLinearConv <pads = [1, 0, 1, 1]> (x, one, middle, w, scale, zero, one, middle, bias)
        y = MaxPool <{pool}> (c) }}"""
    model = parse(
        text.replace("T[", f"{type_name(dtype)}["),
        one=np.float32(1),
        middle=np.dtype(dtype).type(100),
        w=random(filters, "int8") // 2,  # Small enough for exact sums without VNNI.
        scale=np.float32(scale),
        zero=np.int8(zero),
        bias=random(filters[0], "int16").astype(np.int32),
    )
    sizes = (2, 8, 7), (1, 3, 4), (1, 61, 45), (0, 4, 4)
    return assert_valid(model, *({"x": random((n, filters[1], h, w), dtype)} for n, h, w in sizes), **options)


def is_fused(model):
    return [attribute(conv, "max_pool") for conv in nodes(model, "QLinearConv")] == [1]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("filters", [(19, 3, 3, 3), (5, 16, 3, 3), (70, 8, 1, 1)], ids=str)
def test_a_pool_joins_its_conv(filters, threads, dtype):
    result = pooled(dtype, filters, intra_op_num_threads=threads)
    assert is_fused(result) and not nodes(result, "MaxPool", "NhwcMaxPool")


@pytest.mark.parametrize("form", [{"scale": -0.002}, {"config": {"session.disable_prepacking": "1"}}], ids=str)
def test_the_kernel_pools_afterwards_where_it_must(form):
    assert is_fused(pooled(**form))


@pytest.mark.parametrize(
    "form",
    [
        {"pool": "kernel_shape = [2, 2]"},
        {"pool": "kernel_shape = [3, 2], strides = [2, 2]"},
        {"pool": f"{HALVING}, ceil_mode = 1"},
        {"pool": f"{HALVING}, pads = [0, 0, 1, 0]"},
        {"pool": f"{HALVING}, dilations = [2, 1]"},
        {"pool": f'{HALVING}, auto_pad = "SAME_UPPER"'},
        {"more": ", T[N, M, R, S] c"},
        {"filters": (8, 32, 3, 3)},
        {"zero": 1},
    ],
    ids=str,
)
def test_other_pools_stay(form):
    assert not is_fused(pooled(**form))
