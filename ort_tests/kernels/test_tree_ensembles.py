"""How the tree ensembles read their attributes. The node generator walks random forests as well."""

import re
from typing import Any

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from support.classical import column, ml_call, refusal, results, trees

STUMP = [(0, 0, "LEQ", 0, 1, 2), (0, 1), (0, 2)]
# The categories 1 and 2, each with a leaf of its own, and a leaf for all else.
CHAIN = [(0, 0, "EQ", 1, 1, 2), (0, 1), (0, 2, "EQ", 2, 3, 4), (0, 3), (0, 4)]
LEQ, MEMBER = 0, 6


def regress(x: Any, targets: int = 1, **attributes: Any) -> list[Any]:
    return results(ml_call("TreeEnsembleRegressor", x, n_targets=targets, **attributes))[0].squeeze().tolist()


def ensemble(nodes: list[tuple[Any, ...]], weights: list[float]) -> dict[str, Any]:
    """A node is (mode, split or members, true, false). A branch is a node's number, or ~ a leaf's."""
    modes, tests, *branches = zip(*nodes, strict=True)
    attributes = {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [0] * len(nodes),
        "nodes_modes": from_array(np.uint8(modes)),
        "nodes_splits": from_array(np.float32([0 if isinstance(test, list) else test for test in tests])),
        "leaf_targetids": [0] * len(weights),
        "leaf_weights": from_array(np.float32(weights)),
    }
    for side, ids in zip(("true", "false"), branches, strict=True):
        attributes[f"nodes_{side}nodeids"] = [max(each, ~each) for each in ids]
        attributes[f"nodes_{side}leafs"] = [int(each < 0) for each in ids]
    if members := [value for test in tests if isinstance(test, list) for value in (*test, np.nan)]:
        attributes["membership_values"] = from_array(np.float32(members))
    return attributes


def walk(x: Any, **attributes: Any) -> list[float]:
    return results(ml_call("TreeEnsemble", x, **attributes))[0].ravel().tolist()


def refusal_of(operator: str, damage: dict[str, Any]) -> str:
    votes = [(0, 1, 0, 1.0), (0, 2, 1, 2.0)]
    sound = {
        "Regressor": trees(STUMP, votes) | {"n_targets": 2},
        "Classifier": trees(STUMP, votes, "class") | {"classlabels_int64s": [0, 1, 2]},
        "": ensemble([(LEQ, 0, ~0, ~1)], [1, 2]),
    }[operator]
    return refusal(ml_call(f"TreeEnsemble{operator}", column(1), **sound | damage))


DAMAGES: dict[str, tuple[str, dict[str, Any], str]] = {
    "feature": ("Regressor", {"nodes_featureids": [-100_000, 0, 0]}, "Feature id -100000|=-100000 must be in"),
    "target": ("Regressor", {"target_ids": [0, 100_000], "aggregate_function": "MAX"}, "class id 100000|class ids is"),
    "few_branches": ("Classifier", {"nodes_truenodeids": [1]}, "nodes_truenodeids.size"),
    "few_weights": ("Classifier", {"class_weights": [1.0]}, "target_class_weights.size"),
    "base_values": ("Classifier", {"base_values": [1.0] * 400}, "more base values than|base_values should have"),
    "root": ("", {"tree_roots": [100_000]}, "Node 100000|node index 100000"),
    "leaf": ("", {"nodes_truenodeids": [2]}, "Leaf 2|leaf index 2"),
}


@pytest.mark.parametrize(("operator", "damage", "pattern"), DAMAGES.values(), ids=list(DAMAGES))
def test_a_damaged_ensemble_is_refused(operator: str, damage: dict[str, Any], pattern: str) -> None:
    assert re.search(pattern, refusal_of(operator, damage))


@pytest.mark.parametrize(
    ("operator", "damage", "message"),
    [
        ("Regressor", {"nodes_modes": ["BRANCH_LEQ", "BRANCH_GT", "LEAF"], "nodes_falsenodeids": [2, 0, 0]}, "cycle"),
        ("", {"nodes_modes": from_array(np.uint8([7]))}, "nodes_modes"),
    ],
    ids=["cycle", "mode"],
)
def test_a_cycle_or_an_unknown_mode_is_refused(operator: str, damage: dict[str, Any], message: str) -> None:
    assert message in refusal_of(operator, damage)


def test_a_vector_is_one_row() -> None:
    attributes = trees(STUMP, [(0, 1, 0, 1.0), (0, 2, 0, 2.0)]) | {"nodes_featureids": [1, -2, -2]}
    node = ml_call("TreeEnsembleRegressor", np.float32([-1, 1]), n_targets=1, **attributes)
    assert results(node)[0].tolist() == [[2]]


@pytest.mark.parametrize("categories", [(1, 40), (40, 1), (2.5, 32), (32, 33), (0, 3)])
def test_categories_inside_and_outside_the_mask(categories: tuple[float, float]) -> None:
    nodes = [(0, 0, "EQ", categories[0], 1, 2), (0, 1), (0, 2, "EQ", categories[1], 1, 3), (0, 3)]
    attributes = trees(nodes, [(0, 1, 0, 5.0), (0, 3, 0, 7.0)])
    assert regress(column(*categories, 4, 70), **attributes) == [5, 5, 7, 7]


def test_equal_weights_for_other_targets_are_not_folded() -> None:
    attributes = trees(CHAIN, [(0, 1, 0, 5.0), (0, 3, 1, 5.0), (0, 4, 0, 7.0)])
    assert regress(column(1, 2, 3), 2, **attributes) == [[5, 0], [0, 5], [7, 0]]


def test_a_folded_test_keeps_its_way_for_missing_values() -> None:
    attributes = trees(CHAIN, [(0, 1, 0, 5.0), (0, 3, 0, 5.0), (0, 4, 0, 7.0)])
    assert regress(column(2, 3, np.nan), nodes_missing_value_tracks_true=[0, 0, 1, 0, 0], **attributes) == [5, 7, 5]


def test_dropped_leaves_do_not_vote() -> None:
    nodes = [(0, 0), *((1, *node[1:]) for node in CHAIN)]
    attributes = trees(nodes, [(0, 0, 1, 1.0), (1, 1, 0, 5.0), (1, 3, 0, 5.0), (1, 4, 0, 7.0)])
    assert regress(column(1, 2, 3), 2, **attributes) == [[5, 1], [5, 1], [7, 1]]


def test_trees_may_be_interleaved() -> None:
    nodes = [(tree, *node[1:]) for node in STUMP for tree in (0, 1)]
    attributes = trees(nodes, [(0, 1, 0, 1.0), (0, 2, 0, 2.0), (1, 1, 0, 10.0), (1, 2, 0, 20.0), (1, 2, 0, 100.0)])
    assert regress(column(-1, 1), **attributes) == [11, 122]


def test_a_leaf_and_a_node_may_have_one_number() -> None:
    assert walk(column(-3, 0, 2), **ensemble([(LEQ, -2, ~1, 1), (LEQ, 1, ~0, ~2)], [5, 20, -7])) == [20, 5, -7]


def test_a_tree_that_is_a_leaf() -> None:
    assert walk(column(-1, 1), **ensemble([(LEQ, 0, ~1, ~1)], [3, 4])) == [4, 4]


def test_a_set_may_be_large_or_empty() -> None:
    assert walk(column(0, 1), **ensemble([(MEMBER, [], ~0, ~1)], [3, 4])) == [4, 4]
    large = ensemble([(LEQ, -1, ~0, 1), (MEMBER, list(range(50_000)), ~0, ~1)], [3, 4])
    assert walk(column(0, 32, 33, 49_999, 50_000, 0.5), **large) == [3, 3, 3, 3, 4, 4]


def test_sets_may_be_nested() -> None:
    nested = [(MEMBER, [1, 2, 40, 50 + depth], depth + 1 if depth < 29 else ~0, ~1) for depth in range(30)]
    assert walk(column(1, 40, 50, 3), **ensemble(nested, [3, 4])) == [3, 3, 4, 4]


def test_hit_rates_may_have_another_type() -> None:
    doubles = {"nodes_splits": from_array(np.float64([0])), "leaf_weights": from_array(np.float64([3, 4]))}
    attributes = ensemble([(LEQ, 0, ~0, ~1)], [3, 4]) | doubles | {"nodes_hitrates": from_array(np.float32([1]))}
    assert walk(np.float64([[-1], [1]]), **attributes) == [3, 4]


@pytest.mark.parametrize("branches", [(0, ~0), (~0, 0)])
def test_a_cycle_in_tree_ensemble_is_refused(branches: tuple[int, int]) -> None:
    attributes = ensemble([(LEQ, 0, ~1, 1), (LEQ, 1, *branches)], [3, 4])
    assert "cycle" in refusal(ml_call("TreeEnsemble", column(1), **attributes))


@pytest.mark.parametrize(("number", "expected"), [(1, [0.8808, 0.1192]), (2, [0.8808, 0.5])])
def test_the_numbers_of_the_transforms(number: int, expected: list[float]) -> None:
    attributes = ensemble([(LEQ, 0, ~0, ~1)], [2, 3]) | {"n_targets": 2, "post_transform": number}
    assert walk(column(-1), **attributes) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_target_without_votes_has_its_base_value(aggregate: str) -> None:
    attributes = trees(STUMP, [(0, 1, 0, 1.0), (0, 2, 1, 2.0)]) | {"aggregate_function": aggregate}
    assert regress(column(-1, 1), 2, base_values=[10.0, 20.0], **attributes) == [[11, 20], [10, 22]]
