"""What a wheel makes of one case. The tests and the audit share this judgement."""

import re
import sys
import tempfile
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from ortpatch.catalog.cases import KERNEL, Case
from ortpatch.models.graphs import all_nodes
from ortpatch.runtime import history
from ortpatch.runtime.compare import AUDIT_TOLERANCES, Tolerance, differences
from ortpatch.runtime.runner import Failure, Model, Options, Result, Runner, Values

TOLERANCES = AUDIT_TOLERANCES
_NAMED = 10  # Of the models that ran before a crash.


class Status(Enum):
    OK = "ok"
    NOT_APPLICABLE = "not applicable"
    WRONG_RESULT = "wrong result"
    CRASH = "crash"
    HANG = "hang"
    LOAD_ERROR = "load error"
    RUN_ERROR = "run error"
    LOST_OPTIMIZATION = "lost optimization"

    @property
    def is_fault(self) -> bool:
        return self not in (Status.OK, Status.NOT_APPLICABLE)


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status.value}: {self.detail}" if self.detail else self.status.value


def failed(failure: Failure) -> Verdict:
    # Without ORT's prefix, and the path of the source file on the machine that built it.
    message = " ".join(
        re.sub(r"^\[ONNXRuntimeError\] : \d+ : |(?<!\S)/\S+/(?=\w+\.(cc|h):)", "", failure.message).split()
    )
    if failure.kind == "error":
        return Verdict(Status.LOAD_ERROR if failure.stage == "load" else Status.RUN_ERROR, message)
    return Verdict(Status(failure.kind), f"{message} (while {'loading' if failure.stage == 'load' else 'running'})")


def reference_outputs(model: onnx.ModelProto, feeds: Values) -> Values:
    from onnx.reference import ReferenceEvaluator  # It takes a while to import, and few cases need it.

    with np.errstate(all="ignore"):
        values = ReferenceEvaluator(model).run(None, feeds)
    return dict(zip((output.name for output in model.graph.output), values, strict=True))


def checking_runner(python: str | Path = sys.executable, timeout: float = 60) -> Runner:
    """Has glibc scribble on new and freed memory, where a kernel that writes nothing might find the right values."""
    return Runner(python, timeout=timeout, environment={"MALLOC_PERTURB_": "165"})


def run_surely(runner: Runner, model: Model, feeds: Values | None, options: Options | None = None) -> Result:
    """Repeats a crash in a new child, to tell whose it is.

    One that recurs is the model's own, and has no history. One that does not is a fault all the same: an earlier model
    may have damaged the old child's memory. Its history has those models, and its message names the newest.
    """
    result = runner.run(model, feeds, options)
    if not (crash := result.failure) or crash.kind != "crash":
        return result
    again = runner.run(model, feeds, options)
    if again.failure and again.failure.kind == "crash":
        return replace(again, failure=Failure("crash", again.failure.stage, again.failure.message))
    earlier = history.labels(crash.history[:-1])
    names = [*earlier[-_NAMED:][::-1], *([f"{len(earlier) - _NAMED} more"] if len(earlier) > _NAMED else [])]
    before = f"had run, newest first, {', '.join(names)}" if names else "had run no other model"
    message = f"{crash.message}; it did not recur in a new process, and the one that died {before}"
    return replace(result, failure=Failure("crash", crash.stage, message, crash.history))


def _knows_versions(model: onnx.ModelProto, runner: Runner) -> bool:
    """Whether the wheel is new enough for the model's IR version and opsets."""
    graph = onnx.parser.parse_graph("g (float[1] x) => (float[1] y) { y = Identity (x) }")
    opsets = {"": 13} | {opset.domain: opset.version for opset in model.opset_import}
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    probe = onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=imports)
    return not run_surely(runner, probe.SerializeToString(), None).failure


def _judge_result(expected: Values, result: Result) -> Verdict:
    if result.failure:
        return failed(result.failure)
    for name, value in expected.items():
        limit = TOLERANCES.get(value.dtype.name, 0.0) if isinstance(value, np.ndarray) else None
        actual = {name: result.outputs[name]} if name in result.outputs else {}
        if wrong := differences({name: value}, actual, Tolerance(limit, limit)):
            return Verdict(Status.WRONG_RESULT, f"output {wrong[0]}")
    return Verdict(Status.OK)


def judge(case: Case, runner: Runner) -> Verdict:
    runner.label = case.name
    model = case.model()
    feeds, content = case.feeds(model), model.SerializeToString()
    plain = run_surely(runner, content, feeds, Options("none"))
    kernel = case.optimizer == KERNEL
    if plain.failure and plain.failure.kind == "error" and not (kernel and _knows_versions(model, runner)):
        return Verdict(Status.NOT_APPLICABLE, f"unoptimized, {failed(plain.failure)}")
    if plain.failure:
        return failed(plain.failure)
    expected = reference_outputs(model, feeds) if case.reference else plain.outputs
    verdict = _judge_result(expected, plain) if kernel else Verdict(Status.OK)
    if verdict.status is Status.OK:
        verdict = _judge_result(expected, run_surely(runner, content, feeds))
    if verdict.status is Status.OK and (case.absent or case.present or case.reload):
        verdict = _judge_saved(case, content, feeds, expected, runner)
    return verdict


def _judge_saved(case: Case, content: bytes, feeds: Values, expected: Values, runner: Runner) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optimized.onnx")
        if failure := run_surely(runner, content, None, Options(save_optimized=path)).failure:
            return failed(failure)
        saved = path.read_bytes()
    if case.reload and (verdict := _judge_result(expected, run_surely(runner, saved, feeds))).status is not Status.OK:
        return Verdict(verdict.status, f"saved and loaded again, {verdict.detail}")
    types = {node.op_type for node in all_nodes(onnx.load_from_string(saved).graph)}
    complaints = [f"still has {name}" for name in case.absent if types & set(name.split("|"))]
    complaints += [f"has no {name}" for name in case.present if not types & set(name.split("|"))]
    if complaints:
        return Verdict(Status.LOST_OPTIMIZATION, f"the optimized graph {' and '.join(complaints)}")
    return Verdict(Status.OK)
