"""Nodes of ai.onnx.ml, recurrences, sequences and loops whose parts do not fit are errors, and end no process."""

import re
from typing import Any

import numpy as np
import pytest

from support.classical import ml_call, refusal, results
from support.graphs import Array, parse
from support.operators import Call, call


def ones(*shape: int) -> Array:
    return np.ones(shape, np.float32)


SVM = {"coefficients": [1.0, 1.0], "support_vectors": [1.0] * 4, "rho": [0.0], "kernel_params": [1.0, 0.0, 2.0]}
MODELS = {
    "LinearRegressor": {"coefficients": [1.0, 1.0]},
    "LinearClassifier": {"coefficients": [1.0] * 4, "intercepts": [0.0, 1.0], "classlabels_ints": [0, 1]},
    "SVMRegressor": SVM | {"n_supports": 2},
    "SVMClassifier": SVM | {"vectors_per_class": [1, 1], "classlabels_ints": [0, 1]},
}


FEW = "too few coefficients|coefficients (length|size)"
MISFITS: dict[str, tuple[str, tuple[int, ...], dict[str, Any], str]] = {
    "regressor_features": ("LinearRegressor", (1, 999), {}, FEW),
    "regressor_targets": ("LinearRegressor", (1, 2), {"targets": 999}, FEW),
    "classifier_features": ("LinearClassifier", (1, 999), {}, FEW),
    "classifier_rank": ("LinearClassifier", (1, 2, 0), {}, "rows of features|1-D or 2-D"),
    "classifier_labels": ("LinearClassifier", (1, 2), {"classlabels_ints": [0]}, "class labels|classlabels_ints has"),
    "svm_scalar": ("SVMRegressor", (), {}, "single dimension|1 or 2 dimensions"),
    "svm_supports": ("SVMRegressor", (1, 1), {"n_supports": 4}, FEW),
    "svm_kernel": ("SVMRegressor", (1, 2), {"kernel_params": [1.0]}, "kernel_params"),
    "svm_features": ("SVMClassifier", (999, 1), {}, "rows of 2 features|feature_count=2"),
    "svm_classes": ("SVMClassifier", (1, 2), {"vectors_per_class": [2]}, "vectors_per_class"),
    "svm_negative_count": ("SVMClassifier", (1, 2), {"vectors_per_class": [-1, 3]}, "vectors_per_class"),
}


@pytest.mark.parametrize(("operator", "shape", "damage", "pattern"), MISFITS.values(), ids=list(MISFITS))
def test_linear_models(operator: str, shape: tuple[int, ...], damage: dict[str, Any], pattern: str) -> None:
    assert re.search(pattern, refusal(ml_call(operator, ones(*shape), **MODELS[operator] | damage)))


def test_features() -> None:
    assert "out of range" in refusal(ml_call("ArrayFeatureExtractor", ones(1, 2), np.int64([-1])))
    assert "single dimension" in refusal(ml_call("Normalizer", ones()))
    assert "must have 1 rows" in refusal(ml_call("FeatureVectorizer", ones(1, 2), ones(3, 2), inputdimensions=[2, 2]))
    pairs = {"mode": "TFIDF", "min_gram_length": 2, "max_gram_length": 2, "ngram_counts": [0, 0], "max_skip_count": 0}
    pairs |= {"pool_int64s": [1, 2, 1, 3], "ngram_indexes": [0, 1]}

    def count(**changes: Any) -> Call:
        return call("TfIdfVectorizer", 9, np.int64([1, 2, 3]), **pairs | changes)

    assert "an entry for each n-gram" in refusal(count(ngram_indexes=[0]))
    assert results(count(max_skip_count=2**40))[0].tolist() == [1, 1]


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrences(operator: str, gates: int) -> None:
    x, weights = ones(1, 1, 2), ones(1, 2 * gates, 2)
    assert "3 dimensions" in refusal(call(operator, 14, ones(2), weights, weights, hidden_size=2))
    assert "Input W must have shape" in refusal(call(operator, 14, ones(1, 1, 999), weights, weights, hidden_size=2))
    assert "Input R must have shape" in refusal(call(operator, 14, x, weights, ones(2), hidden_size=2))


@pytest.mark.parametrize("node", ["SequenceAt (s, at)", "SequenceErase (s, at)", "SequenceInsert (s, x, at)"])
def test_sequences(node: str) -> None:
    model = parse(f"g (float[1] x, int64[?] at) => () {{ s = SequenceConstruct (x)\n y = {node} }}")
    model.graph.output.add(name="y")
    assert "must not be empty" in refusal(Call(model, {"x": ones(1), "at": np.int64([])}))


def test_lengths_whose_sum_wraps_around() -> None:
    graph = "g (float[4] x, int64[?] parts) => (int64 y) { s = SplitToSequence (x, parts) y = SequenceLength (s) }"
    parts = np.int64([10**7, 2**63 - 1, 2**63 + 5 - 10**7])
    assert "overflow" in refusal(Call(parse(graph), {"x": ones(4), "parts": parts}))


@pytest.mark.parametrize(("name", "message"), [("n", "'M'"), ("go", "'cond'"), ("again", "empty condition")])
def test_loops(name: str, message: str) -> None:
    graph = """g (int64[?] n, bool[?] go, bool[?] again) => (int64[?] y) {
        y = Loop (n, go) <body = body (int64 i, bool[?] was) => (bool[?] on, int64 item) {
            on = Identity (again)
            item = Neg (i)
        }>
    }"""
    feeds = {"n": np.int64([2]), "go": np.array([True]), "again": np.array([True])}
    assert message in refusal(Call(parse(graph), feeds | {name: feeds[name][:0]}))


@pytest.mark.parametrize(("length", "rate", "edges"), [(16, 8000, (4000, 0)), (16, -8000, (0, -4000))])
def test_mel_weight_matrix(length: int, rate: int, edges: tuple[float, float]) -> None:
    message = refusal(call("MelWeightMatrix", 17, 4, length, rate, *np.float32(edges)))
    assert ("sample_rate is out of range" if rate < 0 else "must lie between") in message


@pytest.mark.parametrize("shape", [(3,), (2, 3, 0)])
def test_multinomial(shape: tuple[int, ...]) -> None:
    assert "[batch_size, class_size]" in refusal(call("Multinomial", 7, ones(*shape)))


def test_random_numbers() -> None:
    assert "negative" in refusal(call("RandomNormal", 7, shape=[2], scale=-1.0))
    assert "above high" in refusal(call("RandomUniformLike", 7, ones(2), low=2.0))
    assert results(call("RandomNormalLike", 7, ones(2), mean=3.0, scale=0.0))[0].tolist() == [3, 3]


def test_a_subgraph_node_without_inputs_and_outputs() -> None:
    graph = """g (float[1] x) => (float[1] y) {
        z = SequenceMap (x) <body = f (float[1] a) => (float[1] b) { b = Neg (a) }>
        y = Neg (x)
    }"""
    model = parse(graph)
    del model.graph.node[0].input[:], model.graph.node[0].output[:]
    assert "invalid model" in refusal(Call(model, {"x": ones(1)}))
