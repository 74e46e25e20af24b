"""Empty inputs and the parameters of activations in RNN, GRU and LSTM."""

import numpy as np
import pytest

from support.classical import results
from support.graphs import Array
from support.operators import call


def assert_states_of_zeros(operator: str, gates: int, steps: int, batch: int, with_lengths: bool) -> None:
    x, weights = np.ones((steps, batch, 5), np.float32), np.ones((1, 5 * gates, 5), np.float32)
    lengths = np.full(batch, steps, np.int32) if with_lengths else None
    y, state = results(call(operator, 14, x, weights, weights, None, lengths, outputs=2, hidden_size=5))
    assert y.shape == (steps, 1, batch, 5)
    np.testing.assert_array_equal(state, np.zeros((1, batch, 5), np.float32), strict=True)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0), (0, 0)])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_an_empty_input_to_rnn(steps: int, batch: int, with_lengths: bool) -> None:
    assert_states_of_zeros("RNN", 1, steps, batch, with_lengths)


@pytest.mark.parametrize(("operator", "gates"), [("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0), (0, 0)])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_an_empty_input_to_gru_and_lstm(operator: str, gates: int, steps: int, batch: int, with_lengths: bool) -> None:
    assert_states_of_zeros(operator, gates, steps, batch, with_lengths)


def test_parameters_go_to_the_activations_that_take_them() -> None:
    x, weights = np.float32([[[-2]]]), np.ones((2, 1, 1), np.float32)
    attributes = {"direction": "bidirectional", "activations": ["Relu", "Affine"], "hidden_size": 1}
    node = call("RNN", 14, x, weights, weights, activation_alpha=[3.0], activation_beta=[1.0], **attributes)
    assert results(node)[0].ravel().tolist() == [0, -5]


STEP = np.float32([[[-2], [0.5], [2]]])
DEFAULTS = {
    "Affine": [-2, 0.5, 2],
    "LeakyRelu": [-0.02, 0.5, 2],
    "ThresholdedRelu": [0, 0, 2],
    "HardSigmoid": [0.1, 0.6, 0.9],
    "Elu": [np.expm1(-2), 0.5, 2],
}


def activated_by_gru(name: str) -> Array:
    weights = np.float32([[[0], [0], [1]]])  # Both gates stay at one half.
    y = results(call("GRU", 14, STEP, weights, weights, hidden_size=1, activations=["Sigmoid", name]))[0]
    return np.ravel(2 * y)


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_default_parameters(name: str) -> None:
    np.testing.assert_allclose(activated_by_gru(name), DEFAULTS[name], atol=1e-5)


@pytest.mark.parametrize("name", DEFAULTS)
def test_rnn_has_the_defaults_of_gru(name: str) -> None:
    one = np.ones((1, 1, 1), np.float32)
    y = results(call("RNN", 14, STEP, one, one, hidden_size=1, activations=[name]))[0]
    np.testing.assert_allclose(y.ravel(), activated_by_gru(name), atol=1e-5)
