"""The diff in a patch: its files, its size and its line ends. Standard library only."""

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortpatch.errors import InputError

DIFF_START = b"diff --git "
_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")

# Gives the present bytes of a file in the tree that is being patched, or None if there is no such file.
ReadFile = Callable[[str], bytes | None]


@dataclass(frozen=True)
class FileDiff:
    old_path: str
    path: str
    lines: tuple[bytes, ...]  # Without their final LF.
    content: tuple[int, ...]  # Which of the lines are the file's text, as opposed to git's.

    def count(self, sign: bytes) -> int:
        return sum(self.lines[i].startswith(sign) for i in self.content)

    def fitted(self, read_file: ReadFile) -> bytes:
        """This diff, with the CRs put back that an editor took from it when it made the line ends uniform."""
        lines = list(self.lines)
        if self.content and not any(lines[i].endswith(b"\r") for i in self.content):
            *original, _ = (read_file(self.old_path) or b"").split(b"\n")
            present = set(original)
            old = [lines[i][1:] for i in self.content if not lines[i].startswith(b"+")]
            if any(text not in present and text + b"\r" in present for text in old):
                for i in self.content:
                    unterminated = i + 1 < len(lines) and lines[i + 1].startswith(b"\\")
                    text = lines[i][1:]
                    if not unterminated and (lines[i].startswith(b"+") or text + b"\r" in present):
                        lines[i] = (lines[i] or b" ") + b"\r"
        return b"".join(line + b"\n" for line in lines)


def _unquote(name: bytes) -> str:
    name = name.rstrip(b"\t")
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.decode(errors="surrogateescape")


def _paths(lines: Sequence[bytes]) -> tuple[str, str]:
    both = lines[0][len(DIFF_START) :].rstrip()
    old = new = _unquote(both[len(both) // 2 + 1 :])[2:]  # Unless it is renamed, "a/NAME b/NAME".
    for line in lines[1:6]:
        if match := re.fullmatch(rb"(?:rename|copy) (from|to) (.*)", line):
            old, new = (_unquote(match[2]), new) if match[1] == b"from" else (old, _unquote(match[2]))
    return old, new


def _parse_file(lines: Sequence[bytes], origin: str, first_line: int) -> FileDiff:
    content = []
    old = new = hunk = 0
    end = len(lines)
    for i, line in enumerate(lines):
        if old or new:
            sign = line[:1] or b" "  # An editor may have trimmed a blank context line.
            if sign == b"\\":
                continue
            old -= sign in b" -"
            new -= sign in b" +"
            if sign not in b" +-" or old < 0 or new < 0:
                break
            content.append(i)
        elif match := _HUNK.match(line):
            old, new, hunk = int(match[1] or 1), int(match[2] or 1), i
        elif line.rstrip() == b"--":  # format-patch's signature.
            end = i
            break
        elif content and line.strip() and not line.startswith(b"\\"):
            old = -1
            break
    if old or new:
        raise InputError(f"{origin}:{first_line + hunk}: this hunk does not have the number of lines that it declares")
    if content:
        while end > content[-1] + 1 and not lines[end - 1].strip():
            end -= 1
    return FileDiff(*_paths(lines), tuple(lines[:end]), tuple(content))


def parse_diff(lines: Sequence[bytes], origin: str, first_line: int) -> tuple[FileDiff, ...]:
    starts = [i for i, line in enumerate(lines) if line.startswith(DIFF_START)]
    ends = [*starts[1:], len(lines)]
    return tuple(_parse_file(lines[a:b], origin, first_line + a) for a, b in zip(starts, ends, strict=False))
