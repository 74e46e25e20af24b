"""Progress on standard error: a bar on a terminal, plain periodic lines in a log."""

import shutil
import sys
import time

_LOG_INTERVAL = 30.0
_BAR_WIDTH = 30


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Progress:
    """Use as a context manager, and call `update` as the work goes on."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._terminal = sys.stderr.isatty()
        self._start = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def update(self, done: int, total: int) -> None:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._start), 60)
        count = f"{done}/{total} ({minutes}:{seconds:02})"
        if self._terminal:
            bar = "#" * (_BAR_WIDTH * done // max(total, 1))
            line = f"{self._label} [{bar:<{_BAR_WIDTH}}] {count}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif now - self._last_line >= _LOG_INTERVAL:
            self._last_line = now
            say(f"{self._label}: {count}")
