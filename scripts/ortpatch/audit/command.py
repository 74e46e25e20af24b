"""`ortpatch audit`."""

import argparse
import functools
import json
import re
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from ortpatch.audit import baseline, bug_report, given, junit, refusals, table
from ortpatch.audit.fixes import Fixes
from ortpatch.audit.judge import checking_runner
from ortpatch.audit.model import ModelReport, audit_model
from ortpatch.audit.reduce import reduce
from ortpatch.audit.samples import samples
from ortpatch.audit.wheel import WheelReport, audit_wheel
from ortpatch.audit.workspace import Workspace
from ortpatch.catalog import cases
from ortpatch.errors import InputError
from ortpatch.files import check_destination, project_root, write_atomically
from ortpatch.models.loading import load_model
from ortpatch.patches.patchset import load_series
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance
from ortpatch.runtime.given import files_read, number, read_inputs
from ortpatch.runtime.inputs import parse_shapes

_FORMAT = 1
_CASE_SECONDS, _MODEL_SECONDS, _MOST_SECONDS = 10, 120, 10**6
_MODEL_FLAGS = ("shape", "inputs", "seed", "atol", "rtol", "strict", "reduce", "output")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help="a .onnx or .onnxtxt file (default: run the catalog)")
    add(
        "--python", default=sys.executable, metavar="EXE", help="the interpreter that has the wheel (default: this one)"
    )
    limits = f"{_CASE_SECONDS} for a case, {_MODEL_SECONDS} for MODEL"
    add("--timeout", type=number, metavar="SECONDS", help=f"a longer load or run is a hang (default: {limits})")
    add("--json", action="store_true", help="print the report as JSON")
    add("--junit", type=Path, metavar="FILE.xml", help="also write the report as JUnit XML")

    add = parser.add_argument_group("without MODEL").add_argument
    add(
        "--table",
        nargs="+",
        metavar="PEER",
        help="print a Markdown page of the faults of these wheels and of --python's; "
        "a peer is a stock release (1.21.0, latest) or an interpreter",
    )

    add = parser.add_argument_group("with MODEL").add_argument
    add("--shape", action="append", metavar="NAME:1x3x224x224", help="the shape of a dynamic input; may be repeated")
    add("--inputs", action="append", metavar="FILE", help="FILE.npz, FILE.json or NAME=FILE.npy; may be repeated")
    add("--seed", type=int, help="for the inputs that are not given (default: 0)")
    add("--atol", type=number, help="an absolute tolerance for the outputs, instead of what rounding explains")
    add("--rtol", type=number, help="likewise, a relative one")
    add("--strict", action="store_true", default=None, help="exit 1 on a lost optimization too")
    add("--reduce", action="store_true", default=None, help="write a minimal failing model and a bug report")
    add("--output", type=Path, metavar="DIR", help="where --reduce writes (default: MODEL's name with -reduced, here)")


def _check(arguments: argparse.Namespace) -> None:
    if arguments.model is None:
        for flag in _MODEL_FLAGS:
            if getattr(arguments, flag) is not None:
                raise InputError(f"--{flag} needs a MODEL")
    if arguments.table and (arguments.model or arguments.json):
        raise InputError("--table compares wheels on the catalog: it takes no MODEL or --json")
    if arguments.output and not arguments.reduce:
        raise InputError("--output needs --reduce")
    if arguments.timeout is not None and not 0 < arguments.timeout <= _MOST_SECONDS:
        raise InputError(f"--timeout must be above 0 and at most {_MOST_SECONDS} seconds")
    if arguments.junit and (arguments.junit.is_dir() or arguments.junit.suffix.lower() in (".onnx", cases.SUFFIX)):
        raise InputError(f"--junit {arguments.junit}: name the XML file to write")
    if arguments.junit:
        check_destination(arguments.junit, map(Path, [arguments.python, *(arguments.table or ())]))


def _wheel(python: str | Path, arguments: argparse.Namespace, fixes: Fixes) -> WheelReport:
    with checking_runner(python, arguments.timeout or _CASE_SECONDS) as runner:
        return audit_wheel(runner, cases.load_cases(), fixes)


def _peer(word: str) -> str | Path:
    return peers.stock(word) if word == peers.LATEST or re.fullmatch(r"[0-9.]+", word) else word


def _model(arguments: argparse.Namespace, fixes: Fixes) -> ModelReport:
    path: Path = arguments.model
    model, output = load_model(path), arguments.output or Path(f"{path.stem}-reduced")
    if arguments.junit:
        check_destination(arguments.junit, files_read(path, model, arguments.inputs or ()))
    if arguments.reduce:
        bug_report.check_folder(output)
    values = given.header_inputs(path, model) | read_inputs(arguments.inputs or (), model)
    shapes = parse_shapes(arguments.shape or ())
    feeds = functools.partial(samples, model, values, shapes, arguments.seed or 0)
    chosen = None if arguments.atol is None and arguments.rtol is None else Tolerance(arguments.atol, arguments.rtol)
    with (
        checking_runner(arguments.python, arguments.timeout or _MODEL_SECONDS) as runner,
        tempfile.TemporaryDirectory(prefix="ortpatch-") as folder,
    ):
        workspace = Workspace(runner, path, None if path.suffix.lower() == cases.SUFFIX else model, Path(folder))
        repeatable = baseline.seeded(model)
        try:
            report = audit_model(workspace, path, repeatable, feeds(), chosen, fixes)
        except refusals.RefusedInputsError as refusal:
            if not (size := refusals.size_that_runs(workspace, repeatable, refusal, feeds)):
                raise InputError(refusals.advice(model, refusal, values, shapes)) from None
            say(f"the model refuses the default sizes, and runs with {size} for its open dimensions")
            report = audit_model(workspace, path, repeatable, feeds(size), chosen, fixes)
        if arguments.reduce and report.trial and report.outcome.is_fault:
            say("reducing the model")
            smallest = reduce(report.trial, report.outcome.verdict.status, report.blame)
            report.written = bug_report.write(report, smallest, output)
        elif arguments.reduce:
            say("the optimizer is not at fault, so there is nothing to reduce")
    return report


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    fixes = Fixes(load_series(project_root() / "patches"))
    report: ModelReport | WheelReport
    if arguments.model:
        report = _model(arguments, fixes)
        text, checks = str(report), report.checks(bool(arguments.strict))
    else:
        report = _wheel(arguments.python, arguments, fixes)
        others = [_wheel(_peer(word), arguments, fixes) for word in arguments.table or ()]
        text, checks = table.render([*others, report]) if others else str(report), report.checks()
    if arguments.junit:
        write_atomically(arguments.junit, junit.render(f"audit of {report.runtime.name}", checks))
    if arguments.json:
        runtime = {**asdict(report.runtime), "name": report.runtime.name}
        text = json.dumps({"format": _FORMAT, "runtime": runtime, **report.to_json()}, indent=2)
    print(text, flush=True)
    return int(any(check.verdict.status.is_fault for check in checks))
