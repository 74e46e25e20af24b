"""The tree ensembles. One random forest is written in either encoding, and judged by walking it."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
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
    labels,
    transformed,
)

_TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "MEMBER": lambda value, members: value in members,
}
_AGGREGATES = {"AVERAGE": sum, "SUM": sum, "MIN": min, "MAX": max}
# Small positive integers are kept as bits of a mask, so these lie on both sides of its ends.
_VALUES = (-1, 0, 1, 1, 2, 2, 2.5, 3, 31, 32, 33, 40, 64, 65, 300)
_WHY = "onnx.reference lacks most transforms, and starts a minimum or a maximum from zero or from infinity"
_TENSOR_TYPES = known_fault(
    f"{DOMAIN}::TreeEnsembleRegressor",
    "Its tensor attributes must be double for a double input, and float for any other. So must the classifier's.",
)
_NO_FLOAT16 = known_fault(f"{DOMAIN}::TreeEnsemble", "It refuses float16.")
_FLOAT_TRANSFORMS = known_fault(f"{DOMAIN}::TreeEnsemble", "It computes the transforms of double scores in float.")


@dataclass(eq=False)
class Leaf:
    votes: list[tuple[int, float]]  # Targets and weights.


@dataclass(eq=False)
class Branch:
    mode: str
    feature: int
    value: Any
    missing_is_true: bool
    true: "Leaf | Branch"
    false: "Leaf | Branch"


class Forest:
    def __init__(self, n: Draft, targets: list[int], weights: tuple[float, ...], *, all_vote: bool = False) -> None:
        self._n, self._targets, self._weights, self.all_vote = n, targets, weights, all_vote
        self._newest = n.op == "TreeEnsemble"
        modes = list(_TESTS)[: 7 if self._newest else 6]
        self._modes = n.pick(
            modes, modes[-3::2] if self._newest else ["EQ"], [n.pick(*modes)], [modes[-1], "EQ", "LEQ"]
        )
        self._features, self._missing = n.pick(1, 1, 2, 5), n.chance(0.4)
        self.trees = [self._tree(n.pick(0, 1, 2, 3, 4)) for _ in range(n.pick(1, 1, 2, 5))]
        pool = [*_VALUES, *([np.nan, np.nan, np.inf] if n.dtype(0).kind == "f" else [])]
        n.give(0, n.rng.choice(pool, (n.pick(n.size(most=130), 20), self._features)))
        n.steady.add(0)

    def _tree(self, depth: int) -> Leaf | Branch:
        n = self._n
        if not depth or n.chance(0.15):
            count = 1 if self._newest else n.integer(1, len(self._targets))
            targets = self._targets if self.all_vote else n.random.sample(self._targets, count)
            return Leaf([(target, n.pick(*self._weights)) for target in targets])
        mode, feature = n.pick(*self._modes), n.integer(0, self._features - 1)
        true, tree = self._tree(depth - 1), self._tree(depth - 1)
        # A set of categories is exported as a chain of tests for equality, which share a branch or repeat it.
        for _ in range(n.pick(1, 2, 4) if mode == "EQ" else 1):
            value = n.random.sample(_VALUES, n.integer(1, 4)) if mode == "MEMBER" else n.pick(*_VALUES)
            tree = Branch(mode, feature, value, self._missing and n.chance(), true, tree)
            true = true if n.chance(0.7) else self._tree(0)
        return tree

    def scores(self, x: Array, targets: int, aggregate: str) -> Array:
        scores = np.zeros((len(x), targets))
        for row, features in enumerate(x.tolist()):
            votes = [vote for tree in self.trees for vote in _leaf(tree, features).votes]
            for target in {target for target, _ in votes}:
                scores[row, target] = _AGGREGATES[aggregate](weight for each, weight in votes if each == target)
        return scores / (len(self.trees) if aggregate == "AVERAGE" else 1)


def _leaf(node: Leaf | Branch, features: list[float]) -> Leaf:
    while isinstance(node, Branch):
        value = features[node.feature]
        holds = _TESTS[node.mode](value, node.value) or (node.missing_is_true and value != value)
        node = node.true if holds else node.false
    return node


def _nodes(node: Leaf | Branch) -> list[Any]:
    """Each once, the root first."""
    below = _nodes(node.true) + _nodes(node.false) if isinstance(node, Branch) else []
    return list(dict.fromkeys([node, *below]))


def _weights(transform: str, positive: bool = False) -> tuple[float, ...]:
    """Few, so that leaves repeat, and with exact sums."""
    return (1 / 64, 1 / 16, 1 / 8, 3 / 16) if transform == "PROBIT" else (0.25, 0.5, 1.125, 2 if positive else -0.75)


def _set_floats(n: Draft, **attributes: list[float]) -> None:
    as_tensors = n.has("nodes_values_as_tensor") and n.chance()
    usual = np.float64 if n.dtype(0) == np.float64 else np.float32
    dtype = usual if n.chance(0.8) else n.pick(np.float32, np.float64)
    if as_tensors and dtype != usual:
        n.known(_TENSOR_TYPES)
    for name, values in attributes.items():
        if values:
            n.set(**({f"{name}_as_tensor": np.array(values, dtype)} if as_tensors else {name: values}))


def _write_by_ids(n: Draft, forest: Forest, prefix: str, base: list[float]) -> None:
    rows, votes = [], []
    for tree, root in enumerate(forest.trees):
        rest = _nodes(root)[1:]
        ids = {node: index for index, node in enumerate([root, *n.random.sample(rest, len(rest))])}
        for node, index in ids.items():
            if isinstance(node, Leaf):
                rows.append((tree, index, "LEAF", 0, 0, 0, 0, 0))
                votes += [(tree, index, *vote) for vote in node.votes]
            else:
                test = f"BRANCH_{node.mode}", node.feature, node.missing_is_true
                rows.append((tree, index, *test, ids[node.true], ids[node.false], node.value))
    *columns, values = zip(*rows, strict=True)
    names = "treeids nodeids modes featureids missing_value_tracks_true truenodeids falsenodeids".split()  # noqa: SIM905
    n.set(**{f"nodes_{name}": column for name, column in zip(names, columns, strict=True)})
    *columns, weights = zip(*votes, strict=True)
    n.set(**{f"{prefix}_{name}": column for name, column in zip(("treeids", "nodeids", "ids"), columns, strict=True)})
    _set_floats(n, nodes_values=list(values), base_values=base, **{f"{prefix}_weights": list(weights)})


def _single_target(n: Draft, targets: int, transform: str) -> None:
    if targets == 1 and transform not in ("NONE", "PROBIT"):
        n.known(ONE_TARGET)


@recipe("TreeEnsembleRegressor", domain=DOMAIN)
def regressor(n: Draft) -> None:
    targets, transform = n.pick(1, 1, 2, 3), n.maybe("post_transform", *TRANSFORMS)
    aggregate = n.maybe("aggregate_function", "SUM", *_AGGREGATES)
    forest = Forest(n, list(range(targets)), _weights(transform))
    base = [n.pick(0, 1 / 32) for _ in range(n.pick(0, targets))]
    _write_by_ids(n, forest, "target", base)
    n.set(n_targets=targets)
    n.expect(lambda x: transformed(forest.scores(x, targets, aggregate) + (base or 0), transform), _WHY)
    allow_for(n, transform)
    _single_target(n, targets, transform)


def _two_classes(n: Draft, forest: Forest, names: Array, voters: list[int], base: list[float], transform: str) -> None:
    """The converters write one score, as that of class 0, and mean it for the second class."""
    if voters != [0] or len(base) == 2:
        n.expect(lambda x: (np.zeros(len(x)), np.zeros((len(x), 2))))
        n.undefined(reason="what the scores of two classes mean, unless every leaf has one for class 0 or for both")
        return
    attributes = n.attributes.get("class_weights_as_tensor", n.attributes.get("class_weights"))
    is_margin = transform == "LOGISTIC" or min(attributes) < 0

    def classify(x: Array) -> tuple[Array, Array]:
        score = forest.scores(x, 1, "SUM") + (base or 0)
        return names[(score[:, 0] > (0 if is_margin else 0.5)).astype(int)], both_scores(score, transform, is_margin)

    n.expect(classify, ONE_SCORE)
    if transform.startswith("SOFTMAX"):
        n.known(NO_SOFTMAX)


@recipe("TreeEnsembleClassifier", domain=DOMAIN)
def classifier(n: Draft) -> None:
    classes, transform = n.pick(2, 2, 3, 5), n.maybe("post_transform", *TRANSFORMS)
    names = labels(n, classes, "classlabels_int64s")
    voters = n.pick([0], [1], [0, 1]) if classes == 2 else list(range(classes))
    forest = Forest(n, voters, _weights(transform, n.chance()), all_vote=n.chance())
    base = [n.pick(0, 1 / 32) for _ in range(n.pick(0, classes, 1 if classes == 2 else 0))]
    _write_by_ids(n, forest, "class", base)
    allow_for(n, transform)
    if classes == 2 and not (len(voters) == 2 and forest.all_vote and len(base) != 1):
        _two_classes(n, forest, names, voters, base, transform)
        return

    def classify(x: Array) -> tuple[Array, Array]:
        scores = forest.scores(x, classes, "SUM") + (base or 0)
        return names[scores.argmax(axis=1)], transformed(scores, transform)

    n.expect(classify, _WHY)
    best = forest.scores(n.inputs[0], classes, "SUM").max(axis=1)
    n.undefined(best <= 0, output=0, reason="whether a class without a vote can win")


@recipe("TreeEnsemble", domain=DOMAIN)
def ensemble(n: Draft) -> None:
    targets, dtype = n.pick(1, 1, 2, 3), n.dtype(0)
    transform = TRANSFORMS[n.maybe("post_transform", 0, 0, 1, 2, 3, 4)]
    aggregate = list(_AGGREGATES)[n.maybe("aggregate_function", 1, 0, 2, 3)]
    forest = Forest(n, list(range(targets)), _weights(transform))
    roots = [Branch("LEQ", 0, 0, False, tree, tree) if isinstance(tree, Leaf) else tree for tree in forest.trees]
    nodes = [node for root in roots for node in _nodes(root)]
    n.random.shuffle(nodes)
    leaves, branches = ([node for node in nodes if isinstance(node, kind)] for kind in (Leaf, Branch))
    ids = {node: index for group in (leaves, branches) for index, node in enumerate(group)}
    members = [value for node in branches if node.mode == "MEMBER" for value in (*node.value, np.nan)]
    array = partial(np.array, dtype=dtype)
    n.set(
        n_targets=targets,
        tree_roots=[ids[root] for root in roots],
        nodes_featureids=[node.feature for node in branches],
        nodes_modes=np.array([list(_TESTS).index(node.mode) for node in branches], np.uint8),
        nodes_splits=array([0 if node.mode == "MEMBER" else node.value for node in branches]),
        nodes_hitrates=np.ones(len(branches), np.float32) if n.chance(0.2) else None,
        nodes_truenodeids=[ids[node.true] for node in branches],
        nodes_trueleafs=[isinstance(node.true, Leaf) for node in branches],
        nodes_falsenodeids=[ids[node.false] for node in branches],
        nodes_falseleafs=[isinstance(node.false, Leaf) for node in branches],
        membership_values=array(members) if members else None,
        leaf_targetids=[leaf.votes[0][0] for leaf in leaves],
        leaf_weights=array([leaf.votes[0][1] for leaf in leaves]),
    )
    if any(node.missing_is_true for node in branches):
        n.set(nodes_missing_value_tracks_true=[node.missing_is_true for node in branches])
    n.expect(lambda x: transformed(forest.scores(x, targets, aggregate), transform), _WHY)
    allow_for(n, transform)
    if dtype == np.float16:
        n.known(_NO_FLOAT16)
    elif dtype == np.float64 and transform not in ("NONE", "PROBIT"):
        n.known(_FLOAT_TRANSFORMS)
    _single_target(n, targets, transform)
