"""Models of one node each: the common operators, in the shapes that take different paths through their kernels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from ortpatch.catalog.builder import CONTRIB, GraphBuilder
from ortpatch.runtime.runner import Values

_OPSET = 21
_ROWS = 1 << 18  # Values in a tensor of rows. It fits a core's cache, so that the kernel is timed and not the memory.
_IMAGE = (1, 32, 64, 64)
_UNARY = """Abs Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Round Selu Shrink Sigmoid Sign
Softplus Softsign Tanh ThresholdedRelu"""


@dataclass(frozen=True)
class Random:
    """An input that is given at run time, or a weight."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    constant: bool = False

    def values(self, random: np.random.Generator) -> np.ndarray:
        return random.uniform(self.low, self.high, self.shape).astype(self.dtype)


@dataclass(frozen=True)
class Case:
    """An input is a `Random`, a tuple for the shape of a float32 one, None if it is omitted, or a constant."""

    op_type: str
    variant: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.op_type.lower(), self.variant)))

    def build(self) -> tuple[onnx.ModelProto, Values]:
        random, builder = np.random.default_rng(0), GraphBuilder(self.name)
        names = ["" if given is None else f"x{index}" for index, given in enumerate(self.inputs)]
        for name, given in zip(names, self.inputs, strict=True):
            if given is None:
                continue
            source = Random(given) if isinstance(given, tuple) else given
            value = source.values(random) if isinstance(source, Random) else np.asarray(source)
            if isinstance(source, Random) and not source.constant:
                builder.add_feed(name, value, value.shape)
            else:
                builder.add_constant(value, name)
        outputs = [f"y{index}" for index in range(self.outputs)]
        domain = "" if onnx.defs.has(self.op_type) else CONTRIB
        builder.add_node(self.op_type, names, outputs, domain=domain, **self.attributes)
        builder.add_untyped_outputs(outputs)
        return builder.to_model({"": _OPSET, CONTRIB: 1}), builder.feeds


def _weight(*shape: int) -> Random:
    return Random(shape, low=-0.1, high=0.1, constant=True)


def _indices(limit: int, *shape: int) -> Random:
    return Random(shape, "int64", 0, limit)


def _elementwise() -> Iterator[Case]:
    x, positive = (256, 512), Random((256, 512), low=0.1)
    yield Case("Neg", "one-value", [(1,)])  # The cost of a call.
    for op_type in _UNARY.split():
        yield Case(op_type, "", [x])
    for op_type in "Log", "Sqrt", "Reciprocal":
        yield Case(op_type, "", [positive])
    for op_type in "Add", "Mul", "Div", "Max", "PRelu":
        yield Case(op_type, "same", [x, positive])
        yield Case(op_type, "row", [x, Random((512,), low=0.1)])
    yield Case("Pow", "square", [x, np.float32(2)])
    yield Case("Pow", "root", [positive, np.float32(0.3)])
    yield Case("Pow", "int32", [Random(x, "int32", 0, 9), Random(x, "int32", 0, 5)])
    for op_type in "Div", "Mod":
        yield Case(op_type, "int32", [Random(x, "int32", 0, 1e6), Random(x, "int32", 1, 99)])
        yield Case(op_type, "int64-scalar", [Random(x, "int64", 0, 1e6), 7])
    yield Case("Where", "", [Random(x, "bool"), x, x])
    yield Case("Cast", "int32", [x], {"to": onnx.TensorProto.INT32})
    yield Case("QuantizeLinear", "", [x, np.float32(0.02), np.uint8(128)])
    yield Case("DequantizeLinear", "", [Random(x, "uint8", 0, 256), np.float32(0.02), np.uint8(128)])
    yield Case("DynamicQuantizeLinear", "", [x], outputs=3)


def _rows() -> Iterator[Case]:
    for width in 4, 8, 24, 768:
        x, scale = (_ROWS // width, width), _weight(width)
        yield Case("LayerNormalization", f"w{width}", [x, scale, scale])
        yield Case("SkipLayerNormalization", f"w{width}", [(1, *x), (1, *x), scale, scale])
        for op_type in "Softmax", "LogSoftmax", "LpNormalization":
            yield Case(op_type, f"w{width}", [x])
    for width in 2, 4, 8, 24, 768:
        x = (_ROWS // width, width)
        for axis, name in (1, f"rows-w{width}"), (0, f"columns-w{width}"):
            for op_type in "ReduceMax", "ReduceSum", "ReduceMean":
                yield Case(op_type, name, [x, [axis]])
            yield Case("ArgMax", name, [x], {"axis": axis})
        yield Case("ReduceMax", f"middle-w{width}", [(x[0] // 8, 8, width), [1]])
    x = (512, 512)
    for op_type in "ReduceMin", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare":
        yield Case(op_type, "rows", [x, [1]])
        yield Case(op_type, "columns", [x, [0]])
    for op_type in "ReduceSum", "ReduceMean":
        yield Case(op_type, "int32", [Random(x, "int32", 0, 99), [1]])
        yield Case(op_type, "all", [x])
    yield Case("TopK", "k1", [x, [1]], outputs=2)
    yield Case("TopK", "k20", [x, [20]], outputs=2)
    yield Case("CumSum", "", [x, 1])


def _images() -> Iterator[Case]:
    window, channels = {"kernel_shape": [3, 3], "pads": [1] * 4}, _weight(32)
    yield Case("Conv", "3x3", [_IMAGE, _weight(32, 32, 3, 3)], window)
    yield Case("Conv", "depthwise", [_IMAGE, _weight(32, 1, 3, 3)], {**window, "group": 32})
    yield Case("Conv", "1d", [(1, 64, 1024), _weight(64, 64, 3)])
    yield Case("ConvTranspose", "", [_IMAGE, _weight(32, 16, 2, 2)], {"strides": [2, 2]})
    for op_type in "MaxPool", "AveragePool":
        yield Case(op_type, "2d", [_IMAGE], window)
        yield Case(op_type, "1d", [(1, 64, 1024)], {"kernel_shape": [3]})
    yield Case("GlobalAveragePool", "", [_IMAGE])
    yield Case("InstanceNormalization", "image", [_IMAGE, channels, channels])
    yield Case("InstanceNormalization", "small", [(256, 32, 3, 3), channels, channels])
    yield Case("Softmax", "channels", [_IMAGE], {"axis": 1})
    yield Case("LRN", "", [_IMAGE], {"size": 5})
    for mode in "nearest", "linear", "cubic":
        yield Case("Resize", mode, [(1, 8, 64, 64), None, np.array([1, 1, 2, 2], np.float32)], {"mode": mode})
    for mode in "constant", "reflect", "edge":
        yield Case("Pad", mode, [_IMAGE, [0, 0, 1, 1] * 2], {"mode": mode})
    yield Case("GridSample", "", [(1, 8, 64, 64), Random((1, 64, 64, 2), low=-1, high=1)])
    yield Case("DepthToSpace", "", [_IMAGE], {"blocksize": 2})


def _moves() -> Iterator[Case]:
    x = (512, 256)
    yield Case("Transpose", "heads", [(1, 128, 12, 64)], {"perm": [0, 2, 1, 3]})
    yield Case("Transpose", "channels", [_IMAGE], {"perm": [0, 2, 3, 1]})
    yield Case("Concat", "", [x, x], {"axis": 1})
    yield Case("Split", "", [x], {"axis": 1, "num_outputs": 2}, outputs=2)
    yield Case("Slice", "", [x, [0], [256], [1], [2]])
    yield Case("Expand", "", [(512, 1), list(x)])
    yield Case("Tile", "", [(128, 128), [2, 4]])
    yield Case("Trilu", "", [x])
    yield Case("Gather", "", [x, _indices(512, 1024)])
    yield Case("GatherElements", "", [x, _indices(256, *x)], {"axis": 1})
    yield Case("GatherND", "", [x, _indices(256, 16384, 2)])
    yield Case("ScatterElements", "", [x, _indices(256, 512, 64), (512, 64)], {"axis": 1, "reduction": "add"})
    yield Case("ScatterND", "", [x, _indices(512, 256, 1), (256, 256)], {"reduction": "max"})
    yield Case("OneHot", "", [_indices(64, 2048), 64, np.array([0, 1], np.float32)])
    yield Case("NonZero", "", [Random(x, "int32")])
    yield Case("Unique", "", [_indices(999, 16384)])


def _products() -> Iterator[Case]:
    yield Case("MatMul", "", [(128, 384), _weight(384, 384)])
    yield Case("Gemm", "", [(128, 384), _weight(384, 384), _weight(384)], {"transB": 1})
    yield Case("Einsum", "", [(8, 64, 64), (8, 64, 64)], {"equation": "bij,bkj->bik"})
    yield Case("MatMulInteger", "", [Random((128, 384), "uint8", 0, 256), Random((384, 384), "int8", -63, 64, True)])
    yield Case("MatMulInteger", "int8", [Random((128, 384), "int8", -128), Random((384, 384), "int8", -63, 64, True)])
    for op_type, gates in ("LSTM", 4), ("GRU", 3):
        weight = _weight(1, gates * 128, 128)
        yield Case(op_type, "", [(32, 1, 128), weight, weight], {"hidden_size": 128})
    yield Case("STFT", "", [(1, 16384, 1), 128, None, 512])


CASES = (*_elementwise(), *_rows(), *_images(), *_moves(), *_products())
