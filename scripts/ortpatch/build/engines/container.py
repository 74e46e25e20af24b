"""Calls the build's own functions in the toolchain image."""

import csv
import dataclasses
import io
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast
from urllib.parse import unquote, urlsplit

from ortpatch.build import channel, cmake_project, downloads
from ortpatch.build.engines import network as host_network
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import Options
from ortpatch.errors import BuildError, InputError
from ortpatch.files import project_root

T = TypeVar("T")

CACHE = Path("/cache")
_PACKAGE = Path("/project/scripts/ortpatch")
_PATCHES = Path("/patches")
_SOURCE = Path("/source")
_MIRROR = Path("/mirror")
_ARCHIVES = Path("/archives")
_EXCHANGE = Path("/exchange")


def _mount(source: Path, target: Path, *flags: str) -> str:
    """Engines read this option as CSV, which lets a path hold commas and colons."""
    text = io.StringIO()
    fields = ["type=bind", f"source={source.resolve()}", f"target={target}", *flags]
    csv.writer(text, lineterminator="").writerow(fields)
    return f"--mount={text.getvalue()}"


def cache_path(cache_dir: Path) -> Path:
    """CMake records absolute paths. With the cache at the host's path, the host and containers share their objects."""
    try:
        cmake_project.check_cache_path(cache_dir)
    except InputError:
        return CACHE
    taken = (_PACKAGE.parents[1], _PATCHES, _SOURCE, _MIRROR, _ARCHIVES, _EXCHANGE)
    return CACHE if any(map(cache_dir.is_relative_to, taken)) else cache_dir


def _folder(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def _archives() -> tuple[list[str], dict[str, str]]:
    """The mounts and variables that give a container the host's conda channel and Debian snapshot."""
    mounts, variables = [], {downloads.SNAPSHOT_VARIABLE: downloads.find_snapshot()}
    if conda_forge := channel.configured():
        variables[channel.VARIABLE] = conda_forge
    for name, url in variables.items():
        if url.startswith("file:"):
            mounts.append(_mount(_folder(url), _ARCHIVES / name, "readonly"))
            variables[name] = (_ARCHIVES / name).as_uri()
    return mounts, variables


def _mounts(options: Options) -> tuple[list[str], Options]:
    """The engine's options that show `options`' folders to a container, and `options` as seen from there."""
    package = Path(__file__).resolve().parents[2]
    # An installed package holds the project's folders; a checkout holds the package.
    code = (package, _PACKAGE) if project_root().is_relative_to(package) else (project_root(), _PACKAGE.parents[1])
    readonly = [code, (options.patches_dir, _PATCHES)]
    # If the host knows no Debian mirror, the container uses its image's.
    cache, mirror = cache_path(options.cache_dir), downloads.known_mirror(options.mirror)
    inside = dataclasses.replace(options, cache_dir=cache, patches_dir=_PATCHES, mirror=mirror)
    if inside.mirror and inside.mirror.startswith("file:"):
        readonly.append((_folder(inside.mirror), _MIRROR))
        inside = dataclasses.replace(inside, mirror=_MIRROR.as_uri())
    if options.source and options.source.startswith(("/", "file://")):
        is_url = options.source.startswith("file://")
        path = options.source.removeprefix("file://").partition("#")[0] if is_url else options.source
        readonly.append((Path(path), _SOURCE))
        inside = dataclasses.replace(inside, source=options.source.replace(path, str(_SOURCE), 1))
    return [_mount(options.cache_dir, cache), *(_mount(*pair, "readonly") for pair in readonly)], inside


@dataclasses.dataclass(frozen=True)
class Container:
    engine: Engine
    image: str

    @property
    def name(self) -> str:
        return self.engine.name

    def call(self, function: Callable[..., T], options: Options, *arguments: object, network: bool) -> T:
        """`function(options, *arguments)` in a new container. The arguments and the result travel as JSON."""
        options.cache_dir.mkdir(parents=True, exist_ok=True)
        flags, inside = _mounts(options)
        fixed = {"HOME": "/tmp", "USER": "ortpatch", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
        fixed |= {"PYTHONPATH": str(_PACKAGE.parent), "ORTPATCH_CACHE_DIR": str(inside.cache_dir)}
        flags += ["--workdir=/tmp", "--entrypoint=python3", *(f"--env={name}={text}" for name, text in fixed.items())]
        # The host's network works where the daemon has no bridge, and reaches a proxy on localhost.
        flags.append("--network=host" if network else "--network=none")
        # A terminal brings the progress bar, but merges the two streams: only where they are one already.
        if sys.stdout.isatty() and sys.stderr.isatty():
            flags.append("--tty")
        # In the cache, not in /tmp: an engine in a snap or in a virtual machine does not see the host's /tmp.
        with tempfile.TemporaryDirectory(prefix=".exchange-", dir=options.cache_dir) as name:
            exchange = Path(name)
            mounts, variables = _archives()
            flags += mounts
            variables |= host_network.export(exchange, str(_EXCHANGE)) if network else {}
            request = [function.__module__, function.__name__, inside.to_json(), arguments]
            (exchange / "request.json").write_text(json.dumps(request))
            command = ["-m", "ortpatch.build.engines.inside", str(_EXCHANGE)]
            status = self.engine.run([*flags, _mount(exchange, _EXCHANGE)], self.image, command, variables)
            if not (exchange / "reply.json").is_file():
                hint = " (killed: out of memory?)" if status == 137 else ""
                raise BuildError(f"the {self.name} container ended with status {status}{hint}")
            reply = json.loads((exchange / "reply.json").read_bytes())
        if "error" not in reply:
            return cast(T, reply["value"])
        error = InputError if reply["status"] == InputError.exit_status else BuildError
        raise error(_with_host_paths(reply["error"], options))


def _with_host_paths(message: str, options: Options) -> str:
    places = {str(cache_path(options.cache_dir)): str(options.cache_dir), str(_PATCHES): str(options.patches_dir)}
    if options.source:
        places[str(_SOURCE)] = options.source.removeprefix("file://").partition("#")[0]
    return re.sub(rf"(?<![\w.-])({'|'.join(map(re.escape, places))})(?![\w-])", lambda match: places[match[1]], message)
