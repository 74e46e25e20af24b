"""BitCast keeps the bits of every type, the packed ones too."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.graphs import parse, random
from support.sessions import run, session

WIDTHS = {
    2: "int2 uint2",
    4: "int4 uint4 float4e2m1",
    8: "int8 uint8 bool float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0",
    16: "int16 uint16 float16 bfloat16",
    32: "int32 uint32 float",
    64: "int64 uint64 double",
}


def number(name: str) -> int:
    return TensorProto.DataType.Value(name.upper())


@pytest.mark.parametrize("bits", WIDTHS)
def test_every_pair_of_types_keeps_the_bits(bits: int) -> None:
    for source, target in product(WIDTHS[bits].split(), repeat=2):
        model = parse(f"g ({source}[N, 5] x) => ({target}[N, 5] y) {{ y = BitCast <to = {number(target)}> (x) }}", 26)
        cast = session(model)
        for rows in 0, 1, 7:
            codes = random((rows, 5 * max(bits // 8, 1)), "uint8")
            codes &= 1 if "bool" in (source, target) else 2 ** min(bits, 8) - 1
            (y,) = cast.run(None, {"x": codes.view(helper.tensor_dtype_to_np_dtype(number(source)))})
            assert (y.shape, y.tobytes()) == ((rows, 5), codes.tobytes()), (source, target)


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("constant", [False, True])
def test_a_scalar(constant: bool, level: str) -> None:
    x = {"x": np.array(-2, np.float32)}
    graph = f"g ({'' if constant else 'float x'}) => (uint32 y) {{ y = BitCast <to = 12> (x) }}"
    (y,) = run(parse(graph, 26, **x), {}, level=level) if constant else run(parse(graph, 26), x, level=level)
    assert (y.shape, y) == ((), 0xC0000000)


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("through", ["float16", "int16", "bfloat16"])
def test_float16_among_nodes_that_run_in_float32(through: str, level: str) -> None:
    """Those nodes are given Casts, but the bits that BitCast reads and writes must stay those of a float16."""
    graph = f"""g (float16[8] x) => (float16[8] y) {{
        before = Floor (x)
        bits = BitCast <to = {number(through)}> (before)
        after = BitCast <to = 10> (bits)
        y = Ceil (after)
    }}"""
    x = random(8, np.float16, scale=9)
    np.testing.assert_array_equal(run(parse(graph, 26), {"x": x}, level=level)[0], np.floor(x), strict=True)


def test_types_of_two_widths_are_refused() -> None:
    with pytest.raises(Exception, match="same bit-width"):
        session(parse("g (uint4[2] x) => (uint8[2] y) { y = BitCast <to = 2> (x) }", 26))
