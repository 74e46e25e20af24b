"""DequantizeLinear -> MaxPool -> QuantizeLinear becomes a MaxPool on the integers, and only where that is exact."""

import numpy as np
import onnx
import pytest

from support.graphs import Array, nodes, op_counts, parse, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_valid

SHAPE = (2, 3, 9, 8)
POOL = "kernel_shape = [2, 2], strides = [2, 2]"
SCALE = np.float32(0.05)

both_types = pytest.mark.parametrize("dtype", ["uint8", "int8"])
newest_opsets = opsets_and_newest(21, 22)


def pool_model(
    opset: int, dtype: str = "uint8", pool: str = POOL, rank: int = 4, **changed: Array | np.generic
) -> onnx.ModelProto:
    zero = np.dtype(dtype).type(7)
    constants = {"scale": SCALE, "zero": zero, "out_scale": SCALE, "out_zero": zero, **changed}
    dims = ", ".join("?" * rank)
    graph = f"""g ({dtype}[{dims}] x) => ({constants["out_zero"].dtype}[{dims}] y) {{
        real = DequantizeLinear (x, scale, zero)
        pooled = MaxPool <{pool}> (real)
        y = QuantizeLinear (pooled, out_scale, out_zero)
    }}"""
    return parse(graph, opset, **constants)


def pixels(dtype: str = "uint8", shape: tuple[int, ...] = SHAPE) -> dict[str, Array]:
    """With a channel of the lowest value and one of few values: ties are where the Indices of two kernels differ."""
    x = random(shape, dtype)
    x[0, 0] = np.iinfo(dtype).min
    x[0, 1] //= 100
    return {"x": x}


def conversions(model: onnx.ModelProto) -> int:
    return len(nodes(model, "QuantizeLinear", "DequantizeLinear"))


def steps(model: onnx.ModelProto) -> list[str]:
    """The operators in order, without the choice of layout."""
    return [node.op_type.removeprefix("Nhwc") for node in nodes(model) if node.op_type != "Transpose"]


@both_types
@pytest.mark.parametrize("opset", range(12, NEWEST + 1))
def test_maxpool_runs_quantized(opset: int, dtype: str) -> None:
    assert steps(assert_valid(pool_model(opset, dtype), pixels(dtype))) == ["MaxPool"]


@opsets_and_newest(12, 22)
@pytest.mark.parametrize(
    "pool",
    [
        "kernel_shape = [3, 3]",
        f"{POOL}, dilations = [1, 1], ceil_mode = 0",
        f"{POOL}, dilations = [2, 3]",
        f"{POOL}, ceil_mode = 1",
        f"{POOL}, ceil_mode = 1, dilations = [2, 2], pads = [1, 1, 1, 1]",
        f"{POOL}, storage_order = 1",
        "kernel_shape = [3, 3], pads = [1, 2, 0, 1]",
        'kernel_shape = [3, 2], auto_pad = "SAME_UPPER"',
    ],
)
def test_attributes_do_not_block_the_drop(opset: int, pool: str) -> None:
    assert steps(assert_valid(pool_model(opset, "int8", pool), pixels("int8"))) == ["MaxPool"]


@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 4, 5, 6)], ids=["1d", "3d"])
def test_other_ranks_run_quantized(shape: tuple[int, ...]) -> None:
    model = pool_model(NEWEST, pool=f"kernel_shape = {[2] * (len(shape) - 2)}", rank=len(shape))
    assert steps(assert_valid(model, pixels(shape=shape))) == ["MaxPool"]


def test_an_unnamed_indices_output_does_not_block_the_drop() -> None:
    model = pool_model(NEWEST)
    nodes(model, "MaxPool")[0].output.append("")
    assert steps(assert_valid(model, pixels())) == ["MaxPool"]


@pytest.mark.parametrize(
    "without", [["DequantizeLinear"], ["QuantizeLinear"], ["DequantizeLinear", "QuantizeLinear"]], ids="+".join
)
@pytest.mark.parametrize("zero", [0, 7])
def test_an_absent_zero_point_is_zero(zero: int, without: list[str]) -> None:
    model = pool_model(NEWEST, zero=np.uint8(zero), out_zero=np.uint8(zero))
    for node in nodes(model, *without):
        del node.input[2]
    assert conversions(assert_valid(model, pixels())) == (2 if zero and len(without) == 1 else 0)


def test_the_drop_reaches_subgraphs() -> None:
    graph = f"""g (uint8[2, 3, 9, 8] x, bool which) => (uint8[?, ?, ?, ?] y) {{
        y = If (which) <
            then_branch = pool () => (uint8[?, ?, ?, ?] small) {{
                real = DequantizeLinear (x, scale, zero)
                pooled = MaxPool <{POOL}> (real)
                small = QuantizeLinear (pooled, scale, zero)
            }},
            else_branch = keep () => (uint8[?, ?, ?, ?] same) {{ same = Identity (x) }}>
    }}"""
    model = parse(graph, NEWEST, scale=SCALE, zero=np.uint8(7))
    assert conversions(assert_valid(model, {**pixels(), "which": np.array(True)})) == 0


@opsets_and_newest(12, 21, 22)
def test_dequantize_moves_behind_maxpool(opset: int) -> None:
    graph = f"""g (uint8[2, 3, 9, 8] x) => (float[2, 3, 2, 2] y) {{
        real = DequantizeLinear (x, scale, zero)
        once = MaxPool <{POOL}> (real)
        y = MaxPool <{POOL}> (once)
    }}"""
    optimized = assert_valid(parse(graph, opset, scale=SCALE, zero=np.uint8(7)), pixels())
    assert steps(optimized) == ["MaxPool", "MaxPool", "DequantizeLinear"]


@opsets_and_newest(12, 21, 22)
def test_quantize_moves_before_maxpool(opset: int) -> None:
    graph = f"""g (float[2, 3, 9, 8] x) => (uint8[2, 3, 4, 4] y) {{
        pooled = MaxPool <{POOL}> (x)
        y = QuantizeLinear (pooled, scale, zero)
    }}"""
    optimized = assert_valid(parse(graph, opset, scale=SCALE, zero=np.uint8(7)), {"x": random(SHAPE)})
    assert steps(optimized) == ["QuantizeLinear", "MaxPool"]


@both_types
@pytest.mark.parametrize("opset", [10, 11])
def test_kept_where_maxpool_takes_no_integers(opset: int, dtype: str) -> None:
    assert conversions(assert_valid(pool_model(opset, dtype), pixels(dtype))) == 2


PER_AXIS_SCALE, PER_AXIS_ZERO = np.array([0.05, 0.1, 0.2], np.float32), np.array([7, 8, 9], np.uint8)
UNDROPPABLE: dict[str, dict[str, Array | np.generic]] = {
    "other-scale": {"out_scale": np.float32(0.1)},
    "nearly-the-same-scale": {"out_scale": np.nextafter(SCALE, np.float32(1))},
    "other-zero-point": {"out_zero": np.uint8(8)},
    "other-type": {"out_zero": np.int8(7)},
    "negative-scale": {"scale": -SCALE, "out_scale": -SCALE},
    "zero-scale": {"scale": np.float32(0), "out_scale": np.float32(0)},
    "per-axis": {
        "scale": PER_AXIS_SCALE,
        "out_scale": PER_AXIS_SCALE,
        "zero": PER_AXIS_ZERO,
        "out_zero": PER_AXIS_ZERO,
    },
}


@newest_opsets
@pytest.mark.parametrize("parameters", UNDROPPABLE)
def test_kept_for_parameters(opset: int, parameters: str) -> None:
    model = pool_model(opset, "uint8", POOL, 4, **UNDROPPABLE[parameters])
    assert steps(assert_valid(model, pixels())) == ["DequantizeLinear", "MaxPool", "QuantizeLinear"]


@newest_opsets
def test_kept_when_the_caller_can_change_the_scale(opset: int) -> None:
    model = pool_model(opset)
    model.graph.input.append(onnx.helper.make_tensor_value_info("out_scale", onnx.TensorProto.FLOAT, []))
    optimized = assert_valid(model, pixels(), {**pixels(), "out_scale": np.array(0.3, np.float32)})
    assert op_counts(optimized)["QuantizeLinear"] == 1


@newest_opsets
@pytest.mark.parametrize("element", ["INT16", "UINT16", "INT4", "UINT4"])
def test_kept_for_types_with_no_maxpool_kernel(opset: int, element: str) -> None:
    graph = f"""g (float[2, 3, 9, 8] x) => (float[2, 3, 4, 4] y) {{
        integers = QuantizeLinear (x, scale, zero)
        real = DequantizeLinear (integers, scale, zero)
        pooled = MaxPool <{POOL}> (real)
        pooled_integers = QuantizeLinear (pooled, scale, zero)
        y = DequantizeLinear (pooled_integers, scale, zero)
    }}"""
    model = parse(graph, opset, scale=np.float32(0.25))
    model.graph.initializer.append(onnx.helper.make_tensor("zero", getattr(onnx.TensorProto, element), [], [3]))
    assert conversions(assert_valid(model, {"x": random(SHAPE)})) == 4


@opsets_and_newest(19, 22)
@pytest.mark.parametrize("move", ["Expand (real, sizes)", "Tile (real, sizes)", "Gather (real, sizes)"])
def test_kept_for_float8(opset: int, move: str) -> None:
    """These operators have no revision that takes float8."""
    graph = f"""g (float[3, 1] x) => (float[?, ?] y) {{
        codes = QuantizeLinear (x, scale, zero)
        real = DequantizeLinear (codes, scale, zero)
        moved = {move}
        moved_codes = QuantizeLinear (moved, scale, zero)
        y = DequantizeLinear (moved_codes, scale, zero)
    }}"""
    model = parse(graph, opset, scale=SCALE, sizes=np.array([1, 2]))
    model.graph.initializer.append(onnx.helper.make_tensor("zero", onnx.TensorProto.FLOAT8E4M3FN, [], [0]))
    assert_valid(model, {"x": random((3, 1))})


@newest_opsets
def test_float16_scales_give_the_same_result(opset: int) -> None:
    scale = np.float16(0.05)
    assert_valid(pool_model(opset, scale=scale, out_scale=scale), pixels(), level="extended")


@newest_opsets
@pytest.mark.parametrize("name", ["real", "pooled"])
def test_a_float_value_that_is_a_graph_output_survives(opset: int, name: str) -> None:
    model = pool_model(opset)
    model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4))
    assert_valid(model, pixels())


def add_indices(model: onnx.ModelProto) -> onnx.ModelProto:
    nodes(model, "MaxPool")[0].output.append("indices")
    model.graph.output.append(onnx.helper.make_tensor_value_info("indices", onnx.TensorProto.INT64, [None] * 4))
    return model


@both_types
@newest_opsets
@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_are_the_same(opset: int, dtype: str, storage_order: int) -> None:
    model = add_indices(pool_model(opset, dtype, f"{POOL}, storage_order = {storage_order}"))
    assert steps(assert_valid(model, pixels(dtype))) == ["MaxPool"]


@newest_opsets
def test_indices_are_the_same_with_only_a_dequantize(opset: int) -> None:
    graph = f"""g (uint8[2, 3, 9, 8] x) => (float[2, 3, 4, 4] y) {{
        real = DequantizeLinear (x, scale, zero)
        y = MaxPool <{POOL}> (real)
    }}"""
    assert_valid(add_indices(parse(graph, opset, scale=SCALE, zero=np.uint8(7))), pixels())


@newest_opsets
def test_indices_are_the_same_with_only_a_quantize(opset: int) -> None:
    """Rounding before the pool would make ties of values that differ, and so move their indices."""
    graph = f"""g (float[2, 3, 9, 8] x) => (uint8[2, 3, 4, 4] y) {{
        pooled = MaxPool <{POOL}> (x)
        y = QuantizeLinear (pooled, scale, zero)
    }}"""
    assert_valid(add_indices(parse(graph, opset, scale=np.float32(1), zero=np.uint8(7))), {"x": random(SHAPE)})
