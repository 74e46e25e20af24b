"""What a model holds."""

from collections import Counter
from dataclasses import dataclass

import onnx

from ortpatch.models import external, graphs, outline
from ortpatch.runtime.inputs import required_inputs


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    shape: list[int | str | None] | None

    def __str__(self) -> str:
        dims = "" if self.shape is None else f" [{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"
        return self.type + dims


@dataclass(frozen=True)
class Count:
    """Nodes as they are written: a function's body counts once, however often it is called."""

    operator: str
    total: int
    in_subgraphs: int
    in_functions: int


@dataclass(frozen=True)
class Summary:
    ir_version: int
    producer: str
    opsets: dict[str, int]
    inputs: list[Value]
    outputs: list[Value]
    functions: int
    external_data: list[str]
    operators: list[Count]


def _type(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return outline.type_name(kind.tensor_type.elem_type)
        case "sparse_tensor_type":
            return f"sparse {outline.type_name(kind.sparse_tensor_type.elem_type)}"
        case "sequence_type":
            return f"sequence of {_type(kind.sequence_type.elem_type)}"
        case "optional_type":
            return f"optional {_type(kind.optional_type.elem_type)}"
        case "map_type":
            return f"map of {outline.type_name(kind.map_type.key_type)} to {_type(kind.map_type.value_type)}"
    return "?"


def _value(value: onnx.ValueInfoProto) -> Value:
    return Value(value.name, _type(value.type), outline.dims(value.type))


def summarize(model: onnx.ModelProto) -> Summary:
    top = Counter(map(graphs.operator, model.graph.node))
    main = Counter(map(graphs.operator, graphs.all_nodes(model.graph)))
    inner = Counter(graphs.operator(node) for function in model.functions for node in graphs.all_nodes(function))
    counts = [Count(op, total, main[op] - top[op], inner[op]) for op, total in (main + inner).items()]
    opsets: dict[str, int] = {}
    for holder in (*model.functions, model):
        opsets |= graphs.opsets(holder)
    return Summary(
        ir_version=model.ir_version,
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        opsets=dict(sorted(opsets.items())),
        inputs=[_value(value) for value in required_inputs(model)],
        outputs=[_value(value) for value in model.graph.output],
        functions=len(model.functions),
        external_data=sorted(external.data_files(model)),
        operators=sorted(counts, key=lambda count: (-count.total, count.operator)),
    )
