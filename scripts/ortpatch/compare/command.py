"""`ortpatch compare`."""

import argparse
import json
from pathlib import Path

from ortpatch.compare import saved, sides
from ortpatch.compare.report import Report
from ortpatch.compare.saved import Run
from ortpatch.compare.sides import Side
from ortpatch.errors import BuildError, InputError
from ortpatch.files import check_destination
from ortpatch.models import polygraphy_json
from ortpatch.progress import say
from ortpatch.runtime.compare import Tolerance, compare
from ortpatch.runtime.given import files_read, number, read_inputs
from ortpatch.runtime.inputs import parse_shapes, required_inputs, seeded_inputs
from ortpatch.runtime.runner import LEVELS, Values

_SECONDS, _MOST_SECONDS = 600, 10**6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", type=Path, metavar="A", help="the model whose outputs are expected")
    add(
        "b",
        type=Path,
        nargs="?",
        metavar="B",
        help="another model (default: A again; alone, unoptimized and optimized)",
    )
    twice = "once for both runs, or twice"
    add("--python", action="append", default=[], metavar="EXE", help=f"an interpreter with onnxruntime; {twice}")
    add("--level", action="append", default=[], choices=LEVELS, help=f"the optimization level; {twice} (default: all)")
    add(
        "--custom-ops", action="append", default=[], type=Path, metavar="LIBRARY", help="for both runs; may be repeated"
    )
    add("--atol", type=number, help="the absolute tolerance (default: by type)")
    add("--rtol", type=number, help="the relative tolerance (default: by type)")
    instead = "; single values may then differ, unless --atol or --rtol is given too"
    add("--max-rmse", type=number, metavar="X", help=f"the largest root-mean-square error of an output{instead}")
    add("--min-cosine", type=number, metavar="X", help=f"the smallest cosine similarity of an output{instead}")
    add("--shape", action="append", default=[], metavar="NAME:1x3x224x224", help="of a dynamic input; may be repeated")
    add(
        "--inputs",
        action="append",
        default=[],
        metavar="FILE",
        help="FILE.npz, FILE.json, NAME=FILE.npy, or a folder of Polygraphy's",
    )
    add("--seed", type=int, help="for the inputs that are not given (default: 0)")
    add("--save-outputs", type=Path, metavar="FILE", help="save the first run, with its inputs")
    add("--load-outputs", type=Path, metavar="FILE", help="expect the outputs of this saved run, or of Polygraphy's")
    add(
        "--timeout", type=number, default=_SECONDS, metavar="SECONDS", help=f"for a load or a run (default: {_SECONDS})"
    )
    add("--json", action="store_true", help="print the report as JSON")


def _check(arguments: argparse.Namespace, chosen: list[Side]) -> None:
    if not 0 < arguments.timeout <= _MOST_SECONDS:
        raise InputError(f"--timeout must be above 0 and at most {_MOST_SECONDS} seconds")
    if (arguments.min_cosine or 0) > 1:
        raise InputError("--min-cosine must be between 0 and 1, as no cosine is larger")
    for library in arguments.custom_ops:
        if not library.is_file():
            raise InputError(
                f"--custom-ops {library}: there is no such file; `python build.py --custom-ops` builds ours"
            )
    if arguments.load_outputs and len(chosen) > 1:
        raise InputError("--load-outputs is the first of the two runs: give one model, one --python and one --level")
    if arguments.save_outputs:
        sources = [file for side in chosen for file in files_read(side.path, side.model, arguments.inputs)]
        sources += [*arguments.custom_ops, *map(Path, arguments.python)]
        sources += polygraphy_json.files(arguments.load_outputs) if arguments.load_outputs else []
        check_destination(arguments.save_outputs, sources)


def _feeds(arguments: argparse.Namespace, chosen: list[Side], loaded: Run | None) -> Values:
    model = chosen[0].model
    if loaded and loaded.inputs is not None:
        if arguments.inputs or arguments.shape or arguments.seed is not None:
            raise InputError(f"{arguments.load_outputs} has its own inputs: leave out --inputs, --shape and --seed")
        feeds = loaded.inputs
    else:
        feeds = read_inputs(arguments.inputs, model)
        made_up = seeded_inputs(model, parse_shapes(arguments.shape), arguments.seed or 0, feeds)
        if loaded and made_up.keys() != feeds.keys():
            raise InputError(
                f"{arguments.load_outputs} is Polygraphy's, and holds no inputs: give all of that run's with --inputs "
                "(`polygraphy run --save-inputs` writes them)"
            )
        feeds = made_up
    for side in chosen:
        if lacking := [value.name for value in required_inputs(side.model) if value.name not in feeds]:
            raise InputError(f"{side.path} needs the inputs {lacking}, but the first run has {list(feeds)}")
    return feeds


def run(arguments: argparse.Namespace) -> int:
    paths = [path for path in (arguments.a, arguments.b) if path]
    single = bool(arguments.save_outputs or arguments.load_outputs)
    chosen = sides.choose(paths, arguments.python, arguments.level, single)
    _check(arguments, chosen)
    runs = [saved.load(arguments.load_outputs)] if arguments.load_outputs else []
    feeds = _feeds(arguments, chosen, runs[0] if runs else None)
    failed = None
    for side in chosen:
        result, failure = side.run(feeds, arguments.custom_ops, arguments.timeout)
        if failure:
            failed = sides.explain(result, failure)
            # It is a finding only if the other run went well, and the model is known to load.
            known = side is not chosen[0] and side.model is chosen[0].model
            if not runs or (failure.kind == "error" and failure.stage == "load" and not known):
                raise (InputError if failure.kind == "error" else BuildError)(failed)
        elif arguments.save_outputs and side is chosen[0]:
            saved.save(result, arguments.save_outputs)
            say(f"saved the run in {arguments.save_outputs}")
        runs.append(result)
    if len(runs) == 1:
        return 0
    expected, actual = runs
    tolerance = Tolerance(arguments.atol, arguments.rtol, max_rmse=arguments.max_rmse, min_cosine=arguments.min_cosine)
    comparisons = [] if failed else compare(expected.outputs, actual.outputs, tolerance)
    report = Report(expected.label, actual.label, comparisons, failed)
    print(json.dumps(report.to_json(), indent=2) if arguments.json else report, flush=True)
    return int(not report.agrees)
