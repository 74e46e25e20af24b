"""Where a Conv computes in float16, as on ARMv8.2, its residual Add and its activation need no Casts."""

import numpy as np
import pytest

from support.cpu import has_float16_arithmetic
from support.graphs import op_counts, parse, random
from support.sessions import assert_same, optimize, run

ACTIVATIONS = [
    "Relu (c)",
    "LeakyRelu <alpha = 0.25> (c)",
    "Clip (c, zero, six)",
    "HardSwish (c)",
    "Gelu (c)",
    "Sigmoid (c) y = Mul (c, t)",
    "HardSigmoid (c) y = Mul (t, c)",
]
FORMS = {"dense": ((20, 20, 1, 1), 1), "grouped": ((20, 10, 1, 1), 2), "depthwise": ((20, 1, 1, 1), 20)}


def network(body, form="dense", outputs="y", z=(2, 20, 3, 5), dtype="float16"):
    """The inputs are small integers, so that only an activation rounds."""
    shape, group = FORMS[form]
    values = {"x": (2, 20, 3, 5), "z": z, "w": shape, "bias": 20}
    values = {name: np.rint(random(size, seed=seed)).astype(dtype) for seed, (name, size) in enumerate(values.items())}
    feeds, name = {key: values.pop(key) for key in "xz"}, "float16" if dtype == "float16" else "float"
    inputs = ", ".join(f"{name}{list(value.shape)} {key}" for key, value in feeds.items())
    results = ", ".join(f"{name}[2, 20, 3, 5] {key}" for key in outputs.split())
    text = f"g ({inputs}) => ({results}) {{ {body.replace('Conv', f'Conv <group = {group}>')} }}"
    return parse(text, 22, zero=np.zeros((), dtype), six=np.full((), 6, dtype), **values), feeds


def checked(body, **form):
    """The operators of the optimized graph, once it has given the results of the float32 model."""
    model, feeds = network(body, **form)
    expected = [each.astype(np.float16) for each in run(*network(body, dtype="float32", **form), level="none")]
    for level in "extended", "all":
        assert_same(run(model, feeds, level=level), expected, 2e-3)
    return op_counts(optimize(model))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "first", ["c = Conv (x, w, bias)", "s = Conv (x, w, bias) c = Add (s, z)", "s = Conv (x, w) c = Add (z, s)"]
)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_conv_takes_the_add_and_the_activation(activation, first, form):
    counts = checked(f"{first} {'t' if 'y =' in activation else 'y'} = {activation}", form=form)
    if has_float16_arithmetic():
        silu = ["QuickGelu"] if activation.startswith("Sigmoid") else []  # It has a float16 kernel.
        assert set(counts) == {"NhwcFusedConv", "Transpose", *silu}


def test_two_convs_that_meet_in_an_add():
    counts = checked("a = Conv (x, w, bias) b = Conv (z, w) c = Add (a, b) y = Relu (c)")
    if has_float16_arithmetic():
        assert counts == {"NhwcFusedConv": 2, "Transpose": 3}


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("c = Conv (x, w, bias) y = Add (c, z)", {"z": (1, 20, 1, 5)}),
        ("c = Conv (x, w, bias) y = Add (c, c)", {}),
        ("c = Conv (x, w, bias) y = Add (c, z)", {"outputs": "y c"}),
        ("s = Conv (x, w, bias) c = Add (s, z) y = HardSwish (c)", {"outputs": "y c"}),
        ("c = Conv (x, w, bias) t = HardSigmoid (c) y = Mul (c, t)", {"outputs": "y t"}),
        ("c = Conv (x, w, bias) t = HardSigmoid (c) u = Mul (c, z) y = Sub (t, u)", {}),
        ("c = Conv (x, w, bias) y = Clip (c, zero)", {}),
        ('c = Conv (x, w, bias) y = Gelu <approximate = "tanh"> (c)', {}),
    ],
)
def test_what_the_conv_cannot_take_stays_right(body, form):
    checked(body, **form)
