"""Debian's packages as a root file system."""

import io
import tarfile

import pytest

from ortpatch.build.engines import debian
from ortpatch.errors import BuildError


def package(path, files):
    """`files` maps a name to its bytes, to the target of a link, or to None for a folder."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as archive:
        for name, content in {"./": None, **files}.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size, member.mode = len(content), 0o4755
            else:
                member.type, member.linkname = (tarfile.SYMTYPE, content) if content else (tarfile.DIRTYPE, "")
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    parts = b"control.tar.xz".ljust(48) + b"1".ljust(10) + b"`\nx\n" + b"data.tar.xz".ljust(48)
    path.write_bytes(b"!<arch>\n" + parts + b"%-10d`\n" % data.tell() + data.getvalue())
    return path


@pytest.fixture
def packages(tmp_path):
    libc = {"./lib/": None, "./usr/": None, "./lib/x/ld.so": b"loader", "./lib64/ld.so": "/lib/x/ld.so"}
    python = {"./usr/": None, "./usr/lib/": None, "./usr/share/doc": b"", "./usr/lib/up": "../../../../etc/passwd"}
    return [package(tmp_path / "libc.deb", libc), package(tmp_path / "python.deb", python)]


def test_every_path_comes_once_and_lib_is_in_usr(packages):
    names = [member.name for member, _ in debian.entries(packages)]
    assert len(names) == len(set(names))  # Docker refuses a repeated one
    assert "usr/lib/x/ld.so" in names


def test_links_stay_inside_the_root(packages, tmp_path):
    root = tmp_path / "root"
    debian.unpack(packages, root, ("lib", "usr/lib"))
    root = root.rename(tmp_path / "moved")
    assert (root / "lib64/ld.so").read_bytes() == b"loader"
    assert (root / "lib64/ld.so").stat().st_mode & 0o7777 == 0o755
    assert (root / "lib/up").resolve() == root / "etc/passwd"
    assert not (root / "usr/share").exists()


def test_another_file_is_refused(tmp_path):
    (tmp_path / "page.deb").write_text("<html>")
    with pytest.raises(BuildError, match="not a Debian package"):
        debian.unpack([tmp_path / "page.deb"], tmp_path / "root")


def test_without_apt_the_error_says_what_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match="needs apt-get"):
        debian.download(["apt"], "bookworm", "x86_64", tmp_path.as_uri(), tmp_path)
