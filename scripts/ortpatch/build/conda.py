"""Unpacking pinned conda-forge packages, without conda."""

import json
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ortpatch.build import cache, downloads, pins, process, tools
from ortpatch.build.pins import Pin
from ortpatch.progress import say

_DECOMPRESS = """
import shutil, sys
sys.path.append(sys.argv[3])
try:
    from compression import zstd
except ImportError:
    import zstandard as zstd
with zstd.open(sys.argv[1]) as source, open(sys.argv[2], "wb") as target:
    shutil.copyfileobj(source, target)
"""


def _decompress(source: Path, target: Path, cache_dir: Path) -> None:
    """The standard library reads Zstandard only from Python 3.14 on, and there only if it was built with it."""
    library: Path | str = ""
    try:
        __import__("compression.zstd")
    except ImportError:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        library = tools.packages(cache_dir, "unpack", pins.load().tools["unpack"], version)
    process.output([sys.executable, "-I", "-S", "-c", _DECOMPRESS, source, target, library])


def _extract(package: Path, folder: Path, keep: str, cache_dir: Path) -> None:
    """A .conda file is a zip file, whose member pkg-*.tar.zst holds the files."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch, zipfile.ZipFile(package) as outer:
        name = next(name for name in outer.namelist() if name.startswith("pkg-"))
        plain = Path(scratch, "files.tar")
        _decompress(Path(outer.extract(name, scratch)), plain, cache_dir)
        with tarfile.open(plain) as archive:
            # The sha256 vouches for the content. Python 3.14's default filter would refuse some of the links.
            archive.extraction_filter = lambda member, _: member
            members = [member for member in archive if member.name.startswith(keep)]
            for member in members:
                member.uid = member.gid = 0
                member.uname = member.gname = ""
            archive.extractall(folder, members)


def unpacked(
    name: str, packages: Sequence[Pin], cache_dir: Path, finish: Callable[[Path], None] = lambda folder: None
) -> Path:
    """A folder in the cache that holds the packages' files. `finish` may change them before anyone sees them."""
    folder = cache_dir / "conda" / f"{name}-{cache.digest([(pin.sha256, pin.keep) for pin in packages])}"
    if folder.is_dir():
        return folder
    with cache.locked(cache_dir / "locks" / folder.name):
        if not folder.is_dir():
            files = [downloads.download(pin, cache_dir, None) for pin in packages]
            say(f"unpacking {name}")
            with cache.filling(folder) as partial:
                for pin, file in zip(packages, files, strict=True):
                    _extract(file, partial, pin.keep, cache_dir)
                finish(partial)
    return folder


def pinned(*keys: str) -> list[Pin]:
    """The packages that conda_pins.json lists below these keys; none if it has no such list."""
    entry = json.loads(Path(__file__).with_name("conda_pins.json").read_bytes())
    for key in keys:
        entry = entry.get(key, {})
    return [Pin(path.rpartition("/")[2], sha256, conda=path) for path, sha256 in entry.items()]
