"""At every opset, the optimized graph is never worse than at a lower one, and equals the unoptimized result."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime.capi import _pybind_state

from ortpatch.catalog import fusions, gqa
from ortpatch.catalog.fusions.attention import Bert, DistilBert
from ortpatch.catalog.fusions.cleanup import dimension, reshape
from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.sketch import Drawing, Operand, Sketch, draw
from ortpatch.catalog.opsets import NEWEST_OPSET, ir_version
from support.cpu import IS_ARM
from support.fusions import PLAIN_LAYOUT, assert_fused, at_every_opset
from support.graphs import op_counts
from support.opsets import NEWEST, opsets_and_newest, opsets_from
from support.sessions import assert_valid, optimize, session

FUSIONS = [fusion for fusion in fusions.FUSIONS if fusion.since <= NEWEST]
each_fusion = pytest.mark.parametrize("fusion", FUSIONS, ids=lambda fusion: fusion.name)

# Passes with no entry in the catalog, and why they need none.
NOT_IN_CATALOG = {
    "BiasDropoutFusion": "for other providers",
    "BiasSoftmaxFusion": "for other providers",
    "MatMulActivationFusion": "for other providers",
    "RocmBlasAltImpl": "for other providers",
    "FreeDimensionOverrideTransformer": "matches no operator",
    "CastFloat16Transformer": "not an optimization",
    "BFloat16Fallback": "not an optimization",
    "MemcpyTransformer": "not an optimization",
    "RemoveDuplicateCastTransformer": "not an optimization",
    "Level1_RuleBasedTransformer": "its rules are listed one by one",
    "Level2_RuleBasedTransformer": "its rules are listed one by one",
    "Float16ConvFusion": "only on ARM; see test_float16_conv.py",
    "Float16Promotion": "see test_float16_twins.py",
    "NarrowWeightFusion": "see test_narrow_weight_fusion.py",
    "QLinearConvPoolFusion": "see test_conv_pool_fusion.py",
    "GroupQueryAttentionFusion": "see test_group_query_attention_fuses",
}
# Another pass does the same work if one of these is disabled.
HAVE_A_STAND_IN = {"UnsqueezeElimination", "EnsureUniqueDQForNodeUnit"}


# A later pass also takes some of the graphs that these do.
SUCCESSORS = {"SimplifiedLayerNormFusion": ["RmsNormFusion"], "SkipLayerNormFusion": ["ResidualNormFusion"]}


def instances(optimizer: str) -> list[str]:
    """A pass that runs at two levels has a name for each."""
    return [optimizer + suffix for suffix in ("", "L1", "L2", "_CPUExecutionProvider")]


def test_the_sweeps_reach_the_newest_opset() -> None:
    schemas = _pybind_state.get_all_operator_schema()
    assert NEWEST == NEWEST_OPSET == max(schema.since_version for schema in schemas if schema.domain == "")


@pytest.mark.parametrize(("fusion", "opset"), at_every_opset(FUSIONS))
def test_fuses_and_keeps_the_result(fusion: Fusion, opset: int) -> None:
    example = fusion.example(opset)
    disabled = [name for name in PLAIN_LAYOUT if name != fusion.optimizer]
    optimized = assert_valid(
        example.model, example.feeds, tolerance=fusion.tolerance, config=fusion.config, disabled=disabled
    )
    assert_fused(fusion, op_counts(optimized))


@pytest.mark.native
@each_fusion
def test_never_worse_than_at_a_lower_opset(fusion: Fusion) -> None:
    opsets = range(fusion.since, NEWEST + 1)
    graphs = {opset: op_counts(optimize(fusion.example(opset).model, config=fusion.config)) for opset in opsets}
    for opset in opsets[1:]:
        assert graphs[opset].total() <= graphs[opset - 1].total(), (opset, graphs[opset], graphs[opset - 1])
        # An x86 Conv that left the blocked layout is slower, in fewer nodes.
        assert bool(graphs[opset]["ReorderOutput"]) >= bool(graphs[opset - 1]["ReorderOutput"]), opset


@pytest.mark.native
@pytest.mark.parametrize(
    "fusion", [f for f in FUSIONS if f.optimizer not in {*HAVE_A_STAND_IN, *PLAIN_LAYOUT}], ids=lambda f: f.name
)
def test_the_named_pass_does_the_work(fusion: Fusion) -> None:
    model, others = fusion.example(NEWEST).model, [*PLAIN_LAYOUT, *SUCCESSORS.get(fusion.optimizer, [])]
    with_it, without = (
        op_counts(optimize(model, config=fusion.config, disabled=[*others, *disabled]))
        for disabled in ([], instances(fusion.optimizer))
    )
    assert with_it != without


def test_the_catalog_covers_every_pass(capfd: pytest.CaptureFixture[str]) -> None:
    session(FUSIONS[0].example(NEWEST).model, log_severity_level=1)
    applied = set(re.findall(r"GraphTransformer (\w+) modified", capfd.readouterr().err))
    assert "ConstantFolding" in applied
    covered = {name for fusion in FUSIONS for name in instances(fusion.optimizer)}
    assert applied - covered - set(NOT_IN_CATALOG) == set()


@opsets_from(13)
def test_group_query_attention_fuses(opset: int) -> None:
    layer = gqa.Layer(hidden=32, heads=2, kv_heads=1, head_size=16)
    model = gqa.layer_model(layer)
    model.opset_import[0].version, model.ir_version = opset, ir_version(opset)
    counts = op_counts(assert_valid(model, gqa.layer_feeds(layer, 1, 3), tolerance=1e-4))
    assert (counts["GroupQueryAttention"], counts["RotaryEmbedding"]) == (1, 0)


# What a newer revision can say that the older ones could not. A pass either handles it or leaves the node alone.


def checked(drawing: Drawing, opset: int, tolerance: float = 1e-4) -> Counter[str]:
    example = draw(drawing, opset)
    return op_counts(assert_valid(example.model, example.feeds, tolerance=tolerance))


def between_convs(step: Callable[[Sketch, str], str]) -> Drawing:
    return lambda g: g.conv(step(g, g.conv(g.input(1, 16, 6, 4), 16, 16)), 16, 16, kernel=1)


def between_transposes(step: Callable[[Sketch, str], str]) -> Drawing:
    def drawing(g: Sketch) -> str:
        x = g("Transpose", g.input(1, 6, 4, 16), perm=[0, 3, 1, 2])
        return g("Transpose", step(g, x), perm=[0, 2, 3, 1])

    return drawing


def scales(*values: float) -> list[Operand]:
    return ["", np.array(values, np.float32)]


def sizes(*values: int) -> list[Operand]:
    return ["", "", values]


NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
RESIZES: dict[str, tuple[list[Operand], dict[str, Any]]] = {
    "two-axes": (scales(2, 3), {**NEAREST, "axes": [2, 3]}),
    "swapped-axes": (scales(1, 1, 2, 3), {**NEAREST, "axes": [0, 1, 3, 2]}),
    "negative-axes": (scales(2, 3), {**NEAREST, "axes": [-1, -2]}),
    "sizes-of-two-axes": (sizes(12, 12), {**NEAREST, "axes": [2, 3]}),
    "sizes-of-swapped-axes": (sizes(1, 16, 12, 24), {**NEAREST, "axes": [0, 1, 3, 2]}),
    "not-larger": (sizes(12, 12), {**NEAREST, "axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}),
    "not-smaller": (sizes(12, 12), {**NEAREST, "axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"}),
    "not-larger-on-all-axes": (sizes(1, 16, 12, 8), {**NEAREST, "keep_aspect_ratio_policy": "not_larger"}),
    "antialias-up": (scales(1, 1, 2, 2), {"mode": "linear", "antialias": 1}),
    "antialias-down": (scales(1, 1, 0.5, 0.5), {"mode": "linear", "antialias": 1}),
}


def resize(form: str) -> Callable[[Sketch, str], str]:
    operands, attributes = RESIZES[form]
    return lambda g, x: g("Resize", x, *operands, **attributes)


@opsets_from(18)
def test_a_negative_axis_of_resize_counts_from_the_back(opset: int) -> None:
    checked(between_convs(resize("negative-axes")), opset)


@opsets_from(18)
@pytest.mark.parametrize("form", [form for form in RESIZES if form != "negative-axes"])
def test_resize_attributes_between_convs(form: str, opset: int) -> None:
    checked(between_convs(resize(form)), opset)


@opsets_from(18)
@pytest.mark.parametrize("form", RESIZES)
def test_resize_attributes_between_transposes(form: str, opset: int) -> None:
    checked(between_transposes(resize(form)), opset)


@pytest.mark.skipif(IS_ARM, reason="only x86 has the NCHWc layout")
@pytest.mark.parametrize("opset", [18, 19])
@pytest.mark.parametrize("form", ["two-axes", "swapped-axes", "sizes-of-two-axes", "sizes-of-swapped-axes"])
def test_a_resize_with_axes_stays_blocked(form: str, opset: int) -> None:
    assert checked(between_convs(resize(form)), opset)["ReorderOutput"] == 1


@opsets_from(19)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factor", [2, 1.6])
def test_resize_half_pixel_symmetric(factor: float, mode: str, opset: int) -> None:
    form = {"mode": mode, "coordinate_transformation_mode": "half_pixel_symmetric"}
    checked(between_convs(lambda g, x: g("Resize", x, *scales(1, 1, factor, factor), **form)), opset)


POOLS: dict[str, dict[str, Any]] = {
    "dilated": {"kernel_shape": [2, 2], "dilations": [2, 2]},
    "dilated-and-padded": {"kernel_shape": [2, 2], "dilations": [3, 2], "pads": [1, 1, 1, 1]},
    "overhang": {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    "overhang-without-pads": {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    "uneven-pads": {"kernel_shape": [3, 3], "pads": [0, 0, 2, 1]},
}


@opsets_from(19)
@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("form", POOLS)
def test_average_pool_attributes(form: str, count_include_pad: int, opset: int) -> None:
    checked(between_convs(lambda g, x: g("AveragePool", x, count_include_pad=count_include_pad, **POOLS[form])), opset)


@opsets_from(19)
@pytest.mark.parametrize("form", POOLS)
def test_quantized_average_pool_attributes(form: str, opset: int) -> None:
    step = np.float32(1 / 64)

    def drawing(g: Sketch) -> str:
        x = g("DequantizeLinear", g.input(1, 2, 6, 4, dtype="uint8"), step, np.uint8(128))
        pooled = g("QuantizeLinear", g("AveragePool", x, count_include_pad=1, **POOLS[form]), step, np.uint8(128))
        return g("DequantizeLinear", pooled, step, np.uint8(128))

    checked(drawing, opset, tolerance=float(step))


@opsets_and_newest(22)
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize("from_pad", [False, True])
def test_a_pool_window_that_starts_in_the_end_padding(from_pad: bool, op_type: str, opset: int) -> None:
    """It is dropped if the padding is the pool's own, and kept if it comes from a Pad."""

    def step(g: Sketch, x: str) -> str:
        form: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
        if from_pad:
            return g(op_type, g("Pad", g("Relu", x), [0, 0, 0, 0, 0, 0, 1, 1]), **form)
        return g(op_type, x, pads=[0, 0, 1, 1], **form)

    checked(between_convs(step), opset)


@opsets_from(18)
@pytest.mark.parametrize("axes", [[2, 3], [3, 2], [-1, -2], [0, 1, 3, 2]], ids=str)
def test_pad_axes(axes: list[int], opset: int) -> None:
    lead = [0] * (len(axes) - 2)

    def pad(g: Sketch, x: str) -> str:
        return g("Pad", x, [*lead, 1, 0, *lead, 2, 0], "", axes)

    checked(between_convs(pad), opset)
    checked(between_transposes(pad), opset)


def batch_norm_operands(g: Sketch, types: Sequence[str]) -> list[Operand]:
    return [g.random.uniform(0.5, 2, 16).astype(dtype) for dtype in types]


def after_conv(g: Sketch) -> str:
    return g.conv(g.input(2, 16, 3, 3), 16, 16)


def after_conv_and_relu(g: Sketch) -> str:
    return g("Relu", after_conv(g))


def after_matmul(g: Sketch) -> str:
    return g("MatMul", g.input(3, 4), g.weight(4, 16))


each_producer = pytest.mark.parametrize("producer", [after_conv, after_conv_and_relu, after_matmul])


@opsets_from(15)
@each_producer
@pytest.mark.parametrize("narrow", ["gain", "statistics"])
def test_batch_norm_with_mixed_types(narrow: str, producer: Callable[[Sketch], str], opset: int) -> None:
    types = ["float16", "float16", "float32", "float32"][:: 1 if narrow == "gain" else -1]
    checked(lambda g: g("BatchNormalization", producer(g), *batch_norm_operands(g, types)), opset, tolerance=2e-3)


@opsets_from(14)
@each_producer
def test_batch_norm_in_training_mode_stays(producer: Callable[[Sketch], str], opset: int) -> None:
    def drawing(g: Sketch) -> str:
        operands = batch_norm_operands(g, ["float32"] * 4)
        return g.outputs(3, "BatchNormalization", producer(g), *operands, training_mode=1)[0]

    assert checked(drawing, opset)["BatchNormalization"] == 1


@opsets_from(13)
@pytest.mark.parametrize("constant", [True, False])
def test_dropout_that_may_be_training_stays(constant: bool, opset: int) -> None:
    def drawing(g: Sketch) -> str:
        training = np.True_ if constant else g.input(values=np.array(True))
        return g("Cos", g("Dropout", g("Sin", g.input(64)), 0.5, training, seed=1))

    assert checked(drawing, opset)["Dropout"] == 1


@opsets_from(15)
@pytest.mark.parametrize(
    ("window", "index"), [({"start": 1}, 0), ({"start": -2}, 0), ({"end": 2}, -1), ({"end": -1}, 0)], ids=str
)
def test_reshape_from_part_of_a_shape(window: dict[str, int], index: int, opset: int) -> None:
    def drawing(g: Sketch) -> str:
        x = g.input("batch", "sequence", 6)
        return reshape(g, x, dimension(g, x, index, **window), -1, 2)

    checked(drawing, opset)


@opsets_from(15)
def test_cast_before_part_of_a_shape(opset: int) -> None:
    checked(lambda g: g("Shape", g("Cast", g.input("batch", 3, 4), to=TensorProto.INT32), start=1, end=2), opset)


@opsets_from(14)
def test_computed_reshape_with_allowzero(opset: int) -> None:
    """The fusion writes 0 for a dimension that is kept, which allowzero would take literally."""

    def drawing(g: Sketch) -> str:
        x = g.input("batch", "sequence", 8)
        return reshape(g, x, dimension(g, x, 0), dimension(g, x, 1), 2, 4, allowzero=1)

    checked(drawing, opset)


@opsets_from(15)
@pytest.mark.parametrize("block", [Bert, DistilBert])
@pytest.mark.parametrize(
    "form", [{"allowzero": 1}, {"shape_window": {"start": 0}}, {"shape_window": {"end": 2}}], ids=str
)
def test_attention_with_newer_attributes(form: dict[str, Any], block: type[Bert], opset: int) -> None:
    checked(block(**form), opset)


@opsets_from(12)
@pytest.mark.parametrize(
    "block",
    [Bert(softmax={"axis": 2}), DistilBert(softmax={"axis": 1}), Bert(mask_axes=(1, 3))],
    ids=["softmax-over-queries", "softmax-over-heads", "mask-over-queries"],
)
def test_what_only_looks_like_attention_stays(block: Bert, opset: int) -> None:
    assert checked(block, opset)["Attention"] == 0


def test_the_default_softmax_axis_was_not_the_last_at_opset_12() -> None:
    assert checked(Bert(softmax={}), 12)["Attention"] == 0


@opsets_from(12)
@pytest.mark.parametrize("block", [Bert, DistilBert])
def test_embedding_with_negative_indices(block: type[Bert], opset: int) -> None:
    checked(block(lowest_id=-2), opset)
