"""MatMul and Gemm with a weight that 16 bits hold exactly."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support.cpu import quick_gelu_kernels
from support.graphs import random
from support.operators import call
from support.sessions import assert_same, run

NARROW = pytest.mark.parametrize("dtype", [np.float16, bfloat16], ids=["float16", "bfloat16"])
MICROSOFT = {"domain": "com.microsoft"}


def exact(shape, dtype):
    return random(shape).astype(dtype).astype(np.float32)


@NARROW
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 13, 25, 90])
def test_results_keep_their_bits(rows, threads, dtype):
    x, w = random((rows, 261)), exact((261, 83), dtype)
    w[0, :4], x[0, 1] = [np.inf, -np.inf, np.nan, 2.0**-24], 0
    inexact = w.copy()
    inexact[-1, -1] = 0.1  # This keeps the whole matrix in float32, and changes only the last column.

    def products(weight):
        yield call("MatMul", 13, x[None], weight, constants=[1])
        yield call("Gemm", 13, x, weight.T, random(83), constants=[1], transB=1, alpha=0.3, beta=-2.0)
        yield call("Gemm", 13, x.T, weight, constants=[1], transA=1)

    for narrow, wide in zip(products(w), products(inexact), strict=True):
        actual, expected = (node.run(intra_op_num_threads=threads)[0] for node in (narrow, wide))
        np.testing.assert_array_equal(actual[..., :-1], expected[..., :-1])
        np.testing.assert_allclose(actual, narrow.reference()[0], atol=1e-4)
        np.testing.assert_allclose(expected, wide.reference()[0], atol=1e-4)


@NARROW
@pytest.mark.skipif(quick_gelu_kernels() == ["portable"], reason="Widening needs AVX2 or NEON to pay.")
@pytest.mark.parametrize("op_type", ["MatMul", "Gemm"])
def test_exact_weights_are_packed_in_half_the_bytes(op_type, dtype, tmp_path: Path):
    w = exact((256, 256), dtype)
    node = call(op_type, 13, random((2, 256)), w, constants=[1])
    config = {
        "session.save_external_prepacked_constant_initializers": "1",
        "session.optimized_model_external_initializers_file_name": "weights",
    }
    expected = node.run(optimized_model_filepath=str(tmp_path / "model.onnx"), config=config)
    assert (tmp_path / "weights").stat().st_size == 1.5 * w.nbytes
    assert_same(run(tmp_path / "model.onnx", node.feeds), expected)


@NARROW
@pytest.mark.parametrize("constants", [[], [1]], ids=["given", "constant"])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 300, 70), (19, 5, 3), (0, 4, 4), (3, 0, 4), (3, 4, 0)])
def test_operators_with_a_16_bit_weight(rows, inner, columns, constants, dtype):
    x, w, bias = random((2, rows, inner)), exact((inner, columns), dtype), random(columns)
    form = {"constants": constants, **MICROSOFT}
    matmul = call("NarrowWeightMatMul", 13, x, w.astype(dtype), alpha=0.5, **form)
    gemm = call("NarrowWeightGemm", 13, x[0], w.T.astype(dtype), bias, transB=1, activation="Relu", **form)
    assert_same([*matmul.run(), *gemm.run()], [x @ w / 2, np.maximum(x[0] @ w + bias, 0)], 1e-4)


@pytest.mark.parametrize("op_type", ["NarrowWeightMatMul", "NarrowWeightGemm"])
def test_a_weight_of_another_depth_is_refused(op_type):
    with pytest.raises(Exception, match="imension mismatch"):
        call(op_type, 13, random((2, 9)), random((8, 32), "float16"), constants=[1], **MICROSOFT).run()
