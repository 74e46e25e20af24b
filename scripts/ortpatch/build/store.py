"""The cache's git repository, which holds every source tree by content.

Git applies the patches without a working tree, and rewrites only the files that differ from the last build's. That
keeps their times, so ninja stays incremental across clones and selections.
"""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.build import cache
from ortpatch.build.archives import Member
from ortpatch.errors import BuildError
from ortpatch.git import environment_without_git as environment_without_git
from ortpatch.git import require_git as require_git
from ortpatch.git import run_git, sealed_environment

_NAME, _EMAIL, _DATE = "ortpatch", "ortpatch@ortpatch.invalid", "0 +0000"
# Inodes, owners and ctimes change when a cache is restored or mounted; only size and mtime say that a file did.
_CONFIG = "[core]\nrepositoryformatversion = 0\nbare = true\ncompression = 1\ncheckStat = minimal\ntrustctime = false\n"
# Overrides the trees' own attributes: bytes go in and out unchanged.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"


class GitFailed(BuildError):
    pass


@dataclass(frozen=True)
class Store:
    repository: Path
    index: Path | None = None
    work_tree: Path | None = None

    @staticmethod
    def open(cache_dir: Path) -> "Store":
        require_git()
        repository = cache_dir / "sources.git"
        with cache.locked(cache_dir / "locks" / "store"):
            if not repository.is_dir():
                with cache.filling(repository) as partial:
                    Store(partial).git("init", "--quiet", "--bare", "--template=")
                    (partial / "config").write_text(_CONFIG)
                    (partial / "info").mkdir()
                    (partial / "info" / "attributes").write_text(_ATTRIBUTES)
        return Store(repository)

    def _environment(self) -> dict[str, str]:
        environment = sealed_environment()
        for role in "AUTHOR", "COMMITTER":
            environment |= {f"GIT_{role}_NAME": _NAME, f"GIT_{role}_EMAIL": _EMAIL, f"GIT_{role}_DATE": f"@{_DATE}"}
        paths = {"GIT_DIR": self.repository, "GIT_INDEX_FILE": self.index, "GIT_WORK_TREE": self.work_tree}
        return environment | {name: str(path) for name, path in paths.items() if path}

    def raw(self, *arguments: str, stdin: bytes = b"") -> bytes:
        folder = self.work_tree or self.repository
        done = run_git(arguments, self._environment(), stdin=stdin, cwd=folder)
        if done.returncode:
            raise GitFailed(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def git(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.raw(*arguments, stdin=stdin)).strip()

    def resolve(self, name: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--quiet", name)
        except GitFailed:
            return None

    def read(self, name: str) -> bytes | None:
        """The file TREE:PATH, or :PATH in the index."""
        try:
            return self.raw("cat-file", "blob", name)
        except GitFailed:
            return None

    def commit_tree(self, ref: str, tree: str, message: str) -> str:
        commit = self.git("commit-tree", "-m", message, tree)
        self.git("update-ref", ref, commit)
        return commit

    def commit_files(self, ref: str, members: Iterable[Member], message: str) -> None:
        """Point `ref` at a root commit of these files. The same files give the same commit on any machine."""
        # With --done, a stream that breaks off writes no ref.
        command = ["git", "fast-import", "--quiet", "--done", "--force", "--depth=0"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stderr=pipe, env=self._environment()) as git:
            assert git.stdin
            with contextlib.suppress(BrokenPipeError):
                git.stdin.write(f"commit {ref}\ncommitter {_NAME} <{_EMAIL}> {_DATE}\n".encode())
                git.stdin.write(f"data <<END\n{message}\nEND\n".encode())
                for name, mode, content in members:
                    if ".git" not in name.split("/"):
                        git.stdin.write(os.fsencode(f"M {mode} inline {name}\ndata {len(content)}\n") + content + b"\n")
                git.stdin.write(b"done\n")
            _, messages = git.communicate()
        if git.returncode:
            raise GitFailed(f"cannot store {message} in {self.repository}: {messages.decode(errors='replace').strip()}")

    @contextlib.contextmanager
    def editing(self, tree: str = "--empty") -> Iterator["Store"]:
        """This store, with an index of its own that starts as `tree`."""
        with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
            editor = replace(self, index=Path(folder) / "index")
            editor.git("read-tree", tree)
            yield editor

    def _watching(self, folder: Path, index_name: str) -> "Store":
        # The caller holds a lock, so git's own can only be left from a killed build.
        (self.repository / f"{index_name}.lock").unlink(missing_ok=True)
        return replace(self, index=self.repository / index_name, work_tree=folder)

    def snapshot(self, folder: Path, names: Iterable[str]) -> str:
        """The tree of these files of a folder, which is only read. A lasting index spares hashing them again."""
        watcher = self._watching(folder, f"index-{cache.digest(folder)}")
        wanted = {os.fsencode(name) for name in names}
        gone = set(watcher.raw("ls-files", "-z").split(b"\0")[:-1]) - wanted
        # Unlike the cache's files, these may be replaced by others of the same size and time.
        update = ["-c", "core.checkStat=default", "-c", "core.trustctime=true", "update-index"]
        for flag, paths in ("--force-remove", gone), ("--add", wanted):
            watcher.git(*update, flag, "-z", "--stdin", stdin=b"".join(path + b"\0" for path in sorted(paths)))
        return watcher.git("write-tree")

    def check_out(self, tree: str, folder: Path) -> None:
        """Make the folder hold exactly this tree, touching only the files whose content differs."""
        folder.mkdir(parents=True, exist_ok=True)
        watcher = self._watching(folder, "index-tree")
        watcher.git("update-index", "-q", "--refresh")
        watcher.git("read-tree", "--reset", "-u", tree)
        watcher.git("clean", "-ffdxq")
