"""Virtual environments that are made once and kept. The caller holds a lock, and words the failures."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.files import write_atomically


def pip_command(python: str | Path, arguments: Sequence[str | Path]) -> list[str]:
    # -I: a package that PYTHONPATH happens to offer must not count as installed.
    return [str(python), "-I", "-m", "pip", "--disable-pip-version-check", "--no-input", *map(str, arguments)]


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def ready(self) -> Path:
        """Written last, so that an installation which was cut short does not pass for a whole one."""
        return self.folder / "ready"

    def holds(self, content: str | None = None) -> bool:
        """Whether it is whole and, if `content` is given, was marked with that."""
        return self.ready.is_file() and self.python.exists() and content in (None, self.ready.read_text())

    def mark(self, content: str = "") -> None:
        write_atomically(self.ready, content)

    def create_command(self, python: str | Path, *options: str) -> list[str]:
        """The command that makes it anew from `python`, started with these options."""
        return [str(python), *options, "-m", "venv", "--clear", str(self.folder)]
