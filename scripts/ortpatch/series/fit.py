"""`series status --source`: how the patches fit another tree."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from ortpatch.git import Git, complaint
from ortpatch.patches.patchset import Patch
from ortpatch.series.commits import commit_patches
from ortpatch.series.trees import Pinned, import_source, scratch_repository

APPLIES, PRESENT, CONFLICTS = "applies", "already in it", "conflicts"


@dataclass(frozen=True)
class Fit:
    verdict: str
    where: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)  # Patches that it requires, and that conflict themselves.


def already_in(git: Git, source: str, patches: Sequence[Patch]) -> set[str]:
    """The patches that can be taken back out of `source`.

    Last first, because a merge would see a conflict in a patch whose lines a later one has changed again.
    """
    present = set()
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git("read-tree", source, env=index)
        for patch in reversed(patches):
            diff = patch.diff(partial(git.read, source))
            # Repeated code can match a patch both ways. Then the merge decides.
            applies = git.attempt("apply", "--cached", "--check", stdin=diff, env=index).returncode == 0
            if not applies and git.attempt("apply", "--cached", "-R", stdin=diff, env=index).returncode == 0:
                present.add(patch.name)
    return present


def _merge(git: Git, commit: str) -> Fit:
    result = git.attempt("cherry-pick", "--no-commit", commit)
    if result.returncode:
        places = git.conflicts() or [complaint(result)]
        git("reset", "-q", "--hard")
        return Fit(CONFLICTS, places)
    if git.succeeds("diff", "--cached", "--quiet"):
        return Fit(PRESENT)
    git("commit", "-q", "-m", "patch")
    return Fit(APPLIES)


def fit_to(source: str, patches: Sequence[Patch], pinned: Pinned) -> dict[str, Fit]:
    """Merges each patch in turn, as `checkout --source` would, and passes over those that conflict."""
    fits: dict[str, Fit] = {}
    with scratch_repository() as git:
        target = import_source(git, source, history=False)
        commits = commit_patches(git, pinned.lend_to(git), patches)
        present = already_in(git, target, patches)
        git("checkout", "-q", "--detach", target)
        for patch, commit in zip(patches, commits, strict=True):
            fit = Fit(PRESENT) if patch.name in present else _merge(git, commit)
            blocked = [name for name in patch.requires if name in fits and fits[name].verdict == CONFLICTS]
            fits[patch.name] = Fit(CONFLICTS, fit.where, blocked) if blocked and fit.verdict != PRESENT else fit
    return fits
