"""Models of one idea each."""

import onnx

from ortpatch.catalog.network import Network, Tensor


def silu(count: int, dtype: str = "float16", opset: int = 22) -> onnx.ModelProto:
    """x * Sigmoid(x), on `count` values."""
    net = Network("silu", dtype, opset)
    net.activate(net.input(1, count), "silu")
    return net.finish([1, count])


def mlp(
    dtype: str = "float32", opset: int = 22, batch: int | str = 1, width: int = 2048, layers: int = 13
) -> onnx.ModelProto:
    """Gemms and Relus. In float16 the default has 109 MB of weights."""
    net = Network("mlp", dtype, opset)
    x = net.input(batch, width)
    for _ in range(layers):
        x = net.activate(net.linear(x, width), "relu")
    return net.finish([batch, width])


def control(rows: int = 256, width: int = 256) -> onnx.ModelProto:
    """A model with nothing to fuse, so that no patch applies: it shows the quality of the build itself.

    Its time goes both to hand-written kernels (Gemm, Softmax) and to loops that the compiler makes.
    """
    net = Network("control", "float32", 13)
    x = net.input(rows, width)
    for _ in range(4):
        y = net.node("Softmax", net.linear(x, width).name, axis=1)
        centred = net.node("Sub", x.name, net.node("ReduceMean", x.name, axes=[0]))
        x = Tensor(net.node("Add", net.node("Sqrt", y), net.node("Tanh", centred)), width, 0.4)
    net.node("Transpose", x.name, perm=[1, 0])
    return net.finish([width, rows])
