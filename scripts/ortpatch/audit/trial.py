"""One model on one set of inputs, tried under different session options."""

from dataclasses import dataclass, replace

import onnx

from ortpatch.audit.baseline import with_casts_apart
from ortpatch.audit.graphs import ancestors
from ortpatch.audit.judge import Status, Verdict, failed
from ortpatch.audit.rounding import Rounding
from ortpatch.audit.trace import Difference, Tracer, UntraceableError, difference
from ortpatch.audit.workspace import UNOPTIMIZED, Workspace
from ortpatch.models.graphs import all_nodes, attribute
from ortpatch.runtime.compare import Tolerance
from ortpatch.runtime.runner import Options, Values

_ACCURACY = "session.qdq_matmulnbits_accuracy_level"
_UNSATURATED = "session.x64quantprecision"
_PRODUCTS = ("Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    first: Difference | None = None

    @property
    def is_fault(self) -> bool:
        return self.verdict.status.is_fault


class Trial:
    """Raises Failure if the model does not run unoptimized."""

    def __init__(self, workspace: Workspace, model: onnx.ModelProto, feeds: Values, chosen: Tolerance | None) -> None:
        self.workspace = workspace
        self.model = model
        self.feeds = feeds
        self.rounding = Rounding(model, chosen)
        self._baseline = with_casts_apart(model)
        result = workspace.run(self._baseline, feeds, UNOPTIMIZED)
        if result.failure:
            raise result.failure
        self.expected = result.outputs
        self._judged: list[tuple[Values, Outcome]] = []

    def outcome(self, options: Options) -> Outcome:
        result = self.workspace.run(self.model, self.feeds, options)
        if result.failure:
            return Outcome(failed(result.failure))
        if not self.rounding.exceeded(self.expected, result.outputs):
            return Outcome(Verdict(Status.OK))
        # Tracing is dear, and a search through the passes meets the same outputs again and again.
        for outputs, outcome in self._judged:
            if not self.rounding.exceeded(outputs, result.outputs):
                return outcome
        self._judged.append((result.outputs, self._explain(result.outputs, options)))
        return self._judged[-1][1]

    def _agrees_without_int8_products(self, options: Options) -> bool:
        """By default, ORT trades accuracy for speed when it fuses a MatMul with its blocked weight."""
        if not any(n.op_type == "DequantizeLinear" and attribute(n, "block_size") for n in all_nodes(self.model.graph)):
            return False
        result = self.workspace.run(self.model, self.feeds, replace(options, config={_ACCURACY: "1"}))
        return not self.rounding.exceeded(self.expected, result.outputs)

    def _agrees_without_saturation(self, options: Options, first: Difference) -> bool:
        """By default, x86 without VNNI adds two products of uint8 and int8 in 16 bits, where they can saturate."""
        graph = self.model.graph
        before = set(ancestors(graph, [first.tensor]))
        kinds = {node.op_type for node in graph.node if before.intersection(node.output)}
        if "DequantizeLinear" not in kinds or kinds.isdisjoint(_PRODUCTS):
            return False
        options = replace(options, config={**options.config, _UNSATURATED: "1"})
        result = self.workspace.run(self.model, self.feeds, options)
        if result.failure or not self.rounding.exceeded(self.expected, result.outputs):
            return not result.failure
        try:
            tracer = Tracer(self.workspace, self.feeds, None)
            return not tracer.first_difference(self.model, self._baseline, options, result.outputs)
        except UntraceableError:
            return False

    def _explain(self, outputs: Values, options: Options) -> Outcome:
        wrong = self.rounding.exceeded(self.expected, outputs)[0]
        if wrong.problem == "type" and outputs.get(wrong.name) is None:  # How ORT returns what no node computes.
            lost = difference(self.model, wrong.name, "is missing")
            return Outcome(Verdict(Status.WRONG_RESULT, f"output {wrong.name}: is missing"), lost)
        verdict = Verdict(Status.WRONG_RESULT, f"output {wrong}")
        if not self.rounding.chosen and self._agrees_without_int8_products(options):
            note = f"MatMulNBits rounds its input to int8 unless {_ACCURACY} is 1, and that shows in output {wrong}"
            return Outcome(Verdict(Status.OK, note))
        tracer = Tracer(self.workspace, self.feeds, self.rounding.chosen)
        try:
            first = tracer.first_difference(self.model, self._baseline, options, outputs)
        except UntraceableError:
            return Outcome(verdict)
        if first and not self.rounding.chosen and self._agrees_without_saturation(options, first):
            note = f"int8 products saturate on this CPU unless {_UNSATURATED} is 1, and that shows in output {wrong}"
            return Outcome(Verdict(Status.OK, note))
        if first or self.rounding.chosen:
            return Outcome(verdict, first)
        return Outcome(Verdict(Status.OK, f"no step is off by more than rounding, but it adds up in output {wrong}"))
