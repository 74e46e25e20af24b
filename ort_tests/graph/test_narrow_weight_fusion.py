"""A product reads a float16 or bfloat16 weight as it is stored, with no Cast in each run."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from support.cpu import IS_ARM
from support.graphs import nodes, op_counts, parse, random, type_name
from support.sessions import assert_valid, optimize

# Below it the weights are converted at load, and the kernels narrow them again when they pack them.
OVER_THE_LIMIT = {"config": {"optimization.float16_weight_conversion_limit": "0"}}
PRODUCTS = {
    "MatMul": "y = MatMul (x, w)",
    "scaled": "p = MatMul (x, w) y = Mul (p, half)",
    "transposed": "t = Transpose (x) u = Transpose (t) y = MatMul (u, w)",
    "Gemm": "y = Gemm <transB = 1, alpha = 0.5> (x, w, bias)",
    "activation": "p = Gemm <transB = 1> (x, w, bias) y = Tanh (p)",
    "twice": "p = MatMul (x, w) y = MatMul (p, w)",
    "subgraph": """y = If (c) <then_branch = a () => (T[3, 160] p) { p = MatMul (x, w) },
                               else_branch = b () => (T[3, 160] q) { q = Gemm <transB = 1> (x, w) }>""",
}


def product(body, dtype, more=""):
    text = f"g (T[3, 160] x, bool c {more}) => (T[3, 160] y) {{ {body} }}".replace("T[", f"{type_name(dtype)}[")
    constants = {"w": random((160, 160), scale=0.1), "bias": random(160), "half": np.float32(0.5)}
    model = parse(text, **{name: value.astype(dtype) for name, value in constants.items()})
    return model, [{"x": random((3, 160)).astype(dtype), "c": np.array(c)} for c in (False, True)]


def cast_inputs(model):
    return [node.input[0] for node in nodes(model, "Cast")]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_takes_the_weight_as_it_is_stored(name, dtype):
    model, feeds = product(PRODUCTS[name], dtype)
    result = assert_valid(model, *feeds, tolerance=2e-2, **OVER_THE_LIMIT)
    assert nodes(result, "NarrowWeightMatMul", "NarrowWeightGemm")
    assert "w" not in cast_inputs(result)


def test_another_reader_keeps_its_cast():
    model, feeds = product("p = MatMul (x, w) q = Tanh (w) y = MatMul (p, q)", np.float16)
    result = assert_valid(model, *feeds, tolerance=2e-2, **OVER_THE_LIMIT)
    assert op_counts(result)["NarrowWeightMatMul"] == cast_inputs(result).count("w") == 1


def test_a_weight_that_the_caller_can_override_is_not_packed():
    model, (feeds, _) = product(PRODUCTS["MatMul"], np.float16, ", T[160, 160] w")
    result = assert_valid(model, feeds, {**feeds, "w": random((160, 160), "float16")}, tolerance=2e-2)
    assert not nodes(result, "NarrowWeightMatMul")


@pytest.mark.parametrize("options", [{"level": "extended"}, {"disabled": ["NarrowWeightFusion"]}], ids=str)
def test_the_pass_can_be_left_out(options):
    assert "w" in cast_inputs(optimize(product(PRODUCTS["MatMul"], np.float16)[0], **options, **OVER_THE_LIMIT))


@pytest.mark.native
def test_a_large_model_converts_only_the_weights_that_need_it():
    text = """g (int64[1] ids, float16[1, 128, 2] x) => (float16[1, 512] y, float16[1, 160, 2] z) {
        found = Gather (table, ids)  y = MatMul (found, w)  z = Add (lifted, offsets)
        lifted = MatMul (lift, x) }"""
    weights = {"table": np.zeros((2**16, 512), np.float16), "w": random((512, 512), "float16")}
    weights |= {"lift": random((160, 128), "float16"), "offsets": random((160, 1), "float16")}
    result = optimize(parse(text, **weights))
    kept = {tensor.name for tensor in result.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16}
    assert kept == {"table", "w"}
    assert not set(cast_inputs(result)) & set(weights)


def test_a_table_is_not_converted_for_the_sake_of_its_neighbours():
    text = """g (int64[1, 2] ids) => (float16[1, 2, 160] y) {
        found = Gather (table, ids)
        normal = LayerNormalization (found, gain)
        p = MatMul (normal, w)
        q = com.microsoft.SkipSimplifiedLayerNormalization (found, p, gain)
        y = MatMul (q, w) }"""
    weights = {"table": random((200, 160)), "gain": random(160), "w": random((160, 160), scale=0.1)}
    model = parse(text, **{name: value.astype(np.float16) for name, value in weights.items()})
    result = assert_valid(model, {"ids": np.array([[199, 3]])}, tolerance=2e-2, **OVER_THE_LIMIT)
    assert not set(cast_inputs(result)) & set(weights)


@pytest.mark.skipif(IS_ARM, reason="The blocked layout is x86's.")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("channels", "shape", "group"),
    [
        (128, (150, 128, 3, 3), 1),
        (132, (600, 132, 1, 1), 1),
        (244, (70, 244, 3, 3), 1),
        (128, (390, 128, 5, 5), 1),
        (3, (140, 3, 7, 7), 1),
        (64, (64, 32, 3, 3), 2),
        (404, (404, 1, 7, 7), 404),
    ],
    ids=["wide", "pointwise", "deep", "deep and wide", "first", "grouped", "depthwise"],
)
def test_a_conv_is_blocked_with_its_filter_in_float16(channels, shape, group, threads):
    form = f"<group = {group}, pads = {[shape[2] // 2] * 4}>"
    text = f"""g (float16[N, {channels}, 4, 3] x, float16[N, {channels}, 4, 3] z) => (float16[N, {shape[0]}, 4, 3] y) {{
        a = Conv {form} (x, w, bias)  b = Conv {form} (z, w)  sum = Add (a, b)  y = Relu (sum) }}"""
    model = parse(text, w=random(shape, "float16", scale=0.05), bias=random(shape[0], "float16"))
    feeds = [
        {name: random((batch, channels, 4, 3), "float16", seed=seed) for seed, name in enumerate("xz")}
        for batch in (2, 0)
    ]
    result = assert_valid(model, *feeds, tolerance=2e-3, intra_op_num_threads=threads, **OVER_THE_LIMIT)
    assert [node.domain for node in nodes(result, "Conv")] == ["com.microsoft.nchwc"] * 2
    (weight,) = (tensor for tensor in result.graph.initializer if len(tensor.dims) == 4)
    assert weight.data_type == onnx.TensorProto.FLOAT16
    assert op_counts(result)["Cast"] == 3
