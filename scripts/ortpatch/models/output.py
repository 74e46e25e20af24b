"""What the commands print and write."""

from collections.abc import Iterable
from pathlib import Path

from ortpatch.errors import InputError


def printable(text: str) -> str:
    """Names may hold line breaks, escape sequences and marks that reverse text. They are shown, not obeyed."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not next(folder for folder in path.absolute().parents if folder.exists()).is_dir():
        raise InputError(f"cannot write {path}: {path.parent} is not a folder")
    for source in sources:
        if path.exists() and source.exists() and path.samefile(source):
            raise InputError(f"writing {path} would overwrite the input {source}; choose another name")
