"""A pool-heavy int8 CNN in QDQ form, as a static quantizer writes it: uint8 activations and int8 weights."""

import numpy as np
import onnx

from ortpatch.catalog.network import Array, Network, Tensor, window

_CHANNELS = (32, 32, 64, 64, 128)
_CLASSES = 10
# Without VNNI, x86 kernels add two products in 16 bits. Weights of 7 bits cannot overflow that.
_WEIGHT_LIMIT = 63
_SIGNED_RANGE, _RECTIFIED_RANGE = (8 / 255, 128), (6 / 255, 0)


def _requantize(net: Network, x: str, scale: float, zero_point: int) -> str:
    parameters = net.initializer(np.array(scale)), net.initializer(np.array(zero_point, np.uint8))
    return net.node("DequantizeLinear", net.node("QuantizeLinear", x, *parameters), *parameters)


def _weights(net: Network, x: Tensor, input_scale: float, *shape: int) -> list[str]:
    def stored(values: Array, scale: float, dtype: str) -> str:
        parts = np.rint(values / scale).astype(dtype), np.array(scale), np.zeros((), dtype)
        return net.node("DequantizeLinear", *map(net.initializer, parts))

    weight, bias = net.seeded(x, *shape)
    scale = float(np.abs(weight).max()) / _WEIGHT_LIMIT
    return [stored(weight, scale, "int8"), stored(bias, float(np.float32(scale) * np.float32(input_scale)), "int32")]


def int8_cnn(opset: int = 22, batch: int | str = 1, size: int = 224) -> onnx.ModelProto:
    """Five times a Conv and a MaxPool, then a classifier. Each Relu is folded into a zero point of 0."""
    net = Network("int8_cnn", "float32", opset)
    x = Tensor(_requantize(net, net.input(batch, 3, size, size).name, *_SIGNED_RANGE), 3)
    scale = _SIGNED_RANGE[0]
    for channels in _CHANNELS:
        y = net.node("Conv", x.name, *_weights(net, x, scale, channels, x.channels, 3, 3), group=1, **window(3, 1, 1))
        y = net.max_pool(Tensor(_requantize(net, y, *_RECTIFIED_RANGE), channels), 2, 2, 0).name
        x, scale = Tensor(_requantize(net, y, *_RECTIFIED_RANGE), channels), _RECTIFIED_RANGE[0]
    for step in (net.global_pool, net.flatten):
        x = Tensor(_requantize(net, step(x).name, *_RECTIFIED_RANGE), x.channels)
    logits = net.node("Gemm", x.name, *_weights(net, x, scale, _CLASSES, x.channels), transB=1)
    _requantize(net, logits, *_SIGNED_RANGE)
    return net.finish([batch, _CLASSES])
