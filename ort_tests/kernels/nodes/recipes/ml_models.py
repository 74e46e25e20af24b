"""Linear models and support vector machines."""

import itertools
from collections.abc import Callable

import numpy as np

from ..draft import Draft
from ..values import Array
from . import recipe
from .ml_scores import (
    DOMAIN,
    NO_SOFTMAX,
    ONE_SCORE,
    ONE_TARGET,
    TRANSFORMS,
    allow_for,
    both_scores,
    floats,
    labels,
    transformed,
)

_WHY = "onnx.reference computes in the type of the input, even an integer, and lacks transforms"
_NOT_PROBIT = TRANSFORMS[:-1]  # That one is for scores between 0 and 1. The trees have such scores.


def _rows(n: Draft) -> int:
    features = n.size(empty=False, most=33)
    n.input(0, (n.size(most=33), features), extreme=False)
    return features


@recipe("LinearRegressor", domain=DOMAIN)
def linear_regressor(n: Draft) -> None:
    features, targets = _rows(n), n.maybe("targets", 1, 2, 5)
    transform = n.maybe("post_transform", *_NOT_PROBIT)
    weights, bias = floats(n, targets, features), n.pick(None, floats(n, targets))
    n.set(coefficients=weights.ravel(), intercepts=bias)
    n.expect(lambda x: transformed(x @ weights.T + (0 if bias is None else bias), transform), _WHY)
    allow_for(n, transform, 4 * features)
    if targets == 1 and transform != "NONE":
        n.known(ONE_TARGET)


@recipe("LinearClassifier", domain=DOMAIN)
def linear_classifier(n: Draft) -> None:
    features, rows = _rows(n), n.pick(1, 2, 3, 9)
    names, transform = labels(n, max(rows, 2), "classlabels_ints"), n.maybe("post_transform", *_NOT_PROBIT)
    weights, bias = floats(n, rows, features), floats(n, rows)
    n.set(coefficients=weights.ravel(), intercepts=bias, multi_class=n.pick(None, 0, 1))

    def classify(x: Array) -> tuple[Array, Array]:
        scores = x @ weights.T + bias
        if rows == 1:
            return names[(scores[:, 0] > 0).astype(int)], both_scores(scores, transform, False)
        return names[scores.argmax(axis=1)], transformed(scores, transform)

    n.expect(classify, _WHY if rows > 1 else ONE_SCORE)
    if rows == 1 and transform.startswith("SOFTMAX"):
        n.known(NO_SOFTMAX)
    allow_for(n, transform, 4 * features)


def _kernel(n: Draft, vectors: Array) -> Callable[[Array], Array]:
    """Sets the attributes, and gives the kernel of each row with each support vector."""
    kind = n.maybe("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = n.pick(1 / 64, 1 / 256), n.pick(0, 0.5), n.pick(1, 2, 3, 4)
    n.set(kernel_params=[gamma, offset, degree], support_vectors=vectors.ravel())
    return {
        "LINEAR": lambda x: x @ vectors.T,
        "POLY": lambda x: (gamma * x @ vectors.T + offset) ** degree,
        "RBF": lambda x: np.exp(-gamma * ((x[:, None] - vectors) ** 2).sum(axis=2)),
        "SIGMOID": lambda x: np.tanh(gamma * x @ vectors.T + offset),
    }[kind]


@recipe("SVMRegressor", domain=DOMAIN)
def svm_regressor(n: Draft) -> None:
    features, count, one_class = _rows(n), n.pick(0, 1, 3, 17), n.maybe("one_class", 0, 1)
    weights, rho = floats(n, count or features, 1), floats(n, 1)
    transform = "NONE" if one_class else n.maybe("post_transform", "NONE", "NONE", "LOGISTIC")
    if transform != "NONE":
        n.known(ONE_TARGET)
    kernel = _kernel(n, floats(n, count, features))
    n.set(n_supports=count, coefficients=weights.ravel(), rho=rho)

    def regress(x: Array) -> Array:
        scores = (kernel(x) if count else x) @ weights + rho
        return np.where(scores > 0, 1.0, -1.0) if one_class else transformed(scores, transform)

    n.expect(regress, _WHY)
    allow_for(n, "NONE", 4 * features * max(count, 1))


@recipe("SVMClassifier", domain=DOMAIN)
def svm_classifier(n: Draft) -> None:
    features, classes = _rows(n), n.pick(2, 3, 4)
    names, transform = labels(n, classes, "classlabels_ints"), n.maybe("post_transform", *_NOT_PROBIT)
    counts = [n.integer(1, 3) for _ in range(classes)] if n.chance(0.8) else []
    pairs, owners = list(itertools.combinations(range(classes), 2)), np.repeat(range(len(counts)), counts)
    kernel = _kernel(n, floats(n, len(owners), features))
    weights = floats(n, classes - 1, len(owners)) if counts else floats(n, classes, features)
    rho = floats(n, len(pairs) if counts else 1)
    n.set(coefficients=weights.ravel(), rho=rho, vectors_per_class=counts or None)
    if probabilities := counts and n.chance(0.3):
        n.set(prob_a=floats(n, len(pairs)) / 8, prob_b=floats(n, len(pairs)))

    def classify(x: Array) -> tuple[Array, Array]:
        if not counts:
            scores = x @ weights.T + rho
            return names[scores.argmax(axis=1)], transformed(scores, transform)
        duels = np.array([weights[j - 1] * (owners == i) + weights[i] * (owners == j) for i, j in pairs])
        scores = kernel(x) @ duels.T + rho
        winners = np.where(scores > 0, *np.transpose(pairs))
        votes = (winners[..., None] == np.arange(classes)).sum(axis=1)
        return names[votes.argmax(axis=1)], transformed(scores, transform)

    specified = classes > 2 and not probabilities
    n.expect(classify if specified else None, f"{_WHY}; probabilities and two classes are not specified")
    allow_for(n, transform, 4 * features * max(len(owners), 1))
