"""With session.x64quantprecision, int8 weights become uint8 where x86's kernels would saturate.

The option does nothing on a processor with VNNI, or on aarch64. ci/avx2 runs these tests where it matters.
"""

from collections.abc import Iterator

import numpy as np
import pytest

from ortpatch.runtime.runner import Options, Runner
from support.graphs import Array, parse, random

X, W = random((3, 32), "uint8"), random((32, 5), "int8")
PRODUCT = X.astype(np.int32) @ W.astype(np.int32)
SCALES = np.arange(1, 6, dtype=np.float32)
# The type of y, the nodes that compute it, and its value.
CASES: dict[str, tuple[str, str, Array]] = {
    "two readers": (
        "int32",
        "a = MatMulInteger (x, w, u0, s0) b = MatMulInteger (again, w, u0, s0) y = Add (a, b)",
        2 * PRODUCT,
    ),
    "one zero point": (
        "int32",
        "a = MatMulInteger (x, w, u0, s0) b = MatMulInteger (x, flipped, u0, s0) y = Sub (a, b)",
        PRODUCT - PRODUCT[:, ::-1],
    ),
    "no zero points": ("int32", "y = MatMulInteger (x, w)", PRODUCT),
    "an empty name": ("int32", 'y = MatMulInteger (x, w, u0, "")', PRODUCT),
    "scales for the columns": ("float", "y = com.microsoft.MatMulIntegerToFloat (x, w, one, scales)", PRODUCT * SCALES),
    "dequantized": (
        "float",
        "a = DequantizeLinear (x, one) b = DequantizeLinear (w, scales) y = MatMul (a, b)",
        PRODUCT * SCALES,
    ),
    "subgraphs": (
        "int32",
        """y = If <then_branch = t () => (int32[3, 5] a) { a = MatMulInteger (x, w, u0, s0) },
                   else_branch = e () => (int32[3, 5] b) { b = MatMulInteger (again, w) }> (c)""",
        PRODUCT,
    ),
}


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    """A child process, as a write past a node's inputs may crash."""
    with Runner() as child:
        yield child


@pytest.mark.parametrize("name", CASES)
def test_the_product_is_exact(name: str, runner: Runner) -> None:
    dtype, body, expected = CASES[name]
    graph = f"g (uint8[3, 32] x, uint8[3, 32] again, bool c) => ({dtype}[3, 5] y) {{ {body} }}"
    model = parse(graph, w=W, flipped=W[:, ::-1], u0=np.uint8(0), s0=np.int8(0), one=np.float32(1), scales=SCALES)
    feeds = {"x": X, "again": X, "c": np.array(True)}
    result = runner.run(model, feeds, Options(config={"session.x64quantprecision": "1"}))
    assert not result.failure
    np.testing.assert_array_equal(result.outputs["y"], expected)
