"""Running other programs."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch.errors import BuildError
from ortpatch.progress import Progress

Command = Sequence[str | Path]

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")
_ERROR = re.compile(r"\berror\b:|CMake Error|undefined reference|multiple definition|Killed", re.IGNORECASE)
_SHOWN_LINES = 12


class StepFailed(BuildError):
    """A logged program failed; `lines` is all that it wrote."""

    def __init__(self, label: str, lines: list[str], log: Path) -> None:
        super().__init__(f"{label} failed:\n{_first_error(lines)}\nThe whole log is {log}")
        self.lines = lines


def _first_error(lines: list[str]) -> str:
    failed = next((i for i, line in enumerate(lines) if line.startswith("FAILED: ")), None)
    # Ninja follows that line with the command, which is thousands of characters long.
    lines = lines if failed is None else lines[failed + 2 :] or lines[failed:]
    start = next((i for i, line in enumerate(lines) if _ERROR.search(line)), None)
    shown = lines[-_SHOWN_LINES:] if start is None else lines[start : start + _SHOWN_LINES]
    return "\n".join(f"  {line[:400]}" for line in shown if not _NINJA_STATUS.match(line))


def plain_python_environment() -> dict[str, str]:
    """The environment, without what would make a child Python import the user's modules."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def output(command: Command, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """The program's standard output. A failure is a BuildError that quotes the end of its messages."""
    try:
        done = subprocess.run(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        messages = (done.stderr.strip() or done.stdout.strip()).splitlines()[-_SHOWN_LINES:]
        raise BuildError("\n  ".join([f"{command[0]} ended with status {done.returncode}:", *messages]))
    return done.stdout


def logged(command: Command, log: Path, label: str, env: Mapping[str, str] | None = None) -> None:
    """Run a long step, adding its output to the log and showing ninja's counts as progress."""
    log.parent.mkdir(parents=True, exist_ok=True)
    lines = []
    with log.open("a", encoding="utf-8", buffering=1) as file, Progress(label) as progress:
        print("$", shlex.join(map(str, command)), file=file)
        with subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as child:
            try:
                for line in child.stdout or ():
                    file.write(line)
                    lines.append(line.rstrip())
                    if status := _NINJA_STATUS.match(line):
                        progress.update(int(status[1]), int(status[2]))
            except BaseException:
                # Ninja then stops its compilers and removes their half-written outputs.
                child.terminate()
                child.communicate()
                raise
    if child.returncode:
        raise StepFailed(label, lines, log)
