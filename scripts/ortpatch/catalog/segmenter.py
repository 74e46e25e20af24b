"""An encoder-decoder network with U-Net's shape."""

import onnx

from ortpatch.catalog.network import Network, Tensor

_WIDTHS = (16, 32, 64, 128)
_CLASSES = 8


def _double_conv(net: Network, x: Tensor, channels: int) -> Tensor:
    return net.conv(net.conv(x, channels, 3, activation="relu"), channels, 3, activation="relu")


def unet(dtype: str = "float32", opset: int = 22, batch: int | str = 1, size: int = 256) -> onnx.ModelProto:
    """MaxPools on the way down. On the way up, a nearest Resize and a Concat with the image of that size."""
    if size % 2 ** (len(_WIDTHS) - 1):
        raise ValueError(f"size {size} is not a multiple of {2 ** (len(_WIDTHS) - 1)}")
    net = Network("unet", dtype, opset)
    levels = [_double_conv(net, net.input(batch, 3, size, size), _WIDTHS[0])]
    for channels in _WIDTHS[1:]:
        levels.append(_double_conv(net, net.max_pool(levels[-1], 2, 2, 0), channels))
    x = levels.pop()
    for skipped in reversed(levels):
        x = _double_conv(net, net.concat(net.upsample(x), skipped), skipped.channels)
    net.conv(x, _CLASSES)
    return net.finish([batch, _CLASSES, size, size])
