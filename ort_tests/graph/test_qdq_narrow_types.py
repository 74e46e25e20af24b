"""The Q/DQ passes give no operator a type of 8 bits or fewer that it does not take, and change no value of one."""

import numpy as np
import onnx
import pytest

from support.graphs import op_counts, parse, random, type_name
from support.opsets import NEWEST
from support.sessions import assert_valid

pytestmark = pytest.mark.native

SINCE = {"FLOAT8E5M2": 19, "FLOAT8E4M3FN": 19, "INT4": 21, "UINT4": 21, "FLOAT4E2M1": 23, "INT2": 25, "UINT2": 25}
TYPES = [(name, opset) for name, since in SINCE.items() for opset in sorted({since, NEWEST}) if since <= NEWEST]
WITH_INFINITY = [(name, opset) for name, opset in TYPES if name == "FLOAT8E5M2"]
FINITE_FLOAT8 = [(name, opset) for name, opset in TYPES if name == "FLOAT8E4M3FN"]
PACKED = [(name, opset) for name, opset in TYPES if not name.startswith("FLOAT8")]
STEPS = {
    "nothing": "Identity (real)",
    "Slice": "Slice (real, zero_index, one_index)",
    "Reshape": "Reshape (real, shape)",
    "Unsqueeze": "Unsqueeze (real, zero_index)",
    "Transpose": "Transpose <perm = [0, 2, 3, 1]> (real)",
    "MaxPool": "MaxPool <kernel_shape = [2, 2]> (real)",
    "ReduceMax": "ReduceMax (real, one_index)",
    "Concat": "Concat <axis = 1> (real, real)",
    "two Transposes": "Transpose <perm = [0, 3, 1, 2]> (magnitude)",
}


def assert_the_result_stays(name: str, opset: int, step: str, requantized: bool) -> None:
    """The first Q lets an infinity through where the type has one. The second saturates it."""
    before = "turned = Transpose <perm = [0, 2, 3, 1]> (real) magnitude = Abs (turned)" if "two" in step else ""
    after = "again = QuantizeLinear (moved, scale, zero) last = DequantizeLinear (again, scale, zero)"
    graph = f"""g (float[2, 4, 2, 2] x) => (float[?, ?] y) {{
        codes = QuantizeLinear <saturate = {int(name != "FLOAT8E5M2")}> (x, scale, zero)
        real = DequantizeLinear (codes, scale, zero)
        {before}
        moved = {STEPS[step]}
        {after if requantized else "last = Neg (moved)"}
        y = Flatten (last)
    }}"""
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name)))
    indices = {"zero_index": np.array([0]), "one_index": np.array([1]), "shape": np.array([4, 8])}
    x = random((2, 4, 2, 2))
    x[0, 0, 0] = 1e9, -1e9
    assert_valid(parse(graph, opset, scale=np.float32(0.5), zero=zero, **indices), {"x": x})


@pytest.mark.parametrize(("step", "requantized"), [*((step, False) for step in STEPS), ("nothing", True)])
@pytest.mark.parametrize(("name", "opset"), WITH_INFINITY)
def test_no_q_that_saturates_an_infinity_is_added_or_removed(
    name: str, opset: int, step: str, requantized: bool
) -> None:
    assert_the_result_stays(name, opset, step, requantized)


@pytest.mark.parametrize(
    ("name", "opset", "step", "requantized"),
    [
        *((*kind, step, True) for kind in WITH_INFINITY for step in STEPS if step != "nothing"),
        *((*kind, step, again) for kind in FINITE_FLOAT8 for step in STEPS for again in (False, True)),
    ],
)
def test_no_operator_is_given_float8(name: str, opset: int, step: str, requantized: bool) -> None:
    assert_the_result_stays(name, opset, step, requantized)


@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize(("name", "opset"), PACKED)
def test_no_maxpool_is_given_a_packed_type(name: str, opset: int, requantized: bool) -> None:
    assert_the_result_stays(name, opset, "MaxPool", requantized)


@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize("step", [step for step in STEPS if step != "MaxPool"])
@pytest.mark.parametrize(("name", "opset"), PACKED)
def test_no_other_operator_is_given_a_packed_type(name: str, opset: int, step: str, requantized: bool) -> None:
    assert_the_result_stays(name, opset, step, requantized)


@pytest.mark.parametrize("level", ["basic", "all"])
@pytest.mark.parametrize("opset", [19, 20, 21])
@pytest.mark.parametrize("name", ["FLOAT8E5M2", "FLOAT8E4M3FN"])
def test_float8_is_not_transposed_before_opset_21(name: str, opset: int, level: str) -> None:
    """Above the basic level, the pass that drops Q/DQ pairs can make such a Transpose too."""
    graph = """g (float[3, 4, 3] x, bool c) => (float[4, 3, 3] y, float[1, 36] z) {
        turned = Transpose <perm = [1, 2, 0]> (x)
        codes = QuantizeLinear (turned, scale, zero)
        real = DequantizeLinear (codes, scale, zero)
        y = If (c) <then_branch = t () => (float[4, 3, 3] a) { a = Neg (real) },
                    else_branch = e () => (float[4, 3, 3] b) { b = Abs (real) }>
        back = Transpose <perm = [2, 0, 1]> (real)
        z = Flatten <axis = 0> (back)
    }"""
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name)))
    model = parse(graph, opset, scale=np.float32(0.125), zero=zero)
    assert_valid(model, {"x": random((3, 4, 3)), "c": np.array(True)}, level=level)


@pytest.mark.parametrize(
    "nodes",
    [
        "turned = Transpose (x) sum = Add (turned, real) y = Transpose (sum)",
        "column = Unsqueeze (real, axes) y = Add (x, column)",
    ],
    ids=["Transpose", "Unsqueeze"],
)
def test_a_single_block_keeps_its_rank(nodes: str) -> None:
    graph = f"""g (float[2, 2] x) => (float[2, 2] y) {{
        real = DequantizeLinear <axis = 0, block_size = 2> (codes, scale, zero)
        {nodes}
    }}"""
    constants = {"codes": np.int8([2, 11]), "scale": np.float32([0.25]), "zero": np.int8([3]), "axes": np.int64([1])}
    assert_valid(parse(graph, **constants), {"x": random((2, 2))})


@pytest.mark.parametrize("right", [np.int8, np.uint8])
@pytest.mark.parametrize("left", [np.int8, np.uint8])
def test_an_integer_product_fuses_with_any_signs(left: type, right: type) -> None:
    graph = f"""g ({type_name(left)}[5, 37] a, float[19] scales) => (float[5, 19] y) {{
        product = MatMulInteger (a, b, a_zero, b_zero)
        real = Cast <to = 1> (product)
        scale = Mul (a_scale, scales)
        y = Mul (real, scale)
    }}"""
    rng = np.random.default_rng(0)
    a = rng.integers(np.iinfo(left).min, np.iinfo(left).max, (5, 37), left, endpoint=True)
    # Small, as uint8 by int8 saturates on processors without VNNI.
    b = rng.integers(-60, 60, (37, 19)).astype(right)
    model = parse(graph, b=b, a_zero=left(3), b_zero=right(5), a_scale=np.float32(0.5))
    optimized = assert_valid(model, {"a": a, "scales": np.full(19, 0.25, np.float32)})
    assert op_counts(optimized) == {"MatMulIntegerToFloat": 1}
