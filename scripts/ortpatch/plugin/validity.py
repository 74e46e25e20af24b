"""ONNX's own opinion of the result."""

from collections.abc import Sequence

import onnx

from ortpatch.models import graphs, outline
from ortpatch.models.output import printable
from ortpatch.models.yaml_file import Item

REFUSAL = "nothing was written, as the result would be invalid"


def _reason(error: Exception) -> str:
    return printable(" ".join(str(error).split()))[:600]


def check_new_nodes(nodes: Sequence[tuple[onnx.NodeProto, Item]], model: onnx.ModelProto) -> None:
    """One at a time, so that a fault has its line in the config."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = min(model.ir_version, onnx.IR_VERSION)
    context.opset_imports = {"" if name == "ai.onnx" else name: number for name, number in graphs.opsets(model).items()}
    for node, item in nodes:
        try:
            if not any(graphs.subgraphs(node)):  # A body needs the names around it.
                onnx.checker.check_node(node, context)
        except outline.ONNX_ERRORS as error:
            raise item.error(f"{REFUSAL}: {_reason(error)}") from None


def problems(light: onnx.ModelProto) -> list[str]:
    """What the checker says, and what strict type inference says; "" where there is nothing."""
    found = []
    for check in onnx.checker.check_model, lambda model: onnx.shape_inference.infer_shapes(model, True, True):
        try:
            check(light)
            found.append("")
        except outline.ONNX_ERRORS as error:
            found.append(_reason(error))
    return found
