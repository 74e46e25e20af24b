"""Conv and Gemm in float16, for which ARM has kernels of its own. Sums of a few small integers are exact."""

import numpy as np
import pytest

from support.graphs import parse, random
from support.operators import call
from support.sessions import run


def integers(*shape):
    return np.rint(random(shape, scale=1.5)).astype(np.float16)


@pytest.mark.parametrize("level", ["none", "all"])
def test_each_group_gets_its_own_bias(level):
    x, w, bias = integers(2, 6, 4, 5), integers(12, 2, 1, 1), np.arange(12, dtype=np.float16)
    sums = np.einsum("ngchw,gmc->ngmhw", x.reshape(2, 3, 2, 4, 5), w.reshape(3, 4, 2)).reshape(2, 12, 4, 5)
    (y,) = call("Conv", 22, x, w, bias, constants=[1, 2], group=3).run(level=level)
    np.testing.assert_array_equal(y, sums + bias[:, None, None])


@pytest.mark.parametrize("level", ["extended", "all"])
@pytest.mark.parametrize("channels", [3, 8, 32, 79])
@pytest.mark.parametrize("fused", [False, True], ids=["Add", "FusedConv"])
def test_each_pixel_gets_its_own_residual(fused, channels, level):
    x, w, bias = integers(2, channels, 5, 6), integers(channels, 1, 1, 2), integers(channels)
    z = integers(2, channels, 5, 5)
    plain = f"c = Conv <group = {channels}> (x, w, bias) y = Add (c, z)"
    given = f"y = com.microsoft.FusedConv <group = {channels}> (x, w, bias, z)"
    inputs = f"float16{list(x.shape)} x, float16{list(z.shape)} z"
    model = parse(f"g ({inputs}) => (float16{list(z.shape)} y) {{ {given if fused else plain} }}", w=w, bias=bias)
    expected = x[..., :-1] * w[:, 0, :, :1] + x[..., 1:] * w[:, 0, :, 1:] + bias[:, None, None] + z
    np.testing.assert_array_equal(run(model, {"x": x, "z": z}, level=level)[0], expected)


@pytest.mark.parametrize("bias", [None, (), (150,), (3, 1), (3, 150)], ids=str)
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 1), (1, 0), (1, 1)])
def test_a_transposed_gemm_sums_in_float(trans_a, trans_b, bias):
    a, b = random((3, 700), np.float16), random((700, 150), np.float16)
    c = [] if bias is None else [random(bias, np.float16)]
    factors = [np.ascontiguousarray(each.T) if turned else each for each, turned in ((a, trans_a), (b, trans_b))]
    (y,) = call("Gemm", 13, *factors, *c, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0).run()
    expected = 0.5 * (a.astype(np.float64) @ b) + 2.0 * sum(each.astype(np.float64) for each in c)
    np.testing.assert_allclose(y, expected, rtol=2**-10, atol=1e-4)
