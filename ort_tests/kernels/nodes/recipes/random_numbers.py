"""The random generators. Only shapes and ranges are specified, and results that chance cannot change."""

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from . import recipe

_INVERTED = known_fault(
    "Bernoulli", "It gives 1 with the probability 1 - p: ONNX's function body compares the wrong way."
)
_NO_ROWS = known_fault("Multinomial", "It refuses an empty batch.")


@recipe("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def generator(n: Draft) -> None:
    shape, like = n.shape(), n.op.endswith("Like")
    if like:
        n.input(0, shape)
    if n.chance() or (like and "float" not in n.dtype(0).name):
        n.set(dtype=n.element_type("output"))
    n.set(shape=shape, seed=n.pick(None, 3.0))
    if "Normal" in n.op:
        middle, reach = n.maybe("mean", 0.0, -100.0), 8 * n.maybe("scale", 1.0, 0.125)
    else:
        low, high = n.maybe("low", 0.0, -3.0), n.maybe("high", 1.0, 0.5, 7.0)
        middle, reach = (low + high) / 2, (high - low) / 2
    n.expect(lambda *_: np.full(shape, middle), "the numbers are the runtime's own")
    n.within(absolute=reach)


@recipe("Bernoulli")
def bernoulli(n: Draft) -> None:
    n.give(0, n.array(bool, n.shape()))
    n.set(dtype=n.pick(None, n.element_type("T2")), seed=n.pick(None, 3.0))
    n.exact()
    n.expect(lambda chances: chances, "a probability of 0 or 1 leaves nothing to chance")
    n.known(_INVERTED)


@recipe("Multinomial")
def multinomial(n: Draft) -> None:
    batch, classes, samples = n.size(most=9), n.size(empty=False), n.maybe("sample_size", 1, 2, 17)
    certain = n.array(np.int64, (batch, 1), 0, classes - 1)
    n.give(0, np.where(np.arange(classes) == certain, n.pick(0, -500, 500), n.pick(-np.inf, -2000)))
    n.set(dtype=n.pick(None, n.element_type("T2")), seed=n.pick(None, 3.0))
    n.expect(lambda _: certain.repeat(samples, axis=1), "one class has all the probability")
    if not batch:
        n.known(_NO_ROWS)
