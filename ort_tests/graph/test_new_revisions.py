"""What opsets 23 to 29 add to an operator, inside the patterns of the passes that match its older revisions.

A pass may rewrite such a node or leave it alone. Either way, every level must give onnx.reference's answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.typing import ArrayLike
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from ortpatch.catalog.fusions.linear import activate
from ortpatch.catalog.fusions.sketch import Drawing, Sketch, draw
from support.graphs import Array, op_counts, parse, random
from support.sessions import assert_same, optimize, run

Step = Callable[[Sketch, str], str]
LEVELS = "none", "basic", "extended", "all"
# By default, a fused MatMulNBits rounds its other operand to 8 bits.
CONFIG = {"session.qdq_matmulnbits_accuracy_level": "1"}
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def number(dtype: str) -> int:
    return TensorProto.DataType.Value(dtype.upper())


def typed(values: ArrayLike, dtype: str) -> Array:
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(number(dtype)))


def fed(g: Sketch, values: ArrayLike, dtype: str = "float") -> str:
    return g.input(*np.shape(values), values=typed(values, dtype))


def assert_follows_the_reference(drawing: Drawing, opset: int, dtype: str = "float32", tolerance: float = 1e-5) -> None:
    example = draw(drawing, opset, dtype)
    onnx.checker.check_model(example.model, full_check=True)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(example.model).run(None, example.feeds)
    for level in LEVELS:
        try:
            assert_same(run(example.model, example.feeds, level=level, config=CONFIG), expected, tolerance)
        except Exception as error:
            raise AssertionError(f"at opset {opset}, level {level}: {error}") from error


def between_transposes(g: Sketch, x: str, step: Step) -> str:
    return g("Transpose", step(g, g("Transpose", x, perm=CHANNELS_FIRST)), perm=CHANNELS_LAST)


# QuantizeLinear and DequantizeLinear


@dataclass(frozen=True)
class Quantizer:
    """Writes Q and DQ nodes of one form, with values on which that form differs from the plain one."""

    quantized: str = "uint8"
    real: str = "float"
    q_scale: str = "float"
    dq_scale: str = "float"
    precision: str = ""
    since: int = 23
    codes: tuple[int, int] = (0, 255)

    def scale(self, factor: ArrayLike = 1) -> Array:
        """Exact in every type. No power of two if it can help it, since dividing by those is exact in any precision."""
        return np.asarray(factor) * (1 / 16 if "float8e8m0" in (self.q_scale, self.dq_scale) else 3 / 64)

    def q(self, g: Sketch, x: str, factor: ArrayLike = 1, **attributes: Any) -> str:
        if self.precision:
            attributes["precision"] = number(self.precision)
        zero = typed(np.zeros(np.shape(factor)), self.quantized)
        return g("QuantizeLinear", x, typed(self.scale(factor), self.q_scale), zero, **attributes)

    def dq(self, g: Sketch, x: str | Array, factor: ArrayLike = 1, quantized: str = "", **attributes: Any) -> str:
        scale, zero = (
            typed(self.scale(factor), self.dq_scale),
            typed(np.zeros(np.shape(factor)), quantized or self.quantized),
        )
        return g("DequantizeLinear", x, scale, zero, output_dtype=number(self.real), **attributes)

    def pair(self, g: Sketch, x: str, factor: ArrayLike = 1, **attributes: Any) -> str:
        return self.dq(g, self.q(g, x, factor, **attributes), factor, **attributes)

    def values(self, g: Sketch, *shape: int) -> Array:
        return typed(g.random.integers(*self.codes, shape or (1, 4, 6, 6), endpoint=True), self.quantized)

    def input(self, g: Sketch, *shape: int) -> str:
        return self.dq(g, fed(g, self.values(g, *shape), self.quantized))

    def floats(self, g: Sketch) -> str:
        """From a little beyond the range that the codes hold."""
        low, high = self.scale(self.codes)
        return fed(g, g.random.uniform(low - high / 8, high * 1.125, (1, 4, 6, 6)), self.real)

    def weight(self, g: Sketch, *shape: int) -> str:
        return self.dq(g, g.random.integers(-1, 3, shape).astype(np.int8), quantized="int8")

    def bias(self, g: Sketch, size: int) -> str:
        values = g.random.integers(-9, 9, size) * self.scale() ** 2
        return g.constant(typed(values, self.real))


QUANTIZERS = {
    "bfloat16-precision": Quantizer(precision="bfloat16"),
    "int8-bfloat16-precision": Quantizer("int8", precision="bfloat16", codes=(-128, 127)),
    "float16-precision": Quantizer("int16", precision="float16", codes=(-4000, 4000)),
    "float16-scales": Quantizer(q_scale="float16", dq_scale="float16", precision="float"),
    "bfloat16-dq-scale": Quantizer(dq_scale="bfloat16"),
    "float-scales-of-float16": Quantizer(real="float16"),
    "float16-dq-scale-of-float16": Quantizer(real="float16", dq_scale="float16"),
    "e8m0-scales": Quantizer(q_scale="float8e8m0", dq_scale="float8e8m0", precision="float", since=24),
    "float4": Quantizer("float4e2m1", codes=(-6, 6)),
    "int2": Quantizer("int2", since=25, codes=(-2, 1)),
    "uint2": Quantizer("uint2", since=25, codes=(0, 3)),
    "float6e2m3": Quantizer("float6e2m3", since=28, codes=(-7, 7)),
    "float6e3m2": Quantizer("float6e3m2", since=28, codes=(-28, 28)),
}
EMULATED = "bfloat16-precision", "int2"
each_quantizer = pytest.mark.parametrize(
    "form", [pytest.param(name, marks=() if name in EMULATED else pytest.mark.native) for name in QUANTIZERS]
)
QuantizedDrawing = Callable[[Sketch, Quantizer], str | Sequence[str]]


def around(op_type: str, *operands: Any, **attributes: Any) -> QuantizedDrawing:
    return lambda g, f: f.pair(g, g(op_type, f.input(g), *operands, **attributes))


def added_constant(g: Sketch, f: Quantizer, *shape: int) -> str:
    """The Transposes cancel if the constant behind the DQ is transposed."""
    return between_transposes(g, f.floats(g), lambda g, x: g("Max", x, f.dq(g, f.values(g, *shape))))


def shared(g: Sketch, f: Quantizer) -> list[str]:
    x = f.input(g)
    return [f.pair(g, g("Flatten", x)), f.pair(g, g("Transpose", x), 2), x]


PER_AXIS = [1, 2, 4, 1, 2, 4]
MOVES: dict[str, QuantizedDrawing] = {
    "maxpool": around("MaxPool", kernel_shape=[2, 2]),
    "reshape": around("Reshape", [4, 36]),
    "transpose": around("Transpose", perm=CHANNELS_LAST),
    "gather": around("Gather", [2, 0], axis=1),
    "resize": around("Resize", "", np.array([1, 1, 2, 2], np.float32)),
    "split": lambda g, f: [f.pair(g, x) for x in g.outputs(2, "Split", f.input(g), axis=1, num_outputs=2)],
    "argmax": lambda g, f: g("ArgMax", f.input(g), axis=1),
    "concat": lambda g, f: f.pair(g, g("Concat", f.input(g), f.input(g), axis=1), 2),
    "where": lambda g, f: f.pair(g, g("Where", g.input(6, dtype="bool"), f.input(g), f.input(g))),
    "requantize": lambda g, f: f.pair(g, f.input(g)),
    "twice": lambda g, f: f.pair(g, f.pair(g, f.floats(g))),
    "plain-then-new": lambda g, f: f.pair(g, plain(f).pair(g, f.floats(g))),
    "new-then-plain": lambda g, f: plain(f).pair(g, f.pair(g, f.floats(g))),
    "relu": lambda g, f: f.pair(g, g("Relu", f.floats(g))),
    "clip": lambda g, f: f.pair(g, g("Clip", g("Abs", f.floats(g)), 0.0, float(f.scale(f.codes[1])))),
    "after-dq": lambda g, f: g("Neg", g("Reshape", g("MaxPool", f.input(g), kernel_shape=[2, 2]), [-1])),
    "before-q": lambda g, f: f.pair(g, g("Unsqueeze", g("Transpose", g("Abs", f.floats(g))), [0])),
    "transposed-dq": lambda g, f: g("Transpose", f.input(g), perm=CHANNELS_LAST),
    "transposed-pair": lambda g, f: between_transposes(g, f.floats(g), f.pair),
    "transposed-per-axis": lambda g, f: between_transposes(g, f.floats(g), lambda g, x: f.pair(g, x, PER_AXIS, axis=1)),
    "transposed-constant": lambda g, f: added_constant(g, f, 1, 6, 4, 6),
    "unsqueezed-constant": lambda g, f: added_constant(g, f, 4, 6),
    "constant-pair": lambda g, f: g("Max", f.floats(g), f.pair(g, g("Transpose", f.dq(g, f.values(g, 6, 6))))),
    "shared": shared,
}


def plain(f: Quantizer) -> Quantizer:
    """What opset 21 could say of the same tensors."""
    return Quantizer(f.quantized if f.quantized in ("int8", "int16") else "uint8", f.real, f.real, f.real)


@each_quantizer
@pytest.mark.parametrize("pattern", MOVES)
def test_new_quantizers_around_operators_that_move_values(pattern: str, form: str) -> None:
    f = QUANTIZERS[form]
    for opset in f.since, 29:
        assert_follows_the_reference(lambda g: MOVES[pattern](g, f), opset, typed(0, f.real).dtype.name, tolerance=0)


def blocked_matmul(g: Sketch, f: Quantizer) -> str:
    quantized = "int4" if f.codes[1] > 28 else f.quantized
    codes = typed(g.random.integers(max(f.codes[0], -8), min(f.codes[1], 7), (32, 4), endpoint=True), quantized)
    weight = f.dq(g, codes, [[1, 2, 4, 1], [2, 1, 1, 4]], quantized, axis=0, block_size=16)
    return g("MatMul", fed(g, g.random.integers(-4, 4, (3, 32)), f.real), weight)


COMPUTES: dict[str, QuantizedDrawing] = {
    "conv": lambda g, f: f.pair(g, g("Conv", f.input(g), f.weight(g, 4, 4, 1, 1)), 1 / 8),
    "conv-bias": lambda g, f: f.pair(g, g("Conv", f.input(g), f.weight(g, 4, 4, 1, 1), f.bias(g, 4)), 1 / 8),
    "gemm": lambda g, f: f.pair(g, g("Gemm", f.input(g, 24, 4), f.weight(g, 4, 5), f.bias(g, 5)), 1 / 8),
    "matmul": lambda g, f: f.pair(g, g("MatMul", f.input(g), f.weight(g, 6, 5)), 1 / 4),
    "matmul-to-float": lambda g, f: g("MatMul", f.input(g), f.weight(g, 6, 5)),
    "blocked-matmul": blocked_matmul,
    "add": lambda g, f: f.pair(g, g("Add", f.input(g), f.input(g)), 2),
    "mul": lambda g, f: f.pair(g, g("Mul", f.input(g), f.weight(g, 6)), 1 / 8),
    "averagepool": around("AveragePool", kernel_shape=[2, 2]),
    "leakyrelu": around("LeakyRelu", alpha=0.5),
    "sigmoid": lambda g, f: f.pair(g, g("Sigmoid", f.input(g)), 1 / 8),
}


@each_quantizer
@pytest.mark.parametrize("pattern", COMPUTES)
def test_new_quantizers_around_operators_with_integer_kernels(pattern: str, form: str) -> None:
    """In float, the sums and products of these values are exact. In float16 they may round to the next step."""
    f = QUANTIZERS[form]
    tolerance = 1e-5 if f.real == "float" else float(f.scale(2))
    for opset in f.since, 29:
        assert_follows_the_reference(lambda g: COMPUTES[pattern](g, f), opset, typed(0, f.real).dtype.name, tolerance)


# Gemm


def gemm(g: Sketch, a: str, *c: str, **attributes: Any) -> str:
    return g("Gemm", a, g.weight(4, 4), *c, **attributes)


def of_unknown_rank(g: Sketch, shape: Sequence[int]) -> str:
    return g("Reshape", g.input(int(np.prod(shape))), g.input("rank", values=np.array(shape, np.int64)))


def quantized_gemm(g: Sketch, shape: Sequence[int], quantized_result: bool) -> str:
    f = Quantizer()
    y = g("Gemm", f.input(g, *shape), f.weight(g, 4, 4), *([f.bias(g, 4)] if quantized_result else []))
    # No sum of products falls on a tie of this scale.
    return f.pair(g, y, 0.1297) if quantized_result else y


def swapped(rank: int) -> list[int]:
    return [*range(rank - 2), *range(rank)[-2:][::-1]]


# All sizes are equal, so that a mix-up of axes gives wrong values and no error.
GEMMS: dict[str, Callable[[Sketch, Sequence[int]], str]] = {
    "activation": lambda g, s: activate(g, gemm(g, g.input(*s), g.weight(4)), "LeakyRelu"),
    "trans-a": lambda g, s: g("Relu", gemm(g, g.input(*s), transA=1)),
    "sum": lambda g, s: g("Sum", gemm(g, g.input(*s)), g.input(*s)),
    "sum-with-a-matrix": lambda g, s: g("Sum", gemm(g, g.input(*s)), g.input(4, 4)),
    "transposed-a": lambda g, s: gemm(g, g("Transpose", g.input(*s), perm=swapped(len(s)))),
    "reversed-a": lambda g, s: gemm(g, g("Transpose", g.input(*s))),
    "transposed-b": lambda g, s: g("Gemm", g.input(*s), g("Transpose", g.input(4, 4), perm=[1, 0])),
    "reversed-result": lambda g, s: g("Sin", g("Transpose", gemm(g, g.input(*s)))),
    "unknown-rank": lambda g, s: g.declare(g("Flatten", g("Relu", gemm(g, of_unknown_rank(g, s))), axis=0), 1, None),
    "quantized": lambda g, s: quantized_gemm(g, s, True),
    "dequantized": lambda g, s: quantized_gemm(g, s, False),
}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("pattern", GEMMS)
def test_gemm_of_any_rank(pattern: str, rank: int) -> None:
    assert_follows_the_reference(lambda g: GEMMS[pattern](g, [4] * rank), 29)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("pattern", ["activation", "trans-a", "sum", "reversed-a"])
def test_float16_gemm_of_any_rank(pattern: str, rank: int) -> None:
    assert_follows_the_reference(lambda g: GEMMS[pattern](g, [4] * rank), 29, "float16", 1e-2)


# Cast

CASTS: dict[str, tuple[int, str, dict[str, Any]]] = {
    **{f"e8m0-{mode}": (24, "float8e8m0", {"round_mode": mode}) for mode in ("up", "down", "nearest")},
    "e4m3-saturating": (23, "float8e4m3fn", {}),
    "e4m3-overflowing": (23, "float8e4m3fn", {"saturate": 0}),
    "float4": (23, "float4e2m1", {}),
    "uint2": (25, "uint2", {}),
    "float6": (28, "float6e3m2", {}),
}


def widen(g: Sketch, x: str) -> str:
    return g("Cast", x, to=TensorProto.FLOAT)


CAST_PATTERNS: dict[str, Callable[[Sketch, Array, Step], str | list[str]]] = {
    "round-trip": lambda g, v, cast: g("Neg", widen(g, cast(g, g("Abs", fed(g, v))))),
    "twice": lambda g, v, cast: widen(g, cast(g, cast(g, fed(g, v)))),
    "after-float16": lambda g, v, cast: widen(g, cast(g, g("Cast", fed(g, v), to=TensorProto.FLOAT16))),
    "after-widening": lambda g, v, cast: widen(g, cast(g, widen(g, fed(g, v, "float16")))),
    "constant": lambda g, v, cast: g("Add", fed(g, v), widen(g, cast(g, g.constant(v)))),
    "transposed": lambda g, v, cast: between_transposes(g, fed(g, v), lambda g, x: widen(g, cast(g, x))),
    "shape": lambda g, v, cast: g("Shape", cast(g, g.input("batch", 2, 3, 3, values=v))),
    "pad-conv": lambda g, v, cast: g.conv(
        widen(g, cast(g, g("Pad", fed(g, v), [0, 0, 1, 1] * 2, 1.0))), 2, 2, kernel=1
    ),
    "matmul": lambda g, v, cast: g(
        "MatMul", widen(g, cast(g, g("Transpose", fed(g, v), perm=swapped(4)))), np.ones((3, 2), np.float32)
    ),
}


# Shape does not take the 6-bit types.
@pytest.mark.parametrize(
    ("pattern", "form"), [pair for pair in product(CAST_PATTERNS, CASTS) if pair != ("shape", "float6")]
)
def test_casts_to_new_types(pattern: str, form: str) -> None:
    since, dtype, attributes = CASTS[form]
    # Only values whose conversion is defined.
    values = np.geomspace(0.3, 3.9 if dtype == "uint2" else 900, 18, dtype=np.float32).reshape(1, 2, 3, 3)
    for opset in since, 29:
        assert_follows_the_reference(
            lambda g: CAST_PATTERNS[pattern](g, values, lambda g, x: g("Cast", x, to=number(dtype), **attributes)),
            opset,
        )


@pytest.mark.parametrize(
    ("opset", "op_type", "operands", "forms"),
    [
        (24, "Cast", [], [{"to": number("float8e8m0"), "round_mode": mode} for mode in ("up", "down", "nearest")]),
        (23, "QuantizeLinear", [np.float32(0.01)], [{}, {"precision": TensorProto.BFLOAT16}]),
        (24, "Swish", [], [{}, {"alpha": 1.702}]),
        (28, "SpaceToDepth", [], [{"blocksize": 2}, {"blocksize": 2, "mode": "CRD"}]),
        (28, "Mod", [-0.75], [{}, {"fmod": 1}]),
    ],
    ids=["Cast", "QuantizeLinear", "Swish", "SpaceToDepth", "Mod"],
)
def test_nodes_that_differ_in_a_new_attribute_are_not_merged(
    opset: int, op_type: str, operands: list[Any], forms: list[dict[str, Any]]
) -> None:
    def drawing(g: Sketch) -> list[str]:
        x, constants = g("Abs", g.input(1, 3, 4, 4)), [g.constant(operand) for operand in operands]
        return [g("Neg", widen(g, g(op_type, x, *constants, **form))) for form in forms]

    assert_follows_the_reference(drawing, opset)


# The other operators, as steps on an image of 16 channels with a height and a width of 4


def attention(g: Sketch, x: str) -> str:
    return g("Attention", x, g("Neg", x), x, is_causal=1)


def rotary(g: Sketch, x: str) -> str:
    return g("RotaryEmbedding", x, g.weight(4, 2), g.weight(4, 2), np.array([[3, 0, 1, 2]]))


def range_gather(g: Sketch, x: str) -> str:
    return g("Gather", x, g("Range", fed(g, 1, "int64"), 4, 1, stash_type=1), axis=2)


def float16_range(g: Sketch, x: str) -> str:
    """Sums in float16 would stop growing at 2048."""
    ramp = g("Range", *(np.float16(value) for value in (2046, 2050, 1)))
    return g("Add", x, g("Cast", g("Sub", ramp, np.float16(2048)), to=g.element_type))


STEPS: dict[str, tuple[int, Step]] = {
    "rms-normalization": (23, lambda g, x: g("RMSNormalization", g("Add", x, g("Sin", x)), g.weight(4), epsilon=0.25)),
    "rms-normalization-of-channels": (23, lambda g, x: g("RMSNormalization", x, g.weight(16, 4, 4), axis=1)),
    "attention": (23, attention),
    "rotary-embedding": (23, rotary),
    "swish": (24, lambda g, x: g("Swish", x)),
    "swish-alpha": (24, lambda g, x: g("Swish", x, alpha=-0.375)),
    "swish-twice": (24, lambda g, x: g("Swish", g("Swish", x, alpha=2.0))),
    "range-gather": (27, range_gather),
    "float16-range": (27, float16_range),
    "swiglu": (28, lambda g, x: g("SwiGLU", x, g("Cos", x), alpha=0.5)),
    "swiglu-of-itself": (28, lambda g, x: g("SwiGLU", x, x)),
    "floored-mod": (28, lambda g, x: g("Mod", g("Add", g("Sigmoid", x), -2.0), [-8.0, 8.0, 3.0, -3.0])),
    "space-to-depth": (28, lambda g, x: g("DepthToSpace", g("SpaceToDepth", x, blocksize=2, mode="CRD"), blocksize=2)),
    "gather-nd": (29, lambda g, x: g("GatherND", x, np.array([[0], [-1]], np.int32))),
    "scatter-nd": (29, lambda g, x: g("ScatterND", x, np.array([[0, 3], [0, -1]], np.int32), g.weight(2, 4, 4))),
}


PLACES: dict[str, Callable[[Sketch, Step], str]] = {
    "between-convs": lambda g, step: g.conv(step(g, g.conv(g.input(1, 16, 4, 4), 16, 16, kernel=1)), 16, 16, kernel=1),
    "between-transposes": lambda g, step: between_transposes(g, g.input(1, 4, 4, 16), step),
    "on-a-constant": lambda g, step: g("Add", step(g, g.weight(1, 16, 4, 4)), g.input(1)),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("step", STEPS)
def test_new_operators_where_layouts_change(step: str, place: str, dtype: str) -> None:
    since, write = STEPS[step]
    assert_follows_the_reference(lambda g: PLACES[place](g, write), since, dtype, 1e-4 if dtype == "float32" else 3e-2)


@pytest.mark.parametrize("step", ["space-to-depth", "gather-nd", "range-gather"])
def test_new_ways_to_move_values_between_quantizers(step: str) -> None:
    since, write = STEPS[step]
    f = Quantizer()
    assert_follows_the_reference(lambda g: f.pair(g, write(g, f.input(g, 1, 16, 4, 4))), since, tolerance=0)


@pytest.mark.parametrize("with_rotary", [False, True])
def test_standard_attention_is_not_taken_for_the_contrib_operator(with_rotary: bool) -> None:
    """The embedding fusion looks for a node named Attention, and the attention fusion for RotaryEmbedding."""

    def drawing(g: Sketch) -> str:
        words, segments = (g("Gather", g.weight(5, 8), fed(g, [[4, 0, 2]], "int64")) for _ in range(2))
        x = g("LayerNormalization", g("Add", g("Add", words, g.weight(1, 3, 8)), segments), g.weight(8), g.weight(8))
        query, key, value = x, g("MatMul", x, g.weight(8, 8)), g("MatMul", x, g.weight(8, 8))
        if with_rotary:
            tables = g.weight(3, 2), g.weight(3, 2), np.array([[2, 0, 1]])
            query, key = (g("RotaryEmbedding", each, *tables, num_heads=2) for each in (query, key))
        return g("Add", x, g("Attention", query, key, value, q_num_heads=2, kv_num_heads=2))

    assert_follows_the_reference(drawing, 23, tolerance=1e-4)


def test_mish_costs_no_more_at_opset_29() -> None:
    """ONNX gives it a longer function body there, which does not overflow."""
    old, new = (draw(lambda g: g("Mish", fed(g, [-200, -1, 0, 2, 200])), opset) for opset in (22, 29))
    assert op_counts(optimize(new.model)) == op_counts(optimize(old.model))
    assert_same(run(new.model, new.feeds), [np.array([0, -0.3034015, 0, 1.9439589, 200], np.float32)], 1e-6)


@pytest.mark.parametrize("opset", [23, 29])
@pytest.mark.parametrize("unknown", ["hidden", "length", "past"])
def test_attention_with_unknown_sizes(unknown: str, opset: int) -> None:
    """A size that is inferred wrongly shows once a Shape is folded."""
    sizes = {"hidden": 8, "length": 3, "past": 2, unknown: "N"}
    graph = f"""g (float[1, 3, 8] q, float[1, {sizes["length"]}, {sizes["hidden"]}] x,
                   float[1, 2, {sizes["past"]}, 4] past) => (int64[3] y_shape, int64[4] scores_shape) {{
        y, keys, values, scores = Attention <q_num_heads = 2, kv_num_heads = 2> (q, x, x, "", past, past)
        y_shape = Shape (y)
        scores_shape = Shape (scores)
    }}"""
    feeds = {"q": random((1, 3, 8)), "x": random((1, 3, 8)), "past": random((1, 2, 2, 4))}
    for level in LEVELS:
        assert [shape.tolist() for shape in run(parse(graph, opset), feeds, level=level)] == [[1, 3, 8], [1, 2, 3, 5]]


@pytest.mark.parametrize("dtype", ["uint8", "uint4"])
def test_an_infinity_saturates_in_a_blocked_quantizer(dtype: str) -> None:
    """The generator meets this where a rewrite changes whether a Clip's result is finite."""

    def drawing(g: Sketch) -> str:
        parameters = np.ones((1, 2), np.float32), typed(np.zeros((1, 2)), dtype)
        codes = g("QuantizeLinear", fed(g, np.full((2, 2), np.inf)), *parameters, axis=0, block_size=2)
        return g("DequantizeLinear", codes, *parameters, axis=0, block_size=2)

    example = draw(drawing, 21)
    assert (run(example.model, example.feeds)[0] == (255 if dtype == "uint8" else 15)).all()


@pytest.mark.parametrize("level", ["none", "all"])
def test_a_cast_from_e5m2_to_itself_saturates(level: str) -> None:
    e5m2 = number("float8e5m2")
    example = draw(lambda g: widen(g, g("Cast", g("Cast", fed(g, [np.inf]), to=e5m2, saturate=0), to=e5m2)), 23)
    assert run(example.model, example.feeds, level=level)[0] == 57344
