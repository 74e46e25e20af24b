"""What a model must compute and read, and how fast this machine can do either."""

import math
import os
import platform
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import onnx

from ortpatch.build import process
from ortpatch.models.graphs import attribute
from ortpatch.runtime.runner import Options, Runner, Values


@dataclass(frozen=True)
class Work:
    """Of one run, or of one second. A multiply-add is two operations."""

    float_operations: float
    integer_operations: float
    bytes_read: float

    def __post_init__(self) -> None:
        if not all(0 <= amount < math.inf for amount in astuple(self)):
            raise ValueError(f"{self} is no amount of work")

    def least_seconds(self, rates: "Work") -> float:
        """The reading can go on beside the arithmetic."""
        computing = self.float_operations / rates.float_operations + self.integer_operations / rates.integer_operations
        return max(computing, self.bytes_read / rates.bytes_read)


def rates(thread_counts: Sequence[int]) -> dict[int, Work]:
    """Measures the work of a second. It needs a C compiler, and raises BuildError without one."""
    native = "-mcpu=native" if platform.machine() == "aarch64" else "-march=native"
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        program, source = Path(folder, "limits"), Path(__file__).with_suffix(".c")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        process.output([*compiler, "-O2", native, "-ffp-contract=fast", "-pthread", source, "-o", program])
        return {count: Work(*map(float, process.output([program, str(count)]).split())) for count in thread_counts}


_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_PRODUCTS = {"Gemm", "MatMul", "MatMulInteger", "MatMulNBits"}
_ATTENTIONS = {"Attention", "GroupQueryAttention"}


def _operations(node: onnx.NodeProto, shapes: Mapping[str, Sequence[int]]) -> float:
    first, second, result = shapes[node.input[0]], shapes[node.input[1]], math.prod(shapes[node.output[0]])
    if node.op_type in _CONVOLUTIONS:
        return 2 * (result if node.op_type == "Conv" else math.prod(first)) * math.prod(second[1:])
    if node.op_type in _PRODUCTS:
        return 2 * result * first[0 if attribute(node, "transA") else -1]
    # Two products for each key that a query sees. A causal one sees half of the new keys.
    queries, keys = first[-2], (shapes[node.output[1]] if any(node.output[1:2]) else second)[-2]
    is_causal = node.op_type == "GroupQueryAttention" or attribute(node, "is_causal")
    return 4 * result * (keys - (queries - 1) / 2 if is_causal else keys)


def _is_integer(node: onnx.NodeProto, producers: Mapping[str, onnx.NodeProto]) -> bool:
    factors = [producers[name].op_type for name in node.input[:2] if name in producers]
    return (
        node.op_type == "MatMulInteger" or attribute(node, "accuracy_level") == 4 or factors == ["DequantizeLinear"] * 2
    )


def _stored_bytes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> int:
    """Of the weights that these nodes read, also through a node that only prepares them."""
    names = {name for node in nodes for name in node.input}
    for node in reversed(graph.node):
        if node.op_type in ("Cast", "DequantizeLinear", "Reshape", "Transpose") and node.output[0] in names:
            names.update(node.input)
    return sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
        if tensor.name in names
    )


def count(path: Path, feeds: Values, runner: Runner) -> Work:
    """The convolutions, matrix products and attention of the main graph as it is written, with shapes from a run."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    nodes = [node for node in graph.node if node.op_type in _CONVOLUTIONS | _PRODUCTS | _ATTENTIONS]
    probes = {name: f"{name}/shape" for node in nodes for name in (*node.input[:2], *node.output[:2]) if name}
    graph.node.extend(onnx.helper.make_node("Shape", [name], [probe]) for name, probe in probes.items())
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, probes.values()))
    with runner.load(model, Options("none", directory=path.parent)) as session:
        outputs = session.run(feeds, list(probes.values()))
    shapes = {"": [], **{name: outputs[probe].tolist() for name, probe in probes.items()}}

    producers = {node.output[0]: node for node in graph.node}
    integers = sum(_operations(node, shapes) for node in nodes if _is_integer(node, producers))
    floats = sum(_operations(node, shapes) for node in nodes) - integers
    return Work(floats, integers, _stored_bytes(graph, nodes) + sum(value.nbytes for value in feeds.values()))
