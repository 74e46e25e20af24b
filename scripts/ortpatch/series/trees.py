"""Unpatched source as git commits: the pinned release, or a tree of the user's."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import sources
from ortpatch.errors import BuildError, InputError
from ortpatch.git import Git, create
from ortpatch.progress import say


@dataclass(frozen=True)
class Pinned:
    """The pinned sources, as the build keeps them in its cache."""

    cache_dir: Path
    mirror: str | None = None

    def locate(self, dependency: str | None) -> sources.Pristine:
        if dependency:
            return sources.dependency(dependency, self.cache_dir, self.mirror)
        return sources.pristine(self.cache_dir, self.mirror)

    def copy_into(self, git: Git) -> str:
        pristine = self.locate(None)
        return git.fetch(pristine.repository.resolve(), pristine.ref)

    def lend_to(self, git: Git, dependency: str | None = None) -> str:
        pristine = self.locate(dependency)
        git.borrow_from(Git(pristine.repository))
        return pristine.commit


@contextlib.contextmanager
def scratch_repository() -> Iterator[Git]:
    with tempfile.TemporaryDirectory() as folder:
        yield create(Path(folder))


def _snapshot(git: Git, folder: Path, head: str | None) -> str:
    """A commit of the files in `folder`, which is only read."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_DIR": str(git.folder / ".git"), "GIT_WORK_TREE": str(folder)}
        git("read-tree", head or "--empty", env=env)
        # Without a repository there is no telling which ignored files upstream tracks all the same.
        Git(folder)("add", "--all", *([] if head else ["--force"]), env=env)
        tree = git("write-tree", env=env)
    return git("commit-tree", tree, *(["-p", head] if head else []), "-m", f"Import {folder.name}")


def import_source(git: Git, source: str, *, history: bool) -> str:
    """Brings a folder or a git URL (URL#REF) into `git`. Without history, `git` must be a scratch repository."""
    folder = Path(sources.locate(source))
    if not folder.is_dir():
        url, _, revision = source.partition("#")
        try:
            return git.fetch(url, revision or "HEAD", shallow=not history)
        except BuildError as error:
            raise InputError(f"--source: cannot fetch {source}: {error}") from None
    if git.folder.is_relative_to(folder):
        raise InputError(f"the new tree cannot be inside --source {source}, which is left unchanged")
    origin = Git(folder)
    if not (folder / ".git").exists() or not origin.resolve("HEAD"):
        return _snapshot(git, folder, None)
    if history:
        head = git.fetch(folder, "HEAD")
    else:
        git.borrow_from(origin)
        head = git("commit-tree", origin("rev-parse", "HEAD^{tree}"), "-m", "source")
    if not origin.uncommitted():
        return head
    say(f"{source} has uncommitted changes; they count as part of it")
    return _snapshot(git, folder, head)
