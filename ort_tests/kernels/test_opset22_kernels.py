"""Operators that gained only bfloat16 at opset 22 have kernels there, which compute what those of opset 21 do."""

import numpy as np
import pytest

from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.sessions import assert_same, run

SEED = 7.0


def image(g: Sketch) -> str:
    return g.input(1, 2, 6, 6)


def probabilities(g: Sketch) -> str:
    return g.input(64, values=np.linspace(0, 1, 64, dtype=g.dtype))


OPERATORS: dict[str, Drawing] = {
    "GlobalLpPool": lambda g: g("GlobalLpPool", image(g), p=3),
    "MaxRoiPool": lambda g: g("MaxRoiPool", image(g), np.array([[0, 1, 1, 4, 5]], g.dtype), pooled_shape=[2, 2]),
    "RoiAlign": lambda g: g(
        "RoiAlign", image(g), np.array([[0.5, 1, 4, 5]], g.dtype), [0], output_height=2, output_width=3
    ),
    "Multinomial": lambda g: g("Multinomial", g.input(2, 5), sample_size=16, seed=SEED),
    "RandomNormal": lambda g: g("RandomNormal", shape=[16], mean=3.0, dtype=g.element_type, seed=SEED),
    "RandomNormalLike": lambda g: g("RandomNormalLike", image(g), scale=2.0, seed=SEED),
    "RandomUniform": lambda g: g("RandomUniform", shape=[16], high=3.0, dtype=g.element_type, seed=SEED),
    "RandomUniformLike": lambda g: g("RandomUniformLike", image(g), low=-1.0, seed=SEED),
    "Bernoulli": lambda g: g("Bernoulli", probabilities(g), seed=SEED),
}
FLOAT32_ONLY = {"GlobalLpPool", "MaxRoiPool", "Multinomial"}


def assert_same_at_both_opsets(drawing: Drawing, dtype: str) -> None:
    old, new = (draw(drawing, opset, dtype) for opset in (21, 22))
    expected = run(old.model, old.feeds)
    assert np.unique(expected[0]).size > 1
    assert_same(run(new.model, new.feeds), expected)


@pytest.mark.parametrize(
    ("op_type", "dtype"),
    [
        *((name, "float32") for name in OPERATORS),
        *((name, "float64") for name in OPERATORS if name not in FLOAT32_ONLY),
    ],
)
def test_opset_22_computes_what_opset_21_does(op_type: str, dtype: str) -> None:
    assert_same_at_both_opsets(OPERATORS[op_type], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lp_normalization_at_opset_22(dtype: str) -> None:
    assert_same_at_both_opsets(lambda g: g("LpNormalization", image(g), axis=1, p=1), dtype)
