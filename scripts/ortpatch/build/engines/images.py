"""The toolchain image, and the base image under it: present, pulled, or made from Debian's packages."""

import io
import tarfile
import tempfile
from pathlib import Path

from ortpatch.build import cache, downloads
from ortpatch.build.engines import debian, network
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import host_architecture
from ortpatch.errors import BuildError, InputError
from ortpatch.files import project_root, read_text
from ortpatch.progress import say

_SUITE = "bookworm"
DEFAULT_BASE = f"docker.io/library/debian:{_SUITE}-slim"
_BOOTSTRAPPED = f"localhost/ortpatch-base:{_SUITE}"
_UNPACKED = f"localhost/ortpatch-base:{_SUITE}-unpacked"

# The files are in place, so the packages' scripts can run in any order. Installing them again registers them.
_FINISH = f"""FROM {_UNPACKED}
RUN export DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin \\
 && touch /var/lib/dpkg/status && ln -s mawk /usr/bin/awk \\
 && dpkg --force-unsafe-io --force-depends --install /packages/base-passwd_*.deb /packages/base-files_*.deb \\
 && dpkg --force-unsafe-io --force-depends --unpack /packages/*.deb \\
 && dpkg --configure --pending && rm -r /packages
"""


def _bootstrap(engine: Engine, cache_dir: Path, mirror: str | None) -> None:
    say(f"making a base image from Debian's packages ({_SUITE})")
    mirror = downloads.find_mirror(mirror)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
        folder = Path(scratch)
        wanted = ["?essential", "apt", "mawk", "usr-is-merged"]
        packages = debian.download(wanted, _SUITE, host_architecture(), mirror, folder / "apt")
        with tarfile.open(folder / "root.tar", "w") as root:
            for member, content in debian.entries(packages):
                root.addfile(member, content)
            for package in packages:
                root.add(package, f"packages/{package.name}", filter=_owned_by_root)
            sources = debian.source_line(mirror, _SUITE).encode()
            member = tarfile.TarInfo("etc/apt/sources.list")
            member.size = len(sources)
            root.addfile(member, io.BytesIO(sources))
        engine.call("import", folder / "root.tar", _UNPACKED)
        (folder / "context").mkdir()
        (folder / "context/Dockerfile").write_text(_FINISH)
        engine.build(folder / "context", _BOOTSTRAPPED, {}, cache_dir / f"logs/{engine.name}-base-image.log")


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    return member


def _base(engine: Engine, wanted: str | None, cache_dir: Path, mirror: str | None) -> str:
    image = wanted or DEFAULT_BASE
    if engine.image_id(image):
        return image
    bootstrapped = engine.image_id(_BOOTSTRAPPED)
    # Once the default could not be pulled, no later build waits for the registry again.
    if wanted or not bootstrapped:
        say(f"pulling {image}")
        try:
            engine.call("pull", "--quiet", image)
            return image
        except BuildError as error:
            if "invalid reference format" in str(error):
                raise InputError(f"--base-image: {image!r} is not the name of an image") from None
            say(f"{error}\nusing {_BOOTSTRAPPED} in place of {image}")
    if not bootstrapped:
        try:
            _bootstrap(engine, cache_dir, mirror)
        except BuildError as error:
            raise BuildError(f"no base image: {error}\nName a Debian 12 image with --base-image.") from None
    return _BOOTSTRAPPED


def toolchain(engine: Engine, base_image: str | None, cache_dir: Path, mirror: str | None) -> str:
    """The name of the image of docker/Dockerfile. Only that file and the base image decide whether it is built."""
    dockerfile = read_text(project_root() / "docker/Dockerfile")
    with cache.locked(cache_dir / f"locks/{engine.name}-image"):
        base = _base(engine, base_image, cache_dir, mirror)
        tag = f"localhost/ortpatch-toolchain:{cache.digest(dockerfile, engine.image_id(base))[:12]}"
        if not engine.image_id(tag):
            log = cache_dir / f"logs/{engine.name}-toolchain-image.log"
            say(f"building the image {tag} (log: {log})")
            with tempfile.TemporaryDirectory(prefix="ortpatch-") as context:
                Path(context, "Dockerfile").write_text(dockerfile)
                network.export(Path(context), "/tmp/host")
                # An image is built without the host's folders, so a mirror on disk cannot serve it.
                remote = mirror if mirror and mirror.startswith(("http://", "https://")) else ""
                arguments = {"BASE_IMAGE": base, "MIRROR": remote, **network.proxies()}
                engine.build(Path(context), tag, arguments, log)
    return tag
