"""Reading tarballs, Debian packages and wheels, as files for git."""

import io
import os
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ortpatch.build.pins import Pin
from ortpatch.errors import BuildError

FILE, EXECUTABLE, SYMLINK = "100644", "100755", "120000"

Member = tuple[str, str, bytes]  # name, git's mode, content (for a link, its target)


def _deb_data(path: Path) -> IO[bytes]:
    """A .deb is an ar archive: a signature, then members behind 60-byte headers, at even offsets."""
    with path.open("rb") as file:
        file.seek(len(b"!<arch>\n"))
        while header := file.read(60):
            size = int(header[48:58])
            if header.startswith(b"data.tar"):
                return io.BytesIO(file.read(size))
            file.seek(size + size % 2, os.SEEK_CUR)
    raise BuildError(f"{path} has no data.tar")


def _tar_members(file: IO[bytes], keep: str) -> Iterator[Member]:
    with file, tarfile.open(fileobj=file) as archive:
        for entry in archive:
            # Everything lies in one top folder: NAME-VERSION in a tarball, "." in a package.
            name = entry.name.partition("/")[2]
            if not name.startswith(keep):
                continue
            if entry.issym():
                yield name, SYMLINK, os.fsencode(entry.linkname)
            elif content := archive.extractfile(entry):
                yield name, EXECUTABLE if entry.mode & 0o100 else FILE, content.read()


def members(path: Path, pin: Pin) -> Iterator[Member]:
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            for name in wheel.namelist():
                if name.startswith(pin.root + pin.keep) and not name.endswith("/"):
                    yield name.removeprefix(pin.root), FILE, wheel.read(name)
    else:
        yield from _tar_members(_deb_data(path) if path.suffix == ".deb" else path.open("rb"), pin.keep)


def read_folder(folder: Path) -> dict[str, bytes]:
    """The files below a folder, by relative name, in order."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(folder).parts
    }
