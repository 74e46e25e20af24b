"""Pinned files, from Debian, conda-forge or the Python package index, each checked by sha256."""

import http.client
import os
import re
import shutil
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

from ortpatch.build import cache, channel, pins, process, tools
from ortpatch.build.pins import Pin
from ortpatch.errors import BuildError
from ortpatch.files import replacing
from ortpatch.progress import Progress, say

SNAPSHOT_VARIABLE = "ORTPATCH_SNAPSHOT"
_PAUSES = (0, 1, 4)  # seconds before each attempt


class Gone(BuildError):
    """The mirror answers, and does not have the file."""


def _apt_mirror() -> str | None:
    if not shutil.which("apt-get"):
        return None
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    found = process.output([*query, "Origin: Debian", "Label: Debian"]).split()
    if not found:
        # Before the first `apt-get update` apt knows no origins, only addresses.
        listed = process.output([*query, "--no-release-info"]).split()
        found = [url for url in listed if urllib.parse.urlsplit(url).path.rstrip("/").endswith("/debian")]
    return next((url for url in found if url.startswith(("http:", "https:", "file:"))), None)


def known_mirror(chosen: str | None) -> str | None:
    """The mirror's URL, without a final slash: the user's choice, or else apt's."""
    mirror = chosen or os.environ.get("ORTPATCH_MIRROR") or _apt_mirror()
    return channel.as_url(mirror, "the mirror") if mirror else None


def find_mirror(chosen: str | None) -> str:
    """As `known_mirror`, for Debian's current packages, which the snapshot cannot give."""
    if not (mirror := known_mirror(chosen)):
        raise BuildError(
            "this needs a Debian mirror, and apt knows none on this machine; "
            "give one with --mirror URL or ORTPATCH_MIRROR (the URL of the folder that holds pool/)"
        )
    return mirror


def find_snapshot() -> str:
    return channel.as_url(os.environ.get(SNAPSHOT_VARIABLE) or pins.load().debian_snapshot, SNAPSHOT_VARIABLE)


def _opener(pin: Pin) -> urllib.request.OpenerDirector:
    """Uses the environment's proxies, or else apt's: a machine may reach its mirror in no other way."""
    proxies = urllib.request.getproxies()
    if not proxies and pin.pool and shutil.which("apt-config"):
        settings = process.output(["apt-config", "dump", "Acquire"])
        proxies = dict(re.findall(r'^Acquire::(https?)::[Pp]roxy "(http[^"]+)";', settings, re.MULTILINE))
    return urllib.request.build_opener(urllib.request.ProxyHandler(proxies))


def _from_mirror(pin: Pin, path: Path, mirror: str) -> None:
    url = f"{mirror}/{urllib.parse.quote(pin.conda or 'pool/main/' + pin.pool, safe='/+~')}"
    advice = f"try another with {'--conda-channel' if pin.conda else '--mirror'}"
    try:
        with _opener(pin).open(url, timeout=120) as response, path.open("wb") as file, Progress(pin.file) as progress:
            size = int(response.headers.get("Content-Length") or 0)
            while block := response.read(1 << 18):
                file.write(block)
                progress.update(file.tell() >> 10, max(size, file.tell()) >> 10)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        if getattr(error, "code", None) in (403, 404, 410) or isinstance(reason, FileNotFoundError):
            raise Gone(f"the mirror does not serve {url} ({reason}); {advice}") from None
        raise BuildError(f"cannot download {url}: {reason}; if the mirror is out of reach, {advice}") from None


def _from_index(pin: Pin, path: Path, cache_dir: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        arguments = ["download", "--quiet", "--no-deps", "--no-cache-dir", "--dest", folder]
        if pin.file.endswith(".whl"):
            # Only data and headers are taken from these wheels, so the same file serves every machine.
            tools.pip(cache_dir, [*arguments, pin.pypi], "3.11", "x86_64")
        else:
            # pip runs an sdist's build backend to read its metadata, so it must check the hash itself, first.
            requirement = Path(folder, "requirement.txt")
            requirement.write_text(f"{pin.pypi} --hash=sha256:{pin.sha256}\n")
            tools.own_pip(cache_dir, [*arguments, "--no-binary", pin.pypi.partition("=")[0], "-r", requirement])
        next(Path(folder).glob(f"*{Path(pin.file).suffix}")).replace(path)


def _attempt(pin: Pin, path: Path, cache_dir: Path, mirror: str) -> None:
    with replacing(path) as partial:
        if pin.pypi:
            _from_index(pin, partial, cache_dir)
        else:
            _from_mirror(pin, partial, mirror)
        if (found := cache.sha256(partial)) != pin.sha256:
            raise BuildError(f"{pin.file} arrived with sha256 {found}, but is pinned to {pin.sha256}")


def _fetch(pin: Pin, path: Path, cache_dir: Path, mirror: str) -> None:
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            return _attempt(pin, path, cache_dir, mirror)
        except BuildError as error:
            if isinstance(error, Gone) or pause == _PAUSES[-1]:
                raise
            say(f"{error}; trying again")


def _from_debian(pin: Pin, path: Path, cache_dir: Path, chosen: str | None) -> None:
    """A mirror drops a file when its package is updated. The snapshot is slower, but keeps it."""
    if not (mirror := known_mirror(chosen)):
        say("no Debian mirror is known, so the file comes from Debian's snapshot archive")
        return _fetch(pin, path, cache_dir, find_snapshot())
    try:
        _fetch(pin, path, cache_dir, mirror)
    except Gone as gone:
        say(f"the mirror lacks {pin.file}; trying Debian's snapshot archive")
        try:
            _fetch(pin, path, cache_dir, find_snapshot())
        except BuildError as error:
            raise Gone(f"{gone}\nThe snapshot archive failed too: {error}") from None


def download(pin: Pin, cache_dir: Path, mirror: str | None) -> Path:
    """The file in the cache, fetched if it is missing or damaged."""
    path = cache_dir / "downloads" / pin.file
    with cache.locked(cache_dir / "locks" / pin.file):
        if path.is_file():
            if cache.sha256(path) == pin.sha256:
                return path
            say(f"{pin.file} is damaged in the cache")
        say(f"downloading {pin.file}")
        if pin.pool:
            _from_debian(pin, path, cache_dir, mirror)
        else:
            _fetch(pin, path, cache_dir, channel.find(cache_dir) if pin.conda else "")
    return path
