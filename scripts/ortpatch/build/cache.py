"""Keys, locks and all-or-nothing folders, for a cache that several builds share."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from ortpatch.locks import locked as locked


def digest(*values: object) -> str:
    """A short key for JSON values and paths."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def sha256(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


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
