"""Messages in Polygraphy's form, as scripts read them: results on standard output, warnings on standard error."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from ortpatch.files import writing
from ortpatch.models.output import printable

_SHOWN = 10


class Log:
    """`level` is 0 by default, higher with -v and lower with -q."""

    def __init__(self, level: int = 0, file: Path | None = None) -> None:
        self._level, self._file = level, file

    def _write(self, line: str, stream: TextIO) -> None:
        if self._file:
            with writing(self._file), self._file.open("a", encoding="utf-8") as file:
                print(printable(line), file=file)
        else:
            print(printable(line), file=stream, flush=True)

    def info(self, message: str) -> None:
        if self._level >= 0:
            self._write(f"[I] {message}", sys.stdout)

    def warn(self, message: str) -> None:
        if self._level >= -1:
            self._write(f"[W] {message}", sys.stderr)

    def warn_each(self, messages: Sequence[str]) -> None:
        shown = messages if self._level > 0 else messages[:_SHOWN]
        for message in shown:
            self.warn(message)
        if len(shown) < len(messages):
            self.warn(f"and {len(messages) - len(shown)} more; -v shows them all")
