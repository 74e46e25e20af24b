"""Whether a model fits a target."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import onnx
import onnx.inliner

from ortpatch.errors import InputError
from ortpatch.inspect import segments
from ortpatch.inspect.changes import first_opset
from ortpatch.inspect.placement import Placement, Placer
from ortpatch.inspect.restrictions import CLASSES
from ortpatch.inspect.segments import HandOff, Segment
from ortpatch.inspect.target import Target
from ortpatch.inspect.tensors import Tensors
from ortpatch.models import graphs, outline
from ortpatch.runtime.inputs import Shapes, default_shapes

ESTIMATE = "Placement is an estimate from the vendor's documents."


@dataclass(frozen=True)
class VersionProblem:
    domain: str  # Or "IR".
    version: int
    export_with: int
    message: str


@dataclass(frozen=True)
class Kind:
    """The nodes of one operator that have one class for one reason."""

    place: str
    operator: str
    why: str
    nodes: list[str]


@dataclass(frozen=True)
class Fit:
    target: Target
    versions: list[VersionProblem]
    placements: list[Placement]
    segments: list[Segment]
    hand_offs: list[HandOff]
    assumed: dict[str, list[int]]  # The shapes of dynamic inputs, for the hand-offs' bytes.
    symbolic_inputs: list[str] = field(default_factory=list)  # Those that the target refuses for it.
    load_error: str | None = None  # From an installed wheel, where nothing else speaks against the model.

    @property
    def converts(self) -> bool:
        return not self.problems and all(each.place != "fails" for each in self.placements)

    @property
    def problems(self) -> list[str]:
        """Those of the model as a whole."""
        refusal = [f"the wheel does not load the model: {self.load_error}"] if self.load_error else []
        return [*(each.message for each in self.versions), *refusal] + [
            f"input {name!r} has a symbolic dimension: export it with a fixed shape, or give its shape to the "
            f"converter, and here with --shape {name}:SHAPE"
            for name in self.symbolic_inputs
        ]

    @property
    def notes(self) -> list[str]:
        return [*[ESTIMATE] * self.target.has_npu, *self.target.notes, f"Source: {self.target.source}."]

    def kinds(self) -> list[Kind]:
        """The worst first."""
        nodes = defaultdict(list)
        for each in self.placements:
            nodes[each.heading, each.operator, "" if each.folded else each.why].append(each.node)
        kinds = [Kind(*key, names) for key, names in nodes.items()]
        order = "folded", *CLASSES
        return sorted(kinds, key=lambda kind: (-order.index(kind.place), -len(kind.nodes), kind.operator))


def _version_problems(model: onnx.ModelProto, target: Target) -> Iterator[VersionProblem]:
    used = sorted({item for holder in (model, *model.functions) for item in graphs.opsets(holder).items()})
    for domain, version in used:
        if not (limits := target.opsets.get(domain)):
            continue
        start = f"opset {version} of {domain} is too"
        if limits.max is not None and version > limits.max:
            message = f"{start} new: export with opset {limits.max}"
            nodes = (node for body in graphs.bodies(model) for node in graphs.all_nodes(body))
            ops = {node.op_type for node in nodes if node.domain in graphs.STANDARD and domain == "ai.onnx"}
            if late := sorted(op for op in ops if (first_opset(op) or 0) > limits.max):
                message += f", where the exporter must do without {', '.join(late)}"
            yield VersionProblem(domain, version, limits.max, message)
        elif limits.min is not None and version < limits.min:
            upper = f"any up to {limits.max}" if limits.max else "a later one"
            yield VersionProblem(
                domain, version, limits.min, f"{start} old: export with opset {limits.min}, or {upper}"
            )
    if target.ir is not None and model.ir_version > target.ir:
        message = f"IR version {model.ir_version} is too new: save the model with ir_version {target.ir}"
        yield VersionProblem("IR", model.ir_version, target.ir, message)


def _expanded(light: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(light) if light.functions else light
    except outline.ONNX_ERRORS:
        return light


def _tensors(light: onnx.ModelProto, shapes: Shapes) -> Tensors:
    outline.set_shapes(light.graph, shapes)
    return Tensors(outline.inferred(light).graph, graphs.opsets(light))


def assess(model: onnx.ModelProto, target: Target, shapes: Shapes, forced: Collection[str]) -> Fit:
    light = _expanded(outline.outline(model))
    tensors = _tensors(light, shapes)
    inputs = [value.name for value in light.graph.input] if target.fixed_shapes else []
    symbolic = [name for name in inputs if tensors.count(name) is None]
    placer = Placer(target, forced, {f"{function.domain}::{function.name}" for function in light.functions})
    try:
        top = placer.place(tensors)
    except (TypeError, ValueError) as error:
        raise InputError(f"the model is not valid: a node has an attribute of the wrong type ({error})") from None
    if placer.unused:
        raise InputError(f"--cpu: the model has no node or operator {min(placer.unused)!r}")
    # No class rests on a guess at a dynamic size, but bytes need one.
    assumed = default_shapes(light) if target.has_npu else {}
    parts, hand_offs = segments.split(top, _tensors(light, assumed) if assumed else tensors)
    versions = list(_version_problems(model, target))
    return Fit(target, versions, placer.placements, parts, hand_offs, assumed, symbolic)
