"""The branch of a pull request."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.git import Git
from ortpatch.patches.patchset import Patch
from ortpatch.series.commits import author_env, commit_patches, message
from ortpatch.series.pr.upstream import with_present_includes

_CPP = (".h", ".hpp", ".cc", ".cpp", ".cu", ".mm")


def _tree_with_upstream_paths(git: Git, base: str, commit: str) -> str:
    # Rewriting trees, not diffs, keeps a later patch right when such an include is in its context.
    fields = git("diff-tree", "-r", "-z", "--diff-filter=d", base, commit).split("\0")[:-1]
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git("read-tree", commit, env=index)
        for record, file in zip(fields[::2], fields[1::2], strict=True):
            if not file.endswith(_CPP):
                continue
            _, mode, _, blob, _ = record.split()
            old = git.output("cat-file", "blob", blob)
            if (new := with_present_includes(file, old, git.read(base, file) or b"")) != old:
                blob = git("hash-object", "-w", "--stdin", stdin=new)
                git("update-index", "--cacheinfo", mode, blob, file, env=index)
        return git("write-tree", env=index)


def make_branch(git: Git, base: str, patches: Sequence[Patch], branch: str, *, upstream_paths: bool = False) -> str:
    """Points `branch` at the patches, without our trailers, on top of `base`. HEAD and the files stay as they are."""
    # Where we last left the branch. If it is elsewhere now, the user has added to it.
    ours = f"refs/ortpatch/{branch}"
    if git.resolve(f"refs/heads/{branch}") not in (None, git.resolve(ours)):
        raise InputError(f"the branch {branch} in {git.folder} has commits of yours; rename or delete it first")
    if git("branch", "--show-current") == branch:
        raise InputError(f"{git.folder} is on the branch {branch}; switch to another one first")
    head = base
    for patch, commit in zip(patches, commit_patches(git, base, patches), strict=True):
        text = message(patch, [f"{trailer.key}: {trailer.value}" for trailer in patch.trailers if not trailer.ours])
        tree = _tree_with_upstream_paths(git, base, commit) if upstream_paths else f"{commit}^{{tree}}"
        head = git("commit-tree", tree, "-p", head, stdin=text.encode(), env=author_env(patch))
    git("branch", "--force", branch, head)
    git("update-ref", ours, head)
    return head
