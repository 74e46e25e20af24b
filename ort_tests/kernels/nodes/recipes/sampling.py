"""Operators that sample an image at computed positions, and the choice among boxes."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array, is_float, limits
from . import recipe
from .contrib_common import floats

_HALF = Fraction(1, 2)
_CLIPS_EARLY = known_fault("Resize", "With antialias, a cubic filter on 8-bit integers clips after each axis.")
_NEAREST = {
    "round_prefer_floor": lambda x: math.ceil(x - _HALF),
    "round_prefer_ceil": lambda x: math.floor(x + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _source(mode: str, index: int, scale: Fraction, old: int, new: int, start: Fraction, end: Fraction) -> Fraction:
    """The specification's formulas, in exact arithmetic: the nearest pixel often hangs on a tie."""
    centred = (index + _HALF) / scale - _HALF
    share = Fraction(index, new - 1) if new > 1 else _HALF
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (old - new / scale) / 2,
        "pytorch_half_pixel": centred * (new > 1),
        "tf_half_pixel_for_nn": centred + _HALF,
        "asymmetric": index / scale,
        "align_corners": share * (old - 1) * (new > 1),
        "tf_crop_and_resize": (start + share * (end - start)) * (old - 1),
    }[mode]


def _weights(n: Draft, sources: list[Fraction], scale: Fraction, old: int) -> Array:
    """The matrix that resizes one axis."""
    mode, a = n.attributes.get("mode", "nearest"), n.attributes.get("cubic_coeff_a", -0.75)
    if mode == "nearest":
        # Before opset 11 nothing is specified, and this is what ORT has always done.
        name = "round_prefer_floor" if n.version >= 11 else "ceil" if scale < 1 else "floor"
        chosen = np.array([_NEAREST[n.attributes.get("nearest_mode", name)](source) for source in sources], int)
        return np.eye(old)[chosen.clip(0, old - 1)]
    shrink = min(float(scale), 1) if n.attributes.get("antialias") else 1
    taps = np.arange(-math.ceil(3 / shrink) - old, 2 * old + math.ceil(3 / shrink))
    d = np.abs(taps - np.array(sources, float)[:, None]) * shrink
    cubic = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
    weights = np.maximum(1 - d, 0) if mode == "linear" else cubic
    if n.attributes.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < old)
    return np.asarray(np.nan_to_num(weights / weights.sum(1, keepdims=True)) @ np.eye(old)[taps.clip(0, old - 1)])


def _scales_and_sizes(
    n: Draft, shape: tuple[int, ...], axes: list[int], moved: list[int]
) -> list[tuple[Fraction, int]]:
    """Gives the scales or the sizes. Returns both, for each of `axes`."""
    olds = [shape[axis] for axis in axes]
    moves = [axis % len(shape) in moved for axis in axes]
    if n.version < 11 or n.chance():
        choices = [1, 1.25, 1.5, 2, 2, 3, *[0.25, 0.5, 0.75, 0.6, 1.7] * (n.op == "Resize")]
        scales = np.array([n.pick(*choices) if move else 1 for move in moves], np.float32)
        n.argument("scales", scales)
        return [(Fraction(float(scale)), int(scale * np.float32(old))) for scale, old in zip(scales, olds, strict=True)]
    sizes = [n.integer(1, min(2 * old + 3, 30)) if move and old else old for old, move in zip(olds, moves, strict=True)]
    n.give("sizes", sizes)
    if n.version < 13:
        n.give("scales", [])
    ratios = [Fraction(size, old) if old else Fraction(1) for size, old in zip(sizes, olds, strict=True)]
    policy = n.maybe("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") if all(moves) else "stretch"
    if policy == "stretch":
        return list(zip(ratios, sizes, strict=True))
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [(ratio, int(np.float32(ratio) * np.float32(old) + 0.5)) for old in olds]


@recipe("Resize", "Upsample")
def resize(n: Draft) -> None:
    mode = n.maybe("mode", "nearest", "nearest", "linear", *["cubic"] * (n.version >= 11))
    layouts = [
        (2, [0, 1]),
        (4, [2, 3]),
        (4, [2, 3]),
        (4, [1, 2]),
        *[(3, [0, 1, 2]), (5, [2, 3, 4])] * (mode != "cubic"),
    ]
    rank, moved = n.pick(*layouts, *[(1, [0]), (3, [2]), (4, [0, 1, 3])] * (mode == "nearest"))
    shape = tuple(n.size(empty=False, most=33 // len(moved)) if i in moved else n.size(most=3) for i in range(rank))
    dtype = n.dtype(0)
    n.input(0, shape, *(() if mode == "nearest" else (-2, 2) if is_float(dtype) else (-100, 100)))
    axes = n.maybe("axes", list(range(rank)), [axis - n.pick(0, rank) for axis in n.random.sample(moved, len(moved))])
    resized = _scales_and_sizes(n, shape, axes, moved)
    transform = "asymmetric"
    if n.version >= 11:
        others = ["pytorch_half_pixel", "asymmetric", "align_corners", *["tf_crop_and_resize"] * (3 in n.inputs)]
        others += ["half_pixel_symmetric"] * (n.version >= 19) + ["tf_half_pixel_for_nn"] * (n.version < 13)
        transform = n.maybe("coordinate_transformation_mode", "half_pixel", "half_pixel", *others)
    crops, roi, outside = transform == "tf_crop_and_resize", [(0.0, 1.0)] * len(axes), 0.0
    if crops:
        roi = [(n.integer(-2, 3) / 8, n.integer(4, 10) / 8) if axis % rank in moved else (0, 1) for axis in axes]
        outside = n.maybe("extrapolation_value", 0.0, 7.0)
    if crops or n.wants("roi", 0.1):
        n.give("roi", np.transpose(roi).ravel() if crops else [])
    if mode == "nearest":
        n.maybe("nearest_mode", *_NEAREST)
    elif n.maybe("antialias", 0, 1) or mode == "cubic":
        n.maybe("exclude_outside", 0, 1)
        n.maybe("cubic_coeff_a", -0.75, -0.5)

    positions = {
        axis % rank: [_source(transform, i, scale, shape[axis], new, *map(Fraction, region)) for i in range(new)]
        for axis, (scale, new), region in zip(axes, resized, roi, strict=True)
        if shape[axis] and (scale != 1 or region != (0, 1))
    }
    scales = {axis % rank: scale for axis, (scale, _) in zip(axes, resized, strict=True)}

    def along(axis: int, flags: list[bool]) -> Array:
        return np.array(flags, bool).reshape(len(flags), *[1] * (rank - 1 - axis))

    def reference(x: Array, *_: Any) -> Array:
        beyond = np.zeros([1] * rank, bool)
        for axis, sources in positions.items():
            weights = _weights(n, sources, scales[axis], shape[axis])
            if mode == "nearest":
                x = x.take(weights.argmax(1), axis)
            else:
                x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
            beyond = beyond | along(axis, [crops and not 0 <= source <= shape[axis] - 1 for source in sources])
        if mode != "nearest" and not is_float(dtype):
            x = np.rint(x).clip(limits(dtype).min, limits(dtype).max)
        return np.where(beyond, np.array(outside).astype(x.dtype), x)

    n.expect(reference, "onnx.reference rounds its positions, and lacks the early revisions")
    if mode == "cubic" and n.attributes.get("antialias") and dtype.name.endswith("int8") and len(positions) > 1:
        last = max(positions)
        halfway = np.tensordot(_weights(n, positions[last], scales[last], shape[last]), n.inputs[0], (1, last))
        if np.any((halfway < limits(dtype).min) | (halfway > limits(dtype).max)):
            n.known(_CLIPS_EARLY)
    if mode == "nearest":
        n.exact()
        for axis, sources in positions.items():
            close = [0 < abs(2 * source - round(2 * source)) < 1e-5 for source in sources]
            n.undefined(along(axis, close), reason="a scale such as 0.6 is rounded, and so is a position near a tie")
    else:  # A position is a float, and so is off by a rounding of the axis's length. No rule rounds an integer result.
        n.within(magnitude=max(shape), absolute=0 if is_float(dtype) else 2)


@recipe("GridSample")
def grid_sample(n: Draft) -> None:
    rank = 2 if n.version < 20 else n.pick(2, 2, 3)
    x = floats(n, 0, n.size(most=2), *n.shape(rank + 1, rank + 1, empty=False, most=60))
    n.dtype(1, x.dtype)
    grid = floats(n, 1, len(x), *n.shape(rank, rank, most=6), rank, limit=n.pick(1, 1.5, 5))
    prefix = "bi" * (n.version < 20)
    mode = n.maybe("mode", f"{prefix}linear", "nearest", *[f"{prefix}cubic"] * (rank == 2))
    if n.maybe("padding_mode", "zeros", "border", "reflection") == "border" and "cubic" in mode:
        outside = (np.abs(grid) > 1).any(-1)[:, None]
        n.undefined(outside, reason="PyTorch clamps each tap of a cubic, and onnx.reference its centre as well")
    n.maybe("align_corners", 0, 1)
    if mode == "nearest":
        n.steady.add(1)
    n.within(magnitude=4 * max(x.shape), absolute=1e-5)  # onnx.reference computes its weights in float.


@recipe("AffineGrid")
def affine_grid(n: Draft) -> None:
    rank, batch = n.pick(2, 3), n.size(most=3)
    floats(n, 0, batch, rank, rank + 1)
    size = n.give(1, [batch, n.integer(1, 3), *n.shape(rank, rank, empty=False, most=100)])
    if n.maybe("align_corners", 0, 1) and 1 in size[2:]:
        n.undefined(reason="with align_corners, the one pixel of an axis lies at both -1 and 1")
    n.within(magnitude=4, absolute=1e-6)  # onnx.reference computes in float.


def _regions(n: Draft, image: Array, scale: float) -> Array:
    """Corners that lie up to two pixels outside the image, and on no pixel's edge."""
    corners = n.rng.integers(-2, np.array(image.shape[:1:-1]) + 2, (n.size(most=3), 2, 2))
    return np.asarray((np.sort(corners, 1).reshape(-1, 4) + np.array([0.0625, 0.0625, 0.25, 0.25])) / scale)


@recipe("RoiAlign")
def roi_align(n: Draft) -> None:
    x = floats(n, 0, n.integer(1, 2), n.integer(1, 2), *n.shape(2, 2, empty=False, most=30))
    regions = n.give(1, _regions(n, x, n.maybe("spatial_scale", 1.0, 0.5)))
    n.input(2, [len(regions)], 0, len(x) - 1)
    n.maybe("mode", "avg", "max")
    n.maybe("output_height", 1, 2, 3)
    n.maybe("output_width", 1, 2, 3)
    n.maybe("sampling_ratio", 0, 1, 2)
    if n.version < 16:
        n.expect(None, "onnx.reference shifts by half a pixel, which only the later revisions do")
    n.maybe("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    n.within(magnitude=max(x.shape), absolute=1e-5)


@recipe("MaxRoiPool")
def max_roi_pool(n: Draft) -> None:
    x = floats(n, 0, n.integer(1, 2), n.integer(1, 3), *n.shape(2, 2, empty=False, most=100))
    regions = _regions(n, x, n.maybe("spatial_scale", 1.0, 0.5))
    n.give(1, np.column_stack([n.rng.integers(0, len(x), len(regions)), regions]))
    n.set(pooled_shape=[n.integer(1, 3), n.integer(1, 3)])
    n.exact()
    n.expect(None)


@recipe("NonMaxSuppression")
def non_max_suppression(n: Draft) -> None:
    batch, count = n.size(most=2), n.size(most=9)
    n.input("boxes", (batch, count, 4), 0, 2)
    n.input("scores", (batch, n.size(most=3), count), -1, 1)
    n.maybe("center_point_box", 0, 1)
    shape = n.pick((), (1,))
    if n.chance(0.9):
        n.give("max_output_boxes_per_class", np.full(shape, n.pick(0, 1, 3, 20, 2**63 - 1)))
    if n.chance(0.8):
        n.give("iou_threshold", np.full(shape, n.pick(0, 0.1, 0.5, 1)))
    if n.chance():
        n.input("score_threshold", shape, -1, 1)
    n.exact()
