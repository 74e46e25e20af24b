"""DequantizePacked decodes GGUF's block formats to the bit as onnx.reference does."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from support.graphs import Array, parse, random
from support.sessions import run, session

BLOCKS = {name: GGUF_BLOCK_SIZES[kind] for name, kind in GGUF_FORMATS.items()}  # Elements and bytes.
each_format = pytest.mark.parametrize("name", BLOCKS)


def model_of(name: str, shape: Sequence[int], dtype: str = "float", **constants: Array) -> onnx.ModelProto:
    number, dimensions = TensorProto.DataType.Value(dtype.upper()), ", ".join("?" * len(shape))
    graph = f"""g ({"" if constants else "uint8[?] x"}) => ({dtype}[{dimensions}] y) {{
        y = DequantizePacked <format = "{name}", shape = {list(shape)}, output_dtype = {number}> (x)
    }}"""
    return parse(graph, 29, **constants)


def payload(name: str, blocks: int) -> Array:
    """Random bytes, after blocks of one byte each that make scales zero, subnormal, huge and NaN."""
    size = BLOCKS[name][1]
    x = random((blocks, size), "uint8")
    x[:7] = np.array([0, 1, 0x7B, 0x7C, 0x7F, 0x80, 0xFF])[:blocks, None]
    return x.ravel()


def assert_equals_the_reference(model: onnx.ModelProto, feeds: dict[str, Array], **options) -> None:
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
        (actual,) = run(model, feeds, **options)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@each_format
def test_every_format_equals_the_reference(name: str) -> None:
    assert_equals_the_reference(model_of(name, [3, 2, 3 * BLOCKS[name][0]]), {"x": payload(name, 18)})


@pytest.mark.native
@pytest.mark.parametrize("name", [name for name in BLOCKS if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3"))])
def test_the_codebooks_on_several_threads(name: str) -> None:
    """Enough blocks to read nearly every row of the largest codebook."""
    assert_equals_the_reference(model_of(name, [400, 256]), {"x": payload(name, 400)}, intra_op_num_threads=3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "double"])
@pytest.mark.parametrize("name", ["gguf:q4_1", "gguf:q8_k", "gguf:mxfp4"])
def test_each_output_type_is_rounded_once(name: str, dtype: str) -> None:
    assert_equals_the_reference(model_of(name, [40, BLOCKS[name][0]], dtype), {"x": payload(name, 40)})


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_large_weight_on_several_threads(dtype: str) -> None:
    feeds = {"x": payload("gguf:q4_0", 9001)}
    assert_equals_the_reference(model_of("gguf:q4_0", [9001, 32], dtype), feeds, intra_op_num_threads=3)


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_constant_payload(dtype: str, level: str) -> None:
    assert_equals_the_reference(model_of("gguf:q6_k", [9, 256], dtype, x=payload("gguf:q6_k", 9)), {}, level=level)


@pytest.mark.parametrize("shape", [[0], [0, 32], [3, 0]], ids=str)
def test_an_empty_tensor(shape: list[int]) -> None:
    assert_equals_the_reference(model_of("gguf:q8_0", shape), {"x": np.zeros(0, np.uint8)})


@pytest.mark.parametrize("shape", [(0,), (35,), (37,), (2, 18)], ids=str)
def test_a_payload_of_another_shape_is_an_error(shape: tuple[int, ...]) -> None:
    model = model_of("gguf:q4_0", [2, 32])
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.UINT8, None))
    with pytest.raises(Exception, match="x must be 1-D with 36 bytes"):
        run(model, {"x": np.zeros(math.prod(shape), np.uint8).reshape(shape)})


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [("gguf:q9_9", [32], "format"), ("gguf:q4_0", [32, 16], "multiple"), ("gguf:q4_0", [-1, 32], "negative")],
)
def test_bad_attributes_are_refused_at_load(name: str, shape: list[int], cause: str) -> None:
    with pytest.raises(Exception, match=cause):
        session(model_of(name, shape))
