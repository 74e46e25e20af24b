"""The normalizations. A part of the inputs lies far from zero, where a careless variance cancels."""

from collections.abc import Sequence

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, limits
from . import recipe

_DOUBLE_BODY = known_fault(
    "MeanVarianceNormalization", "On doubles it does not load before opset 29: ONNX's body adds a float to them."
)
_EARLY_BFLOAT16 = known_fault(
    "LayerNormalization", "Before opset 13, with bfloat16 beside another type, it does not load."
)
_MIXED_BODY = known_fault(
    "LayerNormalization", "Before opset 17, with double beside another type, it is wrong or does not load."
)


def _data(n: Draft, shape: Sequence[int]) -> Array:
    x = n.array(n.dtype(0), shape)
    if n.chance(0.3):
        with np.errstate(all="ignore"):
            x = x.astype(np.float64) + n.pick(100, -4096 if x.dtype.itemsize > 2 else -30)
    return np.asarray(n.give(0, x))


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = x.mean(axes, np.longdouble, keepdims=True)  # A double's own rounding would show in a narrow row.
    return mean, np.square(x - mean).mean(axes, keepdims=True)


def _beyond_range(x: Array, axes: tuple[int, ...], compute_type: np.dtype | type | None = None) -> Array:
    """Where the squares of finite values overflow in the type that the statistics are computed in."""
    info = limits(np.dtype(compute_type or (x.dtype if x.dtype.itemsize > 2 else np.float32)))
    with np.errstate(all="ignore"):
        real = x.astype(np.float64)
        return np.asarray(np.sum(4 * real * real, axes, keepdims=True, where=np.isfinite(real)) > float(info.max))


_OVERFLOW = "The squares overflow in the type that ONNX computes them in."


def _affine(n: Draft, gain: Array, bias: Array | None) -> None:
    """A normalized value is exact to a few roundings of 1, however small it is."""
    size = np.abs(gain.astype(np.float64)) + (0 if bias is None else np.abs(bias.astype(np.float64)))
    n.within(magnitude=size, output=0)


@recipe("LayerNormalization", "RMSNormalization")
def layer_norm(n: Draft) -> None:
    x = _data(n, n.shape(1))
    axis = n.maybe("axis", -1, n.axis(x.ndim, negative=True))
    axes, row = tuple(range(axis % x.ndim, x.ndim)), x.shape[axis:]
    epsilon = np.float32(n.maybe("epsilon", 1e-5, 1e-12, 0.5))

    def parameter(slot: int) -> Array:
        return n.input(slot, n.pick(row, row, n.broadcastable(row), n.broadcastable(x.shape)), extreme=False)

    _affine(n, parameter(1), parameter(2) if len(n.schema.inputs) > 2 and n.chance() else None)

    def reference(x: Array, gain: Array, bias: Array | None = None) -> tuple[Array, ...]:
        mean, variance = _moments(x, axes) if n.op == "LayerNormalization" else (0, (x * x).mean(axes, keepdims=True))
        inverse = 1 / np.sqrt(variance + epsilon)
        return (x - mean) * inverse * gain + (0 if bias is None else bias), np.asarray(mean), inverse

    n.expect(reference, "onnx.reference fails on empty rows, and flattens before it applies the gain.")
    n.undefined(_beyond_range(x, axes, np.float32), reason=_OVERFLOW)
    n.within(magnitude=1, output=1)
    n.undefined(x.size == 0, reason="ONNX leaves the mean of an empty set undefined.")
    if n.opset < 13 and (x.dtype.name == "bfloat16") != (n.dtype(1).name == "bfloat16"):
        n.known(_EARLY_BFLOAT16)
    if n.opset < 17 and (x.dtype == np.float64) != (n.dtype(1) == np.float64):
        n.known(_MIXED_BODY)
    if n.op == "RMSNormalization" and np.float64 in (x.dtype, n.dtype(1)):
        n.within(ulps=2**33, magnitude=1, output=0)  # The default stash_type is float.


@recipe("InstanceNormalization", "GroupNormalization")
def group_norm(n: Draft) -> None:
    batch, groups, *rest = n.shape(3, 5, most=500)
    groups = max(groups, 1)
    channels = groups * (n.integer(1, 3) if n.op == "GroupNormalization" else 1)
    x = _data(n, (batch, channels, *rest))
    count = groups if n.op == "GroupNormalization" and n.version < 21 else channels
    gain, bias = (n.input(slot, [count], extreme=False) for slot in (1, 2))
    n.set(num_groups=groups)
    epsilon = np.float32(n.maybe("epsilon", 1e-5, 1e-12, 0.5))
    grouped = (batch, groups, channels // groups, *rest)
    axes = tuple(range(2, len(grouped)))

    def by_channel(values: Array) -> Array:
        return values.repeat(channels // count).reshape(channels, *[1] * len(rest))

    def reference(x: Array, gain: Array, bias: Array) -> Array:
        mean, variance = _moments(x.reshape(grouped), axes)
        normalized = (x.reshape(grouped) - mean) / np.sqrt(variance + epsilon)
        return np.asarray(normalized.reshape(x.shape) * by_channel(gain) + by_channel(bias))

    n.expect(reference, "onnx.reference runs GroupNormalization by a body whose variance cancels.")
    _affine(n, by_channel(gain), by_channel(bias))
    n.undefined(np.broadcast_to(_beyond_range(x.reshape(grouped), axes), grouped).reshape(x.shape), reason=_OVERFLOW)


@recipe("MeanVarianceNormalization")
def mean_variance(n: Draft) -> None:
    default = not n.has("axes") or n.chance(0.3)
    x = _data(n, n.shape(4, 4) if default else n.shape(1))
    axes = ((0, 1, 2, 3) if n.maybe("across_channels", 0, 1) else (0, 2, 3)) if default else tuple(n.axes(x.ndim))
    n.set(axes=None if default else axes)
    divides, epsilon = n.maybe("normalize_variance", 1, 0), np.float32(n.maybe("epsilon", 1e-9, 0.5))

    def reference(x: Array) -> Array:
        mean, variance = _moments(x, axes)
        return np.asarray((x - mean) / (np.sqrt(variance) + epsilon if divides else 1))

    n.expect(reference, "The function body's variance cancels before revision 29.")
    n.within(magnitude=1)
    if x.dtype == np.float64 and x.size:  # No wider type holds the mean, so its rounding shows.
        mean, variance = (each.astype(np.float64) for each in _moments(x, axes))
        n.within(magnitude=1 + np.nan_to_num(np.abs(mean) / (np.sqrt(variance) + epsilon if divides else 1)))
    n.undefined(_beyond_range(x, axes), reason=_OVERFLOW)
    if n.version < 29 and x.dtype == np.float64:
        n.known(_DOUBLE_BODY)
    if n.version < 29 and x.size:
        with np.errstate(all="ignore"):
            flat = _moments(x.astype(np.float64), axes)[1] < 1e-4
        n.undefined(flat, reason="Before revision 29 the text divides by the deviation, and the body adds 1e-9 to it.")


@recipe("BatchNormalization")
def batch_norm(n: Draft) -> None:
    training = n.maybe("training_mode", 0, 1)
    x = n.input(0, n.shape(2, 5, empty=not training), extreme=not training)
    n.set(is_test=1)
    shape = x.shape[1:2] if n.maybe("spatial", 1, 0) else x.shape[1:]
    gain, bias, mean = (n.input(slot, shape, extreme=False).astype(np.float64) for slot in (1, 2, 3))
    variance = n.input(4, shape, 0.01, 4).astype(np.float64)
    epsilon, momentum = np.float32(n.maybe("epsilon", 1e-5, 0.5)), np.float32(n.maybe("momentum", 0.9, 0.25))
    n.outputs = [index == 0 or bool(training) for index in range(len(n.outputs))]
    axes, aligned = (0, *range(2, x.ndim)), (*shape, *[1] * (x.ndim - 1 - len(shape)))

    def reference(x: Array, *parameters: Array) -> tuple[Array, ...]:
        gain, bias, *old = (each.reshape(aligned) for each in parameters)
        now = _moments(x, axes) if training else old
        running = [(a * momentum + b * (1 - momentum)).reshape(shape) for a, b in zip(old, now, strict=True)]
        return (x - now[0]) / np.sqrt(now[1] + epsilon) * gain + bias, *running

    n.expect(reference, "onnx.reference takes the momentum of the early revisions for a sign of training.")
    if training:
        mean, variance = (each.reshape(shape) for each in _moments(x.astype(np.float64), axes))
    factor = (np.abs(gain) / np.sqrt(variance + epsilon)).reshape(aligned)
    # The mean is folded into the bias, as it is when the node is fused into a Conv.
    n.within(magnitude=(np.abs(mean).reshape(aligned) + training) * factor + np.abs(bias).reshape(aligned), output=0)
    n.within(magnitude=2, output=1)
    with np.errstate(all="ignore"):
        huge = np.abs(x.astype(np.float64)) * 10 > float(limits(x.dtype).max)
    n.undefined(huge & np.isfinite(x), reason="A product may overflow, in an order that is open.", output=0)


@recipe("LpNormalization")
def lp_norm(n: Draft) -> None:
    x = n.input(0, n.shape(1))
    if x.dtype.itemsize > 2 and n.chance(0.3):
        with np.errstate(all="ignore"):
            n.give(0, x * x.dtype.type(float(limits(x.dtype).max) ** n.pick(0.75, -0.75)))
    axis, p = n.maybe("axis", -1, n.axis(x.ndim, negative=True)), n.maybe("p", 2, 1)

    def reference(x: Array) -> Array:
        largest = np.max(np.abs(x), axis, keepdims=True, initial=0, where=np.isfinite(x))
        x = x / np.where(largest == 0, 1, largest)
        norm = np.sum(np.abs(x) ** p, axis, keepdims=True) ** (1 / p)
        return np.where(norm == 0, 0, x / norm)

    n.expect(reference, "onnx.reference does not rescale every type.")


@recipe("LRN")
def lrn(n: Draft) -> None:
    x = n.input(0, n.shape(*n.pick((4, 4), (4, 4), (3, 5))), extreme=False)
    size = n.pick(1, 3, 3, 5, 9, 2, 4)
    n.set(size=size)
    alpha, beta, bias = n.maybe("alpha", 1e-4, 0.5), n.maybe("beta", 0.75, 0.5, 1.0), n.maybe("bias", 1.0, 2.0)
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    window = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    n.expect(
        lambda x: x / (bias + alpha / size * np.einsum("ck,nk...->nc...", window, x * x)) ** beta,
        "onnx.reference loops over the batch where it means the channels.",
    )
