"""Running git so that the user's settings cannot change a patch or a source tree.

`Git` is for a repository that the user works in, so it keeps their identity and credentials. `sealed_environment` is
for one that only we use, and keeps nothing of theirs.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import BuildError, InputError

MAINTAINERS_NAME = "ortpatch maintainers"
MAINTAINERS_EMAIL = "maintainers@ortpatch.invalid"

_NOT_INSTALLED = "git is not installed. On Debian and Ubuntu: apt-get install git"
_SETTINGS = (
    "apply.ignoreWhitespace=no",
    "apply.whitespace=nowarn",
    "commit.gpgSign=false",
    "core.autocrlf=false",
    "core.quotePath=true",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "diff.indentHeuristic=true",
    "diff.suppressBlankEmpty=false",
    "gc.auto=0",
    "i18n.commitEncoding=UTF-8",
    "log.showSignature=false",
    "rebase.missingCommitsCheck=ignore",
    "rerere.enabled=false",
    "tag.gpgSign=false",
)
# A git hook or `git rebase --exec` sets these, and they would turn our commands on that repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_DIFF_OPTS")
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or git am",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "MERGE_HEAD": "a merge",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}


def require_git() -> None:
    if not shutil.which("git"):
        raise BuildError(_NOT_INSTALLED)


def environment_without_git() -> dict[str, str]:
    """A build may start from a git hook, whose variables point at the user's repository."""
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
    return {name: value for name, value in os.environ.items() if name not in local}


def sealed_environment() -> dict[str, str]:
    """The environment, in which git reads no settings but the repository's own."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return environment | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}


def run_git(
    arguments: Sequence[str | Path], env: Mapping[str, str], *, stdin: bytes = b"", cwd: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    """In bytes, as text mode would change the line ends of a patch."""
    return subprocess.run(["git", *map(str, arguments)], input=stdin, capture_output=True, env=env, cwd=cwd)


@dataclass(frozen=True)
class Git:
    folder: Path

    def attempt(
        self, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        environment = {key: value for key, value in os.environ.items() if key not in _INHERITED}
        environment |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
        try:
            return run_git(["-C", self.folder, *settings, *arguments], environment, stdin=stdin)
        except FileNotFoundError:
            raise BuildError(_NOT_INSTALLED) from None

    def output(self, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        result = self.attempt(*arguments, stdin=stdin, env=env)
        if result.returncode:
            raise BuildError(f"git {arguments[0]} failed in {self.folder}: {complaint(result)}")
        return result.stdout

    def __call__(self, *arguments: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return self.output(*arguments, stdin=stdin, env=env).decode(errors="replace").rstrip("\n")

    def succeeds(self, *arguments: str | Path) -> bool:
        return self.attempt(*arguments).returncode == 0

    def resolve(self, revision: str) -> str | None:
        return self.attempt("rev-parse", "-q", "--verify", f"{revision}^{{commit}}").stdout.decode().strip() or None

    def read(self, revision: str, path: str) -> bytes | None:
        result = self.attempt("cat-file", "blob", f"{revision}:{path}")
        return None if result.returncode else result.stdout

    def private(self, name: str) -> Path:
        """A path inside the repository's .git folder."""
        return self.folder / self("rev-parse", "--git-path", name)

    def uncommitted(self) -> list[str]:
        return self("status", "--porcelain", "--untracked-files=normal").splitlines()

    def conflicts(self) -> list[str]:
        """Where a merge has stopped: FILE:LINE, or FILE alone if it has no conflict markers."""
        places = []
        for name in self("diff", "--name-only", "--diff-filter=U", "-z").split("\0")[:-1]:
            path = self.folder / name
            lines = path.read_bytes().split(b"\n") if path.is_file() else []
            starts = [number for number, line in enumerate(lines, 1) if line.startswith(b"<<<<<<< ")]
            places += [f"{name}:{number}" for number in starts] or [name]
        return places

    def require_idle(self) -> None:
        folder = Path(self("rev-parse", "--absolute-git-dir"))
        for marker, operation in _OPERATIONS.items():
            if (folder / marker).exists():
                raise InputError(f"{self.folder} is in the middle of {operation}; finish or abort it first")

    def borrow_from(self, other: "Git") -> None:
        """Reads the other repository's objects in place. Only for a repository that is soon deleted."""
        with self.private("objects/info/alternates").open("a", encoding="utf-8") as alternates:
            alternates.write(f"{other.private('objects').resolve()}\n")

    def fetch(self, origin: str | Path, revision: str, *, shallow: bool = False) -> str:
        depth = "--depth=1" if shallow else "--update-shallow"
        self("fetch", "-q", "--no-tags", "--no-recurse-submodules", depth, "--", origin, revision)
        return self("rev-parse", "FETCH_HEAD^{commit}")


def complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    return (result.stderr or result.stdout).decode(errors="replace").strip()


def create(folder: Path) -> Git:
    """A new repository in which `git commit` works even for a user with no identity set."""
    folder.mkdir(parents=True, exist_ok=True)
    git = Git(folder.resolve())
    git("init", "-q")
    git("config", "core.autocrlf", "false")
    for key, default in (("user.name", MAINTAINERS_NAME), ("user.email", MAINTAINERS_EMAIL)):
        if not git.succeeds("config", key):
            git("config", key, default)
    return git
