"""Ending on a signal as on Ctrl-C, so that children are stopped and temporary files removed."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _interrupt(*_: object) -> None:
    # `timeout` and CI systems signal both a process and its group. The second must not cut the cleaning short.
    error = sys.exc_info()[1]
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return
        error = error.__context__
    raise KeyboardInterrupt


@contextlib.contextmanager
def signals_as_interrupt() -> Iterator[None]:
    """For a cancelled CI job or a closed terminal. A signal that is ignored, as under `nohup`, stays so."""
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    changed = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in changed:
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number in changed:
            signal.signal(number, signal.SIG_DFL)
