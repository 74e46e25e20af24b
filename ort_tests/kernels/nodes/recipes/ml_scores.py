"""What the classifiers and regressors of ai.onnx.ml have in common: class labels, and transforms of the scores."""

from statistics import NormalDist
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # In the order of TreeEnsemble's numbers.
ONE_SCORE = "the specification does not say how one score stands for two classes; the converters' use decides"
ONE_TARGET = known_fault(
    f"{DOMAIN}::TreeEnsembleRegressor",
    "With one target, it ignores every post_transform but PROBIT. So do TreeEnsemble and LinearRegressor, "
    "and SVMRegressor ignores all.",
)
NO_SOFTMAX = known_fault(
    f"{DOMAIN}::TreeEnsembleClassifier",
    "Where one score stands for two classes, it ignores SOFTMAX and SOFTMAX_ZERO. So do the other classifiers.",
)


def labels(n: Draft, count: int, integers: str) -> Array:
    """Sets the class labels, as strings or in the attribute named `integers`."""
    numbers = n.pick(list(range(count)), n.random.sample(range(-5, 50), count))
    if n.chance():
        n.set(**{integers: numbers})
        return np.array(numbers)
    n.set(classlabels_strings=[f"c{number}" for number in numbers])
    return np.array(n.attributes["classlabels_strings"], object)


def floats(n: Draft, *shape: int) -> Array:
    """Values that a float attribute holds exactly."""
    return n.array("float32", shape, extreme=False).astype(np.float64)


def _probit(p: float) -> float:
    return NormalDist().inv_cdf(p) if 0 < p < 1 else {0: -np.inf, 1: np.inf}.get(p, np.nan)


def transformed(scores: Array, transform: str) -> Any:
    if transform == "LOGISTIC":
        return 1 / (1 + np.exp(-scores))
    if transform == "PROBIT":
        return np.vectorize(_probit, otypes=[float])(scores)
    if transform.startswith("SOFTMAX"):
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        if transform == "SOFTMAX_ZERO":
            powers[scores == 0] = 0
        return powers / powers.sum(axis=1, keepdims=True)
    return scores


def both_scores(score: Array, transform: str, is_margin: bool) -> Any:
    """From the second class's score, which is a margin or else a probability."""
    is_margin = transform != "PROBIT" and (is_margin or transform != "NONE")
    return transformed(np.hstack([-score if is_margin else 1 - score, score]), transform)


def allow_for(n: Draft, transform: str, magnitude: float = 1) -> None:
    """Scores are sums of weights that are attributes, so no nudge of the inputs shows their rounding."""
    # The kernels invert the error function by a formula that is good to 0.2%. The specification states no accuracy.
    n.within(magnitude=magnitude, absolute=0.01 * (transform == "PROBIT"))
