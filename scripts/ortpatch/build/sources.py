"""Unpatched sources, as commits in the cache's repository: the pinned ones, or the user's own ORT."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ortpatch.build import archives, cache, downloads, patching, pins, process
from ortpatch.build.pins import Pin
from ortpatch.build.store import Store
from ortpatch.errors import BuildError, InputError
from ortpatch.git import environment_without_git, require_git
from ortpatch.progress import say

_GIT_URL = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Pristine:
    """`git fetch REPOSITORY REF` gives `commit`, which has no parent."""

    repository: Path
    ref: str
    commit: str


def _require_ort(folder: Path, source: str) -> None:
    for name in "VERSION_NUMBER", "cmake/CMakeLists.txt":
        if not (folder / name).is_file():
            raise InputError(f"--source: {source} is not an ONNX Runtime tree: it has no {name}")


def locate(source: str) -> str:
    """What the user gave as --source, as a git URL or an absolute path."""
    if _GIT_URL.match(source):
        return source
    folder = Path(source).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"--source: '{source}' is neither a folder nor a git URL")
    _require_ort(folder, source)
    return str(folder)


def _ref(files: Sequence[Pin]) -> str:
    return f"refs/pinned/{cache.digest([(pin.sha256, pin.root, pin.keep) for pin in files])}"


def unpacked(files: Sequence[Pin], cache_dir: Path, mirror: str | None) -> Pristine:
    """These pinned files, unpacked over each other."""
    store, ref = Store.open(cache_dir), _ref(files)
    with cache.locked(cache_dir / "locks" / ref.rpartition("/")[2]):
        if not store.resolve(ref):
            contents = [archives.members(downloads.download(pin, cache_dir, mirror), pin) for pin in files]
            store.commit_files(ref, itertools.chain(*contents), ", ".join(pin.file for pin in files))
    return Pristine(store.repository, ref, store.git("rev-parse", ref))


def available(pin: Pin, cache_dir: Path, mirror: str | None) -> tuple[Pin, ...]:
    """The files that stand for this pin: itself or, once the mirror has lost it, its fallback."""
    if pin.fallback:
        store = Store.open(cache_dir)
        for files in (pin,), pin.fallback:
            if store.resolve(_ref(files)):
                return files
        try:
            downloads.download(pin, cache_dir, mirror)
        except downloads.Gone:
            return pin.fallback
    return (pin,)


def _clone_folder(url: str, cache_dir: Path) -> Path:
    return cache_dir / "clones" / cache.digest(url)


def update_clone(source: str | None, cache_dir: Path) -> None:
    """If the source is a git URL, bring the cache's copy of it up to date."""
    if source is None or not _GIT_URL.match(source):
        return
    require_git()
    folder = _clone_folder(source, cache_dir)
    url, _, ref = source.partition("#")
    say(f"fetching {source}")
    with cache.locked(cache_dir / "locks" / "source"):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in "index.lock", "shallow.lock":
            (folder / ".git" / stale).unlink(missing_ok=True)
        git = ["git", "-C", str(folder), "-c", "core.autocrlf=false"]
        environment = environment_without_git()
        process.output([*git, "init", "--quiet", "--template="], environment)
        try:
            process.output([*git, "fetch", "--quiet", "--depth=1", "--", url, ref or "HEAD"], environment)
        except BuildError as error:
            raise InputError(f"--source: cannot fetch {source}: {error}") from None
        process.output([*git, "reset", "--quiet", "--hard", "FETCH_HEAD"], environment)
        _require_ort(folder, source)


def _file_names(folder: Path, cache_dir: Path) -> list[str]:
    """What is in the user's tree now, committed or not. In a repository, ignored files (old builds) stay out."""
    try:
        command = ["git", "--git-dir=.git", "--work-tree=.", "ls-files", "-z", "--cached", "--others"]
        names = process.output([*command, "--exclude-standard"], environment_without_git(), folder).split("\0")
        paths = [folder / name for name in names]
    except BuildError:  # not a repository
        paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]
    inner_cache = cache_dir.is_relative_to(folder)
    files = (
        path.relative_to(folder)
        for path in paths
        if (path.is_file() or path.is_symlink()) and not (inner_cache and path.is_relative_to(cache_dir))
    )
    return [path.as_posix() for path in files if ".git" not in path.parts]


def stored(cache_dir: Path, mirror: str | None, source: str | None) -> Pristine:
    """As `pristine`, but takes a git URL as it was last fetched."""
    if source is None:
        return unpacked([pins.load().source], cache_dir, mirror)
    store = Store.open(cache_dir)
    folder = _clone_folder(source, cache_dir) if _GIT_URL.match(source) else Path(source)
    with cache.locked(cache_dir / "locks" / "source"):
        tree = store.snapshot(folder, _file_names(folder, cache_dir))
        ref = f"refs/own/{tree}"
        return Pristine(store.repository, ref, store.commit_tree(ref, tree, "ONNX Runtime"))


def pristine(cache_dir: Path, mirror: str | None = None, source: str | None = None) -> Pristine:
    """ORT before any patch: the pinned release, or the tree that `locate` found."""
    update_clone(source, cache_dir)
    return stored(cache_dir, mirror, source)


def dependency(name: str, cache_dir: Path, mirror: str | None = None) -> Pristine:
    """A dependency as the patches in patches/deps/NAME meet it: with ORT's own patch applied."""
    known = pins.load().dependencies
    if name not in known:
        raise InputError(f"there is no dependency '{name}'; there are {', '.join(known)}")
    pin, store = known[name], Store.open(cache_dir)
    base = unpacked(available(pin, cache_dir, mirror), cache_dir, mirror)
    if not pin.ort_patch:
        return base
    tree = patching.with_ort_patch(store, base.commit, pristine(cache_dir, mirror).commit, pin)
    ref = f"refs/dependencies/{cache.digest(asdict(pin), tree)}"
    return Pristine(store.repository, ref, store.commit_tree(ref, tree, f"{pin.file}, with {pin.ort_patch}"))
