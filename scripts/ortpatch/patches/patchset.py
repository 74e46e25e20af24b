"""Reading patches/series and its patches, and choosing among them. Standard library only: the build imports it."""

import codecs
import difflib
import email.header
import email.parser
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.patches.diff import DIFF_START, FileDiff, ReadFile, parse_diff
from ortpatch.patches.header import Trailer, split_message

_NAME = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*\.patch")


@dataclass(frozen=True)
class Patch:
    name: str  # As in the series: "qdq/maxpool-any-opset.patch".
    path: Path
    author: str
    subject: str
    prose: str
    trailers: tuple[Trailer, ...]
    files: tuple[FileDiff, ...]

    def tagged(self, key: str) -> list[Trailer]:
        return [trailer for trailer in self.trailers if trailer.key == key]

    def values(self, key: str) -> list[str]:
        return [trailer.value for trailer in self.tagged(key)]

    @property
    def status(self) -> str:
        return self.values("Upstream-Status")[0]

    @property
    def tests(self) -> list[str]:
        return self.values("Tests")

    @property
    def requires(self) -> list[str]:
        return [_full_name(value) for value in self.values("Requires")]

    @property
    def split_from(self) -> list[str]:
        return [_full_name(value) for value in self.values("Split-From")]

    @property
    def dependency(self) -> str | None:
        """The dependency that this patch changes, or None if it changes ORT."""
        return dependency_of(self.name)

    def diff(self, read_file: ReadFile = lambda _: None) -> bytes:
        """The diff alone, for `git apply`. With `read_file`, its line ends are those of the files that it changes."""
        return b"".join(file.fitted(read_file) for file in self.files)

    def diff_for(self, tree: Path) -> bytes:
        """The diff, ready to apply to the folder `tree` as it is now."""
        return self.diff(lambda name: (tree / name).read_bytes() if (tree / name).is_file() else None)


def dependency_of(name: str) -> str | None:
    parts = name.split("/")
    return parts[1] if parts[0] == "deps" and len(parts) > 2 else None


def check_name(name: str, where: str) -> None:
    if not _NAME.fullmatch(name) or (name.startswith("deps/") and not dependency_of(name)):
        raise InputError(
            f"{where}: '{name}' is not a patch name; write FOLDER/NAME.patch or deps/DEPENDENCY/NAME.patch"
        )


def _plain_name(word: str) -> str:
    return word.replace("\\", "/").removeprefix("./").removeprefix("patches/").rstrip("/")


def _full_name(word: str) -> str:
    return _plain_name(word).removesuffix(".patch") + ".patch"


def split_lines(data: bytes) -> list[bytes]:
    """A patch's lines as git wrote them. A CR stays only where it belongs to the text of a patched file."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    lines = data.removesuffix(b"\n").split(b"\n")
    # git never ends a "diff --git" line with CR, so one there shows that the whole file was converted.
    if any(line.startswith(DIFF_START) and line.endswith(b"\r") for line in lines):
        return [line.removesuffix(b"\r") for line in lines]
    return lines


def _decode(lines: Sequence[bytes], origin: str) -> list[str]:
    text = []
    for number, line in enumerate(lines, 1):
        try:
            text.append(line.decode().rstrip())
        except UnicodeDecodeError:
            raise InputError(f"{origin}:{number}: not UTF-8 text; save the file as UTF-8") from None
    return text


def _mail_field(fields: Sequence[str], key: str, where: str) -> str:
    value = " ".join(email.parser.HeaderParser().parsestr("\n".join(fields)).get(key, "").split())
    if not value:
        raise InputError(f"{where}: no '{key}:' line in the header; a patch is the output of git format-patch")
    return str(email.header.make_header(email.header.decode_header(value))) if "=?" in value else value


def parse_patch(data: bytes, name: str, path: Path) -> Patch:
    origin = str(path)
    lines = split_lines(data)
    diff_start = next((i for i, line in enumerate(lines) if line.startswith(DIFF_START)), None)
    if diff_start is None:
        raise InputError(f"{origin}:{len(lines)}: no 'diff --git' line; a patch is the output of git format-patch")
    text = _decode(lines[:diff_start], origin)
    text = text[: text.index("---")] if "---" in text else text
    first = next((i for i, line in enumerate(text) if line), 0)
    blank = text.index("", first) if "" in text[first:] else len(text)
    author = _mail_field(text[first:blank], "From", f"{origin}:{first + 1}")
    subject = _mail_field(text[first:blank], "Subject", f"{origin}:{first + 1}")
    prose, trailers = split_message(text[blank:], origin, blank + 1)
    files = parse_diff(lines[diff_start:], origin, diff_start + 1)
    return Patch(name, path, author, re.sub(r"^\[PATCH[^]]*\]\s*", "", subject), prose, trailers, files)


def entry(line: str) -> str:
    """The patch that a line of the series file names; empty for a blank line or a comment."""
    return _plain_name(line.partition("#")[0].strip())


def read_names(patches_dir: Path) -> dict[str, int]:
    """The names in the series file, in order, each with its line."""
    path = patches_dir / "series"
    names: dict[str, int] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if name := entry(line):
            check_name(name, f"{path}:{number}")
            if name in names:
                raise InputError(f"{path}:{number}: {name} is already on line {names[name]}")
            names[name] = number
    return names


def _suggestion(word: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(names), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _chain(patches: dict[str, Patch], start: str, goal: str, seen: set[str]) -> list[str]:
    """A way from `start` to `goal` along Requires trailers; empty if there is none."""
    if start == goal:
        return [goal]
    if start in patches and start not in seen:
        seen.add(start)
        for required in patches[start].requires:
            if rest := _chain(patches, required, goal, seen):
                return [start, *rest]
    return []


def check_requirements(series: Sequence[Patch]) -> None:
    patches = {patch.name: patch for patch in series}
    earlier: set[str] = set()
    for patch in series:
        for trailer, required in zip(patch.tagged("Requires"), patch.requires, strict=True):
            where = f"{patch.path}:{trailer.line}"
            if required not in patches:
                raise InputError(
                    f"{where}: requires {required}, which is not in the series{_suggestion(required, patches)}"
                )
            if required not in earlier:
                if cycle := _chain(patches, required, patch.name, set()):
                    raise InputError(f"{where}: a cycle in Requires: {' -> '.join([patch.name, *cycle])}")
                raise InputError(f"{where}: requires {required}, which must come before it in the series")
        earlier.add(patch.name)


def load_patch(patches_dir: Path, name: str, line: int) -> Patch:
    path = patches_dir / name
    if not path.is_file():
        raise InputError(f"{patches_dir / 'series'}:{line}: there is no file {path}")
    return parse_patch(path.read_bytes(), name, path)


def load_series(patches_dir: Path) -> list[Patch]:
    """Every patch of the series, in order. Anything malformed is an InputError with file and line."""
    series = [load_patch(patches_dir, name, line) for name, line in read_names(patches_dir).items()]
    check_requirements(series)
    return series


def find(series: Sequence[Patch], word: str) -> list[Patch]:
    """The patches that a user means: a name with or without .patch, a folder, a path, or a file name alone."""
    name, path = _plain_name(word), Path(word).resolve()
    found = [
        p for p in series if p.name == _full_name(word) or p.name.startswith(f"{name}/") or p.path.resolve() == path
    ]
    if found:
        return found
    # The parts of a patch keep its name working after the rest of it is dropped.
    if found := [patch for patch in series if _full_name(word) in patch.split_from]:
        return found
    found = [patch for patch in series if patch.name.endswith(f"/{_full_name(word)}")]
    if len(found) > 1:
        raise InputError(f"'{word}' could be {' or '.join(patch.name for patch in found)}")
    if not found:
        known = {patch.name for patch in series} | {patch.name.split("/")[0] for patch in series}
        raise InputError(f"the series has no patch or folder '{word}'{_suggestion(name, known)}")
    return found


def find_all(series: Sequence[Patch], words: Iterable[str]) -> list[Patch]:
    """As `find`, for several words, each of which may be a list with commas. The result is in series order."""
    parts = [part.strip() for word in words for part in word.split(",")]
    names = {patch.name for part in parts for patch in find(series, part)}
    return [patch for patch in series if patch.name in names]


def with_requirements(series: Sequence[Patch], chosen: Iterable[Patch]) -> list[Patch]:
    names = {patch.name for patch in chosen}
    for patch in reversed(series):
        if patch.name in names:
            names.update(patch.requires)
    return [patch for patch in series if patch.name in names]


def with_dependents(series: Sequence[Patch], chosen: Iterable[Patch]) -> list[Patch]:
    names = {patch.name for patch in chosen}
    for patch in series:
        if names.intersection(patch.requires):
            names.add(patch.name)
    return [patch for patch in series if patch.name in names]


def _with_parts(series: Sequence[Patch], words: Iterable[str]) -> list[Patch]:
    """As `find_all`, but a name still means all that it held before it was split, unless it starts with "="."""
    parts = [part.strip() for word in words for part in word.split(",")]
    names = {patch.name for patch in find_all(series, (part for part in parts if not part.startswith("=")))}
    while more := {patch.name for patch in series if names.intersection(patch.split_from)} - names:
        names |= more
    return find_all(series, [*names, *(part[1:] for part in parts if part.startswith("="))])


def select(series: Sequence[Patch], only: Sequence[str] = (), without: Sequence[str] = ()) -> list[Patch]:
    """`only` brings in what its patches require; `without` takes out what requires its patches."""
    unwanted = _with_parts(series, without)
    for patch in unwanted:
        if patch.dependency:
            raise InputError(f"{patch.name} cannot be left out: the build needs its dependencies' patches")
    dropped = {patch.name for patch in with_dependents(series, unwanted)}
    for word in only:
        for part in word.split(","):
            if all(patch.name in dropped for patch in _with_parts(series, [part])):
                raise InputError(f"--only {part} asks for what --without leaves out, directly or through Requires")
    wanted = [patch for patch in (_with_parts(series, only) if only else series) if patch.name not in dropped]
    return with_requirements(series, [*wanted, *(patch for patch in series if patch.dependency)])
