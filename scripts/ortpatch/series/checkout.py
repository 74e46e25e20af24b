"""`series checkout`: a git tree with the tag `base` and one commit for each patch."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortpatch.errors import BuildError, InputError
from ortpatch.git import Git, complaint, create
from ortpatch.patches.patchset import Patch
from ortpatch.progress import say
from ortpatch.series import sync
from ortpatch.series.commits import commit_patches
from ortpatch.series.fit import already_in
from ortpatch.series.trees import Pinned, import_source

BASE = "base"


def _reusable(tree: Path) -> Git:
    """An earlier checkout, provided that replacing its commits loses nothing."""
    git = Git(tree.resolve())
    last = sync.recall(git) if (tree / ".git").exists() else None
    if last is None:
        raise InputError(f"{tree} exists and is not an earlier checkout; choose another folder with --tree")
    git.require_idle()
    if git.uncommitted():
        raise InputError(f"{tree} has uncommitted work; commit and export it, or choose another folder with --tree")
    if git.resolve("HEAD") != last.head:
        raise InputError(f"{tree} has commits that are not exported; export them, or choose another folder with --tree")
    return git


@contextlib.contextmanager
def _repository(tree: Path) -> Iterator[Git]:
    if tree.exists() and (not tree.is_dir() or any(tree.iterdir())):
        yield _reusable(tree)
        return
    # A new tree appears whole or not at all.
    tree.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{tree.name}.", dir=tree.parent) as scratch:
        git = create(Path(scratch, "tree"))
        git("symbolic-ref", "HEAD", "refs/heads/ortpatch")
        yield git
        tree.mkdir(exist_ok=True)
        for entry in git.folder.iterdir():  # The folder itself stays: a shell may be standing in it.
            entry.rename(tree / entry.name)


def _rebase(git: Git, old_base: str, todo: Sequence[tuple[str, Patch]]) -> bool:
    """False if it stops at a conflict."""
    lines = [f"pick {commit} {patch.name}" for commit, patch in todo] or ["noop"]
    editor = {"GIT_SEQUENCE_EDITOR": f"printf '%s\\n' {shlex.join(lines)} >"}
    result = git.attempt("rebase", "-q", "-i", "--empty=drop", "--no-autosquash", "--onto", BASE, old_base, env=editor)
    if result.returncode and not git.conflicts():
        raise BuildError(f"git rebase failed: {complaint(result)}")
    return result.returncode == 0


def _explain_conflict(tree: Path) -> None:
    git, folder = Git(tree), shlex.quote(str(tree))
    name = git("log", "-1", "--format=%(trailers:key=Patch,valueonly)", "REBASE_HEAD").strip()
    print(f"{name} conflicts:", *git.conflicts(), sep="\n  ")
    print(
        f"{tree} is in the middle of an ordinary git rebase. To go on:\n"
        f"  cd {folder}\n"
        "  edit those files, 'git add' them, and run 'git rebase --continue'\n"
        "  or, if the new source no longer needs this patch, run 'git rebase --skip'\n"
        f"When the rebase has finished: ortpatch series export --tree {folder}"
    )


def checkout(patches: Sequence[Patch], tree: Path, source: str | None, pinned: Pinned) -> bool:
    """False if the tree is left at a conflict, for the user to resolve."""
    merged = True
    with _repository(tree) as git:
        new_base = import_source(git, source, history=True) if source is not None else None
        base = pinned.copy_into(git)
        commits = commit_patches(git, base, patches)
        git("reset", "-q", "--hard", [base, *commits][-1])
        git("tag", "-f", BASE, new_base or base)
        if new_base:
            present = already_in(git, new_base, patches)
            todo = [(c, patch) for c, patch in zip(commits, patches, strict=True) if patch.name not in present]
            merged = _rebase(git, base, todo)
        sync.remember(git, git("rev-parse", "HEAD"), patches)
    if not merged:
        _explain_conflict(tree)
        return False
    names = Git(tree)("log", "--format=%(trailers:key=Patch,valueonly)", f"{BASE}..HEAD").split()
    for patch in patches:
        if patch.name not in names:
            say(f"{patch.name} is already in {source}, so it has no commit")
    say(f"{tree} has {len(names)} commits after the tag '{BASE}'")
    return True
