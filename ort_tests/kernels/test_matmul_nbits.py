"""MatMulNBits with 2, 4 and 8 bits, against NumPy."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from support.contrib import assert_close, codes, node_model, pack, run_node
from support.graphs import Array, op_counts, parse, random
from support.sessions import assert_same, assert_valid, run, session

new_widths = pytest.mark.parametrize("bits", [2, 8])
every_width = pytest.mark.parametrize("bits", [2, 4, 8])
both_levels = pytest.mark.parametrize("level", [0, 4])
both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])
EVERY_INPUT = ("A", "B", "scales", "zero_points", "g_idx", "bias")


@dataclass
class Product:
    """A node's inputs and attributes, and the weights that they stand for."""

    inputs: dict[str, Array | None]
    attributes: dict[str, int]
    weights: Array

    def run(self, fed=("A",), **options) -> Array:
        return run_node("MatMulNBits", self.inputs, fed, **self.attributes | options)[0]

    def model(self) -> onnx.ModelProto:
        return node_model("MatMulNBits", self.inputs, ["A"], **self.attributes)

    def check(self, actual: Array) -> None:
        a, bias = self.inputs["A"], self.inputs["bias"]
        assert actual.dtype == a.dtype
        with np.errstate(invalid="ignore"):
            expected = a.astype(np.float64) @ self.weights + (0 if bias is None else bias)
        # On Arm, the 4-bit kernels sum float16 in float16.
        rounding = 1e-5 if a.dtype == np.float32 else 1e-2 if self.attributes.get("bits", 4) == 4 else 1e-3
        assert_close(actual, expected, 3e-2 if self.attributes["accuracy_level"] == 4 else rounding)


def product(
    bits, rows=(3,), k=80, n=19, block_size=32, level=0, dtype="float32", zero_points=None, groups=False, bias=False
) -> Product:
    blocks = -(-k // block_size)
    values, scales = codes((n, blocks * block_size), bits), random((n, blocks), dtype, 2.0**-bits, seed=1)
    zeros = codes((n, blocks), bits, seed=2) if zero_points else np.full((n, blocks), 2 ** (bits - 1))
    zeros = (zeros + 0.25).astype(dtype) if zero_points == "float" else zeros
    block = np.arange(k, dtype=np.int32) // block_size
    block = np.random.default_rng(0).permutation(block) if groups else block
    inputs = {
        "A": random((*rows, k), dtype, seed=3),
        "B": pack(values, bits).reshape(n, blocks, block_size * bits // 8),
        "scales": scales,
        "zero_points": pack(zeros, bits) if zero_points == "packed" else zeros if zero_points else None,
        "g_idx": block if groups else None,
        "bias": random(n, dtype, seed=4) if bias else None,
    }
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block_size, "accuracy_level": level}
    weights = (values[:, :k] - zeros[:, block].astype(np.float64)) * scales[:, block]
    return Product(inputs, attributes, weights.T)


@both_levels
@pytest.mark.parametrize("block_size", [16, 32, 64, 128, 256, 512])
@every_width
def test_every_block_size(bits, block_size, level) -> None:
    for rows in (1, 7, 17):
        case = product(bits, (rows,), 2 * block_size + 5, 19, block_size, level, zero_points="packed")
        case.check(case.run())


@both_types
@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@every_width
def test_optional_inputs(bits, zero_points, level, dtype) -> None:
    for rows, bias in [(2, False), (2, True), (20, True)]:
        case = product(bits, (rows,), level=level, dtype=dtype, zero_points=zero_points, bias=bias)
        case.check(case.run())


@both_types
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_group_indices(bits, zero_points, dtype) -> None:
    case = product(bits, dtype=dtype, zero_points=zero_points, groups=True, bias=True)
    case.check(case.run())


def test_bits_defaults_to_4() -> None:
    case = product(4)
    del case.attributes["bits"]
    case.check(case.run())


@both_types
@both_levels
@pytest.mark.parametrize("fed", ["B", "scales", "zero_points", "B scales zero_points"])
@every_width
def test_inputs_that_are_not_constant(bits, fed, level, dtype) -> None:
    case = product(bits, level=level, dtype=dtype, zero_points="packed")
    case.check(case.run(["A", *fed.split()]))


@both_levels
@pytest.mark.parametrize("rows", [(), (0,), (2, 0), (2, 3, 5)], ids=str)
@every_width
def test_any_rank_of_a(bits, rows, level) -> None:
    case = product(bits, rows, level=level, bias=True)
    case.check(case.run())


@new_widths
def test_flat_scales_and_zero_points(bits) -> None:
    case = product(bits, zero_points="packed")
    case.inputs |= {name: case.inputs[name].ravel() for name in ("scales", "zero_points")}
    case.check(case.run())


@both_levels
@pytest.mark.parametrize(("rows", "n"), [(1, 1000), (6, 330), (97, 70), (270, 70)])
@pytest.mark.parametrize("bits", [4, 8])
def test_threads_do_not_change_the_result(bits, rows, n, level) -> None:
    case = product(bits, (rows,), 288, n, level=level, bias=True)
    actual = case.run(threads=3)
    case.check(actual)
    assert_same([actual], [case.run()])


@both_levels
@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize("block_size", [32, 128])
@every_width
def test_every_tile(bits, block_size, zero_points, level) -> None:
    for rows in (1, 7, 27):
        case = product(bits, (rows,), 300, 147, block_size, level, zero_points=zero_points, bias=True)
        case.check(case.run())


@both_levels
@pytest.mark.parametrize("last", [2.0, 0.5, 1 + 2**-10, 1 + 2**-20, 2**-30, -0.0, 1e20], ids=str)
def test_scales_lose_no_bit(last, level) -> None:
    """They are stored in as few bytes as hold them all. Here each result is 127 times a scale."""
    scales = np.float32([*range(1, 19), last]).reshape(19, 1)
    case = product(4, (1,), 16, 19, 16, level)
    case.inputs |= {"A": np.eye(1, 16, dtype=np.float32) * 127, "scales": scales}
    case.inputs["B"][:] = 0x89
    assert_same([case.run()], [scales.T * np.float32(127)])


@pytest.mark.parametrize("rows", [1, 5, 20])
@every_width
def test_float_products_keep_small_terms_and_infinities(bits, rows) -> None:
    """A weight of 0 must cancel exactly, however large its input, and not by a sum of the inputs afterwards."""
    case = product(bits, (rows,), 32, 19, 32)
    values = np.full((19, 32), 2 ** (bits - 1) + 1)
    values[:, 0] -= 1
    case.inputs |= {"B": pack(values, bits).reshape(19, 1, -1), "scales": np.ones((19, 1), np.float32)}
    case.inputs["A"][:] = [1e30, *[1] * 31]
    assert (case.run() == 31).all()
    case.inputs["A"][:, 1] = -np.inf
    assert (case.run() == -np.inf).all()


@pytest.mark.parametrize("rows", [1, 30])
def test_4_bits_with_float_zero_points_do_not_round_their_input(rows) -> None:
    case = product(4, (rows,), level=4, zero_points="float")
    assert_close(case.run(), case.inputs["A"] @ case.weights, 1e-5)


@pytest.mark.parametrize("rows", [2, 24])
@pytest.mark.parametrize("highest", [False, True])
@every_width
def test_int8_products_do_not_saturate(bits, highest, rows) -> None:
    case = product(bits, (rows,), 256, 16, 256, level=4)
    signs = np.resize(np.float32([1, -1]), (rows, 1))
    case.inputs |= {"A": 127 * signs.repeat(256, 1), "scales": np.ones((16, 1), np.float32)}
    case.inputs["B"][:] = 255 * highest
    weight = (2**bits - 1) * highest - 2 ** (bits - 1)
    assert_same([case.run()], [(signs * 127 * 256 * weight).repeat(16, 1)])


@both_levels
@pytest.mark.parametrize("rows", [5, 20])
@pytest.mark.parametrize("bits", [4, 8])
def test_special_values_stay_in_their_row(bits, rows, level) -> None:
    case = product(bits, (rows,), level=level)
    clean = case.run()
    a = case.inputs["A"]
    a[0, 3], a[1, 79], a[2], a[3] = np.inf, np.nan, 0, 1e-42
    actual = case.run()
    assert not np.isfinite(actual[0]).any() and np.isnan(actual[1]).all()
    assert np.abs(actual[2:4]).max() < 1e-30
    assert_same([actual[4:]], [clean[4:]])


@pytest.mark.parametrize("bias", [False, True])
@every_width
def test_an_empty_weight_leaves_the_bias(bits, bias) -> None:
    case = product(bits, bias=bias, level=4)
    case.inputs |= {"B": case.inputs["B"][:0], "scales": case.inputs["scales"][:0]}
    case.weights[:] = 0
    case.check(case.run())


@both_levels
@pytest.mark.parametrize("block_size", [32, 512])
def test_a_depth_of_0_leaves_the_bias(block_size, level) -> None:
    """With 4 bits, the weight may be longer than K calls for."""
    case = product(4, (12,), block_size=block_size, level=level, zero_points="packed", bias=True)
    case.inputs["A"] = case.inputs["A"][:, :0]
    case.weights = case.weights[:0]
    case.check(case.run(K=0))


@new_widths
def test_the_bias_of_an_add_is_fused(bits) -> None:
    case = product(bits, bias=True)
    graph = f"""g (float[3, 80] A) => (float[3, 19] Y) {{
        product = com.microsoft.MatMulNBits <K = 80, N = 19, bits = {bits}, block_size = 32> (A, B, scales)
        Y = Add (product, bias)
    }}"""
    model = parse(graph, **{name: case.inputs[name] for name in ("B", "scales", "bias")})
    assert op_counts(assert_valid(model, {"A": case.inputs["A"]}, tolerance=1e-5)) == {"MatMulNBits": 1}


def test_one_weight_serves_two_widths_and_a_branch() -> None:
    """The same bytes are packed in two ways, once from inside a subgraph, and are also an output."""
    wide, narrow = product(8, k=16, block_size=16, level=4), product(2, k=64, block_size=64, level=4)
    wide.inputs["B"] = narrow.inputs["B"]
    wide.inputs["scales"] = narrow.inputs["scales"]
    graph = """g (float[3, 16] x, float[3, 64] y, bool c) => (float[3, 19] p, float[3, 19] q, uint8[19, 1, 16] B) {
        p = com.microsoft.MatMulNBits <K = 16, N = 19, bits = 8, block_size = 16, accuracy_level = 4> (x, B, scales)
        q = If (c) <
            then_branch = yes () => (float[3, 19] r) {
                r = com.microsoft.MatMulNBits <K = 64, N = 19, bits = 2, block_size = 64, accuracy_level = 4>
                    (y, B, scales)
            },
            else_branch = no () => (float[3, 19] s) { s = Neg (p) }
        >
    }"""
    model = parse(graph, B=narrow.inputs["B"], scales=narrow.inputs["scales"])
    actual = run(model, {"x": wide.inputs["A"], "y": narrow.inputs["A"], "c": np.array(True)})
    assert_same(actual, [wide.run(), narrow.run(), narrow.inputs["B"]], 1e-5)


@every_width
def test_packed_weights_can_be_saved_or_left_unpacked(bits, tmp_path) -> None:
    case = product(bits, k=256, n=40, level=4, zero_points="packed")
    feeds, path = {"A": case.inputs["A"]}, tmp_path / "saved.onnx"
    config = {
        "session.optimized_model_external_initializers_file_name": "saved.bin",
        "session.optimized_model_external_initializers_min_size_in_bytes": "0",
        "session.save_external_prepacked_constant_initializers": "1",
    }
    expected = session(case.model(), config=config, optimized_model_filepath=str(path)).run(None, feeds)
    case.check(expected[0])
    saved = onnx.load(path, load_external_data=False).graph.initializer
    assert any(entry.key.startswith("prepacked") for tensor in saved for entry in tensor.external_data)
    assert_same(run(path, feeds), expected)
    unpacked = run(path, feeds, config={"session.disable_prepacking": "1"})
    if bits == 4:  # these then keep A in float
        assert_close(unpacked[0], feeds["A"] @ case.weights, 1e-5)
    else:
        assert_same(unpacked, expected)


def test_equal_packed_bytes_keep_their_own_types() -> None:
    """The session shares packed buffers by their bytes, and 0x3F81 is 1.0078125 in bfloat16 but 1.876 in float16."""
    case = product(4, (1,), 16, 16, 16)
    graph = """g (float[1, 16] A) => (float[1, 16] p, float[1, 16] q) {
        p = com.microsoft.MatMulNBits <K = 16, N = 16, bits = 4, block_size = 16> (A, B, s)
        q = com.microsoft.MatMulNBits <K = 16, N = 16, bits = 4, block_size = 16> (A, B, t)
    }"""
    s = np.full((16, 1), 0x3F810000, np.uint32).view(np.float32)
    t = np.full((16, 1), 0x3F81, np.uint16).view(np.float16).astype(np.float32)
    p, q = run(parse(graph, B=case.inputs["B"], s=s, t=t), {"A": case.inputs["A"]})
    unscaled = case.inputs["A"] @ (case.weights / case.inputs["scales"].T)
    assert_close(p, unscaled * s.T, 1e-5)
    assert_close(q, unscaled * t.T, 1e-5)


@pytest.mark.internal
@pytest.mark.parametrize("fed", [("A",), EVERY_INPUT[:-1]], ids=["constant", "fed"])
@pytest.mark.parametrize("name", ["B", "scales", "zero_points", "g_idx"])
@every_width
def test_a_short_input_is_refused(bits, name, fed) -> None:
    case = product(bits, level=4, zero_points="packed", groups=name == "g_idx")
    case.inputs[name] = case.inputs[name][:-1]
    with pytest.raises(Exception, match=f"{name} has the shape"):
        case.run(fed)


@pytest.mark.internal
@pytest.mark.parametrize("index", [-1, 3])
@every_width
def test_a_group_index_out_of_range_is_refused(bits, index) -> None:
    case = product(bits, groups=True)
    case.inputs["g_idx"][-1] = index
    with pytest.raises(Exception, match=f"g_idx holds {index}"):
        case.run()


@pytest.mark.internal
@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("bits", 3, "'bits'"),
        ("bits", 2, "B has the shape"),
        ("block_size", 48, "'block_size'"),
        ("block_size", 0, "'block_size'"),
        ("weight_prepacked", 1, "'weight_prepacked'"),
    ],
)
def test_a_bad_attribute_is_refused(attribute, value, message) -> None:
    with pytest.raises(Exception, match=message):
        product(8).run(**{attribute: value})
