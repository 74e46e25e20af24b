"""ImageNet classifiers in float32 or float16, at opsets 13 to 29. A `batch` that is a name is dynamic."""

from collections.abc import Mapping

import numpy as np
import onnx

from ortpatch.catalog.network import Activation, Array, Network, Tensor

_CLASSES = 1000
# expansion, kernel, stride, channels, repeats
_EFFICIENTNET_B0 = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]
# expanded channels, kernel, stride, channels, squeezed channels, activation
_MOBILENET_V3_LARGE: list[tuple[int, int, int, int, int, Activation]] = [
    (16, 3, 1, 16, 0, "relu"),
    (64, 3, 2, 24, 0, "relu"),
    (72, 3, 1, 24, 0, "relu"),
    (72, 5, 2, 40, 24, "relu"),
    (120, 5, 1, 40, 32, "relu"),
    (120, 5, 1, 40, 32, "relu"),
    (240, 3, 2, 80, 0, "hardswish"),
    (200, 3, 1, 80, 0, "hardswish"),
    (184, 3, 1, 80, 0, "hardswish"),
    (184, 3, 1, 80, 0, "hardswish"),
    (480, 3, 1, 112, 120, "hardswish"),
    (672, 3, 1, 112, 168, "hardswish"),
    (672, 5, 2, 160, 168, "hardswish"),
    (960, 5, 1, 160, 240, "hardswish"),
    (960, 5, 1, 160, 240, "hardswish"),
]


def inverted_residual(
    net: Network,
    x: Tensor,
    expanded: int,
    kernel: int,
    stride: int,
    channels: int,
    squeezed: int,
    activation: Activation,
) -> Tensor:
    y = x if expanded == x.channels else net.conv(x, expanded, activation=activation)
    y = net.conv(y, expanded, kernel, stride, activation, group=expanded)
    if squeezed:
        hard = activation != "silu"
        y = net.squeeze_excite(y, squeezed, "relu" if hard else "silu", hard)
    y = net.conv(y, channels)
    return net.add(y, x) if stride == 1 and channels == x.channels else y


def efficientnet_b0(dtype: str = "float32", opset: int = 22, batch: int | str = 1, size: int = 224) -> onnx.ModelProto:
    net = Network("efficientnet_b0", dtype, opset)
    x = net.conv(net.input(batch, 3, size, size), 32, 3, 2, "silu")
    for expansion, kernel, first_stride, channels, repeats in _EFFICIENTNET_B0:
        for stride in [first_stride] + [1] * (repeats - 1):
            x = inverted_residual(net, x, x.channels * expansion, kernel, stride, channels, x.channels // 4, "silu")
    net.linear(net.flatten(net.global_pool(net.conv(x, 1280, activation="silu"))), _CLASSES)
    return net.finish([batch, _CLASSES])


def mobilenet_v3(dtype: str = "float32", opset: int = 22, batch: int | str = 1, size: int = 224) -> onnx.ModelProto:
    """MobileNetV3-Large."""
    net = Network("mobilenet_v3_large", dtype, opset)
    x = net.conv(net.input(batch, 3, size, size), 16, 3, 2, "hardswish")
    for block in _MOBILENET_V3_LARGE:
        x = inverted_residual(net, x, *block)
    x = net.flatten(net.global_pool(net.conv(x, 960, activation="hardswish")))
    net.linear(net.activate(net.linear(x, 1280), "hardswish"), _CLASSES)
    return net.finish([batch, _CLASSES])


def _fold_batch_norm(weights: Mapping[str, Array], conv: str, norm: str) -> list[Array]:
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return [weights[f"{conv}.weight"] * scale[:, None, None, None], bias]


def resnet18(
    dtype: str = "float32",
    opset: int = 22,
    batch: int | str = 1,
    size: int = 224,
    *,
    weights: Mapping[str, Array] | None = None,
    width: int = 64,
) -> onnx.ModelProto:
    """With seeded weights, or with those of `hub.resnet18_weights()`."""
    net = Network("resnet18", dtype, opset)

    def conv(x: Tensor, channels: int, kernel: int, stride: int, name: str, norm: str) -> Tensor:
        return net.conv(x, channels, kernel, stride, weights=_fold_batch_norm(weights, name, norm) if weights else ())

    x = conv(net.input(batch, 3, size, size), width, 7, 2, "conv1", "bn1")
    x = net.max_pool(net.activate(x, "relu"), 3, 2, 1)
    for stage in range(4):
        for block in range(2):
            at, channels, stride = f"layer{stage + 1}.{block}", width << stage, 2 if stage and not block else 1
            y = net.activate(conv(x, channels, 3, stride, f"{at}.conv1", f"{at}.bn1"), "relu")
            y = conv(y, channels, 3, 1, f"{at}.conv2", f"{at}.bn2")
            if stride > 1:
                x = conv(x, channels, 1, stride, f"{at}.downsample.0", f"{at}.downsample.1")
            x = net.activate(net.add(y, x), "relu")
    head = [weights["fc.weight"], weights["fc.bias"]] if weights else []
    net.linear(net.flatten(net.global_pool(x)), _CLASSES, head)
    return net.finish([batch, _CLASSES])
