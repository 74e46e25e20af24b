"""Does the optimizer break or shortchange this model?"""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import onnx

from ortpatch.audit import passes, shares
from ortpatch.audit.blame import Blame, blame
from ortpatch.audit.fixes import Fixes
from ortpatch.audit.judge import Status, Verdict, failed
from ortpatch.audit.junit import Check
from ortpatch.audit.losses import Loss, find_losses
from ortpatch.audit.refusals import RefusedInputsError, shapes_of
from ortpatch.audit.trial import Outcome, Trial
from ortpatch.audit.workspace import Workspace
from ortpatch.errors import InputError
from ortpatch.progress import say
from ortpatch.runtime.compare import Tolerance
from ortpatch.runtime.runner import Failure, Info, Options, Values

_KEEP_CASTS_APART = "none exists; put an Identity between the Casts, and disable EliminateIdentity"
_MOST_SHAPES = 3


@dataclass
class ModelReport:
    runtime: Info
    path: Path
    fixes: Fixes
    outcome: Outcome
    trial: Trial | None = None  # None if the model does not even run unoptimized.
    blame: Blame = field(default_factory=lambda: Blame(None, None))
    losses: Sequence[Loss] | None = None  # None if the optimized graph could not be looked at.
    written: Sequence[Path] = ()
    timed_on: Mapping[str, Sequence[int]] | None = None  # The shapes of the inputs that the losses' shares hold for.

    def to_json(self) -> dict[str, Any]:
        avoid, first = self.blame.avoid, self.outcome.first
        losses = [
            {"pass": loss.optimizer, "what": loss.what, "count": loss.count, "cause": loss.cause, "first": loss.example}
            | {"share": loss.share, "remedy": loss.remedy}
            for loss in self.losses or ()
        ]
        return {
            "model": str(self.path),
            "status": self.outcome.verdict.status.value,
            "detail": self.outcome.verdict.detail,
            "pass": self.blame.optimizer,
            "first_difference": first and asdict(first),
            "workaround": avoid and {"level": avoid.level, "disabled_optimizers": list(avoid.disabled)},
            "patches": self.fixes.of_pass(self.blame.optimizer or ""),
            "losses": None if self.losses is None else losses,
            "timed_on": self.timed_on,
            "reduced": [str(path) for path in self.written],
        }

    def checks(self, strict: bool) -> list[Check]:
        status = Status.LOST_OPTIMIZATION if strict else Status.OK
        losses = [
            Check(self.path.name, loss.what, Verdict(status, str(loss)), _explain(loss)) for loss in self.losses or ()
        ]
        return [Check(self.path.name, "optimized equals unoptimized", self.outcome.verdict, str(self)), *losses]

    def findings(self) -> list[tuple[str, str]]:
        """The facts about a fault, each with its label."""
        first, optimizer = self.outcome.first, self.blame.optimizer
        facts = {
            "pass at fault": optimizer or (self.trial and "none that can be turned off by name"),
            "first tensor that differs": first and f"{first.tensor!r}, from {first.node}: {first.detail}",
            "session option that avoids it": self.blame.workaround() or (optimizer and _KEEP_CASTS_APART),
        }
        return [(label, text) for label, text in facts.items() if text] if self.outcome.is_fault else []

    def __str__(self) -> str:
        verdict = self.outcome.verdict
        title = verdict.status.value if self.outcome.is_fault else "optimized equals unoptimized, up to rounding"
        lines = [f"{self.path} on {self.runtime.name} ({self.runtime.machine}): {title}"]
        lines += [f"  {verdict.detail}"] if verdict.detail else []
        lines += [f"  {label}: {text}" for label, text in self.findings()]
        if patches := self.fixes.of_pass(self.blame.optimizer or ""):
            lines.append(f"  patches for this pass: {', '.join(patches)}")
        lines += [f"  wrote {path}" for path in self.written]
        if self.losses:
            lines += ["lost optimizations:", *(textwrap.indent(_explain(loss), "  ") for loss in self.losses)]
            lines.append(self._timing())
        elif self.losses is not None:
            lines.append("no lost optimization found")
        elif not self.outcome.is_fault:
            lines.append("lost optimizations are unknown: this wheel cannot save the optimized model")
        return "\n".join(lines)

    def _timing(self) -> str:
        if self.timed_on is None:
            return "their shares of the time are unknown: this wheel cannot profile the optimized model that it saves"
        shapes = [f"{name} {list(shape)}" for name, shape in self.timed_on.items()]
        shapes[_MOST_SHAPES:] = [f"and {len(shapes) - _MOST_SHAPES} more"] if shapes[_MOST_SHAPES:] else []
        return f"timed on one thread, with {', '.join(shapes) or 'no inputs'}"


def _explain(loss: Loss) -> str:
    return f"{loss}\n  remedy: {loss.remedy or 'none is known'}"


def audit_model(
    workspace: Workspace,
    path: Path,
    model: onnx.ModelProto,
    samples: Iterable[Values],
    tolerance: Tolerance | None,
    fixes: Fixes,
) -> ModelReport:
    """Tries each set of inputs, until one shows a fault."""
    report = ModelReport(workspace.runner.info(), path, fixes, Outcome(Verdict(Status.OK)))
    usual: Values | None = None  # The first inputs: later ones are stretched to provoke faults.
    for feeds in samples:
        try:
            trial = Trial(workspace, model, feeds, tolerance)
        except Failure as failure:
            if report.trial:
                continue  # These made-up values do not suit the model. Others did.
            verdict = failed(failure)
            if failure.kind == "error":
                problem = f"{report.runtime.name} cannot run {path} even unoptimized"
                message = f"{problem}, so there is nothing to compare with: {verdict.detail}"
                raise RefusedInputsError(message, feeds) if failure.stage == "run" else InputError(message) from None
            hint = "; --shape and --inputs set what it is run on" if failure.stage == "run" else ""
            detail = f"{verdict.detail}, even with optimizations off{hint}"
            report.outcome = Outcome(Verdict(verdict.status, detail))
            return report
        usual = feeds if usual is None else usual
        report.trial, outcome = trial, trial.outcome(Options())
        if outcome.verdict.detail:
            report.outcome = outcome
        if outcome.is_fault:
            say(f"{outcome.verdict.status.value}: looking for the pass at fault")
            report.blame = _blame(trial)
            break
    if report.outcome.verdict.status in (Status.OK, Status.WRONG_RESULT):
        _add_losses(report, workspace, model, usual or {})
    return report


def _add_losses(report: ModelReport, workspace: Workspace, model: onnx.ModelProto, feeds: Values) -> None:
    runtime = report.runtime
    with workspace.optimized(model, Options()) as optimized:
        if optimized is None:
            return
        report.losses = find_losses(optimized, runtime.machine, runtime)
        if report.losses and (measured := shares.measure(workspace, optimized, feeds)):
            report.losses = find_losses(optimized, runtime.machine, runtime, measured)
            report.timed_on = shapes_of(feeds)


def _blame(trial: Trial) -> Blame:
    loaded = trial.workspace.run(trial.model, None, Options(log_severity=1))
    idle = set() if loaded.failure else passes.idle_passes(loaded.log)
    return blame(passes.pass_names(trial.workspace.runner), lambda options: trial.outcome(options).is_fault, idle)
