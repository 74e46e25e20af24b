"""float16 models around x * Sigmoid(x), for the tests of the fusion and of what it saves."""

from collections.abc import Sequence

import numpy as np
import onnx

from support.graphs import Array, parse, random

SHAPE = (1, 8, 8, 8)
TOLERANCE = 1e-2
"""A fusion moves the places where values are rounded to float16."""

# Each step keeps the shape, so any of them can follow any other.
_STEPS = {
    "silu": "{y}_gate = Sigmoid ({x}) {y} = Mul ({x}, {y}_gate)",
    "gelu": "{y}_scaled = Mul ({x}, factor) {y}_gate = Sigmoid ({y}_scaled) {y} = Mul ({y}_gate, {x})",
    "matmul": "{y} = MatMul ({x}, matrix)",
    "conv": "{y} = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({x}, filters, bias)",
    "pool": "{y} = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({x})",
    "tanh": "{y} = Tanh ({x})",
    "residual": "{y} = Add ({x}, x)",
    "swiglu": "{y}_up = MatMul (x, matrix) {y} = Mul ({x}, {y}_up)",
    "transpose": "{y} = Transpose <perm = [0, 1, 3, 2]> ({x})",
    "reshape": "{y}_shape = Shape (x) {y} = Reshape ({x}, {y}_shape)",
    "float": "{y}_wide = Cast <to = 1> ({x}) {y}_sine = Sin ({y}_wide) {y} = Cast <to = 10> ({y}_sine)",
}
_TENSOR = "float16[N, 8, 8, 8]"


def chain(steps: str, opset: int = 17, outputs: Sequence[int] = (), in_subgraph: bool = False) -> onnx.ModelProto:
    """The named steps in a row. `outputs` numbers, from 1, other steps whose results are graph outputs."""
    names = steps.split()
    values = ["x", *(f"t{number}" for number in range(1, len(names) + 1))]
    body = "\n".join(_STEPS[name].format(x=values[i], y=values[i + 1]) for i, name in enumerate(names))
    results = ", ".join(f"{_TENSOR} {values[number]}" for number in (len(names), *outputs))
    if in_subgraph:
        branches = (
            f"then_branch = yes () => ({results}) {{ {body} }},"
            f"else_branch = no () => ({_TENSOR} same) {{ same = Identity (x) }}"
        )
        condition = "dims = Shape (x) size = ReduceProd <keepdims = 0> (dims) filled = Cast <to = 9> (size)"
        body = f"{condition} y = If (filled) <{branches}>"
        results = f"{_TENSOR} y"
    constants = {
        "factor": np.array(1.702, np.float16),
        "matrix": random((8, 8), np.float16, scale=0.3),
        "filters": random((8, 8, 3, 3), np.float16, scale=0.1),
        "bias": random(8, np.float16),
    }
    used = {name: value for name, value in constants.items() if name in body}
    return parse(f"g ({_TENSOR} x) => ({results}) {{ {body} }}", opset, **used)


def feeds() -> dict[str, Array]:
    return {"x": random(SHAPE, np.float16)}
