"""A channel to a child on systems where it cannot inherit a socket, such as Windows: the child calls back."""

import contextlib
import secrets
import socket
import subprocess
import time

from ortpatch.runtime.child import wire

_START_SECONDS = 120
_TOKEN_SECONDS = 5


class Listener:
    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.settimeout(0.1)
        # Any program on this machine can connect, but only the child knows this.
        self._token = secrets.token_hex(16)
        self.variables = {wire.CALL_BACK: f"{self._socket.getsockname()[1]} {self._token}"}

    def close(self) -> None:
        self._socket.close()

    def _is_child(self, channel: socket.socket) -> bool:
        channel.settimeout(_TOKEN_SECONDS)
        with contextlib.suppress(OSError, EOFError):
            return secrets.compare_digest(wire.read(channel, len(self._token)), self._token.encode())
        return False

    def accept(self, child: "subprocess.Popen[bytes]") -> socket.socket:
        """The child's connection. If it never calls, a socket on which the first call fails as after a crash."""
        deadline = time.monotonic() + _START_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                channel, _ = self._socket.accept()
                if self._is_child(channel):
                    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return channel
                channel.close()
        return socket.socket()
