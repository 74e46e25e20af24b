"""Answers the parent's requests until it hangs up.

An engine is a module beside this one with `info()` and a class `Session(model, options)`, which has
`run(feeds, names)`, and `bind(feeds)` for the call to time.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import platform
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

from . import wire

_GRACE_SECONDS = 10


class Server:
    def __init__(self, engine: str) -> None:
        self._engine = importlib.import_module(f".{engine}_engine", __package__)
        self._sessions: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}

    def info(self) -> dict[str, str]:
        return {"python": platform.python_version(), "machine": platform.machine(), **self._engine.info()}

    def load(self, key: int, model: bytes | str, options: dict[str, Any]) -> float:
        with contextlib.ExitStack() as afterwards:
            if options.get("directory"):
                afterwards.callback(os.chdir, Path.cwd())
                os.chdir(options["directory"])
            start = time.perf_counter()
            self._sessions[key] = self._engine.Session(model, options)
            return time.perf_counter() - start

    def run(self, key: int, feeds: dict[str, Any], names: list[str] | None) -> Any:
        return self._sessions[key].run(feeds, names)

    def bind(self, key: int, feeds: dict[str, Any]) -> None:
        self._calls[key] = self._sessions[key].bind(feeds)

    def time(self, key: int, seconds: float, at_least: int) -> list[float]:
        call, clock = self._calls[key], time.perf_counter
        samples: list[float] = []
        end = clock() + seconds
        while len(samples) < at_least or clock() < end:
            start = clock()
            call()
            samples.append(clock() - start)
        return samples

    def profile(self, key: int) -> Any:
        return self._sessions[key].profile()

    def close(self, key: int) -> None:
        self._calls.pop(key, None)
        del self._sessions[key]

    def memory(self, reset: bool) -> dict[str, int]:
        status = Path("/proc/self/status")
        fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        if reset:
            status.with_name("clear_refs").write_text("5")
        return {name: int(fields[key].split()[0]) * 1024 for name, key in (("now", "VmRSS"), ("peak", "VmHWM"))}


def _alarm(seconds: int) -> None:
    if hasattr(signal, "alarm"):
        signal.alarm(seconds)


def _connect() -> socket.socket:
    if wire.CALL_BACK not in os.environ:
        return socket.socket(fileno=int(sys.argv[1]))
    port, token = os.environ.pop(wire.CALL_BACK).split()
    channel = socket.create_connection(("127.0.0.1", int(port)))
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel.sendall(token.encode())
    return channel


def main() -> None:
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Crashes are expected here; core files are not wanted.
    channel = _connect()
    server = Server(sys.argv[2])
    while True:
        try:
            method, arguments, limit = wire.receive(channel)
        except EOFError:
            return
        # The parent enforces the limit. The alarm ends a hung child whose parent was killed.
        _alarm(min(math.ceil(limit) + _GRACE_SECONDS, 2**31 - 1))
        try:
            wire.send(channel, {"value": getattr(server, method)(**arguments)})
        except Exception as error:
            wire.send(channel, {"error": str(error).strip() or type(error).__name__})
        _alarm(0)
        del arguments
