"""What the checks of a pull request look at, and what they answer."""

import re
from dataclasses import dataclass, field

from ortpatch.git import Git


@dataclass(frozen=True)
class Check:
    name: str
    summary: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What could not be checked, and why.


@dataclass(frozen=True)
class Change:
    """A scratch repository with the branch checked out."""

    git: Git
    base: str
    head: str

    def files(self, kinds: str = "d") -> list[str]:
        """By default, all the changed files that still exist."""
        return self.git("diff-tree", "-r", "-z", "--name-only", f"--diff-filter={kinds}", self.base, self.head).split(
            "\0"
        )[:-1]

    def _diff(self, file: str) -> str:
        return self.git("diff-tree", "-p", "-U0", self.base, self.head, "--", f":(literal){file}")

    def ranges(self, file: str) -> list[tuple[int, int]]:
        """The first and last line of each run of new lines."""
        hunks = re.findall(r"(?m)^@@ \S+ \+(\d+)(?:,(\d+))? @@", self._diff(file))
        return [(int(start), int(start) + int(count or 1) - 1) for start, count in hunks if count != "0"]

    def lines(self, file: str, signs: str = "+") -> str:
        """The text of the lines that were added (+), removed (-), or both."""
        hunks = self._diff(file).partition("\n@@")[2].split("\n")[1:]
        return "\n".join(line[1:] for line in hunks if line.startswith(tuple(signs)))
