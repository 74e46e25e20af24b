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

from ortpatch.build import downloads
from ortpatch.build.engines import network as host_network
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import Options
from ortpatch.errors import BuildError, InputError
from ortpatch.files import project_root

T = TypeVar("T")

# Fixed paths: the objects in the cache then serve every clone, and both engines.
CACHE = Path("/cache")
_PACKAGE = Path("/project/scripts/ortpatch")
_PATCHES = Path("/patches")
_SOURCE = Path("/source")
_MIRROR = Path("/mirror")
_EXCHANGE = Path("/exchange")


def _mount(source: Path, target: Path, *flags: str) -> str:
    """Engines read this option as CSV, which lets a path hold commas and colons."""
    text = io.StringIO()
    fields = ["type=bind", f"source={source.resolve()}", f"target={target}", *flags]
    csv.writer(text, lineterminator="").writerow(fields)
    return f"--mount={text.getvalue()}"


def _host_mirror(options: Options) -> str | None:
    """If the host knows no Debian mirror, the container uses its image's."""
    try:
        return downloads.find_mirror(options.mirror)
    except BuildError:
        return None


def _mounts(options: Options) -> tuple[list[str], Options]:
    """The engine's options that show `options`' folders to a container, and `options` as seen from there."""
    package = Path(__file__).resolve().parents[2]
    # An installed package holds the project's folders; a checkout holds the package.
    code = (package, _PACKAGE) if project_root().is_relative_to(package) else (project_root(), _PACKAGE.parents[1])
    readonly = [code, (options.patches_dir, _PATCHES)]
    inside = dataclasses.replace(options, cache_dir=CACHE, patches_dir=_PATCHES, mirror=_host_mirror(options))
    if inside.mirror and inside.mirror.startswith("file:"):
        readonly.append((Path(unquote(urlsplit(inside.mirror).path)), _MIRROR))
        inside = dataclasses.replace(inside, mirror=_MIRROR.as_uri())
    if options.source and options.source.startswith(("/", "file://")):
        is_url = options.source.startswith("file://")
        path = options.source.removeprefix("file://").partition("#")[0] if is_url else options.source
        readonly.append((Path(path), _SOURCE))
        inside = dataclasses.replace(inside, source=options.source.replace(path, str(_SOURCE), 1))
    return [_mount(options.cache_dir, CACHE), *(_mount(*pair, "readonly") for pair in readonly)], inside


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
        fixed |= {"PYTHONPATH": str(_PACKAGE.parent), "ORTPATCH_CACHE_DIR": str(CACHE)}
        flags += ["--workdir=/tmp", "--entrypoint=python3", *(f"--env={name}={text}" for name, text in fixed.items())]
        # The host's network works where the daemon has no bridge, and reaches a proxy on localhost.
        flags.append("--network=host" if network else "--network=none")
        # A terminal brings the progress bar, but merges the two streams: only where they are one already.
        if sys.stdout.isatty() and sys.stderr.isatty():
            flags.append("--tty")
        # In the cache, not in /tmp: an engine in a snap or in a virtual machine does not see the host's /tmp.
        with tempfile.TemporaryDirectory(prefix=".exchange-", dir=options.cache_dir) as name:
            exchange = Path(name)
            variables = host_network.export(exchange, str(_EXCHANGE)) if network else {}
            request = [function.__module__, function.__name__, inside.to_json(), arguments]
            (exchange / "request.json").write_text(json.dumps(request))
            command = ["-m", "ortpatch.build.engines.inside", str(_EXCHANGE)]
            status = self.engine.run([*flags, _mount(exchange, _EXCHANGE)], self.image, command, variables)
            if not (exchange / "reply.json").is_file():
                hint = " (killed: out of memory?)" if status == 137 else ""
                raise BuildError(f"the {self.name} container ended with status {status}{hint}")
            reply = json.loads((exchange / "reply.json").read_text())
        if "error" not in reply:
            return cast(T, reply["value"])
        error = InputError if reply["status"] == InputError.exit_status else BuildError
        raise error(_with_host_paths(reply["error"], options))


def _with_host_paths(message: str, options: Options) -> str:
    places = {str(CACHE): str(options.cache_dir), str(_PATCHES): str(options.patches_dir)}
    if options.source:
        places[str(_SOURCE)] = options.source.removeprefix("file://").partition("#")[0]
    return re.sub(rf"(?<![\w.-])({'|'.join(places)})(?![\w-])", lambda match: places[match[1]], message)
