"""What a wheel leaves undone in a model: patterns of the optimized graph that have a faster form."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from ortpatch.audit import graphs
from ortpatch.audit.losses import layers, quantized, rules
from ortpatch.audit.losses.remedies import Remedy
from ortpatch.audit.losses.view import Found, View
from ortpatch.models.graphs import opsets
from ortpatch.runtime.runner import Info


@dataclass(frozen=True)
class Loss:
    optimizer: str | None  # None where ORT has no pass for it.
    what: str
    count: int
    cause: str | None  # Such as "float16", "opset 22" or "int8 activations".
    example: str  # A tensor of the first occurrence.
    share: float | None = None  # Of the run's time, from 0 to 1.
    remedy: str | None = None

    def __str__(self) -> str:
        why = "; ".join(filter(None, [self.optimizer, self.cause and f"lost to {self.cause}"]))
        share = "" if self.share is None else f": {self.share:.1%} of the run's time"
        return f"{self.count} x {self.what}{why and f' ({why})'}, first at {self.example!r}{share}"


def find_losses(
    optimized: onnx.ModelProto, machine: str, runtime: Info | None = None, shares: Mapping[str, float] | None = None
) -> list[Loss]:
    """The dearest first, if there are `shares` of the run's time by the names of nodes. `runtime` made the graph."""
    opset, is_x86 = opsets(optimized).get("ai.onnx", 0), machine.lower() in ("x86_64", "amd64")
    kinds: dict[tuple[str | None, str, str | None, Remedy | None], list[Found]] = defaultdict(list)
    for graph in map(View, graphs.all_graphs(optimized.graph)):
        searches = (
            quantized.find(graph, opset, is_x86=is_x86),
            rules.find(graph, opset, is_x86=is_x86),
            layers.find(graph),
        )
        for found in (found for search in searches for found in search):
            kinds[found.optimizer, found.what, found.cause, found.remedy].append(found)
    losses = []
    for (optimizer, what, cause, remedy), all_found in kinds.items():
        example = graphs.INSERTED_CAST.sub("", all_found[0].nodes[-1].output[0])
        names = {node.name for found in all_found for node in (*found.nodes, *found.helpers)}
        names -= {node.name for found in all_found for node in found.hosts}
        share = None if shares is None else sum(shares.get(name, 0.0) for name in names)
        losses.append(Loss(optimizer, what, len(all_found), cause, example, share, remedy and remedy.advice(runtime)))
    return sorted(losses, key=lambda loss: -(loss.share or 0))
