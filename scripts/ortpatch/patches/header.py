"""A patch's message: the subject, the reasons, and the trailers that end it. Standard library only."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ortpatch.errors import InputError

# For each trailer: what its value must match, and that in words.
_FORMS = {
    "Upstream-Status": (
        r"Pending|Submitted https?://\S+|Fixed-In \d+(\.\d+)+|Inappropriate \S.*",
        "Pending, Submitted <url>, Fixed-In <version> or Inappropriate <reason>",
    ),
    "Upstream-Issue": (r"https?://\S+", "one URL"),
    "Requires": (r"[^\s,]+", "one patch, such as qdq/maxpool-any-opset.patch"),
    "Split-From": (r"[^\s,]+", "one patch, such as qdq/maxpool-any-opset.patch"),
    "Large": (r"\S.*", "the reason why the patch needs so many files"),
    "Unsplit": (r"\S.*", "the reason why the part that upstream has fixed is no patch of its own"),
    "Tests": (r"[^\s,:]+\.py(::\w+)*(\[.*\])?", "one test, such as ort_tests/graph/test_x.py::test_y"),
    "Proof": (
        r"(count|benchmark|aarch64|avx2) \S.*",
        "count <what is counted>, benchmark <workload>, aarch64 <run> or avx2 <run>",
    ),
}
_SINGLE = ("Upstream-Status", "Proof", "Large", "Unsplit")
_TRAILER = re.compile(r"([A-Za-z][\w-]*):\s*(.*)")
_OUR_KEYS = {key.lower(): key for key in _FORMS}


@dataclass(frozen=True)
class Trailer:
    key: str
    value: str
    line: int

    @property
    def ours(self) -> bool:
        return self.key in _FORMS


def _parse_trailers(lines: Sequence[str], origin: str, first_line: int) -> list[Trailer]:
    trailers: list[Trailer] = []
    for number, line in enumerate(lines, first_line):
        if line[0].isspace() and trailers:
            last = trailers.pop()
            trailers.append(Trailer(last.key, f"{last.value} {line.strip()}", last.line))
        elif match := _TRAILER.fullmatch(line):
            trailers.append(Trailer(_OUR_KEYS.get(match[1].lower(), match[1]), match[2], number))
        else:
            raise InputError(f"{origin}:{number}: expected a trailer, 'Key: value'; put a blank line before trailers")
    return trailers


def _validate(trailers: Sequence[Trailer], origin: str) -> None:
    seen = set()
    for trailer in trailers:
        where = f"{origin}:{trailer.line}"
        if trailer.ours:
            pattern, words = _FORMS[trailer.key]
            if not re.fullmatch(pattern, trailer.value):
                raise InputError(f"{where}: {trailer.key} takes {words}, not '{trailer.value}'")
        elif not trailer.key.lower().endswith("-by"):  # Signed-off-by and its like are git's.
            raise InputError(f"{where}: unknown trailer '{trailer.key}'; the trailers are {', '.join(_FORMS)}")
        if trailer.key in _SINGLE and trailer.key in seen:
            raise InputError(f"{where}: a second {trailer.key} trailer")
        seen.add(trailer.key)


def split_message(lines: Sequence[str], origin: str, first_line: int) -> tuple[str, tuple[Trailer, ...]]:
    """The prose and the checked trailers of the lines that follow a subject."""
    lines = [line.rstrip() for line in lines]
    start = next((i for i, line in enumerate(lines) if ":" in line and line.split(":")[0].lower() in _OUR_KEYS), None)
    trailers = []
    if start is not None:
        while start and _TRAILER.fullmatch(lines[start - 1]):
            start -= 1
        # Blank lines between trailers are harmless, and `git commit -m ... -m ...` writes them.
        block = start
        for end in range(start, len(lines) + 1):
            if end == len(lines) or not lines[end]:
                trailers += _parse_trailers(lines[block:end], origin, first_line + block)
                block = end + 1
    _validate(trailers, origin)
    if not any(trailer.key == "Upstream-Status" for trailer in trailers):
        end_line = first_line + max(len(lines) - 1, 0)
        raise InputError(f"{origin}:{end_line}: the message must end with a trailer such as 'Upstream-Status: Pending'")
    return "\n".join(lines[:start]).strip("\n"), tuple(trailers)
