"""The classifiers of ai.onnx.ml, and the operators that prepare their features."""

import numpy as np
import pytest
from onnx import helper

from support.classical import column, ml_call, results, trees
from support.operators import call

STUMP = [(0, 0, "LEQ", 0.5, 1, 2), (0, 1), (0, 2)]
# Each gives the scores 0.25 and 0.75 for these inputs, and has no negative weight.
ONE_SCORE = {
    "TreeEnsembleClassifier": trees(STUMP, [(0, 1, 0, 0.25), (0, 2, 0, 0.75)], "class")
    | {"classlabels_int64s": [7, 9]},
    "LinearClassifier": {"coefficients": [1.0], "intercepts": [0.0], "classlabels_ints": [7, 9]},
    "SVMClassifier": {
        "coefficients": [0.5, 0.5],
        "support_vectors": [1.0, 1.0],
        "vectors_per_class": [1, 1],
        "rho": [0.0],
        "kernel_params": [0.0, 0.0, 0.0],
        "classlabels_ints": [9, 7],  # Here a positive score is a vote for the first class.
    },
}


@pytest.mark.parametrize("operator", ONE_SCORE)
@pytest.mark.parametrize(
    ("transform", "expected"),
    [("LOGISTIC", [[0.4378, 0.5622], [0.3208, 0.6792]]), ("PROBIT", [[0.6745, -0.6745], [-0.6745, 0.6745]])],
)
def test_one_score_stands_for_two_classes(operator: str, transform: str, expected: list[list[float]]) -> None:
    labels, scores = results(ml_call(operator, column(0.25, 0.75), post_transform=transform, **ONE_SCORE[operator]))
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    if transform == "LOGISTIC":
        assert labels.tolist() == [9, 9]


@pytest.mark.parametrize("base", [None, [0.125, 0.0625]])
def test_trees_that_score_both_classes(base: list[float] | None) -> None:
    attributes = trees(STUMP, [(0, 1, 0, 0.75), (0, 1, 1, 0.25), (0, 2, 0, 0.25), (0, 2, 1, 0.75)], "class")
    node = ml_call("TreeEnsembleClassifier", column(0, 1), classlabels_int64s=[7, 9], base_values=base, **attributes)
    labels, scores = results(node)
    assert labels.tolist() == [7, 9]
    np.testing.assert_array_equal(scores, np.add([[0.75, 0.25], [0.25, 0.75]], base or 0))


def test_intercepts_are_optional() -> None:
    node = ml_call("LinearClassifier", column(-1, 2), coefficients=[1.0, 2.0, 3.0], classlabels_ints=[4, 5, 6])
    assert [each.tolist() for each in results(node)] == [[4, 6], [[-1, -2, -3], [2, 4, 6]]]


def test_features_of_an_empty_batch() -> None:
    node = ml_call("FeatureVectorizer", column(), column(), inputdimensions=[1, 2])
    assert results(node)[0].shape == (0, 3)


def test_normalizer_in_place() -> None:
    """Between two other nodes, the output reuses the input's buffer."""
    node = ml_call("Normalizer", np.float32([[-3, 4]]), norm="L2")
    graph = node.model.graph
    graph.input[0].CopyFrom(helper.make_tensor_value_info("x0", graph.input[0].type.tensor_type.elem_type, [1, 2]))
    graph.value_info.append(helper.make_value_info("b", graph.input[0].type))
    graph.node[0].input[0], graph.node[0].output[0] = "a", "b"
    graph.node.insert(0, helper.make_node("Neg", ["x0"], ["a"]))
    graph.node.append(helper.make_node("Neg", ["b"], ["y0"]))
    np.testing.assert_allclose(results(node)[0], [[-0.6, 0.8]], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "unit"), [("int32", 100_000), ("int64", 2**40), ("float32", 8e37)])
def test_normalizer_of_large_values(dtype: str, unit: float) -> None:
    x = np.array([[-3 * unit, 4 * unit]], dtype)
    np.testing.assert_allclose(results(ml_call("Normalizer", x, norm="L2"))[0], [[-0.6, 0.8]], rtol=1e-6)
    np.testing.assert_allclose(results(ml_call("Normalizer", x, norm="L1"))[0], [[-3 / 7, 4 / 7]], rtol=1e-6)


@pytest.mark.parametrize(("mode", "expected"), [("IDF", [5, 0, 0, 3]), ("TFIDF", [10, 0, 0, 3])])
def test_weights_go_by_the_order_of_the_pool(mode: str, expected: list[float]) -> None:
    words = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0], "mode": mode}
    words |= {"pool_int64s": [7, 8], "ngram_indexes": [3, 0], "weights": [3.0, 5.0]}
    assert results(call("TfIdfVectorizer", 9, np.int64([8, 7, 8]), **words))[0].tolist() == expected
