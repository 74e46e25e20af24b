"""A float16 model gets the fusions of its float32 twin, with Casts only where a float32 region begins and ends."""

from collections import Counter
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from ortpatch.catalog import classifiers, detector, gqa
from ortpatch.catalog.fusions import FUSIONS
from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.cpu import has_float16_arithmetic
from support.fusions import at_every_opset
from support.graphs import attribute, nodes, op_counts, parse, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_same, assert_valid, optimize, run

# A fusion moves the places where values are rounded to float16.
TOLERANCE = 2e-2
LIMIT = "optimization.float16_weight_conversion_limit"
COMPUTE_IN_FLOAT16 = {"AveragePool", "Conv", "Gemm", "GlobalAveragePool", "MatMulNBits", "MaxPool"}
"""On a CPU with float16 arithmetic, these keep their kernels, and so need not look like their float32 twins."""


def without_casts(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in nodes(model) if node.op_type != "Cast")


def inner_casts(model: onnx.ModelProto) -> list[str]:
    """The Casts that neither read an input of the graph nor write an output."""
    ends = {value.name for value in (*model.graph.input, *model.graph.output)}
    return [node.name for node in nodes(model, "Cast") if ends.isdisjoint([*node.input, *node.output])]


def types(model: onnx.ModelProto) -> dict[str, int]:
    """The element type of each value whose type is declared or can be inferred."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    return values | {weight.name: weight.data_type for weight in graph.initializer}


def reads_float16(model: onnx.ModelProto, *op_types: str) -> bool:
    """Whether there are such nodes, and each has a float16 operand."""
    found, known = nodes(model, *op_types), types(model)
    return bool(found) and all(TensorProto.FLOAT16 in map(known.get, node.input) for node in found)


def weight_bytes(model: onnx.ModelProto) -> int:
    return sum(onnx.numpy_helper.to_array(weight).nbytes for weight in model.graph.initializer)


def checked(drawing: Drawing, opset: int = NEWEST, **options: Any) -> onnx.ModelProto:
    example = draw(drawing, opset, "float16")
    # ARM's float16 pools are in this domain. ORT does not add it to a saved model, and the checker wants it.
    example.model.opset_import.append(onnx.helper.make_opsetid("com.ms.internal.nhwc", min(opset, 21)))
    return assert_valid(example.model, example.feeds, tolerance=TOLERANCE, **options)


def assert_like_twin(optimized: onnx.ModelProto, twin: onnx.ModelProto) -> None:
    ours, theirs = without_casts(optimized), without_casts(twin)
    assert not ours - theirs
    # Constants are folded again after the conversion, which removes the Unsqueezes that a fusion puts on them.
    assert set(theirs - ours) <= {"Unsqueeze"}
    assert len(inner_casts(optimized)) <= len(inner_casts(twin)), inner_casts(optimized)


@pytest.mark.parametrize(("fusion", "opset"), at_every_opset(fusion for fusion in FUSIONS if fusion.float16))
def test_gets_the_fusions_of_its_float32_twin(fusion: Fusion, opset: int) -> None:
    optimized = checked(fusion.drawing, opset, config=fusion.config)
    in_float32 = fusion.example(opset).model
    twin = optimize(in_float32, config=fusion.config)
    if not (has_float16_arithmetic() and COMPUTE_IN_FLOAT16 & {*op_counts(in_float32), *op_counts(twin)}):
        assert_like_twin(optimized, twin)


@pytest.mark.native
@opsets_and_newest(22)
@pytest.mark.parametrize(
    "build", [classifiers.efficientnet_b0, classifiers.mobilenet_v3, classifiers.resnet18, detector.yolov8n]
)
def test_a_whole_network(build: Any, opset: int) -> None:
    model, twin = build("float16", opset, size=64), build("float32", opset, size=64)
    x = random((1, 3, 64, 64), np.float16)
    optimized = optimize(model)
    (actual,), (expected,) = run(model, {"x": x}), run(twin, {"x": x.astype(np.float32)})
    assert actual.dtype == np.float16
    assert np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max()
    if has_float16_arithmetic():
        assert op_counts(optimized)["NhwcFusedConv"] == op_counts(model)["Conv"]
    else:
        assert_like_twin(optimized, optimize(twin))


def test_group_query_attention_fuses_and_keeps_its_float16_cache() -> None:
    layer = gqa.Layer(hidden=32, heads=2, kv_heads=1, dtype="float16")
    optimized = assert_valid(gqa.layer_model(layer), gqa.layer_feeds(layer, 1, 1, past=3), tolerance=TOLERANCE)
    (attention,) = nodes(optimized, "GroupQueryAttention")
    assert not nodes(optimized, "RotaryEmbedding")
    assert set(attention.input[3:5]) <= {value.name for value in optimized.graph.input}
    assert set(attention.output[1:3]) <= {value.name for value in optimized.graph.output}


def conv_relu_pool(g: Sketch) -> str:
    x = g("MaxPool", g("Relu", g.conv(g.input(1, 16, 4, 4), 16, 16)), kernel_shape=[2, 2])
    return g.conv(x, 16, 16)


def test_convolutions_use_float16_kernels_only_where_the_cpu_has_them() -> None:
    optimized = checked(conv_relu_pool)
    counts = op_counts(optimized)
    assert counts["Relu"] == 0
    assert counts["Cast"] == (0 if has_float16_arithmetic() else 2)
    assert reads_float16(optimized, "Conv", "FusedConv", "NhwcFusedConv") == has_float16_arithmetic()


def test_quick_gelu_between_float16_neighbours_needs_no_cast() -> None:
    def drawing(g: Sketch) -> str:
        x = g("Reshape", g.input(2, 8), [4, 4])
        return g("Flatten", g("Mul", x, g("Sigmoid", x)), axis=0)

    assert op_counts(checked(drawing)) == {"Reshape": 1, "QuickGelu": 1, "Flatten": 1}


def test_moving_data_needs_no_cast() -> None:
    def drawing(g: Sketch) -> list[str]:
        moved = g("Concat", g("Transpose", g.input(2, 3), perm=[1, 0]), g.input(3, 2), axis=0)
        return [moved, g("Sin", g.input(4))]

    optimized = checked(drawing)
    assert reads_float16(optimized, "Transpose", "Concat")
    assert op_counts(optimized)["Cast"] == 2


def test_a_table_is_gathered_from_before_it_is_converted() -> None:
    optimized = checked(lambda g: g("Sin", g("Gather", g.input(64, 4), [3, 1])))
    assert reads_float16(optimized, "Gather")


def test_quantizers_keep_float16() -> None:
    def drawing(g: Sketch) -> str:
        x = g("DequantizeLinear", g.input(64, dtype="uint8"), 0.0437, np.uint8(128))
        return g("QuantizeLinear", g("Neg", x), 0.0291, np.uint8(128))

    optimized = checked(drawing)
    assert reads_float16(optimized, "DequantizeLinear", "QuantizeLinear")


def test_a_weight_that_names_its_output_type_fuses() -> None:
    def drawing(g: Sketch) -> str:
        codes = g.random.integers(-8, 8, 32 * 4).tolist()
        g.graph.initializer.append(onnx.helper.make_tensor("codes", TensorProto.INT4, [32, 4], codes))
        form = {"axis": 0, "block_size": 16, "output_dtype": TensorProto.FLOAT16}
        return g("MatMul", g.input(3, 32), g("DequantizeLinear", "codes", g.weight(2, 4, scale=0.1), **form))

    optimized = checked(drawing, 23, config={"session.qdq_matmulnbits_accuracy_level": "1"})
    assert without_casts(optimized) == {"MatMulNBits": 1}


@pytest.mark.parametrize("widened_again", [False, True])
def test_a_cast_of_the_model_keeps_its_rounding(widened_again: bool) -> None:
    x = np.array([1.0003, 2049.0, 1e-9, 7e4], np.float32)

    def drawing(g: Sketch) -> str:
        narrow = g("Cast", g("Abs", g.input(4, values=x)), to=TensorProto.FLOAT16)
        if widened_again:
            return g("Neg", g("Cast", narrow, to=TensorProto.FLOAT))
        return g("Cast", g("Neg", narrow), to=TensorProto.FLOAT)

    example = draw(drawing, NEWEST, "float16")
    assert_same(run(example.model, example.feeds), [np.array([-1, -2048, 0, -np.inf], np.float32)])


@pytest.mark.parametrize("op_type", ["Mul", "BatchNormalization"])
def test_folding_into_weights_does_not_overflow(op_type: str) -> None:
    """300 times 300 is no float16, but the inputs are so small that every tensor of the model is."""

    def drawing(g: Sketch) -> str:
        x = g.input(1, 1, 2, 2, values=np.full((1, 1, 2, 2), 1e-3, np.float16))
        product = g("Conv", x, np.full((1, 1, 1, 1), 300, np.float16), kernel_shape=[1, 1])
        return g("Mul", product, 300.0) if op_type == "Mul" else g(op_type, product, [300.0], [0.0], [0.0], [1.0])

    checked(drawing)


def test_an_overridable_initializer_keeps_its_type_in_a_fusion() -> None:
    model = parse(
        "g (float16[3, 4] x, float16[4, 4] w) => (float16[3, 4] y) { t = MatMul (x, w) y = Div (t, four) }",
        w=random((4, 4), np.float16),
        four=np.float16(4),
    )
    x = {"x": random((3, 4), np.float16, seed=1)}
    optimized = assert_valid(model, x, {**x, "w": random((4, 4), np.float16, seed=2)}, tolerance=TOLERANCE)
    assert types(optimized)["w"] == TensorProto.FLOAT16
    assert without_casts(optimized) == {"FusedMatMul": 1}


def test_a_shared_weight_is_converted_once() -> None:
    def drawing(g: Sketch) -> str:
        weight = g.weight(8, 8)
        return g("MatMul", g("Sin", g("MatMul", g.input(2, 8), weight)), weight)

    assert weight_bytes(checked(drawing)) == 8 * 8 * 4


@pytest.mark.parametrize(
    "source",
    [
        "ConstantOfShape <value = float16[1] {15360}> (dims)",
        "EyeLike <dtype = 10> (x)",
        "Cast <to = 10> (dims)",
        "RandomUniformLike <dtype = 10, low = 1.0, high = 1.0> (x)",
    ],
    ids=lambda source: source.split(" (")[0],
)
def test_a_type_that_an_attribute_names(source: str) -> None:
    body = f"x = Sin (input) dims = Shape (x) made = {source} sum = Add (x, made) y = Cos (sum)"
    model = parse(f"g (float16[N, 2] input) => (float16[N, 2] y) {{ {body} }}")
    assert_valid(model, {"input": random((2, 2), np.float16)}, tolerance=TOLERANCE)


def test_branches_fuse_and_read_values_and_weights_from_outside() -> None:
    model = parse(
        """g (float16[3, 4] x, bool flag) => (float16[3, 4] y) {
            outer = MatMul (x, w)
            chosen = If (flag) <
                then_branch = yes () => (float16[3, 4] a) { product = MatMul (outer, w) a = Div (product, four) },
                else_branch = no () => (float16[3, 4] b) { b = Identity (outer) }>
            y = Add (chosen, outer)
        }""",
        w=random((4, 4), np.float16, scale=0.5),
        four=np.float16(4),
    )
    x = random((3, 4), np.float16, seed=1)
    feeds = [{"x": x, "flag": np.array(flag)} for flag in (True, False)]
    counts = op_counts(assert_valid(model, *feeds, tolerance=TOLERANCE))
    assert (counts["FusedMatMul"], counts["Div"]) == (1, 0)


def test_a_loop_body_fuses_and_carries_float16() -> None:
    model = parse(
        """g (float16[3, 4] x, int64 count) => (float16[3, 4] y, float16[N, 3, 4] steps) {
            y, steps = Loop (count, "", x) <body = step (int64 i, bool go, float16[3, 4] state)
                    => (bool again, float16[3, 4] next, float16[3, 4] seen) {
                again = Identity (go)
                product = MatMul (state, w)
                next = Div (product, two)
                seen = Sin (state)
            }>
        }""",
        w=random((4, 4), np.float16),
        two=np.float16(2),
    )
    feeds = {"x": random((3, 4), np.float16, seed=1), "count": np.array(3, np.int64)}
    counts = op_counts(assert_valid(model, feeds, tolerance=TOLERANCE))
    assert (counts["FusedMatMul"], counts["Div"]) == (1, 0)


WIDTH = 160


def large_layer(g: Sketch) -> str:
    x = g("Add", g("MatMul", g.input("batch", "sequence", WIDTH), g.weight(WIDTH, WIDTH, scale=0.1)), g.weight(WIDTH))
    return g("Gelu", x)


@pytest.mark.internal
@pytest.mark.parametrize(("limit", "converted"), [(0, False), (None, True)])
def test_a_model_over_the_weight_limit_still_fuses(limit: int | None, converted: bool) -> None:
    optimized = checked(large_layer, config={} if limit is None else {LIMIT: str(limit)})
    (weight,) = (weight for weight in optimized.graph.initializer if len(weight.dims) == 2)
    assert weight.data_type == (TensorProto.FLOAT if converted else TensorProto.FLOAT16)
    assert without_casts(optimized) == {"MatMul" if converted else "NarrowWeightMatMul": 1, "BiasGelu": 1}


def test_a_float16_epsilon_is_kept() -> None:
    (fusion,) = (fusion for fusion in FUSIONS if fusion.name == "layernorm")
    (norm,) = nodes(checked(fusion.drawing), "LayerNormalization")
    assert attribute(norm, "epsilon") == 0.125
