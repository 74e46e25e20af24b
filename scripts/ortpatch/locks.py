"""A lock between processes. The system drops it when its process dies, so a killed command leaves none behind."""

import contextlib
import importlib
import time
from collections.abc import Iterator
from pathlib import Path

from ortpatch.progress import say


def _take_on_windows(descriptor: int, wait: bool) -> bool:
    msvcrt = importlib.import_module("msvcrt")
    while True:
        with contextlib.suppress(PermissionError):
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return True
        if not wait:
            return False
        time.sleep(0.2)


def _take(descriptor: int, wait: bool) -> bool:
    try:
        import fcntl
    except ImportError:
        return _take_on_windows(descriptor, wait)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def locked(path: Path, holder: str = "build") -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        if not _take(file.fileno(), wait=False):
            say(f"waiting for another {holder}, which holds {path}")
            _take(file.fileno(), wait=True)
        yield
