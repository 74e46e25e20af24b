"""With a scale of a 16-bit type, a QuantizeLinear does not always undo a DequantizeLinear."""

import numpy as np
import pytest

from support.graphs import parse
from support.sessions import assert_valid


@pytest.mark.parametrize("move", ["Reshape(real, shape)", "Transpose(real)"])
def test_no_pair_is_added_that_would_round_again(move: str) -> None:
    graph = f"""g (int8[16,16] x) => (float[16,16] y) <bfloat16 scale = {{15680}}, int8 zero = {{0}}> {{
        real = DequantizeLinear(x, scale, zero)
        moved = {move}
        y = Cast<to = 1>(moved)
    }}"""
    x = np.arange(-128, 128, dtype=np.int8).reshape(16, 16)
    assert_valid(parse(graph, 23, shape=np.int64([16, 16])), {"x": x})


@pytest.mark.parametrize("move", ["Reshape(real, shape)", "Transpose(real)", "Identity(real)"])
@pytest.mark.parametrize(
    ("codes", "scale", "opset"), [("int16", "float16", 21), ("int16", "bfloat16", 23), ("int8", "bfloat16", 23)]
)
def test_no_pair_is_dropped_that_rounds(move: str, codes: str, scale: str, opset: int) -> None:
    bits = {"float16": 10752, "bfloat16": 15680}[scale]  # 3 / 64
    graph = f"""g ({codes}[16,16] x) => ({codes}[1,256] y) <{scale} scale = {{{bits}}}, {codes} zero = {{0}}> {{
        real = DequantizeLinear(x, scale, zero)
        moved = {move}
        again = QuantizeLinear(moved, scale, zero)
        y = Flatten<axis = 0>(again)
    }}"""
    x = np.linspace(np.iinfo(codes).min, np.iinfo(codes).max, 256).astype(codes).reshape(16, 16)
    assert_valid(parse(graph, opset, shape=np.int64([8, 32])), {"x": x})
