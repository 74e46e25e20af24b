"""Where the patches, their tests and their table are."""

from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import project_root


@dataclass(frozen=True)
class Project:
    root: Path

    @property
    def patches(self) -> Path:
        return self.root / "patches"

    @property
    def installed(self) -> bool:
        """Whether this is the copy inside an installed package."""
        return self.root.name == "_project"

    @property
    def workspace(self) -> Path:
        """Where trees and reports go unless the user says otherwise."""
        return Path.cwd() if self.installed else self.root

    def require_writable(self) -> None:
        if self.installed:
            raise InputError("these patches are part of an installed package; run this in a clone of the project")


def find_project() -> Project:
    """The clone that holds the current folder, or else the patches that came with this code."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "patches/series").is_file() and (folder / "ort_tests").is_dir():
            return Project(folder)
    return Project(project_root())
