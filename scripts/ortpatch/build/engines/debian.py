"""Debian's binary packages, for any architecture, as a root file system.

apt runs on private state, so it needs no root and leaves the machine's own alone. It finds today's versions in the
archive's signed index: there is no pin to lose when Debian replaces a package.
"""

import io
import os
import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from ortpatch.build import process
from ortpatch.errors import BuildError

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_MERGED_INTO_USR = ("bin", "lib", "lib64", "sbin")
_AR_MAGIC = b"!<arch>\n"

Entry = tuple[tarfile.TarInfo, IO[bytes] | None]


def source_line(mirror: str, suite: str) -> str:
    return f"deb [signed-by={KEYRING}] {mirror} {suite} main\n"


def download(packages: Sequence[str], suite: str, architecture: str, mirror: str, folder: Path) -> list[Path]:
    """The files of `packages` and of all that they depend on. `folder` is scratch space, and holds them."""
    if not shutil.which("apt-get") or not KEYRING.is_file():
        raise BuildError("fetching Debian's packages needs apt-get and the package debian-archive-keyring")
    for name in "lists/partial", "archives/partial", "none":
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    # From a file: mirror, apt would use the packages where they lie.
    (folder / "sources.list").write_text(source_line(re.sub("^file:", "copy:", mirror), suite))
    # Read first, this keeps the machine's hooks and preferences out. Its way to the network is passed on.
    (folder / "apt.conf").write_text(
        process.output(["apt-config", "dump", "--no-empty", "Acquire"])
        + f'\nDir::Etc::Parts "{folder}/none";\nDir::Etc::Main "{folder}/none/apt.conf";\n'
    )
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "none",
        "Dir::Etc::Preferences": folder / "none/preferences",
        "Dir::Etc::PreferencesParts": folder / "none",
        "Dir::State": folder,
        "Dir::State::Status": folder / "status",
        "Dir::Cache": folder,
        "APT::Architecture": ARCHITECTURES[architecture],
        "APT::Architectures": ARCHITECTURES[architecture],
        "APT::Sandbox::User": "root",
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    environment = {**os.environ, "APT_CONFIG": str(folder / "apt.conf")}
    process.output([*apt, "update"], env=environment)
    process.output([*apt, "install", "--download-only", "--no-install-recommends", *packages], env=environment)
    return sorted((folder / "archives").glob("*.deb"))


def _data(package: Path) -> tarfile.TarFile:
    with package.open("rb") as file:
        if file.read(len(_AR_MAGIC)) == _AR_MAGIC:
            while header := file.read(60):
                size = int(header[48:58])
                if header.startswith(b"data.tar"):
                    return tarfile.open(fileobj=io.BytesIO(file.read(size)), mode="r|*")
                file.seek(size + size % 2, os.SEEK_CUR)
    raise BuildError(f"{package} is not a Debian package")


def _merged(name: str) -> str:
    path = posixpath.normpath("/" + name.lstrip("/"))[1:]
    return f"usr/{path}" if path.partition("/")[0] in _MERGED_INTO_USR else path


def entries(packages: Iterable[Path]) -> Iterator[Entry]:
    """The packages' files, each with its content, laid out with /bin and /lib as links into /usr."""
    seen = {"", *map(_merged, _MERGED_INTO_USR)}  # packages share folders
    for name in _MERGED_INTO_USR:
        link, target = tarfile.TarInfo(name), tarfile.TarInfo(f"usr/{name}")
        link.type, link.linkname = tarfile.SYMTYPE, target.name
        target.type, target.mode = tarfile.DIRTYPE, 0o755
        yield from ((target, None), (link, None))
    for package in packages:
        with _data(package) as archive:
            for member in archive:
                member.name = _merged(member.name)
                if member.name in seen:
                    continue
                seen.add(member.name)
                if member.islnk():
                    member.linkname = _merged(member.linkname)
                yield member, archive.extractfile(member) if member.isfile() else None


def unpack(packages: Iterable[Path], root: Path, keep: tuple[str, ...] = ("",)) -> None:
    """Writes the files whose paths start with one of `keep`. No link leads out of `root`."""
    for member, content in entries(packages):
        if not member.name.startswith(keep):
            continue
        path = root / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            path.mkdir(exist_ok=True)
            continue
        path.unlink(missing_ok=True)
        if content:
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(member.mode & 0o755)
        elif member.islnk():
            shutil.copy(root / member.linkname, path)
        elif member.issym():
            target = posixpath.normpath(posixpath.join("/", posixpath.dirname(member.name), member.linkname))
            path.symlink_to(os.path.relpath(root / target.lstrip("/"), path.parent))
