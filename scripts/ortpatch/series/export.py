"""`series export`: a tree's commits become the files in patches/."""

from collections.abc import Sequence
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import read_text, write_atomically
from ortpatch.git import Git
from ortpatch.patches.patchset import (
    Patch,
    check_requirements,
    dependency_of,
    entry,
    load_patch,
    parse_patch,
    read_names,
)
from ortpatch.progress import say
from ortpatch.series import sync
from ortpatch.series.commits import read_commits

_FORCE = "Check out into a new --tree and bring your commits over, or pass --force to let this tree win."


def _open_tree(tree: Path, base: str, allow_dirty: bool) -> Git:
    if not (tree / ".git").exists():
        raise InputError(f"{tree} is not a git tree; 'ortpatch series checkout' makes one")
    git = Git(tree)
    git.require_idle()
    if not git.resolve(base):
        raise InputError(f"{tree} has no revision '{base}'; name the unpatched commit with --base")
    if not git.succeeds("merge-base", "--is-ancestor", base, "HEAD"):
        raise InputError(f"in {tree}, HEAD does not descend from '{base}'; name the unpatched commit with --base")
    if changes := git.uncommitted():
        listing = "".join(f"\n  {line}" for line in changes[:10])
        if not allow_dirty:
            raise InputError(f"{tree} has uncommitted work; commit it, or pass --allow-dirty to leave it out:{listing}")
        say(f"not exported, because it is not committed:{listing}")
    return git


def _on_disk(path: Path, name: str) -> list[bytes]:
    try:
        return sync.parts(parse_patch(path.read_bytes(), name, path))
    except InputError as error:
        raise InputError(f"{error}\nMend the file, or pass --force to let this tree win.") from None


def _merged(patch: Patch, last: sync.Sync | None) -> bytes:
    """The message and the diff each come from the side that changed them since the last checkout or export."""
    ours = sync.parts(patch)
    if last is None or not patch.path.exists():
        return b"".join(ours)
    merged = b""
    known = last.digests.get(patch.name, ["", ""])
    for in_tree, in_file, before in zip(ours, _on_disk(patch.path, patch.name), known, strict=True):
        if sync.digest(in_file) in (before, sync.digest(in_tree)):
            merged += in_tree
        elif sync.digest(in_tree) == before:
            merged += in_file
        else:
            raise InputError(f"{patch.path} and its commit have both changed since the checkout. {_FORCE}")
    return merged


def _require_known(path: Path, name: str, last: sync.Sync | None) -> None:
    if last is None or last.digests.get(name) != [sync.digest(part) for part in _on_disk(path, name)]:
        raise InputError(f"{path} would be deleted, but this tree never held it as it is now. {_FORCE}")


def _series_text(old: str, names: Sequence[str]) -> str:
    """The series file in its new order. The opening comment stays on top, and others move with the patch below them."""
    lines = old.splitlines()
    first = next((i for i, line in enumerate(lines) if entry(line)), len(lines))
    blocks: dict[str, list[str]] = {}
    pending: list[str] = []
    for line in lines[first:]:
        pending.append(line)
        if entry(line):
            blocks[entry(line)], pending = pending, []
    order = [*filter(dependency_of, blocks), *names]
    body = [line for name in order for line in blocks.get(name, [name])]
    return "".join(f"{line}\n" for line in [*lines[:first], *body, *pending])


def export(patches_dir: Path, tree: Path, base: str, *, allow_dirty: bool, force: bool) -> None:
    git = _open_tree(tree, base, allow_dirty)
    head = git("rev-parse", "HEAD")
    patches = read_commits(git, base, head, patches_dir)
    old_names = read_names(patches_dir)
    names = [patch.name for patch in patches]
    last = None if force else sync.recall(git)

    # Everything is checked before the first file is written.
    contents = {patch.name: _merged(patch, last) for patch in patches}
    kept = [load_patch(patches_dir, name, line) for name, line in old_names.items() if dependency_of(name)]
    check_requirements([*kept, *(parse_patch(contents[p.name], p.name, p.path) for p in patches)])
    gone = [name for name in old_names if name not in contents and not dependency_of(name)]
    for name in gone:
        if not force and (patches_dir / name).exists():
            _require_known(patches_dir / name, name, last)

    for patch in patches:
        if not patch.path.exists() or patch.path.read_bytes() != contents[patch.name]:
            print(f"{'updated' if patch.path.exists() else 'added'} {patch.name}")
            write_atomically(patch.path, contents[patch.name])
    if names != [name for name in old_names if not dependency_of(name)]:
        write_atomically(patches_dir / "series", _series_text(read_text(patches_dir / "series"), names))
    for name in gone:
        print(f"removed {name}")
        (patches_dir / name).unlink(missing_ok=True)
    sync.remember(git, head, patches)
    say(f"{patches_dir} holds the {len(patches)} commits of {tree}")
