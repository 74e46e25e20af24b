"""RMSNormalization, against its formula in float64."""

import numpy as np
import pytest
from onnx import TensorProto

from support.elements import dtype, one_node, result
from support.graphs import op_counts, parse, random
from support.sessions import optimize, run

TOLERANCES = {"float64": 2e-6, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


def normalization(x, scale, **attributes):
    return one_node("RMSNormalization", x, scale, opset=23, **attributes)


def formula(x, scale, axis=-1, epsilon=1e-5):
    x = x.astype(np.float64)
    with np.errstate(all="ignore"):
        mean = np.mean(x * x, tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
        return x / np.sqrt(mean + epsilon) * scale.astype(np.float64)


@pytest.mark.parametrize("scale_type", TOLERANCES)
@pytest.mark.parametrize("input_type", TOLERANCES)
def test_types(input_type, scale_type):
    # The squares are beyond float16.
    x, scale = random([300, 77], scale=1000).astype(dtype(input_type)), random([77]).astype(dtype(scale_type))
    y = result(normalization(x, scale), intra_op_num_threads=2)
    np.testing.assert_allclose(y, formula(x, scale), 2 * TOLERANCES[scale_type], 1e-7)


@pytest.mark.parametrize("scale_shape", [(), (1,), (5,), (4, 1), (4, 5), (3, 1, 5), (2, 1, 1, 1), (2, 3, 4, 5)])
@pytest.mark.parametrize("axis", [0, 2, -1])
def test_the_scale_broadcasts(axis, scale_shape):
    x, scale = random([2, 3, 4, 5]), np.random.default_rng(1).normal(size=scale_shape).astype(np.float32)
    y = result(normalization(x, scale, axis=axis, epsilon=0.25))
    np.testing.assert_allclose(y, formula(x, scale, axis, 0.25), 2e-6)


def test_special_values_stay_in_their_row():
    x, scale = random([4, 20]), random([20])
    x[0, 3], x[1, 19], x[2] = np.inf, np.nan, 0
    np.testing.assert_allclose(result(normalization(x, scale)), formula(x, scale), 2e-6)


def test_a_double_stash_type_holds_huge_squares():
    x, scale = random([2, 20], scale=1e25), random([20])
    y = result(normalization(x, scale, stash_type=TensorProto.DOUBLE))
    np.testing.assert_allclose(y, formula(x, scale), 2e-6)


def dynamic(name="float"):
    return parse(f"g ({name}[R, C] x, {name}[S] s) => ({name}[R, C] y) {{ y = RMSNormalization (x, s) }}", opset=23)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_an_empty_input(shape):
    assert run(dynamic(), {"x": random(shape), "s": random(shape[1:])})[0].shape == shape


def test_a_scale_that_does_not_broadcast_is_refused():
    with pytest.raises(Exception, match="does not broadcast"):
        run(dynamic(), {"x": random([2, 8]), "s": random([4])})


@pytest.mark.parametrize("name", ["float", "float16"])
def test_it_is_one_node(name):
    assert op_counts(optimize(dynamic(name))) == {"RMSNormalization": 1}
