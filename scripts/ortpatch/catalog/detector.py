"""A detector with the shape of YOLOv8n, and seeded weights."""

import numpy as np
import onnx

from ortpatch.catalog.network import Network, Tensor

_CLASSES = 80
_BINS = 16  # Each side of a box is predicted as a distribution over this many distances.
_STRIDES = (8, 16, 32)


def _conv(net: Network, x: Tensor, channels: int, kernel: int = 1, stride: int = 1) -> Tensor:
    return net.conv(x, channels, kernel, stride, "silu")


def c2f(net: Network, x: Tensor, channels: int, repeats: int = 1, shortcut: bool = False) -> Tensor:
    half = channels // 2
    parts = net.split(_conv(net, x, channels), half, half)
    for _ in range(repeats):
        y = _conv(net, _conv(net, parts[-1], half, 3), half, 3)
        parts.append(net.add(parts[-1], y) if shortcut else y)
    return _conv(net, net.concat(*parts), channels)


def sppf(net: Network, x: Tensor) -> Tensor:
    parts = [_conv(net, x, x.channels // 2)]
    for _ in range(3):
        parts.append(net.max_pool(parts[-1], 5, 1, 2))
    return _conv(net, net.concat(*parts), x.channels)


def _head(net: Network, x: Tensor) -> str:
    branches = [net.conv(_conv(net, _conv(net, x, width, 3), width, 3), width) for width in (4 * _BINS, _CLASSES)]
    return net.reshape(net.concat(*branches).name, 0, 4 * _BINS + _CLASSES, -1)


def _decode(net: Network, predictions: str, size: int) -> int:
    """Turns the heads' predictions into boxes and scores. Gives the number of boxes."""
    grids = [np.indices((size // stride,) * 2)[::-1].reshape(1, 2, -1) + 0.5 for stride in _STRIDES]
    anchors = np.concatenate(grids, axis=2)
    strides = np.repeat(_STRIDES, [grid.shape[2] for grid in grids])[None]

    sides, scores = net.split(Tensor(predictions, 4 * _BINS + _CLASSES), 4 * _BINS, _CLASSES)
    bins = net.node("Transpose", net.reshape(sides.name, 0, 4, _BINS, -1), perm=[0, 2, 1, 3])
    steps = np.arange(_BINS, dtype=np.float32).reshape(1, _BINS, 1, 1)
    expected = net.conv(Tensor(net.node("Softmax", bins, axis=1), _BINS), 1, weights=[steps])
    distances = net.reshape(expected.name, 0, 4, -1)
    before, after = (
        net.node("Slice", distances, *(net.constant([value], "int64") for value in (start, start + 2, 1)))
        for start in (0, 2)
    )
    low, high = net.node("Sub", net.constant(anchors), before), net.node("Add", net.constant(anchors), after)
    centre = net.node("Div", net.node("Add", low, high), net.constant(2))
    boxes = net.node("Mul", net.node("Concat", centre, net.node("Sub", high, low), axis=1), net.constant(strides))
    net.node("Concat", boxes, net.node("Sigmoid", scores.name), axis=1)
    return int(strides.size)


def yolov8n(dtype: str = "float32", opset: int = 22, batch: int | str = 1, size: int = 640) -> onnx.ModelProto:
    if size % _STRIDES[-1]:
        raise ValueError(f"size {size} is not a multiple of {_STRIDES[-1]}")
    net = Network("yolov8n", dtype, opset)
    x = _conv(net, net.input(batch, 3, size, size), 16, 3, 2)
    stages = []
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        x = c2f(net, _conv(net, x, channels, 3, 2), channels, repeats, shortcut=True)
        stages.append(x)
    top = sppf(net, x)
    middle = c2f(net, net.concat(net.upsample(top), stages[2]), 128)
    fine = c2f(net, net.concat(net.upsample(middle), stages[1]), 64)
    medium = c2f(net, net.concat(_conv(net, fine, 64, 3, 2), middle), 128)
    coarse = c2f(net, net.concat(_conv(net, medium, 128, 3, 2), top), 256)
    heads = [_head(net, level) for level in (fine, medium, coarse)]
    return net.finish([batch, 4 + _CLASSES, _decode(net, net.node("Concat", *heads, axis=2), size)])
