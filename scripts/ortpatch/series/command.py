"""`ortpatch series`: its verbs and their arguments."""

import argparse
import io
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from ortpatch.build.engines.choice import CHOICES
from ortpatch.errors import InputError
from ortpatch.files import check_destination, default_cache_dir
from ortpatch.patches.patchset import Patch, find_all, load_series
from ortpatch.series import against, alone, check, fit, prove, status, table
from ortpatch.series.checkout import BASE, checkout
from ortpatch.series.export import export
from ortpatch.series.pr import prepare
from ortpatch.series.pr.figures import read_figures
from ortpatch.series.project import Project, find_project
from ortpatch.series.trees import Pinned
from ortpatch.series.wheels import Wheels

_Verb = Callable[[Project, argparse.Namespace], int]


def _pinned(arguments: argparse.Namespace) -> Pinned:
    return Pinned((arguments.cache_dir or default_cache_dir()).expanduser().resolve(), arguments.mirror)


def _wheels(project: Project, arguments: argparse.Namespace) -> Wheels:
    if arguments.python is None:
        return Wheels(project, _pinned(arguments))
    if not (python := shutil.which(arguments.python)):
        raise InputError(f"--python: there is no interpreter at {arguments.python}")
    return Wheels(project, _pinned(arguments), Path(python).absolute())


def _tree(project: Project, arguments: argparse.Namespace) -> Path:
    return Path(arguments.tree or project.workspace / "ort").expanduser()


def _chosen(series: list[Patch], arguments: argparse.Namespace) -> list[Patch]:
    return find_all(series, arguments.patches) if arguments.patches else series


def _report(arguments: argparse.Namespace, text: str, /, **fields: object) -> None:
    print(json.dumps({"format": 1, **fields}, indent=2) if arguments.json else text)


def _checkout(project: Project, arguments: argparse.Namespace) -> int:
    patches = [patch for patch in load_series(project.patches) if not patch.dependency]
    return 0 if checkout(patches, _tree(project, arguments), arguments.source, _pinned(arguments)) else 1


def _export(project: Project, arguments: argparse.Namespace) -> int:
    project.require_writable()
    tree = _tree(project, arguments)
    export(project.patches, tree, arguments.base, allow_dirty=arguments.allow_dirty, force=arguments.force)
    table.refresh(project)
    return 0


def _check(project: Project, arguments: argparse.Namespace) -> int:
    problems = list(check.problems(project, _pinned(arguments)))
    _report(arguments, "\n".join(problems) or "the series is in order", problems=problems)
    return 1 if problems else 0


def _status(project: Project, arguments: argparse.Namespace) -> int:
    if arguments.write:
        project.require_writable()
    series, pinned = load_series(project.patches), _pinned(arguments)
    patches = _chosen(series, arguments)
    findings, fits = {}, {}
    if arguments.source is not None:
        fits = fit.fit_to(arguments.source, [patch for patch in series if not patch.dependency], pinned)
    if arguments.against is not None:
        findings = against.survey(project.root, patches, Wheels(project, pinned), arguments.against)
    if arguments.write:
        if findings:
            table.store_findings(project, series, findings)
            for patch in patches:
                against.write_status(patch, findings[patch.name])
        table.refresh(project)
        patches = _chosen(load_series(project.patches), arguments)
    fits = {patch.name: fits[patch.name] for patch in patches if patch.name in fits}
    _report(arguments, status.as_text(patches, findings, fits), patches=status.as_json(patches, findings, fits))
    return 1 if any(result.verdict == fit.CONFLICTS for result in fits.values()) else 0


def _prove(project: Project, arguments: argparse.Namespace) -> int:
    series = load_series(project.patches)
    wheels = replace(_wheels(project, arguments), engine=arguments.engine, base_image=arguments.base_image)
    if not arguments.alone:
        proofs = prove.prove(project.root, _chosen(series, arguments), wheels, rebuild=arguments.rebuild)
    elif arguments.rebuild or arguments.python:
        raise InputError("--alone builds a wheel of its own, so it does not go with --rebuild or --python")
    elif patches := find_all(series, arguments.patches) or alone.ready_to_send(project, series):
        proofs = alone.prove(project.root, patches, wheels)
    else:
        raise InputError(f"{table.PAGE} lists no small patch to send; name the patches to build")
    modes = {"rebuild": arguments.rebuild, "alone": arguments.alone}
    _report(arguments, prove.describe(proofs), **modes, proofs=[asdict(proof) for proof in proofs])
    return 1 if any(proof.verdict == "not proved" for proof in proofs) else 0


def _pr(project: Project, arguments: argparse.Namespace) -> int:
    series = load_series(project.patches)
    patch, *others = find_all(series, [arguments.patch])
    if others:
        raise InputError(f"'{arguments.patch}' is {len(others) + 1} patches, and a pull request is for one")
    output = arguments.output or project.workspace / "reports/pr" / Path(patch.name).with_suffix(".md")
    check_destination(
        output, filter(None, [arguments.benchmark, project.patches / "series", *(p.path for p in series)])
    )
    figures = read_figures(arguments.benchmark) if arguments.benchmark else None
    wheels, tree = _wheels(project, arguments), _tree(project, arguments)
    request = prepare.prepare(series, patch, wheels, tree, output, figures, upstream_paths=arguments.upstream_paths)
    _report(arguments, prepare.describe(request), **asdict(request))
    return 1 if any(result.problems for result in request.checks) else 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    shared = {
        "--tree": ("DIR", "the git tree of ORT (default: ort/)"),
        "--python": ("EXE", "an interpreter that has our wheel and the test packages (default: install dist/)"),
        "--cache-dir": ("DIR", "default: $ORTPATCH_CACHE_DIR, or ~/.cache/ortpatch"),
        "--mirror": ("URL", "a Debian mirror (default: $ORTPATCH_MIRROR, or the one that apt uses)"),
    }

    def verb(action: _Verb, summary: str, flags: str) -> Callable[..., object]:
        subparser = verbs.add_parser(action.__name__.lstrip("_"), help=summary, description=summary)
        subparser.set_defaults(verb=action)
        for flag in flags.split():
            if flag == "--json":
                subparser.add_argument(flag, action="store_true", help="print the report as JSON")
            else:
                kind = Path if flag == "--cache-dir" else str
                subparser.add_argument(flag, type=kind, metavar=shared[flag][0], help=shared[flag][1])
        return subparser.add_argument

    add = verb(_checkout, "make a git tree of ORT with one commit for each patch", "--tree --cache-dir --mirror")
    add("--source", metavar="PATH|GIT-URL", help="merge the patches into this ORT instead, which is left unchanged")

    add = verb(_export, "write a tree's commits back to patches/", "--tree")
    add("--base", default=BASE, metavar="REV", help="the unpatched commit (default: the tag %(default)s)")
    add("--allow-dirty", action="store_true", help="go on although the tree has uncommitted work, which is left out")
    add("--force", action="store_true", help="overwrite or delete patch files that have changed since the checkout")

    verb(_check, "verify the headers, the order, the tests' names and the round trip", "--json --cache-dir --mirror")

    add = verb(_status, "list the patches, and say which are still needed", "--json --cache-dir --mirror")
    add("patches", nargs="*", metavar="PATCH", help="patches or folders of them (default: all)")
    add("--against", metavar="VERSION|latest", help="run the patches' tests on this official release")
    add("--source", metavar="PATH|GIT-URL", help="say how the patches fit this ORT tree")
    add("--write", action="store_true", help=f"update {table.PAGE} and, with --against, each Upstream-Status")

    add = verb(
        _prove, "show that tests fail without each patch, and pass with it", "--python --json --cache-dir --mirror"
    )
    add("patches", nargs="*", metavar="PATCH", help="patches or folders of them (default: all)")
    add("--rebuild", action="store_true", help="compare with a build that lacks the patch, not the official wheel")
    add("--alone", action="store_true", help="build only these patches (default: the small ones to send upstream)")
    add("--engine", choices=CHOICES, default="auto", help="where --rebuild and --alone build, as for 'ortpatch build'")
    add("--base-image", metavar="IMAGE", help="for --rebuild and --alone, as for 'ortpatch build'")

    add = verb(_pr, "make the branch and the text of a pull request", "--tree --python --json --cache-dir --mirror")
    add("patch", metavar="PATCH")
    add("--benchmark", type=Path, metavar="FILE", help="a JSON report of 'ortpatch bench', for the figures")
    add("--output", type=Path, metavar="FILE", help="where the text goes (default: reports/pr/PATCH.md)")
    add("--upstream-paths", action="store_true", help="also make pr-upstream/PATCH, with upstream's present includes")


def run(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A subject may not fit the terminal's encoding.
    verb: _Verb = arguments.verb
    return verb(find_project(), arguments)
