"""Docker and Podman behind one class."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import BuildError
from ortpatch.interrupts import signals_as_interrupt

_ANSWER_SECONDS = 60
_CLEAN_UP_SECONDS = 30
_AMPLE = 16384  # open files, and processes


def _last_lines(text: str, count: int = 3) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def _fail_podman_build(client: "subprocess.Popen[bytes]") -> None:
    """Signalled, `podman build` leaves its container running. It cleans up only after a step that fails."""
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while client.poll() is None and time.monotonic() < deadline:
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = os.getsid(int(folder.name)) == client.pid
                if ours and (folder / "cmdline").read_bytes().startswith(b"buildah-oci-runtime"):
                    os.kill(int(folder.name), signal.SIGTERM)
        time.sleep(0.2)


@dataclass(frozen=True)
class Engine:
    name: str
    is_podman: bool  # `docker` may be Podman's stand-in for it
    rootless: bool

    @staticmethod
    def connect(name: str) -> "Engine":
        """The engine called `name`, or a BuildError that says why it cannot be used."""
        if not shutil.which(name):
            raise BuildError(f"`{name}` is not on PATH")
        try:
            result = subprocess.run(
                [name, "info", "--format", "{{json .}}"], capture_output=True, text=True, timeout=_ANSWER_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"`{name} info` gave no answer in {_ANSWER_SECONDS} seconds") from None
        try:
            info = json.loads(result.stdout)
        except ValueError:
            info = None
        # Some Docker clients report an absent daemon only in the JSON, and exit with 0.
        if result.returncode or not isinstance(info, dict) or info.get("ServerErrors"):
            reasons = info.get("ServerErrors") if isinstance(info, dict) else None
            raise BuildError(_last_lines("\n".join(reasons or [result.stderr])) or f"`{name} info` failed")
        if "host" in info:
            return Engine(name, is_podman=True, rootless=info["host"]["security"]["rootless"])
        return Engine(name, is_podman=False, rootless="name=rootless" in (info.get("SecurityOptions") or []))

    def call(self, *words: str | Path, environment: Mapping[str, str] | None = None) -> str:
        """The output of one command of the engine."""
        result = subprocess.run(
            [self.name, *words],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise BuildError(f"`{self.name} {words[0]}` failed: {_last_lines(result.stderr or result.stdout)}")
        return result.stdout.strip()

    def image_id(self, image: str) -> str | None:
        try:
            return self.call("image", "inspect", "--format", "{{.Id}}", image)
        except BuildError:
            return None

    def build(self, context: Path, tag: str, arguments: Mapping[str, str], log: Path) -> None:
        command = [self.name, "build", "--force-rm", "--network=host", *self._limits(), "--tag", tag]
        command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
        log.parent.mkdir(parents=True, exist_ok=True)
        with signals_as_interrupt(), log.open("wb") as output:
            client = subprocess.Popen(
                [*command, context], stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
            try:
                status = client.wait()
            except KeyboardInterrupt:
                if self.is_podman:
                    _fail_podman_build(client)
                client.terminate()  # Docker's daemon cleans up when its client has gone.
                client.wait()
                raise
        if status:
            tail = _last_lines(log.read_text(errors="replace"), 10)
            raise BuildError(f"`{self.name} build` failed:\n{tail}\nThe whole log is {log}")

    def run(self, options: Sequence[str], image: str, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """Runs a container as the calling user and returns its exit status. However this ends, it is removed."""
        name = f"ortpatch-{uuid.uuid4().hex[:12]}"
        create = [self.name, "create", "--rm", "--name", name, "--security-opt=label=disable"]
        # The values travel in the client's environment, where `ps` does not show a proxy's password.
        create += [*self._user(), *self._limits(), *(f"--env={variable}" for variable in environment), *options]
        with signals_as_interrupt():
            # In sessions of their own, Ctrl-C does not reach the clients: one that is cut short may leave a container.
            creator = subprocess.Popen(
                [*create, image, *command],
                env={**os.environ, **environment},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            try:
                errors = creator.communicate()[1]
                if creator.returncode:
                    raise BuildError(f"`{self.name} create` failed: {_last_lines(errors)}")
                start = [self.name, "start", "--attach", name]
                return subprocess.run(start, stdin=subprocess.DEVNULL, start_new_session=True).returncode
            except BaseException:
                creator.wait()
                remove = [self.name, "rm", "--force", *(["--time=0"] if self.is_podman else []), name]
                subprocess.run(remove, capture_output=True, start_new_session=True)
                raise

    def _user(self) -> list[str]:
        if not self.rootless:
            return [f"--user={os.getuid()}:{os.getgid()}"]
        # Rootless Docker maps the container's root to the caller, and no other user.
        return ["--userns=keep-id"] if self.is_podman else ["--user=0:0"]

    def _limits(self) -> list[str]:
        """Podman's default limits are above the caller's, and a sandbox may forbid even root to raise them."""
        if not self.is_podman:
            return []
        import resource  # Windows has none, and must get as far as the advice to use WSL.

        options = []
        for name, kind in ("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC):
            hard = resource.getrlimit(kind)[1]
            limit = _AMPLE if hard == resource.RLIM_INFINITY else min(hard, _AMPLE)
            options.append(f"--ulimit={name}={limit}:{limit}")
        return options
