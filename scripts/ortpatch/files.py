"""Reading the text that people save, and writing outputs whole or not at all."""

import contextlib
import json
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortpatch.errors import InputError, WriteError

_NOT_FILES = {
    stat.S_IFDIR: "a folder",
    stat.S_IFLNK: "a link",
    stat.S_IFIFO: "a pipe",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
}


def read_bytes(path: Path) -> bytes:
    """For JSON and YAML, whose libraries know the encodings that their formats allow."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The file's text with LF line ends, whether it was saved as UTF-8 or UTF-16, with or without a BOM."""
    data = read_bytes(path)
    try:
        # Not plain utf-8-sig, as `>` in Windows PowerShell writes UTF-16. Nothing in this call is particular to JSON.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_destination(path: Path, sources: Iterable[Path] = (), *, appended: bool = False) -> None:
    """Refuses an output that would take the place of anything but a regular file, or of one of the `sources`.

    `replacing` checks every output, but a command calls this first: it knows its inputs, and has done no work yet.
    A file that is only `appended` to may be named through a link, as the link then stays.
    """
    try:
        found = path.stat() if appended else path.lstat()
    except FileNotFoundError:
        return
    except NotADirectoryError:
        raise InputError(f"cannot write {path}: {path.parent} is not a folder") from None
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror}") from None
    for source in sources:
        with contextlib.suppress(OSError):  # Whoever reads a missing input reports it.
            if path.samefile(source):
                raise InputError(f"writing {path} would overwrite the input {source}; choose another name")
    if not stat.S_ISREG(found.st_mode):
        kind = _NOT_FILES.get(stat.S_IFMT(found.st_mode), "a special file")
        raise InputError(f"cannot write {path}: it is {kind}, not a regular file; choose another name")


@contextlib.contextmanager
def writing(path: Path, temporary: Path | None = None) -> Iterator[None]:
    """Puts a failure down to `path`: the system names a temporary file, or on a full disk none."""
    try:
        yield
    except OSError as error:
        named = {str(name) for name in (error.filename, error.filename2) if name is not None}
        if not error.strerror or (temporary and named and str(temporary) not in named):
            raise  # It is about something else, such as the file that is being copied.
        raise WriteError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which becomes `path` if the block ends without an error."""
    check_destination(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    # Shortened, as `path` may have the longest name that its file system takes.
    temporary = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with writing(path, temporary):
            yield temporary
            temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=2) + "\n")


def project_root() -> Path:
    """The folder that holds patches/, ort_tests/ and docker/: the checkout, or the copy in an installed package."""
    package = Path(__file__).resolve().parent
    installed = package / "_project"
    return installed if installed.is_dir() else package.parent.parent


def default_cache_dir() -> Path:
    if chosen := os.environ.get("ORTPATCH_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ortpatch"
