"""On x86 a network stays in the blocked NCHWc layout from its first Conv to its last, and gives the same result."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product
from random import Random
from typing import Any

import numpy as np
import onnx
import pytest

from ortpatch.catalog import classifiers, detector, hub
from ortpatch.catalog.fusions.linear import activate, batch_norm
from ortpatch.catalog.fusions.sketch import CONTRIB, Drawing, Sketch, draw
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.cpu import IS_ARM
from support.graphs import attribute, nodes, op_counts, random
from support.opsets import NEWEST, opsets_and_newest
from support.sessions import assert_valid, optimize, run

pytestmark = pytest.mark.skipif(IS_ARM, reason="only x86 has the NCHWc layout")

# A block is 8 channels, or 16 with AVX-512.
CHANNELS = [16, 8, 24, 40, 72, 20]
EPILOGUES = {"silu": b"QuickGelu", "quick-gelu": b"QuickGelu", "HardSwish": b"HardSwish", "hard-swish": b"HardSwish"}
COMMON_ACTIVATIONS = [*EPILOGUES, "Relu", "Sigmoid", "HardSigmoid", "Tanh", "Gelu"]
RARER_ACTIVATIONS = ["Elu", "Selu", "Celu", "ThresholdedRelu", "Softplus", "Softsign", "Mish", "Erf"]
RECTIFIERS = ["LeakyRelu", "Clip"]


def act(g: Sketch, x: str, kind: str = "silu") -> str:
    """An operator by its type, or in lower case a function that takes several nodes."""
    if kind == "silu":
        return g("Mul", x, g("Sigmoid", x))
    if kind == "quick-gelu":
        return g("Mul", x, g("Sigmoid", g("Mul", x, 1.702)))
    if kind == "hard-swish":
        return g("Mul", x, g("HardSigmoid", x, alpha=1 / 6))
    return activate(g, x, kind)


def stem(g: Sketch, channels: int, batch: int | str = 1) -> str:
    """A Conv of three channels reads the plain layout, so it needs no reorder."""
    return g.conv(g.input(batch, 3, 5, 7), 3, channels)


def checked(drawing: Drawing, opset: int = NEWEST) -> onnx.ModelProto:
    example = draw(drawing, opset)
    return assert_valid(example.model, example.feeds, tolerance=1e-4)


def reorders(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in nodes(model, "ReorderInput", "ReorderOutput"))


def assert_blocked(model: onnx.ModelProto) -> None:
    assert {node.domain for node in nodes(model, "Conv", "FusedConv")} == {"com.microsoft.nchwc"}
    assert reorders(model) == {"ReorderOutput": 1}, op_counts(model)


def epilogues(model: onnx.ModelProto) -> list[bytes]:
    return [name for node in nodes(model, "Conv") if (name := attribute(node, "activation"))]


def activated(kind: str, after: str, channels: int) -> Drawing:
    def drawing(g: Sketch) -> str:
        x = stem(g, channels)
        return g.conv(act(g, g("MaxPool", x, kernel_shape=[2, 2]) if after == "pool" else x, kind), channels, 16)

    return drawing


@pytest.mark.parametrize("channels", [16, 24])
@pytest.mark.parametrize(
    ("kind", "after"), [*product(RARER_ACTIVATIONS, ["conv", "pool"]), *product(RECTIFIERS, ["pool"])]
)
def test_activations_stay_blocked(kind: str, after: str, channels: int) -> None:
    assert_blocked(checked(activated(kind, after, channels)))


@pytest.mark.parametrize(
    ("kind", "after", "channels"),
    [*product(COMMON_ACTIVATIONS + RECTIFIERS, ["conv"], [16, 24]), *product(COMMON_ACTIVATIONS, ["pool"], [16])],
)
def test_common_activations_stay_blocked(kind: str, after: str, channels: int) -> None:
    assert_blocked(checked(activated(kind, after, channels)))


@pytest.mark.parametrize("kind", COMMON_ACTIVATIONS)
def test_common_activations_stay_blocked_after_a_pool_of_a_partial_block(kind: str) -> None:
    assert_blocked(checked(activated(kind, "pool", 24)))


@pytest.mark.parametrize("op_type", ["Log", "Reciprocal", "Div"])
def test_what_is_not_finite_at_zero_does_not_spoil_the_padding_channels(op_type: str) -> None:
    """The next Conv multiplies those channels by zero, and infinity times zero is NaN."""

    def drawing(g: Sketch) -> str:
        positive = g("Conv", g("Exp", g.input(1, 3, 4, 4)), np.full((20, 3, 1, 1), 0.5, np.float32))
        return g.conv(g("Div", 2.0, positive) if op_type == "Div" else g(op_type, positive), 20, 16)

    checked(drawing)


@opsets_and_newest(14, 18, 22)
@pytest.mark.parametrize("form", ["first", "dense", "pointwise", "depthwise", "strided"])
@pytest.mark.parametrize("kind", EPILOGUES)
def test_the_conv_applies_the_activation(kind: str, form: str, opset: int) -> None:
    forms: dict[str, dict[str, Any]] = {
        "dense": {},
        "pointwise": {"kernel": 1},
        "depthwise": {"group": 160},
        "strided": {"strides": [2, 2]},
    }

    def drawing(g: Sketch) -> str:
        # So many channels that a pointwise Conv sums them in several rounds, and may activate only after the last.
        x = stem(g, 160, batch=2)
        return act(g, x if form == "first" else g.conv(x, 160, 160, **forms[form]), kind)

    optimized = checked(drawing, opset)
    assert epilogues(optimized) == [EPILOGUES[kind]]
    assert set(op_counts(optimized)) == {"Conv", "ReorderOutput"}


@pytest.mark.parametrize("form", [{}, {"kernel": 1}, {"group": 24}], ids=["dense", "pointwise", "depthwise"])
@pytest.mark.parametrize(("approximate", "expected"), [("none", [b"Gelu"]), ("tanh", [])])
def test_the_conv_applies_gelu(approximate: str, expected: list[bytes], form: dict[str, Any]) -> None:
    optimized = checked(lambda g: g("Gelu", g.conv(stem(g, 24), 24, 24, **form), approximate=approximate))
    assert epilogues(optimized) == expected


@pytest.mark.parametrize("kind", EPILOGUES)
def test_the_epilogue_on_several_threads_and_far_from_zero(kind: str) -> None:
    g = Sketch(NEWEST)
    x = g.input(3, 3, 33, 37, values=random((3, 3, 33, 37), scale=60))
    example = g.finish(act(g, g.conv(x, 3, 72), kind))
    optimized = assert_valid(example.model, example.feeds, tolerance=2e-4, intra_op_num_threads=3)
    assert epilogues(optimized) == [EPILOGUES[kind]]


@pytest.mark.parametrize("order", ["act add", "add act", "act add act"])
@pytest.mark.parametrize("kind", EPILOGUES)
def test_an_activation_next_to_a_residual_add(kind: str, order: str) -> None:
    def drawing(g: Sketch) -> str:
        skip = stem(g, 24)
        x = g.conv(skip, 24, 24)
        for step in order.split():
            x = act(g, x, kind) if step == "act" else g("Add", x, skip)
        return g.conv(x, 24, 16)

    optimized = checked(drawing)
    assert_blocked(optimized)
    assert epilogues(optimized) == [EPILOGUES[kind]]
    # A Conv adds before it activates, so it can take over only an Add that comes first.
    assert op_counts(optimized)["Add"] == (0 if order == "add act" else 1)


@pytest.mark.parametrize("reader", ["output", "conv"])
@pytest.mark.parametrize("kind", EPILOGUES)
def test_no_epilogue_if_the_conv_has_another_reader(kind: str, reader: str) -> None:
    def drawing(g: Sketch) -> list[str]:
        x = stem(g, 16)
        return [act(g, x, kind), x if reader == "output" else g.conv(x, 16, 16)]

    assert epilogues(checked(drawing)) == []


@pytest.mark.parametrize("kind", EPILOGUES)
def test_a_second_activation_does_not_replace_the_first(kind: str) -> None:
    assert_blocked(checked(lambda g: g.conv(act(g, act(g, act(g, stem(g, 16), "Tanh"), kind), kind), 16, 16)))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("image", [(1, 4), (4, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("opset", [17, NEWEST])
def test_a_window_that_is_larger_than_the_image(op_type: str, image: tuple[int, int], opset: int) -> None:
    example = draw(lambda g: g(op_type, g.input(1, 16, *image), kernel_shape=[2, 2]), opset)
    with Runner() as child:  # The fault is a crash.
        result = child.run(example.model, example.feeds)
    assert not result.failure
    assert [value.shape for value in result.outputs.values()] == [(1, 16, image[0] - 1, image[1] - 1)]


def test_a_quick_gelu_that_the_model_contains() -> None:
    def drawing(g: Sketch) -> str:
        return g.conv(g.declare(g("QuickGelu", stem(g, 16), domain=CONTRIB), 1, 16, 5, 7), 16, 16)

    optimized = checked(drawing)
    assert_blocked(optimized)
    assert epilogues(optimized) == [b"QuickGelu"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("opset", [24, 29])
@pytest.mark.parametrize("form", [{}, {"alpha": -0.375}], ids=["default", "alpha"])
def test_the_conv_applies_swish(form: dict[str, float], opset: int, dtype: str) -> None:
    example = draw(lambda g: g.conv(g("Swish", stem(g, 24), **form), 24, 16), opset, dtype)
    optimized = assert_valid(example.model, example.feeds, tolerance=1e-4 if dtype == "float32" else 1e-2)
    assert_blocked(optimized)
    assert epilogues(optimized) == [b"QuickGelu"]


@pytest.mark.parametrize("batch", [1, 3, "batch"])
@pytest.mark.parametrize("gate_first", [False, True])
@pytest.mark.parametrize("channels", CHANNELS)
def test_squeeze_excite_stays_blocked(channels: int, gate_first: bool, batch: int | str) -> None:
    def drawing(g: Sketch) -> str:
        x = act(g, stem(g, channels, batch))
        squeezed = act(g, g.conv(g("GlobalAveragePool", x), channels, 6, kernel=1))
        gate = g("Sigmoid", g.conv(squeezed, 6, channels, kernel=1))
        return g.conv(g("Mul", gate, x) if gate_first else g("Mul", x, gate), channels, 16, kernel=1)

    assert_blocked(checked(drawing))


@pytest.mark.parametrize("shape", [(1, 16, 1, 1), (2, 16, 5, 1), (2, 16, 1, 7), (2, 1, 5, 7), (2, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("op_type", ["Mul", "Add"])
def test_other_broadcasts_stay_right(op_type: str, shape: tuple[int, int, int, int]) -> None:
    def drawing(g: Sketch) -> str:
        batch, channels, *size = shape
        return g.conv(g(op_type, stem(g, 16, 2), g.conv(g.input(batch, 3, *size), 3, channels)), 16, 16)

    checked(drawing)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("axes", "blocked"), [([2, 3], True), ([-1, -2], True), ([1, 2], False), ([3], False), ([0, 2, 3], False)], ids=str
)
def test_a_mean_over_the_image_stays_blocked(axes: list[int], blocked: bool, opset: int) -> None:
    optimized = checked(lambda g: g("ReduceMean", stem(g, 24, 2), axes=axes), opset)
    assert bool(nodes(optimized, "ReduceMean")) != blocked


# Each keeps the shape of `x`, which `other` has too.
STEPS: dict[str, Callable[[Sketch, str, str, int], str]] = {
    "add": lambda g, x, other, channels: g("Add", x, other),
    "sub": lambda g, x, other, channels: g("Sub", other, x),
    "mul": lambda g, x, other, channels: g("Mul", x, g("Tanh", other)),
    "add-scalar": lambda g, x, other, channels: g("Add", 0.5, x),
    "scalar-minus": lambda g, x, other, channels: g("Sub", 0.5, x),
    "div-scalar": lambda g, x, other, channels: g("Div", x, 3.0),
    "relu6-swish": lambda g, x, other, channels: g("Div", g("Mul", x, g("Clip", g("Add", x, 3.0), 0.0, 6.0)), 6.0),
    "gated": lambda g, x, other, channels: g("Mul", g("HardSigmoid", other), x),
    "excited": lambda g, x, other, channels: g("Mul", x, g("Sigmoid", g("GlobalMaxPool", other))),
    "silu": lambda g, x, other, channels: act(g, x),
    "hard-swish": lambda g, x, other, channels: act(g, x, "HardSwish"),
    "batchnorm": lambda g, x, other, channels: batch_norm(g, x, channels),
    "pointwise": lambda g, x, other, channels: g.conv(x, channels, channels, kernel=1),
    "depthwise": lambda g, x, other, channels: g.conv(x, channels, channels, group=channels),
    "maxpool": lambda g, x, other, channels: g("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "averagepool": lambda g, x, other, channels: g("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
}


ARITHMETIC = ["sub", "add-scalar", "scalar-minus", "div-scalar", "relu6-swish"]
LAYERS = ["add", "mul", "batchnorm", "pointwise", "depthwise", "maxpool", "averagepool"]
GATES = ["gated", "silu", "hard-swish"]


def between_convs(step: str, channels: int) -> Drawing:
    def drawing(g: Sketch) -> str:
        x = stem(g, channels, 2)
        return g.conv(STEPS[step](g, x, g.conv(x, channels, channels, kernel=1), channels), channels, 16, kernel=1)

    return drawing


@pytest.mark.parametrize("channels", [10, 27])
@pytest.mark.parametrize("step", LAYERS)
def test_a_partial_block_stays_blocked(step: str, channels: int) -> None:
    assert_blocked(checked(between_convs(step, channels), 13))


@pytest.mark.parametrize("channels", [16, 10, 27])
@pytest.mark.parametrize("step", ARITHMETIC)
def test_arithmetic_stays_blocked(step: str, channels: int) -> None:
    assert_blocked(checked(between_convs(step, channels)))


@pytest.mark.parametrize("step", LAYERS + GATES)
def test_layers_and_gates_of_whole_blocks_stay_blocked(step: str) -> None:
    assert_blocked(checked(between_convs(step, 16)))


@pytest.mark.parametrize("channels", [10, 27])
@pytest.mark.parametrize("step", LAYERS + GATES)
def test_layers_and_gates_of_a_partial_block_stay_blocked(step: str, channels: int) -> None:
    assert_blocked(checked(between_convs(step, channels)))


@pytest.mark.parametrize("channels", [16, 10, 27])
def test_a_gate_from_a_global_maximum_stays_blocked(channels: int) -> None:
    assert_blocked(checked(between_convs("excited", channels)))


@pytest.mark.parametrize("channels", [16, 20])
def test_a_conv_whose_bias_has_an_empty_name_is_blocked(channels: int) -> None:
    assert_blocked(checked(lambda g: g("Conv", g.input(1, 3, 5, 7), g.weight(channels, 3, 3, 3), ""), 13))


@pytest.mark.native
@pytest.mark.parametrize("seed", range(150))
def test_random_networks_stay_right(seed: int) -> None:
    chooser = Random(seed)

    def drawing(g: Sketch) -> list[str]:
        channels = chooser.choice([*CHANNELS, 1, 3, 27])
        values = [stem(g, channels, chooser.randint(0, 2) or "batch")]
        for step in chooser.choices([*STEPS, "pointwise", "pointwise"], k=chooser.randint(2, 8)):
            values.append(STEPS[step](g, chooser.choice(values[-2:]), chooser.choice(values), channels))
        return [g.conv(values[-1], channels, 5), *chooser.sample(values, chooser.randint(0, 2))]

    checked(drawing)


@pytest.mark.parametrize("channels", CHANNELS)
def test_an_inverted_residual_block_stays_blocked(channels: int) -> None:
    def drawing(g: Sketch) -> str:
        x, wide = stem(g, channels, 2), 3 * channels
        expanded = act(g, g.conv(x, channels, wide, kernel=1))
        filtered = act(g, g.conv(expanded, wide, wide, group=wide))
        return g("GlobalAveragePool", g("Add", g.conv(filtered, wide, channels, kernel=1), x))

    assert_blocked(checked(drawing))


def yolo_block(first: int, second: int, batch: int = 2, **split: Any) -> Drawing:
    def drawing(g: Sketch) -> str:
        form = split or {"axis": 1, "split": [first, second]}
        a, b = g.outputs(2, "Split", act(g, stem(g, first + second, batch)), **form)
        c = g("Add", b, act(g, g.conv(b, second, second)))
        return g.conv(g("Concat", a, b, c, axis=1), first + 2 * second, 16, kernel=1)

    return drawing


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("opset", "sizes", "split"),
    [
        (12, (16, 32), {}),
        (13, (32, 16), {}),
        (13, (16, 16), {"axis": 1}),
        (18, (16, 16), {"axis": 1, "num_outputs": 2}),
        (22, (16, 32), {}),
        (NEWEST, (16, 32), {"axis": -3, "split": [16, 32]}),
    ],
    ids=str,
)
def test_split_and_concat_stay_blocked(opset: int, sizes: tuple[int, int], split: dict[str, Any], batch: int) -> None:
    assert_blocked(checked(yolo_block(*sizes, batch, **split), opset))


@pytest.mark.parametrize("sizes", [(8, 8), (24, 24), (8, 24), (16, 24), (24, 16), (40, 72), (4, 12)], ids=str)
def test_split_and_concat_inside_a_block_stay_right(sizes: tuple[int, int]) -> None:
    checked(yolo_block(*sizes))


@pytest.mark.parametrize("batch", [1, 2, "batch"])
@pytest.mark.parametrize("sizes", [(20, 20), (12, 16, 36), (1, 2, 3, 29), (33, 7, 9), (18,)], ids=str)
def test_a_concat_of_any_channels_stays_blocked(sizes: Sequence[int], batch: int | str) -> None:
    def drawing(g: Sketch) -> str:
        x = g.conv(g.input(batch, 3, 9, 15), 3, 16)
        parts = [g("Sigmoid", g.conv(x, 16, size)) for size in sizes]
        return g.conv(g("Concat", *parts, parts[0], axis=1), sum(sizes) + sizes[0], 16)

    assert_blocked(checked(drawing))


def test_a_concat_along_a_negative_channel_axis_stays_blocked() -> None:
    assert_blocked(checked(lambda g: g.conv(g("Concat", stem(g, 16), stem(g, 32), axis=-3), 48, 16), 13))


@pytest.mark.parametrize("sizes", [(12, 12), (16, 15)], ids=str)
def test_equal_parts_are_those_of_the_real_channels(sizes: tuple[int, int]) -> None:
    checked(yolo_block(*sizes, axis=1, num_outputs=2))


@pytest.mark.parametrize(("axis", "sizes"), [(0, [1, 1]), (2, [2, 3]), (3, [4, 3]), (-1, [4, 3])], ids=str)
def test_split_and_concat_on_other_axes_stay_right(axis: int, sizes: Sequence[int]) -> None:
    def drawing(g: Sketch) -> str:
        a, b = g.outputs(2, "Split", stem(g, 32, 2), axis=axis, split=sizes)
        return g.conv(g("Concat", b, a, axis=axis), 32, 16)

    checked(drawing)


def test_parts_of_a_split_may_be_outputs_or_unused() -> None:
    def drawing(g: Sketch) -> list[str]:
        a, _, c = g.outputs(3, "Split", stem(g, 48, 2), axis=1, split=[16] * 3)
        return [a, g.conv(c, 16, 16), c]

    checked(drawing)


def test_sizes_of_a_split_that_are_an_input() -> None:
    def drawing(g: Sketch) -> list[str]:
        parts = g.outputs(2, "Split", stem(g, 32), g.input(2, values=np.array([5, 27], np.int64)), axis=1)
        return [g.declare(part, 1, None, 5, 7) for part in parts]

    checked(drawing)


@pytest.mark.native
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("build", "most_reorders"),
    [(classifiers.efficientnet_b0, 2), (classifiers.mobilenet_v3, 2), (classifiers.resnet18, 2), (detector.yolov8n, 6)],
)
def test_whole_networks(build: Callable[..., onnx.ModelProto], most_reorders: int, batch: int) -> None:
    """The detector leaves the layout once in each of its six heads."""
    model, feeds = build(batch=batch, size=64), {"x": random((batch, 3, 64, 64))}
    (actual,), (expected,) = run(model, feeds), run(model, feeds, level="none")
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
    assert 0 < reorders(optimize(model)).total() <= most_reorders


@pytest.mark.native
def test_trained_resnet18_gives_the_top_five_of_stock() -> None:
    try:
        model = classifiers.resnet18(batch=2, weights=hub.resnet18_weights())
    except hub.HubError as error:
        pytest.skip(str(error))
    # Patches of colour. On plain noise the network gives nearly the same answer for every image.
    feeds = {"x": np.kron(random((2, 3, 14, 14)), np.ones((16, 16), np.float32))}
    with Runner(peers.stock("1.21.0")) as stock:
        result = stock.run(model, feeds)
    assert result.failure is None
    ours, theirs = (np.argsort(-scores)[:, :5] for scores in (run(model, feeds)[0], result.outputs["y"]))
    np.testing.assert_array_equal(ours, theirs)
