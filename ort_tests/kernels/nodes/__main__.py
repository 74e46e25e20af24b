"""The long mode. Exit status: 0 all is explained, 1 something is not, 2 bad arguments, 3 no runtime."""

import argparse
import fnmatch
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ortpatch.errors import InputError, OrtpatchError
from ortpatch.progress import Progress, say
from ortpatch.runtime import peers

from . import children, faults, schemas
from .campaign import Campaign, Case, Tally, describe
from .oracle import UNEXPLAINED
from .recipes import BROKEN, FAMILY, recipes, uncovered

_BATCH = 100
_campaign: Campaign  # This process's own.


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/fuzz-nodes", description="Judges the kernels on random single nodes.")
    add = parser.add_argument
    add("--python", metavar="EXE", help="an interpreter with onnxruntime (default: the wheel in dist/)")
    add("--stock", metavar="EXE", help="an interpreter with the stock wheel (default: the latest release)")
    add("--nodes", type=int, default=200_000, help="how many to try (default: %(default)s)")
    add("--seed", type=int, default=0)
    add("--operator", nargs="+", metavar="NAME", help="operators, patterns such as 'Reduce*', or files of recipes")
    add("--case", nargs="+", type=Case.parse, help="run and describe these nodes only, named as in a report")
    add("--hostile", type=float, default=0.2, metavar="SHARE", help="the share of invalid nodes (default: %(default)s)")
    add("--crashes-only", action="store_true", help="ask neither the reference nor a stock wheel")
    add("--sanitized", action="store_true", help="the wheel is built with AddressSanitizer; implies --crashes-only")
    add("--jobs", type=int, default=1, help="how many nodes to run at a time (default: %(default)s)")
    add("--verbose", action="store_true", help="describe each finding, and count the outcomes for each operator")
    add("--settled", action="store_true", help="only list where the specification overrules onnx.reference")
    add("--uncovered", action="store_true", help="only list the operators that have a kernel and no recipe")
    add("--known", action="store_true", help="only list the faults that are known and left")
    add("--output", type=Path, default=Path("reports/fuzz-nodes"), help="the folder for reproducers")
    arguments = parser.parse_args()
    arguments.crashes_only |= arguments.sanitized or arguments.hostile == 1
    if arguments.nodes < 1 or arguments.jobs < 1 or not 0 <= arguments.hostile <= 1:
        parser.error("--nodes and --jobs must be at least 1, and --hostile between 0 and 1")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create {arguments.output}: {error.strerror}")
    return arguments


def _chosen(patterns: list[str], operators: schemas.Operators) -> list[str]:
    known = {name: FAMILY[name] for name in recipes() if name in operators}
    for module, error in BROKEN.items():
        say(f"warning: recipes/{module}.py cannot be imported:\n{error}")
    chosen: set[str] = set()
    for pattern in patterns:
        matches = {name for name, file in known.items() if fnmatch.filter([name, name.split("::")[-1], file], pattern)}
        if not matches:
            raise InputError(f"no operator of this wheel that has a recipe matches {pattern!r}")
        chosen |= matches
    return sorted(chosen)


def _batches(arguments: argparse.Namespace, operators: schemas.Operators) -> list[list[Case]]:
    if arguments.case:
        for case in arguments.case:
            if case.operator not in _chosen([case.operator], operators):
                raise InputError(f"{case.operator} needs its domain")
            print(f"{case}: {describe(case.draft(operators))}\n")
        return [arguments.case]
    names, batches = _chosen(arguments.operator or ["*"], operators), []
    for index, name in enumerate(names):
        count = len(range(index, arguments.nodes, len(names)))
        valid = count - round(count * arguments.hostile)
        cases = [Case(name, arguments.seed, number) for number in range(valid)]
        cases += [Case(name, arguments.seed, number, True) for number in range(count - valid)]
        batches += [cases[first : first + _BATCH] for first in range(0, count, _BATCH)]
    return batches


def _list_settlements(arguments: argparse.Namespace, operators: schemas.Operators) -> None:
    for name in _chosen(arguments.operator or ["*"], operators):
        drafts = (Case(name, arguments.seed, number).draft(operators) for number in range(_BATCH))
        for reason in sorted({reason for draft in drafts for reason in draft.settlements}):
            print(f"{name}: {reason}")


def _start(arguments: argparse.Namespace) -> None:
    global _campaign
    ours = children.runner(arguments.python, sanitized=arguments.sanitized)
    stock = None if arguments.crashes_only else children.runner(arguments.stock)
    _campaign = Campaign(schemas.operators(arguments.python), ours, stock, compares=not arguments.crashes_only)


def _run(cases: list[Case]) -> Tally:
    return _campaign.run(cases)


def _tallies(arguments: argparse.Namespace, batches: list[list[Case]]) -> Iterator[Tally]:
    if arguments.jobs == 1:
        _start(arguments)
        yield from map(_run, batches)
        return
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork"), _start, (arguments,)) as pool:
        yield from pool.map(_run, batches)


def _report(tally: Tally, arguments: argparse.Namespace, operators: schemas.Operators) -> None:
    for outcome in ("known", "refused", *UNEXPLAINED):
        for finding in tally.listed(outcome):
            finding.save(arguments.output, operators)
            print(f"{finding.count:5} {outcome} {finding}")
            if arguments.verbose or arguments.case:
                print("".join(f"        {line[:400]}\n" for line in finding.text(operators).splitlines()[1:30]), end="")
    if arguments.verbose:
        for operator, outcomes in tally.outcomes.items():
            print(f"{operator}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}")


def main() -> int:
    arguments, start, tally = _arguments(), time.monotonic(), Tally()
    if arguments.known:
        recipes()
        print(faults.table(), end="")
        return 0
    try:
        arguments.python = str(arguments.python or peers.ours())
        operators = schemas.operators(arguments.python)
        if arguments.uncovered:
            print(*(missing := uncovered(operators)), sep="\n")
            return int(bool(missing))
        if arguments.settled:
            _list_settlements(arguments, operators)
            return 0
        if not arguments.crashes_only:
            arguments.stock = arguments.stock or peers.stock(peers.LATEST)
        batches = _batches(arguments, operators)
        done, count = 0, sum(map(len, batches))
        with Progress("nodes") as progress:
            for part in _tallies(arguments, batches):
                done += part.total().total()
                tally.merge(part)
                progress.update(done, count)
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    _report(tally, arguments, operators)
    unexplained = tally.listed(*UNEXPLAINED)
    print(
        f"{done} nodes of {len(tally.outcomes)} operators in {time.monotonic() - start:.0f} s: "
        f"{', '.join(f'{count} {outcome}' for outcome, count in tally.total().most_common())}; "
        f"{len(unexplained)} kinds are unexplained"
        + (f"; reproducers are in {arguments.output}" if tally.findings else "")
    )
    return int(bool(unexplained or BROKEN))


sys.exit(main())
