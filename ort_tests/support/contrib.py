"""Models of one com.microsoft node, and the packing of narrow integers that such nodes read."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx

from ortpatch.catalog.builder import CONTRIB, GraphBuilder
from support.graphs import Array
from support.sessions import run

Inputs = Mapping[str, Array | None]


def node_model(
    op_type: str, inputs: Inputs, fed: Collection[str], outputs: int = 1, /, **attributes: Any
) -> onnx.ModelProto:
    """`inputs` are in the node's order, with None for an empty slot. Those not named in `fed` are constants.

    Fed inputs have no static dimensions, so it is the kernel that has to check them.
    """
    given = {name: value for name, value in inputs.items() if value is not None}
    names = [f"output_{index}" for index in range(outputs)]
    slots = [name if name in given else "" for name in inputs]
    builder = GraphBuilder(op_type)
    for name, value in given.items():
        if name in fed:
            builder.add_input(name, value.dtype, [None] * value.ndim)
        else:
            builder.add_constant(value, name)
    builder.add_node(op_type, slots, names, domain=CONTRIB, **attributes)
    builder.add_untyped_outputs(names)
    return builder.to_model({"": 21, CONTRIB: 1})


def run_node(
    op_type: str, inputs: Inputs, fed: Collection[str], outputs: int = 1, /, threads: int = 1, **attributes: Any
) -> list[Array]:
    feeds = {name: value for name, value in inputs.items() if name in fed and value is not None}
    model = node_model(op_type, inputs, fed, outputs, **attributes)
    return run(model, feeds, intra_op_num_threads=threads, log_severity_level=4)


def codes(shape: tuple[int, ...], bits: int, seed: int = 0) -> Array:
    """Seeded unsigned integers of this width."""
    return np.random.default_rng(seed).integers(0, 2**bits, shape)


def pack(values: Array, bits: int) -> Array:
    """Packs the last axis into bytes, low bits first. Each row is padded with zeros."""
    stream = values.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    return np.packbits(stream.reshape(*values.shape[:-1], values.shape[-1] * bits), axis=-1, bitorder="little")


def assert_close(actual: Array, expected: Array, tolerance: float) -> None:
    """`tolerance` is relative to the largest finite value, as suits the sums of a matrix product."""
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * largest)
