"""The fusion of attention's projections, where they are MatMulNBits of other widths than 4."""

import onnx
import pytest
from onnx import helper, numpy_helper

from ortpatch.catalog.gqa import Int4, Layer, layer_feeds, layer_model
from support.attention import tolerance
from support.contrib import codes, pack
from support.graphs import attribute, nodes
from support.sessions import assert_valid


def with_widths(layer: Layer, widths: tuple[int | None, ...]) -> onnx.ModelProto:
    """Gives the three projections new weights. None leaves the attribute `bits` out."""
    model = layer_model(layer)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for seed, (node, width) in enumerate(zip(nodes(model, "MatMulNBits"), widths, strict=True)):
        bits, block_size = width or 4, attribute(node, "block_size")
        scales = numpy_helper.to_array(constants[node.input[2]])
        values = (
            pack(codes((*scales.shape, block_size), bits, seed), bits),
            (scales * 16.0 / 2**bits).astype(scales.dtype),
            pack(codes(scales.shape, bits, seed), bits),
        )
        for name, value in zip(node.input[1:4], values, strict=True):
            constants[name].CopyFrom(numpy_helper.from_array(value, name))
        node.attribute.remove(next(a for a in node.attribute if a.name == "bits"))
        node.attribute.extend([helper.make_attribute("bits", width)] if width else [])
    return model


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("widths", "products"), [((8, 8, 8), 1), ((2, 2, 2), 1), ((4, None, 4), 1), ((None, 4, 8), 3)], ids=str
)
def test_projections_of_one_width_are_merged(widths, products, dtype) -> None:
    layer = Layer(dtype=dtype, bias="qkv", int4=Int4(zero_points="packed"))
    feeds = layer_feeds(layer, 2, 5, 0)
    optimized = assert_valid(with_widths(layer, widths), feeds, tolerance=tolerance(dtype))
    assert len(nodes(optimized, "MatMulNBits")) == products
