"""One child process, and the calls made to it."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from ortpatch.errors import InputError, OrtpatchError
from ortpatch.runtime import loopback
from ortpatch.runtime.child import wire
from ortpatch.runtime.history import History, Load

# Makes child/ a package of its own, and keeps a folder named onnxruntime in the current directory from being imported.
_BOOTSTRAP = """\
import sys
sys.path[:] = filter(None, sys.path)
package = sys.modules["ortpatch_child"] = type(sys)("ortpatch_child")
package.__path__ = [sys.argv.pop(1)]
from ortpatch_child.serve import main
main()
"""
_EXIT_SECONDS = 5
_POSIX = hasattr(os, "killpg")  # Windows has no process groups, no pausing, and no inherited sockets.


class Failure(OrtpatchError):
    """The runtime refused a model ("error"), died ("crash") or passed the time limit ("hang").

    After a crash or a hang, `history` is what that child had loaded, the newest last.
    """

    def __init__(
        self, kind: Literal["error", "crash", "hang"], stage: str, message: str, history: Sequence[Load] = ()
    ) -> None:
        super().__init__(f"{stage} {kind}: {message}")
        self.kind = kind
        self.stage = stage
        self.message = message
        self.history = tuple(history)


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    if process.returncode is None:  # After that, the id may be another process's.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _end(process: "subprocess.Popen[bytes]", resources: contextlib.ExitStack) -> None:
    if _POSIX:
        _signal_group(process, signal.SIGKILL)
    else:
        process.kill()
    process.wait()
    resources.close()


def _start(
    command: Sequence[str], engine: str, environment: Mapping[str, str], log: IO[bytes]
) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    words = [*command, "-c", _BOOTSTRAP, str(Path(wire.__file__).parent)]
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **environment}

    def popen(words: Sequence[str], **settings: Any) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **settings)

    with contextlib.ExitStack() as on_failure:
        if _POSIX:
            channel, theirs = socket.socketpair()
            on_failure.enter_context(channel)
            with theirs:
                # A group, so that signals reach an interpreter behind a wrapper script. Not a session: the kernel hangs
                # up on a paused group when we die, but only within our own session.
                words += [str(theirs.fileno()), engine]
                process = popen(words, env=variables, pass_fds=[theirs.fileno()], preexec_fn=os.setpgrp)
        else:
            with contextlib.closing(loopback.Listener()) as listener:
                process = popen([*words, "", engine], env=variables | listener.variables)
                on_failure.callback(process.kill)
                channel = listener.accept(process)
        on_failure.pop_all()
    return process, channel


class Child:
    def __init__(self, command: Sequence[str], engine: str, environment: Mapping[str, str]) -> None:
        with contextlib.ExitStack() as resources:
            # Windows may hold on to a killed child's files for a moment.
            scratch = tempfile.TemporaryDirectory(prefix="ortpatch-", ignore_cleanup_errors=True)
            self.folder = Path(resources.enter_context(scratch))
            with (self.folder / "log").open("wb") as log:
                try:
                    self._process, self._channel = _start(command, engine, environment, log)
                except OSError as error:
                    raise InputError(f"cannot start {shlex.join(command)}: {error.strerror}") from None
            resources.enter_context(self._channel)
            self._log = resources.enter_context((self.folder / "log").open(errors="replace"))
            self._end = weakref.finalize(self, _end, self._process, resources.pop_all())
        self._unread = ""
        self.history = History()

    @property
    def closed(self) -> bool:
        """Not so for a child that has died since the last call: the next call reports that."""
        return not self._end.alive

    @property
    def alive(self) -> bool:
        return self._end.alive and self._process.poll() is None

    def call(self, method: str, limit: float, **arguments: object) -> Any:
        if _POSIX:
            _signal_group(self._process, signal.SIGCONT)
        try:
            self._channel.settimeout(limit)
            wire.send(self._channel, [method, arguments, limit])
            reply = wire.receive(self._channel)
        except TimeoutError:
            self.close()
            raise Failure("hang", method, f"no answer within {limit:g} s", list(self.history.loads)) from None
        except (EOFError, OSError):
            raise Failure("crash", method, self._cause_of_death(), list(self.history.loads)) from None
        except BaseException:
            self.close()  # Half a message may be on its way.
            raise
        if "error" in reply:
            raise Failure("error", method, reply["error"])
        return reply["value"]

    def pause(self) -> None:
        if self.alive and hasattr(os, "waitid"):
            _signal_group(self._process, signal.SIGSTOP)
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def take_log(self) -> str:
        """What the child has printed since the last time."""
        text, self._unread = self._unread + ("" if self._log.closed else self._log.read()), ""
        return text

    def close(self) -> None:
        self._unread = self.take_log()
        self._end()

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.close()
        status = self._process.returncode
        cause = (signal.strsignal(-status) or f"signal {-status}") if status < 0 else f"exit status {status}"
        return ": ".join([cause, *self._unread.strip().splitlines()[-1:]])
