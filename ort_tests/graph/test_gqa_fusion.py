"""GroupQueryAttentionFusion: one packed projection, and the rotary step inside the attention node."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ortpatch.catalog.gqa import OPTIONAL_INPUTS, Int4, Layer, layer_feeds, layer_model
from support.attention import INPUTS, assert_matches, reference, tolerance
from support.graphs import Array, attribute, nodes, op_counts, random
from support.sessions import assert_same, assert_valid, optimize, run, session

PASS = "GroupQueryAttentionFusion"
PROJECTIONS = ("MatMul", "MatMulNBits", "Gemm", "FusedMatMul")
SUBSETS = [subset for size in range(4) for subset in itertools.combinations(OPTIONAL_INPUTS, size)]
PLAIN = Layer()
SQUARE = Layer(hidden=64)
"""Its output can feed another layer."""

Edit = Callable[[onnx.ModelProto], dict[str, Array] | None]
"""Changes a model, and returns the feeds of any inputs that it adds."""

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])


def steps(layer: Layer, layers: int = 1) -> list[dict[str, Array]]:
    """A prompt, a later prompt and a decode step with rows of different lengths, at positions in no order."""
    result = [layer_feeds(layer, *sizes, layers) for sizes in ((2, 5, 0), (1, 3, 4), (3, 1, 7))]
    result[2]["seqlens_k"] = np.array([7, 2, 7], np.int32)
    for feeds in result:
        feeds["position_ids"] = random(feeds["position_ids"].shape, np.int64) % 20
    return result


def optimized(
    layer: Layer, model: onnx.ModelProto | None = None, layers: int = 1, **more_feeds: Array
) -> onnx.ModelProto:
    feeds = [{**step, **more_feeds} for step in steps(layer, layers)]
    # The caches of a shorter row end in zeros, fused or not, so whole outputs can be compared.
    return assert_valid(model or layer_model(layer, layers), *feeds, tolerance=tolerance(layer.dtype))


def assert_fused(model: onnx.ModelProto, layers: int = 1) -> None:
    counts = op_counts(model)
    assert len(nodes(model, *PROJECTIONS)) == counts["GroupQueryAttention"] == layers, counts
    assert counts["Add"] <= layers, counts
    assert set(counts) <= {*PROJECTIONS, "GroupQueryAttention", "Add", "Cast", "Reshape"}, counts
    for attention in nodes(model, "GroupQueryAttention"):
        assert attribute(attention, "do_rotary") == 1
        assert attention.input[1:3] == ["", ""]


def node(model: onnx.ModelProto, name: str) -> onnx.NodeProto:
    return next(candidate for candidate in nodes(model) if candidate.name == name)


def constants(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def set_constant(model: onnx.ModelProto, name: str, value: Array | None) -> None:
    kept = [tensor for tensor in model.graph.initializer if tensor.name != name]
    del model.graph.initializer[:]
    model.graph.initializer.extend(kept if value is None else [*kept, numpy_helper.from_array(value, name)])


def set_attribute(model: onnx.ModelProto, owner: str, name: str, value: Any) -> None:
    attributes = node(model, owner).attribute
    kept = [existing for existing in attributes if existing.name != name]
    del attributes[:]
    attributes.extend([*kept, helper.make_attribute(name, value)])


def declare(name: str, rank: int, element: int = onnx.TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, [None] * rank)


@both_types
@pytest.mark.parametrize("optional", SUBSETS, ids=lambda subset: "+".join(subset) or "none")
def test_fuses_with_every_subset_of_optional_inputs(optional: tuple[str, ...], dtype: str) -> None:
    result = optimized(Layer(optional_inputs=optional, dtype=dtype))
    assert_fused(result)
    slots = dict(zip(INPUTS, nodes(result, "GroupQueryAttention")[0].input, strict=False))
    assert [slots[name] for name in INPUTS[3:7]] == ["0.past_key", "0.past_value", *INPUTS[5:7]]
    assert slots["position_ids"] == "position_ids"
    for name in ("attention_bias", "head_sink"):
        assert slots.get(name, "") == (name if name in optional else "")


FORMS = {
    "plain": PLAIN,
    "bias": Layer(bias="qkv"),
    "bias-on-q": Layer(bias="q"),
    "bias-on-k-and-v": Layer(bias="kv"),
    "float16-bias": Layer(dtype="float16", bias="qv"),
    "interleaved": Layer(interleaved=True),
    "float16-interleaved": Layer(interleaved=True, dtype="float16"),
    "partial-rotary": Layer(head_size=32, rotary_dim=16),
    "partial-interleaved": Layer(head_size=48, rotary_dim=32, interleaved=True),
    "whole-rotary-spelled-out": Layer(rotary_dim=16),
    "one-kv-head": Layer(kv_heads=1),
    "no-grouping": Layer(kv_heads=4),
    "window": Layer(attributes={"local_window_size": 2}),
    "not-causal": Layer(attributes={"causal": 0}),
    "softcap-smooth-scale": Layer(attributes={"softcap": 1.5, "smooth_softmax": 1, "scale": 0.4}),
    "rotary-off-spelled-out": Layer(attributes={"do_rotary": 0, "rotary_interleaved": 1}),
    # 96 rows make three blocks, so a row of packed zero points ends in half a byte.
    "int4": Layer(int4=Int4()),
    "int4-padded-block": Layer(int4=Int4(block_size=64)),
    "int4-zero-points": Layer(int4=Int4(zero_points="packed")),
    "int4-flat-zero-points": Layer(int4=Int4(zero_points="packed", flat=True)),
    "int4-float-zero-points": Layer(int4=Int4(zero_points="float")),
    "int4-added-bias": Layer(int4=Int4(), bias="qkv"),
    "int4-added-bias-on-k": Layer(int4=Int4(), bias="k"),
    "int4-bias-input": Layer(int4=Int4(bias_input=True), bias="qkv"),
    "int4-bias-input-on-q-and-v": Layer(int4=Int4(bias_input=True), bias="qv"),
    "int4-accuracy-level": Layer(int4=Int4(accuracy_level=4, zero_points="packed")),
    "int4-float16": Layer(int4=Int4(zero_points="packed", bias_input=True), bias="qkv", dtype="float16"),
    "int4-everything": Layer(int4=Int4(zero_points="packed"), bias="qkv", optional_inputs=OPTIONAL_INPUTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_fuses(form: str) -> None:
    layer = FORMS[form]
    result = optimized(layer)
    assert_fused(result)
    if layer.int4:
        assert attribute(nodes(result, "MatMulNBits")[0], "accuracy_level", 0) == layer.int4.accuracy_level


def standard_rotary(layer: Layer) -> onnx.ModelProto:
    """The layer with ONNX's RotaryEmbedding, whose inputs come in another order."""
    model = layer_model(layer)
    model.opset_import[0].version = 23
    for name, heads in (("0.q.rotary", layer.heads), ("0.k.rotary", layer.kv_heads)):
        rotary = node(model, name)
        rotary.domain = ""
        rotary.input.append(rotary.input.pop(1))
        set_attribute(model, name, "num_heads", heads)
    return model


@pytest.mark.parametrize("form", ["plain", "float16-bias", "partial-interleaved", "int4-everything"])
def test_fuses_the_standard_rotary_embedding(form: str) -> None:
    assert_fused(optimized(FORMS[form], standard_rotary(FORMS[form])))


def test_one_row_of_standard_position_ids_still_serves_a_batch() -> None:
    model = standard_rotary(PLAIN)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    feeds = {**steps(PLAIN)[0], "position_ids": np.array([[4, 0, 9, 2, 2]])}
    assert op_counts(assert_valid(model, feeds, tolerance=tolerance("float32")))["RotaryEmbedding"] == 2


def test_fuses_with_padded_chunks_in_a_quantized_sliding_cache() -> None:
    quantized = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    model = layer_model(Layer(attributes={"local_window_size": 3, "sliding_window_cache": 1, **quantized}))
    set_constant(model, "scale", np.float32([0.125]))
    model.graph.input.append(declare("query_seqlens", 1, onnx.TensorProto.INT32))
    node(model, "0.attention").input.extend(["", "", "", "", "", "scale", "scale", "", "", "query_seqlens"])
    for value in (*model.graph.input, *model.graph.output):
        if value.name.endswith(("_key", "_value")):
            value.type.tensor_type.elem_type = onnx.TensorProto.INT8
    feeds = {**layer_feeds(PLAIN, 2, 3, past=6), "query_seqlens": np.int32([3, 1])}
    feeds |= {name: random((2, PLAIN.kv_heads, 4, PLAIN.head_size), np.int8) for name in ("0.past_key", "0.past_value")}
    assert_fused(assert_valid(model, feeds, tolerance=tolerance("float32")))


def test_fuses_with_empty_slots_at_the_end_and_output_qk() -> None:
    model = layer_model(Layer(attributes={"qk_output": 2}))
    node(model, "0.attention").input.extend([""] * 10)
    node(model, "0.attention").output.append("qk")
    model.graph.output.append(declare("qk", 4))
    assert_fused(optimized(PLAIN, model))


def test_fuses_each_of_several_layers() -> None:
    assert_fused(optimized(replace(SQUARE, bias="qkv"), layers=3), layers=3)


def test_fuses_with_the_bias_as_the_first_operand() -> None:
    layer = Layer(bias="qkv")
    model = layer_model(layer)
    node(model, "0.k").input.reverse()
    assert_fused(optimized(layer, model))


def test_fuses_weights_that_are_not_raw_bytes() -> None:
    model = layer_model(PLAIN)
    weight = constants(model)["0.k.weight"]
    set_constant(model, "0.k.weight", None)
    model.graph.initializer.append(helper.make_tensor("0.k.weight", onnx.TensorProto.FLOAT, weight.shape, weight))
    assert_fused(optimized(PLAIN, model))


@pytest.mark.parametrize("form", ["bias", "int4-zero-points"])
def test_fuses_weights_in_an_external_file(form: str, tmp_path: Path) -> None:
    layer, source, saved = FORMS[form], tmp_path / "a model.onnx", tmp_path / "saved.onnx"
    onnx.save(layer_model(layer), source, save_as_external_data=True, location="weights", size_threshold=0)
    feeds = steps(layer)[0]
    expected = run(layer_model(layer), feeds, level="none")
    assert_same(run(source, feeds, optimized_model_filepath=str(saved)), expected, tolerance(layer.dtype))
    assert_fused(onnx.load(saved))
    assert_same(run(saved, feeds), expected, tolerance(layer.dtype))


def test_the_fused_layer_matches_numpy() -> None:
    layer = Layer(bias="qkv", interleaved=True, optional_inputs=("attention_bias", "head_sink"))
    model = layer_model(layer)
    assert_fused(optimize(model))
    fused, weights = session(model), constants(model)
    attributes = {"num_heads": layer.heads, "kv_num_heads": layer.kv_heads, "do_rotary": 1, "rotary_interleaved": 1}
    for feeds in steps(layer):
        inputs = {name.removeprefix("0."): value for name, value in {**feeds, **weights}.items()}
        for name in ("query", "key", "value"):
            inputs[name] = feeds["x"] @ inputs[f"{name[0]}.product.weight"] + inputs[f"{name[0]}.bias"]
        outputs = fused.run(None, feeds)
        assert_matches(outputs, reference(inputs, attributes))
        other_bias = {**feeds, "attention_bias": -feeds["attention_bias"]}
        assert np.abs(fused.run(None, other_bias)[0] - outputs[0]).max() > 0.1


def test_a_saved_model_can_be_optimized_again() -> None:
    layer = FORMS["int4-everything"]
    once = optimized(layer)
    assert_fused(once)
    assert op_counts(optimized(layer, once)) == op_counts(once)


def test_a_padded_prompt_is_the_same_up_to_each_length() -> None:
    model = layer_model(PLAIN)
    assert_fused(optimize(model))
    feeds = {**steps(PLAIN)[0], "seqlens_k": np.array([2, 4], np.int32)}
    fused, unfused = (run(model, feeds, level=level)[0] for level in ("all", "none"))
    assert_same([fused[0, :3], fused[1]], [unfused[0, :3], unfused[1]], tolerance("float32"))


def test_the_sequence_may_outgrow_the_rotary_caches() -> None:
    """RotaryEmbedding asks only that each position is in its caches, so the fused node must ask no more."""
    layer = Layer(max_positions=8)
    feeds = {**layer_feeds(layer, 1, 1, past=12), "position_ids": np.array([[7]])}
    assert_valid(layer_model(layer), feeds, tolerance=tolerance("float32"))


def test_the_pass_can_be_disabled() -> None:
    model = layer_model(PLAIN)
    assert op_counts(optimize(model, disabled=[PASS])) == op_counts(model) != op_counts(optimize(model))


@pytest.mark.parametrize("shape", [[1], [], ["n"], None], ids=["vector", "scalar", "unknown-length", "unknown-rank"])
def test_a_single_offset_keeps_its_meaning(shape: list[int | str] | None) -> None:
    """RotaryEmbedding counts up from a lone position id. GroupQueryAttention wants one for each token."""
    layer = Layer(positions="offset")
    model = layer_model(layer)
    if shape is None:
        model.graph.input.append(declare("shape", 1, onnx.TensorProto.INT64))
        model.graph.node.insert(0, helper.make_node("Reshape", ["position_ids", "shape"], ["offset"]))
        for rotary in nodes(model, "RotaryEmbedding"):
            rotary.input[1] = "offset"
        optimized(layer, model, shape=np.array([1]))
    else:
        model.graph.input[0].CopyFrom(helper.make_tensor_value_info("position_ids", onnx.TensorProto.INT64, shape))
        optimized(layer, model, position_ids=np.full([1] * len(shape), 9))


def _rerouted(reader: str, slot: int, op_type: str) -> Edit:
    """Puts a node that changes the value in front of one input."""

    def edit(model: onnx.ModelProto) -> None:
        target = node(model, reader)
        changed = helper.make_node(op_type, [target.input[slot]], [f"{reader}.{slot}.changed"])
        target.input[slot] = changed.output[0]
        model.graph.node.insert(list(model.graph.node).index(target), changed)

    return edit


def _as_input(name: str, keep_default: bool) -> Edit:
    def edit(model: onnx.ModelProto) -> dict[str, Array]:
        value = constants(model)[name]
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
        if not keep_default:
            set_constant(model, name, None)
        return {name: value[::-1].copy()}

    return edit


def _also_read(name: str) -> Edit:
    def edit(model: onnx.ModelProto) -> None:
        model.graph.node.append(helper.make_node("Neg", [name], ["extra"]))
        model.graph.output.append(declare("extra", 3))

    return edit


def _read_in_a_subgraph(model: onnx.ModelProto) -> dict[str, Array]:
    branch = helper.make_graph([helper.make_node("Neg", ["0.k"], ["inner"])], "branch", [], [declare("inner", 3)])
    model.graph.node.append(helper.make_node("If", ["which"], ["extra"], then_branch=branch, else_branch=branch))
    model.graph.input.append(declare("which", 0, onnx.TensorProto.BOOL))
    model.graph.output.append(declare("extra", 3))
    return {"which": np.array(True)}


def _also_output(name: str, rank: int = 3) -> Edit:
    return lambda model: model.graph.output.extend([declare(name, rank)])


def _rotates_twice(model: onnx.ModelProto) -> None:
    node(model, "0.attention").input[7:9] = ["cos_cache", "sin_cache"]
    set_attribute(model, "0.attention", "do_rotary", 1)


def _rotates_in_smaller_heads(model: onnx.ModelProto) -> None:
    """Without rotary_embedding_dim, narrow caches make RotaryEmbedding split the heads, not rotate part of each."""
    for name in ("cos_cache", "sin_cache"):
        set_constant(model, name, constants(model)[name][:, :8])


def _rotates_in_other_heads(model: onnx.ModelProto) -> None:
    set_attribute(model, "0.q.rotary", "num_heads", 2)
    set_attribute(model, "0.k.rotary", "num_heads", 1)


BIASED = Layer(bias="qkv")
INT4 = Layer(int4=Int4(zero_points="packed", bias_input=True), bias="qkv")
INTERMEDIATES = ["0.q.product", "0.q", "0.k", "0.v.product", "0.v", "0.q.rotary", "0.k.rotary"]
OBSTACLES: dict[str, tuple[Layer, Edit]] = {
    **{f"{name}-reads-another-input": (PLAIN, _rerouted(f"0.{name}", 0, "Neg")) for name in "qkv"},
    "weight-is-an-input": (PLAIN, _as_input("0.k.weight", keep_default=False)),
    "weight-can-be-overridden": (PLAIN, _as_input("0.v.weight", keep_default=True)),
    "bias-is-an-input": (BIASED, _as_input("0.q.bias", keep_default=False)),
    "scales-are-an-input": (INT4, _as_input("0.k.scales", keep_default=False)),
    "zero-points-are-an-input": (INT4, _as_input("0.v.zero_points", keep_default=False)),
    "int4-bias-is-an-input": (INT4, _as_input("0.v.bias", keep_default=False)),
    **{f"{name}-has-another-reader": (BIASED, _also_read(name)) for name in INTERMEDIATES},
    **{f"{name}-is-an-output": (BIASED, _also_output(name)) for name in INTERMEDIATES},
    "read-in-a-subgraph": (PLAIN, _read_in_a_subgraph),
    "only-k-is-interleaved": (PLAIN, lambda m: set_attribute(m, "0.k.rotary", "interleaved", 1)),
    "other-positions-for-k": (PLAIN, _rerouted("0.k.rotary", 1, "Sign")),
    "other-cosines-for-k": (PLAIN, _rerouted("0.k.rotary", 2, "Neg")),
    "other-sines-for-q": (PLAIN, _rerouted("0.q.rotary", 3, "Neg")),
    "rotates-twice": (Layer(optional_inputs=("position_ids",)), _rotates_twice),
    "rotates-in-smaller-heads": (Layer(head_size=32), _rotates_in_smaller_heads),
    "rotates-in-other-heads": (Layer(rotary_dim=16), _rotates_in_other_heads),
    "other-accuracy-level-for-k": (INT4, lambda m: set_attribute(m, "0.k", "accuracy_level", 4)),
}


@pytest.mark.parametrize("case", OBSTACLES)
def test_leaves_the_graph_alone(case: str) -> None:
    layer, edit = OBSTACLES[case]
    model = layer_model(layer)
    result = optimized(layer, model, 1, **(edit(model) or {}))
    assert (len(nodes(result, *PROJECTIONS)), op_counts(result)["RotaryEmbedding"]) == (3, 2)


def _mixed(name: str, other: Layer) -> Edit:
    """Takes one projection, which must be a single node, from a layer of another form."""

    def edit(model: onnx.ModelProto) -> None:
        donor = layer_model(other)
        for used in node(model, name).input[1:]:
            set_constant(model, used, None)
        node(model, name).CopyFrom(node(donor, name))
        for used in filter(None, node(donor, name).input[1:]):
            set_constant(model, used, constants(donor)[used])

    return edit


def _one_g_idx_differs(model: onnx.ModelProto) -> None:
    set_constant(model, "0.k.g_idx", constants(model)["0.k.g_idx"][::-1])


def _reshaped(name: str, *shape: int) -> Edit:
    return lambda model: set_constant(model, name, np.resize(constants(model)[name], shape))


def _wider_caches(model: onnx.ModelProto) -> None:
    for name in ("cos_cache", "sin_cache"):
        set_constant(model, name, np.tile(constants(model)[name], 2))


def _rewired(reader: str, slot: int, value: str) -> Edit:
    def edit(model: onnx.ModelProto) -> None:
        node(model, reader).input[slot] = value

    return edit


def _nothing(model: onnx.ModelProto) -> None:
    pass


# The pass may fuse these or not, as long as the results stay the same.
AWKWARD: dict[str, tuple[Layer, Edit]] = {
    "head-size-8": (Layer(head_size=8), _nothing),
    "head-size-24": (Layer(head_size=24, rotary_dim=16), _nothing),
    "rotary-dim-8": (Layer(rotary_dim=8), _nothing),
    "caches-wider-than-rotary-dim": (Layer(head_size=32, rotary_dim=16), _wider_caches),
    "caches-are-inputs": (PLAIN, _as_input("sin_cache", keep_default=False)),
    "node-has-other-positions": (Layer(optional_inputs=("position_ids",)), _rerouted("0.attention", 9, "Sign")),
    "g-idx": (Layer(int4=Int4(g_idx=True, zero_points="packed")), _nothing),
    "one-g-idx-differs": (Layer(int4=Int4(g_idx=True)), _one_g_idx_differs),
    "g-idx-on-k-only": (Layer(int4=Int4()), _mixed("0.k", Layer(int4=Int4(g_idx=True)))),
    "zero-points-on-k-only": (Layer(int4=Int4()), _mixed("0.k", Layer(int4=Int4(zero_points="packed")))),
    "two-kinds-of-zero-points": (INT4, _mixed("0.v", Layer(int4=Int4(zero_points="float")))),
    "two-block-sizes": (INT4, _mixed("0.k", Layer(int4=Int4(block_size=16, zero_points="packed")))),
    "flat-scales-on-k-only": (Layer(int4=Int4()), _mixed("0.k", Layer(int4=Int4(flat=True)))),
    "float-v-among-int4": (Layer(int4=Int4()), _mixed("0.v", PLAIN)),
    "bias-is-one-number": (BIASED, _reshaped("0.k.bias", 1)),
    "bias-has-rank-3": (BIASED, _reshaped("0.q.bias", 1, 1, 64)),
    "weight-has-rank-3": (PLAIN, _reshaped("0.k.weight", 1, 96, 32)),
    "k-is-not-rotated": (PLAIN, _rewired("0.attention", 1, "0.k")),
    "v-is-the-rotated-k": (PLAIN, _rewired("0.attention", 2, "0.k.rotary")),
    "v-is-k": (PLAIN, _rewired("0.attention", 2, "0.k")),
    "k-and-v-share-a-weight": (PLAIN, _rewired("0.v", 1, "0.k.weight")),
    "weight-is-an-output": (PLAIN, _also_output("0.q.weight", rank=2)),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_forms_stay_correct(case: str) -> None:
    layer, edit = AWKWARD[case]
    model = layer_model(layer)
    optimized(layer, model, 1, **(edit(model) or {}))


def test_fuses_when_other_nodes_compute_the_inputs() -> None:
    """Such inputs are edges, which the pass has to move with the slots."""
    layer = Layer(optional_inputs=OPTIONAL_INPUTS[1:])
    model = layer_model(layer)
    for name in (value.name for value in model.graph.input):
        for reader in model.graph.node:
            reader.input[:] = [f"{name}.size" if used == name else used for used in reader.input]
        model.graph.node.insert(0, helper.make_node("Abs", [name], [f"{name}.size"]))
    counts = op_counts(optimized(layer, model))
    assert counts == {"Abs": len(model.graph.input), "MatMul": 1, "GroupQueryAttention": 1}


def test_a_layer_in_a_subgraph_stays_correct() -> None:
    model = layer_model(BIASED)
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    for output in model.graph.output:
        output.name += ".outer"
    names = [output.name for output in model.graph.output]
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("If", ["which"], names, then_branch=branch, else_branch=branch))
    model.graph.input.append(declare("which", 0, onnx.TensorProto.BOOL))
    optimized(BIASED, model, which=np.array(True))


def constant_bytes(model: onnx.ModelProto) -> int:
    return sum(value.nbytes for value in constants(model).values())


@pytest.mark.parametrize("form", ["bias", "float16-bias", "int4-everything"])
def test_the_saved_model_has_one_copy_of_the_weights(form: str) -> None:
    model = layer_model(FORMS[form])
    result = optimize(model)
    assert_fused(result)
    assert constant_bytes(result) <= 1.02 * constant_bytes(optimize(model, disabled=[PASS]))


@pytest.mark.parametrize("shared", ["qkv", "q"])
def test_weights_that_layers_share_are_not_copied(shared: str) -> None:
    model = layer_model(SQUARE, layers=2)
    for name in shared:
        node(model, f"1.{name}").input[1] = f"0.{name}.weight"
        set_constant(model, f"1.{name}.weight", None)
    assert constant_bytes(optimized(SQUARE, model, layers=2)) <= 1.02 * constant_bytes(model)
