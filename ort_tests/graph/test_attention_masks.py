"""The fused attention of BERT, DistilBERT and GPT-2 does with any mask what the nodes that it replaces did."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ortpatch.catalog.fusions.attention import Bert, DistilBert, Gpt2
from ortpatch.catalog.fusions.normalization import HIDDEN, layer_norm
from ortpatch.catalog.fusions.sketch import Example, Sketch, draw
from support.cpu import has_float16_arithmetic
from support.graphs import Array, op_counts
from support.opsets import opsets_and_newest
from support.sessions import assert_valid, run

BLOCKS = {"bert": Bert("none"), "embedded-bert": Bert(), "distilbert": DistilBert("none"), "gpt2": Gpt2()}
MASKS = {
    "left-padding": np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]]),
    "wholly-masked": np.array([[0, 0, 0, 0, 0], [1, 0, 1, 0, 1]]),
    "other-integers": np.array([[2, 1, 0, -1, 1], [-3, 1, 1, 0, 2]]),
    "soft": np.array([[0.5, 1, 0.25, 0, 0.9], [1.5, -0.5, 1, 0, 1]]),
    "one-for-the-batch": np.array([[1, 0, 1, 1, 0]]),
    "one-for-a-sequence": np.array([[1], [0]]),
    "booleans": np.array([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]], bool),
}
# DistilBERT reshapes its mask, so that cannot broadcast.
CASES = [(block, mask) for block in BLOCKS for mask in MASKS if block != "distilbert" or MASKS[mask].shape == (2, 5)]


def masked(block: str, mask: Array, opset: int, penalty: float, dtype: str = "float32") -> Example:
    example = draw(BLOCKS[block], opset, dtype)
    graph = example.model.graph
    name = graph.input[-1].name
    mask = mask.astype(np.float32) if mask.dtype.kind == "f" or block == "distilbert" else mask
    kind = helper.np_dtype_to_tensor_dtype(mask.dtype)
    graph.input[-1].CopyFrom(helper.make_tensor_value_info(name, kind, ["rows", "columns"]))
    for tensor in graph.initializer:
        if not tensor.dims and numpy_helper.to_array(tensor) == -10000:
            tensor.CopyFrom(numpy_helper.from_array(np.array(penalty, dtype), tensor.name))
    return Example(example.model, {**example.feeds, name: mask})


def assert_fused_and_same(example: Example, tolerance: float) -> onnx.ModelProto:
    optimized = assert_valid(example.model, example.feeds, tolerance=tolerance)
    assert (op_counts(optimized)["Attention"], op_counts(optimized)["Softmax"]) == (1, 0)
    return optimized


@opsets_and_newest(12, 17)
@pytest.mark.parametrize(("block", "mask"), CASES)
def test_the_mask_keeps_its_meaning(block: str, mask: str, opset: int) -> None:
    """A mild penalty leaves every score its weight, so that nothing hides behind a zero."""
    assert_fused_and_same(masked(block, MASKS[mask], opset, -2), 1e-4)


@pytest.mark.parametrize("block", ["bert", "gpt2"])
@pytest.mark.parametrize("mask", ["left-padding", "wholly-masked"])
@pytest.mark.parametrize("penalty", [-10000, float(np.finfo(np.float32).min)])
def test_rows_that_see_only_masked_tokens(block: str, mask: str, penalty: float) -> None:
    """Next to -10000, a score is rounded to a multiple of 0.001."""
    assert_fused_and_same(masked(block, MASKS[mask], 17, penalty), 5e-3)


@pytest.mark.parametrize("block", ["bert", "gpt2"])
@pytest.mark.parametrize("mask", ["soft", "one-for-the-batch"])
def test_masks_of_a_float16_model(block: str, mask: str) -> None:
    if block == "gpt2" and has_float16_arithmetic():
        pytest.skip("its Gemms stay float16 on this CPU, so it is not fused")
    assert_fused_and_same(masked(block, MASKS[mask], 17, -2, "float16"), 2e-2)


def test_a_causal_mask_that_the_caller_can_override() -> None:
    example = masked("gpt2", MASKS["left-padding"], 17, -2)
    graph = example.model.graph
    (triangle,) = (tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.UINT8)
    graph.input.append(helper.make_tensor_value_info(triangle.name, triangle.data_type, triangle.dims))
    assert_valid(example.model, {**example.feeds, triangle.name: np.ones(triangle.dims, np.uint8)}, tolerance=1e-4)


class TwoLayers(Bert):
    """Both layers add the same mask."""

    def __call__(self, g: Sketch) -> str:
        x = layer_norm(g, self._embed(g))
        for _ in range(2):
            x = layer_norm(g, g.declare(g("Add", self._attend(g, x), x), "batch", "sequence", HIDDEN))
        return x

    def _mask_bias(self, g: Sketch) -> str:
        made = [node.output[0] for node in g.graph.node if node.op_type == "Mul"]
        return made[0] if made else super()._mask_bias(g)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_layers_share_the_nodes_of_their_mask(dtype: str) -> None:
    example = draw(TwoLayers("none"), 17, dtype)
    counts = op_counts(assert_valid(example.model, example.feeds, tolerance=2e-2))
    assert (counts["Attention"], counts["Sub"]) == (2, 1)


@pytest.mark.xfail(strict=True, reason="the fused node takes its batch size from its input alone")
def test_a_mask_that_gives_the_scores_their_batch() -> None:
    example = masked("bert", MASKS["left-padding"], 17, -2)
    name = example.model.graph.input[0].name
    feeds = {**example.feeds, name: example.feeds[name][:1]}
    assert len(run(example.model, feeds, level="none")[0]) == 2
    assert_valid(example.model, feeds, tolerance=1e-4)
