"""`ortpatch inspect`."""

import argparse
import gc
import json
from dataclasses import replace
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import write_atomically
from ortpatch.inspect import page, target, text
from ortpatch.inspect.changes import opset_changes
from ortpatch.inspect.fit import assess
from ortpatch.inspect.report import Report
from ortpatch.inspect.summary import summarize
from ortpatch.inspect.wheels.probing import load_error
from ortpatch.models.loading import TEXT_SUFFIX, load_model
from ortpatch.models.output import check_destination
from ortpatch.progress import say
from ortpatch.runtime.inputs import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    targets = "ort-RELEASE (such as ort-1.21), ortpatch (our wheel), installed, rknn-2.3.2, or a target file"
    add("--target", metavar="NAME|FILE", help=targets)
    add("--python", type=Path, metavar="EXE", help="has the wheel for --target installed (default: this interpreter)")
    add("--cpu", action="append", default=[], metavar="NODE|OP", help="force these onto the CPU; may be repeated")
    add("--shape", action="append", default=[], metavar="NAME:1x3x224x224", help="of a dynamic input; may be repeated")
    add("--opset-changes", type=int, metavar="N", help="list the model's operators that differ at this opset")
    add("--html", type=Path, metavar="FILE", help="also write the report as one page, with the segments drawn")
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    gc.set_threshold(200_000)  # Nothing becomes garbage before the report is printed.
    for flag in "cpu", "shape":
        if getattr(arguments, flag) and not arguments.target:
            raise InputError(f"--{flag} needs a --target")
    if arguments.python and arguments.target != target.INSTALLED:
        raise InputError(f"--python needs --target {target.INSTALLED}")
    chosen = None if arguments.target is None else target.find(arguments.target, arguments.python)
    path, opset = arguments.model, arguments.opset_changes
    model = load_model(path)
    summary = summarize(model)
    if arguments.html:
        data = [path.parent / name for name in summary.external_data]
        check_destination(arguments.html, [path, *data, Path(arguments.target or path)])
    fit = assess(model, chosen, parse_shapes(arguments.shape), arguments.cpu) if chosen else None
    if fit and fit.converts and fit.target.python:
        source = model if path.suffix.lower() == TEXT_SUFFIX else path
        fit = replace(fit, load_error=load_error(fit.target.python, source, path.parent))
    report = Report(str(path), summary, fit, opset, [] if opset is None else opset_changes(model, opset))
    if arguments.html:
        write_atomically(arguments.html, page.render(report))
        say(f"wrote {arguments.html}")
    print(json.dumps(report.to_json(), indent=2) if arguments.json else text.render(report), flush=True)
    return int(fit is not None and not fit.converts)
