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
