"""`series check`: everything about the patches that can be verified without a wheel."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ortpatch.errors import InputError
from ortpatch.git import Git
from ortpatch.patches.patchset import (
    Patch,
    check_requirements,
    load_patch,
    read_names,
    split_lines,
    with_requirements,
)
from ortpatch.series import table
from ortpatch.series.commits import commit_patches, mail_header, read_commits
from ortpatch.series.named_tests import missing_tests
from ortpatch.series.pr.upstream import MOST_FILES
from ortpatch.series.project import Project
from ortpatch.series.trees import Pinned, scratch_repository


def _header_problems(project: Project, patch: Patch) -> Iterator[str]:
    where = f"{patch.path}:{patch.trailers[0].line}"
    if re.match(r"\d+[-_]", patch.path.name):
        yield f"{patch.path}:1: the file name starts with a number; the order belongs in the series file alone"
    if not patch.prose:
        yield f"{where}: the message does not say why the patch exists"
    if not patch.tests and not patch.status.startswith("Inappropriate"):
        yield f"{where}: no Tests trailer; name a test that fails without this patch"
    yield from missing_tests(project.root, patch)


def _size_problems(series: Sequence[Patch]) -> Iterator[str]:
    patches = [patch for patch in series if not patch.dependency]
    for patch in patches:
        count = len({file.path for part in with_requirements(patches, [patch]) for file in part.files})
        is_large = count > MOST_FILES and patch.status.startswith(("Pending", "Submitted"))
        if is_large and not patch.values("Large"):
            yield (
                f"{patch.path}:{patch.trailers[0].line}: touches {count} files with what it requires, and upstream "
                f"asks for at most {MOST_FILES}; make it smaller, or say why not in a 'Large:' trailer"
            )
        elif count <= MOST_FILES and (trailers := patch.tagged("Large")):
            yield f"{patch.path}:{trailers[0].line}: no longer touches more than {MOST_FILES} files; remove 'Large:'"


def _plain_lines(data: bytes) -> list[bytes]:
    # How an editor saved the file is no difference: line ends, trailing blanks and a BOM are all read past.
    return [line.rstrip() for line in b"\n".join(split_lines(data)).strip().split(b"\n")]


def _round_trip(git: Git, base: str, patches: Sequence[Patch], project: Project) -> Iterator[str]:
    head = [base, *commit_patches(git, base, patches)][-1]
    for patch, exported in zip(patches, read_commits(git, base, head, project.patches), strict=True):
        pairs = itertools.zip_longest(
            *map(_plain_lines, (patch.path.read_bytes(), mail_header(exported) + exported.diff()))
        )
        if line := next((number for number, (old, new) in enumerate(pairs, 1) if old != new), None):
            yield f"{patch.path}:{line}: not as an export writes it; run 'ortpatch series checkout', then 'export'"


def _undeclared_requirements(git: Git, base: str, patches: Sequence[Patch]) -> Iterator[str]:
    """`pr` and --only take a patch with what it requires and nothing else, so that much must apply."""
    # What one patch requires mostly begins as what another does, and is then applied once.
    heads: dict[tuple[str, ...], str] = {(): base}

    def apply(chain: Sequence[Patch]) -> None:
        names = tuple(patch.name for patch in chain)
        done = max(count for count in range(len(names) + 1) if names[:count] in heads)
        for count, commit in enumerate(commit_patches(git, heads[names[:done]], chain[done:]), done + 1):
            heads[names[:count]] = commit

    for position, patch in enumerate(patches):
        alone = with_requirements(patches, [patch])
        touched = {file.old_path for file in patch.files}
        others = [p.name for p in patches[:position] if p not in alone and touched & {file.path for file in p.files}]
        try:
            if others:
                apply(alone)
        except InputError:
            where = f"{patch.path}:{patch.trailers[0].line}"
            yield f"{where}: does not apply with only what it requires; it may need 'Requires:' {' or '.join(others)}"


def _application_problems(project: Project, series: Sequence[Patch], pinned: Pinned) -> Iterator[str]:
    for dependency in dict.fromkeys(patch.dependency for patch in series):
        patches = [patch for patch in series if patch.dependency == dependency]
        with scratch_repository() as git:
            try:
                base = pinned.lend_to(git, dependency)
                if dependency:
                    commit_patches(git, base, patches)
                else:
                    yield from _round_trip(git, base, patches, project)
                    yield from _undeclared_requirements(git, base, patches)
            except InputError as error:
                yield str(error)


def problems(project: Project, pinned: Pinned) -> Iterator[str]:
    try:
        names = read_names(project.patches)
        for path in sorted(project.patches.rglob("*.patch")):
            if path.relative_to(project.patches).as_posix() not in names:
                yield f"{path}:1: {project.patches / 'series'} does not name this patch"
        series = []
        for name, line in names.items():
            try:
                series.append(load_patch(project.patches, name, line))
                yield from _header_problems(project, series[-1])
            except InputError as error:
                yield str(error)
        if len(series) == len(names):
            check_requirements(series)
            yield from _size_problems(series)
            yield from _application_problems(project, series, pinned)
            if not project.installed and not table.is_current(project, series):
                yield f"{project.root / table.PAGE}:1: out of date; run 'ortpatch series status --write'"
    except InputError as error:
        yield str(error)
