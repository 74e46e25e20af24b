"""The class of each node on a target."""

from collections.abc import Collection
from dataclasses import dataclass

import onnx

from ortpatch.inspect.changes import first_opset
from ortpatch.inspect.restrictions import CLASSES, Site
from ortpatch.inspect.target import Group, Range, Target
from ortpatch.inspect.tensors import Tensors
from ortpatch.inspect.wheels.judge import Judge
from ortpatch.models import graphs

_UNLISTED = Group("unknown", "the target does not list it")


@dataclass(frozen=True)
class Placement:
    node: str
    operator: str
    place: str
    why: str
    graph: str  # "" in the top one; otherwise the node whose body it is in.
    folded: bool = False  # The converter drops it, or computes it once.

    @property
    def heading(self) -> str:
        """A report lists it under this: where a folded node would have run does not matter."""
        return "folded" if self.folded else self.place


def label(node: onnx.NodeProto) -> str:
    """A node with no name goes by its first output."""
    return str(node.name or next(filter(None, node.output), node.op_type))


class Placer:
    def __init__(self, target: Target, forced: Collection[str], functions: Collection[str]) -> None:
        self.placements: list[Placement] = []
        self.unused = set(forced)
        self._target, self._forced, self._functions = target, set(forced), functions
        self._groups: dict[str, Group] = {}
        self._judge = Judge(target.wheel) if target.wheel else None

    def place(self, tensors: Tensors, graph: str = "", forced: bool = False) -> list[Placement]:
        """Those of this graph's own nodes. `placements` gets its subgraphs' too."""
        own = []
        for node in tensors.nodes:
            name, operator = label(node), graphs.operator(node)
            words = self._forced.intersection((name, operator, node.op_type))
            self.unused -= words
            place, why = self._classify(node, operator, tensors, forced or bool(words))
            start = len(self.placements)
            for body in graphs.subgraphs(node):
                self.place(Tensors(body, tensors.opsets, tensors), name, forced or bool(words))
            if place == "npu" and any(inner.heading not in ("npu", "folded") for inner in self.placements[start:]):
                place, why = "cpu", "its body does not run wholly on the NPU"
            folded = place != "fails" and self._target.has_npu and self._is_folded(node, operator, tensors)
            own.append(Placement(name, operator, place, why, graph, folded))
            self.placements.insert(start, own[-1])
        return own

    def _is_folded(self, node: onnx.NodeProto, operator: str, tensors: Tensors) -> bool:
        if all(tensors.is_constant(name) for name in node.output if name):
            return True
        if operator not in self._target.removes or not node.input:
            return False
        if operator == "Cast":
            return bool(graphs.attribute(node, "to") == tensors.kind(node.input[0]).tensor_type.elem_type)
        # A Dropout stays if it has a mask, or may be training.
        modes = [tensors.value(name) for name in node.input[2:] if name]
        return not any(node.output[1:]) and all(mode is not None and not mode.any() for mode in modes)

    def _group(self, node: onnx.NodeProto, operator: str, opset: int) -> Group:
        target = self._target
        if operator in self._functions:
            return Group("unknown", "a function of the model, which could not be expanded")
        if node.domain not in graphs.STANDARD:
            return target.group(operator, True) or target.group(operator, False) or _UNLISTED
        if opset > onnx.defs.onnx_opset_version() and not graphs.schema(operator, opset):
            return Group("unknown", f"onnx {onnx.__version__} does not know opset {opset}")
        newest = target.opsets.get("ai.onnx", Range()).max or opset
        if not graphs.schema(operator, min(opset, newest)):
            if graphs.schema(operator, opset):
                return Group("fails", f"it comes with opset {first_opset(operator)}, and the target stops at {newest}")
            return target.group(operator, True) or Group("fails", f"ONNX has no such operator at opset {opset}")
        return target.group(operator, False) or _UNLISTED

    def _classify(self, node: onnx.NodeProto, operator: str, tensors: Tensors, forced: bool) -> tuple[str, str]:
        if self._judge and operator not in self._functions:
            return self._judge.classify(node, tensors)
        opset = tensors.opsets.get(node.domain or "ai.onnx", 0)
        if operator not in self._groups:
            self._groups[operator] = self._group(node, operator, opset)
        group = self._groups[operator]
        if group.place == "fails":
            return group.place, group.why
        rules = self._target.restrictions.get(operator, []) if node.output else []
        site = Site(node, tensors, graphs.schema(node.op_type, opset, node.domain))
        found = [(group.place, group.why)]
        found += [breach for rule in rules if not rule.when and (breach := rule.breach(site))]
        if forced:
            # What keeps a node off the NPU no longer matters. What keeps it from converting does.
            warning = ", though the documents list no CPU version" if group.no_cpu else ""
            found = [("cpu", f"forced by --cpu{warning}"), *(each for each in found if each[0] == "fails")]
        if any(place == "cpu" for place, _ in found):
            found += [breach for rule in rules if rule.when and (breach := rule.breach(site))]
        worst = max((place for place, _ in found), key=CLASSES.index)
        if worst == "unknown" and not any(rule.otherwise == "fails" for rule in rules):
            worst = "cpu" if any(place == "cpu" for place, _ in found[1:]) else worst  # One sure breach is enough.
        return worst, "; ".join(dict.fromkeys(why for place, why in found if place == worst and why))
