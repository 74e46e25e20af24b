"""Runs a node on our wheel and gives a verdict. The stock wheel is asked only when the reference does not agree."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ortpatch.runtime.runner import Failure, Options, Result, Runner

from . import reference
from .bounds import Expectation
from .draft import Draft
from .model import build

# fault: ours dies, or is wrong where the stock wheel is right.
# disputed: ours differs from the reference, and no stock wheel bears the reference out. The specification decides.
# known: wrong or refused, and the recipe names the fault that is left.
# refused: no wheel runs the node, though there is a kernel. unsupported: no wheel has a kernel.
# unchecked: ours gave a result, and there was nothing to compare it with.
# broken: the recipe or its reference raised an exception.
Outcome = Literal["agrees", "fault", "disputed", "known", "refused", "unsupported", "unchecked", "broken"]
UNEXPLAINED: tuple[Outcome, ...] = ("broken", "disputed", "fault")

_NO_KERNEL = re.compile(r"NOT_IMPLEMENTED|not a registered function/op")
# Where the plain allocator throws and the session reports an error, the sanitizer's ends the process.
_TOO_BIG = re.compile(r"AddressSanitizer: (allocation-size-too-big|out-of-memory|requested allocation size)")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    symptom: str = ""  # The same for failures of one kind.
    detail: str = ""
    log: str = ""
    died: bool = False


def run(runner: Runner, draft: Draft, inputs: Mapping[int, Any] | None = None) -> Result:
    options = Options(level="all" if draft.optimized else "none", arena=False, log_severity=4)
    return runner.run(*build(draft, inputs), options)


def _symptom(failure: Failure) -> str:
    if _NO_KERNEL.search(failure.message) and "Could not find" in failure.message:
        return "no kernel"
    message = failure.message.rpartition("Status Message:")[2]
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : |/\S+/|\S*onnxruntime::.*\) (const )?(\[with .*?\] )?", "", message)
    return f"{failure.kind}: {re.sub(r'-?[0-9]+(, ?-?[0-9]+)*', 'N', ' '.join(message.split()))[:110]}"


def _death(result: Result) -> Verdict | None:
    summary = re.search(r"SUMMARY: (\w+Sanitizer: .*)|(\S+ runtime error: [a-z -]*)", result.log)
    if _TOO_BIG.search(result.log):
        return Verdict("refused", "out of memory")
    if summary:
        return Verdict(
            "fault", re.sub(r"/\S+/|0x\w+", "", summary[1] or summary[2])[:160], summary[0], result.log, True
        )
    if result.failure and result.failure.kind != "error":
        return Verdict("fault", _symptom(result.failure), str(result.failure), result.log, True)
    return None


def survives(ours: Runner, draft: Draft) -> Verdict:
    """Only a crash, a hang or a sanitizer's report is a fault."""
    result = run(ours, draft)
    return _death(result) or Verdict("refused" if result.failure else "unchecked")


def judge(ours: Runner, stock: Runner | None, draft: Draft) -> Verdict:
    verdict = _judge(ours, stock, draft)
    for fault in draft.known_faults:
        excused = ("disputed", "refused", "unsupported", *(["fault"] if fault.stock_is_right else []))
        if verdict.outcome in excused and not verdict.died:
            return Verdict("known", fault.sentence, verdict.detail)
    return verdict


def _judge(ours: Runner, stock: Runner | None, draft: Draft) -> Verdict:
    result = run(ours, draft)
    if death := _death(result):
        return death
    if result.failure:
        return _judge_refusal(result.failure, stock, draft)
    if not (expectation := _by_reference(draft)):
        return _judge_by_stock(result, stock, draft)
    if not (difference := expectation.difference(result.outputs)):
        return Verdict("agrees")
    kind, theirs = difference.split()[0], stock and run(stock, draft)
    if not theirs or theirs.failure:
        return Verdict("disputed", f"{kind}, and no stock wheel runs it", difference)
    if their_difference := expectation.difference(theirs.outputs):
        same = their_difference == difference
        return Verdict(
            "disputed", f"{kind}, as on stock", difference + ("" if same else f"; stock: {their_difference}")
        )
    return Verdict("fault", kind, difference)


def _by_reference(draft: Draft) -> Expectation | None:
    inputs = reference.widened(draft)
    outputs = reference.expected(draft, inputs)
    return Expectation(draft, outputs, inputs, lambda other: reference.expected(draft, other)) if outputs else None


def _judge_refusal(failure: Failure, stock: Runner | None, draft: Draft) -> Verdict:
    theirs = stock and run(stock, draft)
    if not theirs or theirs.failure:
        if _NO_KERNEL.search(failure.message):
            return Verdict("unsupported")
        return Verdict("refused", _symptom(failure), failure.message)
    expectation = _by_reference(draft)
    if expectation and (difference := expectation.difference(theirs.outputs)):
        return Verdict("disputed", _symptom(failure), f"{failure.message}; stock: {difference}")
    return Verdict("fault", _symptom(failure), failure.message)


def _judge_by_stock(result: Result, stock: Runner | None, draft: Draft) -> Verdict:
    if not stock or (theirs := run(stock, draft)).failure:
        return Verdict("unchecked")
    expectation = Expectation(draft, theirs.outputs, draft.inputs, lambda other: run(stock, draft, other).outputs)
    if difference := expectation.difference(result.outputs):
        return Verdict("fault", f"{difference.split()[0]}, by stock alone", difference)
    return Verdict("agrees")
