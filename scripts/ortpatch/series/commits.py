"""Patches to commits and back. Neither direction touches a working tree."""

import os
import re
import tempfile
from collections.abc import Sequence
from email.utils import parseaddr
from functools import partial
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.git import Git, complaint
from ortpatch.patches.diff import parse_diff
from ortpatch.patches.header import split_message
from ortpatch.patches.patchset import Patch, check_name, dependency_of

_PATCH_TRAILER = re.compile(r"Patch:\s*(.*?)\s*")
# git am takes such a line for the start of the diff, and would lose the rest of the message.
_ENDS_MESSAGE = re.compile(r"---(\s|$)|diff -|Index: ")


def message(patch: Patch, trailers: Sequence[str]) -> str:
    return "\n\n".join(part for part in (patch.subject, patch.prose, "\n".join(trailers)) if part) + "\n"


def trailer_lines(patch: Patch) -> list[str]:
    return [f"{trailer.key}: {trailer.value}" for trailer in patch.trailers]


def mail_header(patch: Patch) -> bytes:
    """All that precedes the diff. It has no hash, date or count, so it changes only when this patch does."""
    subject, body = message(patch, trailer_lines(patch)).split("\n", 1)
    lines = [
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001",
        f"From: {patch.author}",
        "Date: Thu, 1 Jan 1970 00:00:00 +0000",
        f"Subject: {subject}",
    ]
    if not (patch.author + subject + body).isascii():
        lines += ["MIME-Version: 1.0", "Content-Type: text/plain; charset=UTF-8", "Content-Transfer-Encoding: 8bit"]
    return "\n".join([*lines, f"{body}---\n"]).encode()


def author_env(patch: Patch) -> dict[str, str]:
    match = re.fullmatch(r'"?(.*?)"?\s*<(.*)>', patch.author)
    name, address = match.groups() if match else parseaddr(patch.author)
    fields = {"GIT_AUTHOR_NAME": name or address, "GIT_AUTHOR_EMAIL": address}
    return {key: os.fsdecode(value.encode()) for key, value in fields.items()}  # UTF-8 in any locale.


def commit_patches(git: Git, base: str, patches: Sequence[Patch]) -> list[str]:
    """One commit for each patch, on top of `base`. No branch moves."""
    commits = [base]
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git("read-tree", base, env=index)
        for patch in patches:
            result = git.attempt("apply", "--cached", stdin=patch.diff(partial(git.read, commits[-1])), env=index)
            if result.returncode:
                reasons = "".join(f"\n  {line.removeprefix('error: ')}" for line in complaint(result).splitlines())
                raise InputError(f"{patch.path} does not apply:{reasons}")
            text = message(patch, [*trailer_lines(patch), f"Patch: {patch.name}"]).encode()
            tree = git("write-tree", env=index)
            commits.append(git("commit-tree", tree, "-p", commits[-1], stdin=text, env=author_env(patch)))
    return commits[1:]


def _stable_diff(git: Git, commit: str) -> list[bytes]:
    diff = git.output("diff-tree", "-p", "-M", "-U3", "--binary", "--no-commit-id", commit)
    # Blob hashes change whenever an earlier patch touches the same file. Only a binary diff cannot do without them.
    diff = re.sub(rb"(?m)^index [0-9a-f]+\.\.[0-9a-f]+( \d+)?\n(?!GIT binary patch)", b"", diff)
    return diff.removesuffix(b"\n").split(b"\n")


def _name(lines: Sequence[str], origin: str) -> str:
    names = [match[1] for line in lines if (match := _PATCH_TRAILER.fullmatch(line))]
    if len(names) != 1:
        raise InputError(
            f"{origin} has {len(names) or 'no'} Patch trailers; end its message with one line that names its file, "
            "such as 'Patch: correctness/what-it-does.patch'"
        )
    check_name(names[0], origin)
    if dependency_of(names[0]):
        raise InputError(f"{origin}: deps/ is for patches to dependencies, and this commit changes ORT")
    return names[0]


def _read_commit(git: Git, record: str, patches_dir: Path) -> Patch:
    commit, parents, author, subject, body = record.split("\n", 4)
    origin = f'commit {commit[:10]} ("{subject}")'
    if len(parents.split()) != 1:
        raise InputError(f"{origin} is a merge; rebase so that the commits form one line")
    if subject.startswith(("fixup! ", "squash! ", "amend! ")):
        raise InputError(f"{origin} belongs in another commit; run 'git rebase -i --autosquash base' first")
    lines = body.replace("\r\n", "\n").rstrip().split("\n")
    name = _name(lines, origin)
    for number, line in enumerate(lines, 3):
        if _ENDS_MESSAGE.match(line):
            raise InputError(f"{origin}:{number}: git am would take this line for the start of the diff; indent it")
    prose, trailers = split_message(["" if _PATCH_TRAILER.fullmatch(line) else line for line in lines], origin, 3)
    files = parse_diff(_stable_diff(git, commit), origin, 1)
    if not files:
        raise InputError(f"{origin} changes no file; drop it")
    return Patch(name, patches_dir / name, author, " ".join(subject.split()), prose, trailers, files)


def read_commits(git: Git, base: str, head: str, patches_dir: Path) -> list[Patch]:
    log = git(
        "log", "-z", "--reverse", "--encoding=UTF-8", "--format=%H%n%P%n%an <%ae>%n%s%n%b", f"{base}..{head}", "--"
    )
    patches: dict[str, Patch] = {}
    for record in log.split("\0")[:-1]:
        patch = _read_commit(git, record, patches_dir)
        if other := patches.get(patch.name):
            raise InputError(f'two commits name {patch.name}: "{other.subject}" and "{patch.subject}"')
        patches[patch.name] = patch
    return list(patches.values())
