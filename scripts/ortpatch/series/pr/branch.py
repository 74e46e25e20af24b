"""The branch of a pull request."""

from collections.abc import Sequence

from ortpatch.errors import InputError
from ortpatch.git import Git
from ortpatch.patches.patchset import Patch
from ortpatch.series.commits import author_env, commit_patches, message


def make_branch(git: Git, base: str, patches: Sequence[Patch], branch: str) -> str:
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
        head = git("commit-tree", f"{commit}^{{tree}}", "-p", head, stdin=text.encode(), env=author_env(patch))
    git("branch", "--force", branch, head)
    git("update-ref", ours, head)
    return head
