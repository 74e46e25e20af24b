"""Where the build runs: in Docker, in Podman, or on the host."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ortpatch.build.engines import images
from ortpatch.build.engines.container import Container, cache_path
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import Options
from ortpatch.build.results import Result
from ortpatch.errors import BuildError
from ortpatch.progress import say

T = TypeVar("T")

_ENGINES = ("docker", "podman")
CHOICES = ("auto", *_ENGINES, "host")


def relative(result: Result, options: Options) -> str:
    """A result's folder as both the host and a container can find it: relative to the cache."""
    return str(result.folder.relative_to(options.cache_dir))


class Host:
    name = "host"

    def call(self, function: Callable[..., T], options: Options, *arguments: object, network: bool) -> T:
        return function(options, *arguments)


Place = Container | Host


def _container(name: str, base_image: str | None, cache_dir: Path, mirror: str | None) -> Container:
    engine = Engine.connect(name)
    image = images.toolchain(engine, base_image, cache_dir, mirror)
    # An engine may answer and still be unable to start a container, as in many sandboxes.
    if status := engine.run(["--network=none", "--entrypoint=true"], image, [], {}):
        raise BuildError(f"it cannot start a container (status {status})")
    moved = "" if cache_path(cache_dir) == cache_dir else f"; its {cache_path(cache_dir)} is {cache_dir}"
    say(f"engine: {name}, with the image {image}{moved}")
    return Container(engine, image)


def choose(name: str, base_image: str | None, cache_dir: Path, mirror: str | None) -> Place:
    """The engine asked for, ready to run; for "auto", the first that works. Says which, and why not the others."""
    for candidate in _ENGINES:
        if name not in (candidate, "auto"):
            continue
        try:
            return _container(candidate, base_image, cache_dir, mirror)
        except BuildError as error:
            if name == candidate:
                raise BuildError(f"--engine {name} does not work: {error}") from None
            say(f"not using {candidate}: {error}")
    say("engine: host")
    return Host()
