"""RNN, GRU and LSTM, against the equations of the specification."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array
from . import recipe

Activation = Callable[[Array], Array]
# Each with how many of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[int, Any]] = {
    "Sigmoid": (0, lambda x: 1 / (1 + np.exp(-x))),
    "Tanh": (0, np.tanh),
    "Relu": (0, lambda x: np.maximum(x, 0)),
    "Softsign": (0, lambda x: x / (1 + np.abs(x))),
    "Softplus": (0, lambda x: np.logaddexp(x, 0)),
    "LeakyRelu": (1, lambda a, x: np.where(x < 0, a * x, x)),
    "ThresholdedRelu": (1, lambda a, x: np.where(x > a, x, 0)),
    "Elu": (1, lambda a, x: np.where(x < 0, a * np.expm1(x), x)),
    "Affine": (2, lambda a, b, x: a * x + b),
    "ScaledTanh": (2, lambda a, b, x: a * np.tanh(b * x)),
    "HardSigmoid": (2, lambda a, b, x: np.clip(a * x + b, 0, 1)),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# What alpha and beta are when they are left out.
_OMITTED = {"LeakyRelu": [0.01], "ThresholdedRelu": [1], "Elu": [1], "Affine": [1, 0], "HardSigmoid": [0.2, 0.5]}
_NO_DOUBLE = known_fault("LSTM", "Its kernel is registered for double, and refuses it. So does GRU's.")
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(n: Draft, directions: int) -> list[Activation]:
    names = _DEFAULTS[n.op] * directions
    if n.chance(0.4):
        names = [n.pick(name, n.pick(*_ACTIVATIONS)) for name in names]
        n.set(activations=names)
    parameters = [[n.pick(0.25, 0.5, 0.75) for _ in range(_ACTIVATIONS[name][0])] for name in names]
    if all(name in _OMITTED for name in names if _ACTIVATIONS[name][0]) and n.chance(0.3):
        return [partial(_ACTIVATIONS[name][1], *_OMITTED.get(name, ())) for name in names]
    alphas, betas = ([each[index] for each in parameters if len(each) > index] for index in (0, 1))
    n.set(activation_alpha=alphas or None, activation_beta=betas or None)
    return [partial(_ACTIVATIONS[name][1], *each) for name, each in zip(names, parameters, strict=True)]


def _step(n: Draft, activations: list[Activation], x: Array, r: Array, rb: Array, p: Array, h: Array, c: Array) -> Any:
    """The next hidden and cell states. `x` has been through W and its bias."""
    limit = n.attributes.get("clip", np.inf)
    f, g = (lambda value, index=index: activations[index](np.clip(value, -limit, limit)) for index in (0, 1))
    recurrent = h @ r.T + rb
    if n.op == "RNN":
        return f(x + recurrent), c
    if n.op == "GRU":
        update, reset, _ = np.split(f(x + recurrent), 3, axis=1)
        last = slice(2 * h.shape[1], None)
        linear_first = n.attributes.get("linear_before_reset")
        fresh = g(x[:, last] + (reset * recurrent[:, last] if linear_first else (reset * h) @ r[last].T + rb[last]))
        return (1 - update) * fresh + update * h, c
    (xi, xo, xf, xc), (pi, po, pf) = np.split(x + recurrent, 4, axis=1), np.split(p, 3)
    admit = f(xi + pi * c)
    c = (1 - admit if n.attributes.get("input_forget") else f(xf + pf * c)) * c + admit * g(xc)
    return f(xo + po * c) * activations[2](c), c


def _recur(n: Draft, activations: list[Activation], x: Array, w: Array, r: Array, *optional: Any) -> tuple[Array, ...]:
    b, lengths, h, c, p = (*optional, None, None)[:5]
    if batch_first := n.attributes.get("layout"):
        x, h, c = (None if value is None else value.swapaxes(0, 1) for value in (x, h, c))
    (steps, batch, _), (directions, width, hidden) = x.shape, r.shape
    h, c = (np.zeros((directions, batch, hidden)) if value is None else value for value in (h, c))
    b = np.zeros((directions, 2 * width)) if b is None else b
    p = np.zeros((directions, 3 * hidden)) if p is None else p
    lengths = np.full(batch, steps) if lengths is None else lengths
    y = np.zeros((steps, directions, batch, hidden))
    for d in range(directions):
        own = activations[d * len(activations) // directions :]
        for t in range(steps)[:: -1 if d or n.attributes.get("direction") == "reverse" else 1]:
            states = _step(n, own, x[t] @ w[d].T + b[d, :width], r[d], b[d, width:], p[d], h[d], c[d])
            live = t < lengths
            h[d, live], c[d, live] = states[0][live], states[1][live]
            y[t, d, live] = h[d, live]
    return (y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)) if batch_first else (y, h, c)


@recipe("RNN", "GRU", "LSTM")
def recurrent(n: Draft) -> None:
    steps, batch, width, hidden = (
        n.size(most=5),
        n.size(most=9),
        n.size(empty=False, most=17),
        n.size(empty=False, most=33),
    )
    directions = 2 if n.maybe("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    order = -1 if n.maybe("layout", 0, 1) else 1
    gates = _GATES[n.op] * hidden
    n.set(hidden_size=hidden, clip=n.pick(None, None, 0.5))
    n.maybe("linear_before_reset", 0, 1)
    n.maybe("input_forget", 0, 1)
    n.input("X", (*(steps, batch)[::order], width), -1, 1)
    n.input("W", (directions, gates, width), -(width**-0.5), width**-0.5)
    n.input("R", (directions, gates, hidden), -1 / hidden, 1 / hidden)
    state = (*(directions, batch)[::order], hidden)
    shapes = {"B": (directions, 2 * gates), "initial_h": state, "initial_c": state, "P": (directions, 3 * hidden)}
    for name, shape in shapes.items():
        if n.wants(name):
            n.input(name, shape, -0.5, 0.5)
    lengths = n.input("sequence_lens", [batch], 0, steps) if n.wants("sequence_lens") else np.full(batch, steps)
    for output in (1, 2):
        empty = (lengths == 0).reshape(*(1, batch)[::order], 1)
        n.undefined(empty, output=output, reason="the last state of a sequence without steps")
    if n.op != "RNN" and n.dtype("X") == np.float64:
        n.known(_NO_DOUBLE)
    why = "onnx.reference ignores lengths, clip, input_forget and most activations"
    n.expect(partial(_recur, n, _activations(n, directions)), why)
    n.within(magnitude=steps)  # Sigmoid and Tanh are good to a rounding of 1, not of their value.
