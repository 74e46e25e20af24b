"""An index, axis, length or attribute out of range is an error of the kernel. No model here declares a shape."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from ortpatch.audit.judge import checking_runner
from ortpatch.runtime.runner import Options, Runner
from support.graphs import random
from support.operators import Call, call

IMAGE, FILTER, BOX = random((1, 2, 4, 4)), random((2, 2, 3, 3)), np.array([[0, 0, 2, 2]], np.float32)
CODES = random((1, 2, 4, 4), "uint8"), np.float32(1), np.uint8(0)
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    """A child process, so that a crash fails one test and does not end the run."""
    with checking_runner() as child:
        yield child


def ones(count: int) -> Any:
    return np.ones(count, np.float32)


def cases(**named: tuple[Call, str]) -> Any:
    return pytest.mark.parametrize(("node", "message"), named.values(), ids=list(named))


def assert_refused(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, re.escape(message))


def assert_refused_like(runner: Runner, node: Call, pattern: str) -> None:
    """For an error that releases word differently."""
    failure = runner.run(node.model, node.feeds, Options(level="none", log_severity=4)).failure
    assert failure, "the node ran"
    assert failure.kind == "error"
    assert re.search(pattern, failure.message), failure.message


@cases(
    many_scales=(call("Resize", 19, IMAGE, None, ones(5000)), "axes"),
    few_constant_scales=(call("Resize", 13, IMAGE, None, ones(2), constants=[2]), "does not match the scales"),
    few_sizes=(call("Resize", 19, IMAGE, None, None, [3], axes=[2, 3]), "rank does not match|elements in sizes"),
    short_roi=(call("Resize", 19, IMAGE, ones(2), None, [3, 3], axes=[2, 3], **CROP), "roi must have|roi input length"),
    huge_scale=(call("Resize", 19, IMAGE, None, ones(4) * np.inf), "too large|must be finite"),
)
def test_resize(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


@cases(
    no_group=(call("Conv", 11, IMAGE[:, :0], FILTER, group=0), "group must be positive"),
    negative_pad=(call("Conv", 11, IMAGE, FILTER, pads=[-1, 0, 0, 0]), "must not be negative"),
)
def test_group_and_pads_of_a_convolution(runner: Runner, node: Call, message: str) -> None:
    assert_refused(runner, node, message)


BAD_BIAS = "B must have|bias must be|Bias shape"


@cases(
    zero_stride=(call("Conv", 11, IMAGE, FILTER, strides=[0, 1]), "must be positive"),
    vectors=(call("Conv", 11, ones(2), ones(2)), "spatial axis|num_dims must be >= 3"),
    short_bias=(call("Conv", 11, IMAGE, FILTER, ones(1)), BAD_BIAS),
    short_float16_bias=(call("Conv", 11, *(a.astype("float16") for a in (IMAGE, FILTER, ones(1)))), BAD_BIAS),
    short_quantized_bias=(call("QLinearConv", 10, *CODES, *CODES, *CODES[1:], np.zeros(0, np.int32)), BAD_BIAS),
    short_transposed_bias=(call("ConvTranspose", 11, IMAGE, FILTER, ones(1)), BAD_BIAS),
    few_strides=(call("ConvTranspose", 11, IMAGE, FILTER, strides=[1]), "do not match|strides size"),
    short_output_shape=(call("ConvTranspose", 11, IMAGE, FILTER, output_shape=[6]), "do not match|output_shape attr"),
)
def test_convolutions(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


@cases(
    zero_stride=(call("MaxPool", 12, IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "must be positive"),
    zero_dilation=(call("AveragePool", 19, IMAGE, kernel_shape=[2, 2], dilations=[0, 1]), "must be positive"),
    few_pads=(call("AveragePool", 11, IMAGE, kernel_shape=[2, 2], pads=[0]), "two values|twice"),
    long_kernel=(call("LpPool", 18, IMAGE, kernel_shape=[2, 2, 2]), "not compatible|rank must match"),
    few_pads_to_unpool=(
        call("MaxUnpool", 11, IMAGE, np.zeros(IMAGE.shape, int), kernel_shape=[2, 2], pads=[0]),
        "two values|twice",
    ),
)
def test_pools(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


@cases(
    few_blocks=(call("Col2Im", 18, random((1, 4, 2)), [4, 4], [2, 2]), "does not hold|number of sliding blocks"),
    empty_block=(call("Col2Im", 18, random((1, 4, 9)), [4, 4], [0, 2]), "out of range|must be positive"),
    short_block_shape=(call("Col2Im", 18, random((1, 4, 9)), [4, 4], [2]), "each spatial axis|same number of elements"),
)
def test_col2im(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


def test_split(runner: Runner) -> None:
    node = call("Split", 13, ones(4), [10**7 + 4, -(10**7)], outputs=2)
    assert_refused_like(runner, node, "Each must be in|All values must be >= 0")


def test_split_with_an_unnamed_output(runner: Runner) -> None:
    node = call("Split", 13, ones(4), [2, 2], outputs=2)
    node.model.graph.node[0].output[0] = ""
    del node.model.graph.output[0]
    assert_refused(runner, node, "has no name")


def test_tile(runner: Runner) -> None:
    assert_refused_like(runner, call("Tile", 13, ones(4), [2**62 + 2]), "overflow|exceeds the supported maximum")


@cases(
    no_pixels=(
        call("GridSample", 20, IMAGE[:, :, :0], random((1, 2, 2, 2)), padding_mode="border"),
        "without pixels|must be non-empty",
    ),
    few_matrices=(call("AffineGrid", 20, random((1, 2, 3)), [9, 1, 2, 2]), "does not match|must equal theta"),
    small_matrix=(call("AffineGrid", 20, random((1, 2, 3)), [1, 1, 2, 2, 2]), "does not match|theta shape must"),
)
def test_grids(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


@pytest.mark.parametrize("rank", [2, 3])
def test_reflected_grid_stays_in_the_image(runner: Runner, rank: int) -> None:
    grid = np.resize(np.array([1e10, -3e12, np.nan, np.inf, 3e38], np.float32), (1, *[3] * rank, rank))
    image = np.full((1, 1, *[3] * rank), 7, np.float32)
    node = call("GridSample", 20, image, grid, mode="nearest", padding_mode="reflection")
    result = runner.run(node.model, node.feeds, Options(level="none"))
    assert not result.failure
    assert (result.outputs["y0"] == 7).all()


@cases(
    batch_too_high=(call("RoiAlign", 16, IMAGE, BOX, [1]), "out of range"),
    negative_batch=(call("RoiAlign", 16, IMAGE, BOX, [-1]), "out of range"),
    nan=(call("RoiAlign", 16, IMAGE, BOX * np.nan, [0]), "not finite|must be finite"),
    flat_image=(call("RoiAlign", 16, ones(4), BOX, [0]), "exactly 4"),
    flat_regions=(call("MaxRoiPool", 21, IMAGE, ones(5), pooled_shape=[1, 1]), "rank"),
)
def test_regions(runner: Runner, node: Call, message: str) -> None:
    assert_refused_like(runner, node, message)


def test_a_reversed_region_has_no_samples() -> None:
    (y,) = call("RoiAlign", 16, IMAGE[:, :1], BOX[:, [2, 1, 0, 3]], [0]).run()
    assert y.tolist() == [[[[0]]]]


@pytest.mark.parametrize(("empty", "count"), [(0, 0), (1, 1), (2, 1)], ids=["limit", "iou", "score"])
def test_empty_limits_of_non_max_suppression_count_as_absent(empty: int, count: int) -> None:
    limits = [np.array([1]), ones(1), 0 * ones(1)]
    limits[empty] = (limits[empty] + 5)[:0]  # Its memory holds a value that would change the result.
    assert call("NonMaxSuppression", 11, BOX[None], ones(1)[None, None], *limits).run()[0].shape == (count, 3)


@cases(
    negative_batch_dims=(call("GatherND", 13, IMAGE, [[0]], batch_dims=-3), "batch_dims must be"),
    no_time_axis=(call("ReverseSequence", 10, ones(1), [1]), "time axis"),
    huge_block=(call("DepthToSpace", 13, IMAGE, blocksize=2**31), "32 bits"),
)
def test_axes(runner: Runner, node: Call, message: str) -> None:
    assert_refused(runner, node, message)
