"""Keys, locks and all-or-nothing folders, for a cache that several builds share."""

import contextlib
import fcntl
import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from ortpatch.progress import say


def digest(*values: object) -> str:
    """A short key for JSON values and paths."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def sha256(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """The kernel drops this lock when its process dies, so a killed build leaves none behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another build, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` if the block ends without an error. The caller holds a lock."""
    partial = folder.with_name(f".{folder.name}.part")
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        remove(folder)
        partial.rename(folder)
    finally:
        remove(partial)
