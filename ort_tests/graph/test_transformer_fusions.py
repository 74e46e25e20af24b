"""The fusions of attention and of the layers around it. test_opsets.py has their plain forms at every opset."""

import numpy as np
import onnx
import pytest

from ortpatch.exports.small import FOLDER
from support.graphs import attribute, nodes, op_counts, parse, random
from support.sessions import assert_same, assert_valid, optimize, run

LOWEST = np.finfo(np.float32).min
ENCODER = {"FusedAttention": 1, "SkipLayerNormalization": 2}
DECODER = {"SkipSimplifiedLayerNormalization": 4, "FusedSwiGLU": 2}


@pytest.mark.internal
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((f"bert{form}", ENCODER) for form in ("", "-dynamic", "-float16", "-int4-weights", "-int8-weights")),
        ("bert-opset23", {"Attention": 1}),
        ("llama-torch", DECODER | {"FusedAttention": 2, "FusedRotaryEmbedding": 4}),
        ("llama-torch-opset23", DECODER | {"Attention": 2, "RotaryEmbedding": 4}),
    ],
)
def test_an_export_is_fused(name, expected):
    counts = op_counts(optimize(onnx.load(FOLDER / f"{name}.onnx")))
    assert {op: counts[op] for op in expected} == expected
    assert not counts.keys() & {"Softmax", "IsNaN", "Transpose", "ReduceMean", "Neg", "Sigmoid"}
    assert counts["Reshape"] <= 1


def attention(scores="s = Add(p, m)", weights="w = Softmax(s)", mask="float", **constants):
    """Any size of any input may be 1, or differ from that of the others."""
    graph = f"""g (float[?, ?, ?, 8] q, float[?, ?, ?, 8] k, float[?, ?, ?, 4] v, {mask}[?, ?, ?, ?] m)
            => (float[?, ?, ?, 4] y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)
        p = MatMul(q, t)
        {scores}
        {weights}
        y = MatMul(w, v)
    }}"""
    return parse(graph, **{name: np.float32(value) for name, value in constants.items()})


def operands(q=(2, 3, 5), k=(2, 3, 7), v=(2, 3, 7)):
    return {"q": random((*q, 8), seed=1), "k": random((*k, 8), seed=2), "v": random((*v, 4), seed=3)}


def assert_fuses(model, *feeds):
    optimized = assert_valid(model, *feeds, tolerance=1e-5)
    assert "Softmax" not in op_counts(optimized)
    return optimized


def kept(queries=5):
    """The second sequence is padded, and its first query sees nothing."""
    mask = np.broadcast_to(np.tri(queries, 7, 7 - queries, bool), (2, 1, queries, 7)).copy()
    mask[1, :, :, :2] = mask[1, :, 0] = False
    return mask


GUARDED = {"weights": "a = Softmax(s) n = IsNaN(a) w = Where(n, zero, a)", "zero": 0}
guards = pytest.mark.parametrize("guard", [{}, GUARDED], ids=["plain", "guarded"])
penalties = pytest.mark.parametrize("penalty", [-np.inf, LOWEST, -1e4, -2])


@guards
@penalties
def test_an_added_mask_keeps_its_meaning(guard, penalty):
    assert_fuses(attention(**guard), operands() | {"m": np.where(kept(), 0, penalty).astype(np.float32)})


@guards
@penalties
@pytest.mark.parametrize("scores", ["s = Where(m, p, fill)", "h = Not(m) s = Where(h, fill, p)"])
def test_a_mask_that_replaces_scores_keeps_its_meaning(guard, penalty, scores):
    model, open_rows = attention(scores, mask="bool", fill=penalty, **guard), np.tri(5, 7, dtype=bool)[None, None]
    large = operands() | {"q": operands()["q"] * 1e5}  # The scores that are kept may lie below the penalty.
    assert_fuses(model, operands() | {"m": kept()}, operands() | {"m": open_rows}, large | {"m": open_rows})


@guards
@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_shows_where_it_did(guard, queries, value):
    feeds = []
    for name in "qkvm":
        for token in 0, -1:  # One that the second sequence hides, and one that it sees.
            feed = operands(q=(2, 3, queries)) | {"m": np.zeros((2, 1, queries, 7), np.float32)}
            feed["m"][1, ..., :2] = -np.inf
            feed[name][1, 0, token, token] = value
            feeds.append(feed)
    assert_fuses(attention(**guard), *feeds)


@pytest.mark.parametrize(
    ("sizes", "mask"),
    [
        ({"q": (1, 3, 5)}, (1, 1, 1, 7)),
        ({"q": (2, 1, 1)}, (1, 3, 5, 7)),
        ({"k": (1, 1, 7)}, (2, 1, 5, 1)),
        ({"v": (1, 1, 7)}, (1, 1, 1, 1)),
        ({"k": (2, 3, 1)}, (2, 3, 5, 7)),
        ({"q": (1, 1, 5), "k": (1, 1, 7), "v": (1, 1, 7)}, (2, 3, 5, 7)),
        ({"k": (2, 3, 0), "v": (2, 3, 0)}, (1, 1, 5, 0)),
        ({"q": (2, 3, 0)}, (1, 1, 1, 7)),
        ({"q": (2, 3, 150), "k": (2, 3, 600), "v": (2, 3, 600)}, (1, 3, 150, 600)),
    ],
)
def test_every_input_broadcasts(sizes, mask):
    assert_fuses(attention(), operands(**sizes) | {"m": random(mask)})


@pytest.mark.parametrize(
    "scores",
    [
        "a = Add(p, m) s = Div(a, four)",
        "a = Add(m, p) b = Mul(four, a) s = Add(b, m)",
        "a = Div(p, four) b = Tanh(a) c = Mul(b, four) s = Add(c, m)",
        "h = Less(m, four) a = Where(h, p, four) s = Add(a, m)",
    ],
)
def test_scales_caps_and_masks_come_in_any_order(scores):
    assert_fuses(attention(scores, four=4), operands() | {"m": random((2, 1, 5, 7), scale=4)})


def test_the_result_does_not_depend_on_the_threads():
    feeds = operands((2, 3, 150), (2, 3, 90), (2, 3, 90)) | {"m": random((2, 1, 150, 90))}
    for hidden in 0, -np.inf:
        feeds["m"][1, 0, 7] += hidden
        assert_same(run(attention(), feeds, intra_op_num_threads=3), run(attention(), feeds))


@pytest.mark.parametrize("name", ["p", "s", "w"])
def test_scores_that_are_needed_elsewhere_are_not_computed_twice(name):
    model = attention()
    model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4))
    counts = op_counts(assert_valid(model, operands() | {"m": random((1, 1, 5, 7))}, tolerance=1e-5))
    assert (counts["Softmax"], counts["FusedAttention"]) == (1, 0)


def cached(attend, mask="", past="B", opset=21):
    split = "{0}4 = Reshape({0}, heads) {0}t = Transpose<perm = [0, 2, 1, 3]>({0}4)"
    graph = f"""g (float[B, S, 8] q, float[B, S, 8] k, float[B, S, 8] v, float[{past}, 2, P, 4] old_k,
            float[{past}, 2, P, 4] old_v) => (float[?, ?, 8] y, float[?, 2, ?, 4] new_k, float[?, 2, ?, 4] new_v) {{
        {" ".join(split.format(name) for name in "qkv")}
        new_k = Concat<axis = 2>(old_k, kt)
        new_v = Concat<axis = 2>(old_v, vt)
        {mask}
        {attend}
        r = Transpose<perm = [0, 2, 1, 3]>(a)
        y = Reshape(r, merged)
    }}"""
    constants = {"heads": [0, 0, 2, 4], "merged": [0, 0, 8], "zero": [0]}
    return parse(graph, opset, table=random(16), **{name: np.array(value) for name, value in constants.items()})


def step(past=(2, 2, 3, 4)):
    shapes = dict.fromkeys("qkv", (2, 5, 8)) | dict.fromkeys(["old_k", "old_v"], past)
    return {name: random(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


ATTEND = "t = Transpose<perm = [0, 1, 3, 2]>(new_k) p = MatMul(qt, t) w = Softmax(p) a = MatMul(w, new_v)"


@pytest.mark.parametrize("attend", [ATTEND, "a = Attention(qt, new_k, new_v)"], ids=["nodes", "operator"])
def test_an_empty_cache_may_have_another_batch(attend):
    optimized = assert_fuses(cached(attend, past="C", opset=23), step(), step((1, 2, 0, 4)), step((2, 2, 0, 4)))
    assert op_counts(optimized)["Concat"] == (0 if attend == ATTEND else 2)


@pytest.mark.parametrize("past", [1, 3, 700])
@pytest.mark.parametrize("new", [0, 1, 40])
def test_the_cache_is_whole_whatever_the_data(past, new):
    feeds = step((2, 2, past, 4)) | {name: random((2, new, 8), seed=seed) for seed, name in enumerate("qkv")}
    spoiled = feeds | {"old_k": feeds["old_k"].copy()}
    spoiled["old_k"][1, 0, -1, 0] = np.nan
    assert_fuses(cached(ATTEND), feeds, spoiled)


def test_a_mask_may_be_cut_to_the_new_cache():
    mask = "n = Shape<start = 2, end = 3>(new_k) m = Slice(table, zero, n)"
    assert_fuses(cached(ATTEND.replace("w = Softmax(p)", "s = Add(p, m) w = Softmax(s)"), mask), step())


@pytest.mark.parametrize(("options", "concats"), [("", 0), ("<is_causal = 1>", 2)])
def test_attention_takes_the_cache_unless_that_moves_its_diagonal(options, concats):
    model = cached(f"a = Attention{options}(qt, new_k, new_v)", opset=23)
    assert op_counts(assert_valid(model, step(), tolerance=1e-5))["Concat"] == concats


@pytest.mark.parametrize("names", ["B, S", "S, B", "C, D"])
def test_a_reshape_is_dropped_only_if_its_sizes_are_known(names):
    graph = f"""g (float[B, S, 8] x, float[{names}] like) => (float[?, ?, ?, 4] y) {{
        s = Shape(like)
        c = Concat<axis = 0>(s, heads)
        r = Reshape(x, c)
        q = Transpose<perm = [0, 2, 1, 3]>(r)
        k = Transpose<perm = [0, 2, 3, 1]>(r)
        p = MatMul(q, k)
        w = Softmax(p)
        y = MatMul(w, q)
    }}"""
    feeds = {"x": random((2, 3, 8)), "like": random((2, 3) if names == "B, S" else (3, 2))}
    optimized = assert_valid(parse(graph, heads=np.array([2, 4])), feeds, tolerance=1e-5)
    if names == "B, S":
        assert op_counts(optimized).total() == 1
    else:
        assert "Reshape" in op_counts(optimized)


def test_heads_that_are_folded_into_the_batch():
    """As BART and CLIP were long written."""
    fold = "{0}4 = Reshape({0}, split) {0}t = Transpose<perm = [0, 2, 1, 3]>({0}4) {0}3 = Reshape({0}t, folded)"
    graph = f"""g (float[B, S, 8] q, float[B, S, 8] k, float[B, S, 8] v, float[?, 1, ?, ?] m) => (float[B, S, 8] y) {{
        b = Shape<end = 1>(q)
        n = Shape<start = 1, end = 2>(q)
        bh = Mul(b, two)
        split = Concat<axis = 0>(b, rest, two, four)
        folded = Concat<axis = 0>(bh, rest, four)
        {" ".join(fold.format(name) for name in "qkv")}
        t = Transpose<perm = [0, 2, 1]>(k3)
        p = MatMul(q3, t)
        wide = Concat<axis = 0>(b, two, n, n)
        p4 = Reshape(p, wide)
        s4 = Add(p4, m)
        narrow = Concat<axis = 0>(bh, n, n)
        s = Reshape(s4, narrow)
        w = Softmax(s)
        a = MatMul(w, v3)
        apart = Concat<axis = 0>(b, two, n, four)
        a4 = Reshape(a, apart)
        r = Transpose<perm = [0, 2, 1, 3]>(a4)
        whole = Shape(q)
        y = Reshape(r, whole)
    }}"""
    model = parse(graph, two=np.array([2]), four=np.array([4]), rest=np.array([-1]))
    feeds = {name: random((3, 5, 8), seed=seed) for seed, name in enumerate("qkv")}
    optimized = assert_fuses(model, *(feeds | {"m": random(shape)} for shape in [(3, 1, 5, 5), (1, 1, 1, 5)]))
    assert op_counts(optimized).total() == 1


def test_heads_that_are_repeated_as_torchscript_writes_it():
    """Its Expand replaces each -1 in the shape, and every size is read from a tensor."""
    sizes = " ".join(f"g{axis} = Gather(shape, i{axis}) d{axis} = Unsqueeze(g{axis}, zero)" for axis in range(4))
    graph = f"""g (float[B, 6, S, 4] q, float[B, 2, T, 4] kv) => (float[B, 6, S, 4] y) {{
        shape = Shape(kv)
        {sizes}
        listed = Concat<axis = 0>(d0, d1, three, d2, d3)
        flat = Reshape(listed, minus)
        absent = Equal(flat, minus)
        target = Where(absent, i1, flat)
        u = Unsqueeze(kv, two)
        e = Expand(u, target)
        h = Mul(d1, three)
        repeated = Concat<axis = 0>(d0, h, d2, d3)
        r = Reshape(e, repeated)
        t = Transpose<perm = [0, 1, 3, 2]>(r)
        p = MatMul(q, t)
        w = Softmax(p)
        y = MatMul(w, r)
    }}"""
    constants = {f"i{axis}": axis for axis in range(4)} | {"zero": [0], "two": [2], "three": [3], "minus": [-1]}
    model = parse(graph, 14, **{name: np.array(value) for name, value in constants.items()})
    assert op_counts(assert_fuses(model, {"q": random((2, 6, 3, 4)), "kv": random((2, 2, 5, 4))})).total() == 1


@pytest.mark.internal
def test_a_scale_that_is_computed_from_the_head_size():
    scale = "d = Shape<start = 3>(q) f = Cast<to = 1>(d) r = Sqrt(f) a = Div(p, r) s = Add(a, m)"
    (node,) = nodes(assert_fuses(attention(scale), operands() | {"m": random((1, 1, 5, 7))}))
    assert attribute(node, "scale") == pytest.approx(8**-0.5)


@pytest.mark.parametrize(("skip", "adds"), [("B, S", 0), ("C, S", 1), ("1, S", 1)])
def test_a_residual_that_may_broadcast_stays(skip, adds):
    graph = f"""g (float[B, S, 8] x, float[{skip}, 8] skip) => (float[?, S, 8] y, float[?, S, 8] total) {{
        total = Add(skip, x)
        y = RMSNormalization(total, gain)
    }}"""
    feeds = {"x": random((2, 3, 8)), "skip": random((1 if adds else 2, 3, 8), seed=1)}
    assert op_counts(assert_valid(parse(graph, 23, gain=random(8)), feeds, tolerance=1e-5))["Add"] == adds


def test_a_float16_rms_norm_loses_its_casts():
    graph = """g (float16[B, 8] x) => (float16[B, 8] y) {
        f = Cast<to = 1>(x)
        p = Pow(f, two)
        m = ReduceMean<axes = [-1]>(p)
        e = Add(m, epsilon)
        r = Sqrt(e)
        i = Reciprocal(r)
        n = Mul(f, i)
        h = Cast<to = 10>(n)
        y = Mul(gain, h)
    }"""
    model = parse(graph, 17, two=np.float32(2), epsilon=np.float32(1e-6), gain=random(8, np.float16))
    optimized = assert_valid(model, {"x": random((3, 8), np.float16, scale=1000)}, tolerance=2e-3)
    assert op_counts(optimized).total() == 1


@pytest.mark.parametrize(("batch", "products"), [("B", 0), ("C", 1)])
def test_a_gated_unit_that_may_broadcast_stays(batch, products):
    graph = (
        f"g (float[B, 8] a, float[{batch}, 8] b) => (float[?, 8] y) {{ s = Sigmoid(a) g = Mul(a, s) y = Mul(b, g) }}"
    )
    feeds = {"a": random((3, 8)), "b": random((1 if products else 3, 8), seed=1)}
    assert op_counts(assert_valid(parse(graph), feeds, tolerance=1e-5))["Mul"] == products


def test_the_halves_of_a_rotary_table_may_differ():
    graph = """g (float[?, ?, ?, 6] x, float[?, ?, ?, 6] cos, float[?, 6] sin) => (float[?, ?, ?, 6] y) {
        first, second = Split<axis = -1, num_outputs = 2>(x)
        negated = Neg(second)
        exchanged = Concat<axis = -1>(negated, first)
        a = Mul(cos, x)
        b = Mul(exchanged, sin)
        y = Add(b, a)
    }"""
    tables = {"cos": random((2, 1, 5, 6), seed=1), "sin": random((5, 6), seed=2)}
    feeds = (tables | {"x": random(shape)} for shape in [(2, 3, 5, 6), (1, 3, 1, 6), (2, 0, 5, 6)])
    assert op_counts(assert_valid(parse(graph), *feeds, tolerance=1e-6)).total() == 1
