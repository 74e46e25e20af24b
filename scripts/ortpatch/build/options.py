"""What to build. Options hold plain values, so that they can cross into a container as JSON."""

import json
import platform
from dataclasses import asdict, dataclass
from pathlib import Path

ARCHITECTURES = ("x86_64", "aarch64")


def host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@dataclass(frozen=True)
class Python:
    """A CPython to build for."""

    version: str  # "3.11"
    executable: str  # on the host; compiling does not need it
    headers: str | None = None  # Released, and not used: the build fetches the headers.

    @property
    def tag(self) -> str:
        return "cp" + self.version.replace(".", "")


@dataclass(frozen=True)
class Options:
    cache_dir: Path
    patches_dir: Path
    architectures: tuple[str, ...]
    pythons: tuple[Python, ...]
    jobs: int | None = None  # None: as many as the cores and the free memory allow
    mirror: str | None = None  # None: from the environment or from apt, once a download needs it
    source: str | None = None  # an absolute path or a git URL; None: the pinned release
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    shared_lib: bool = False

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @staticmethod
    def from_json(text: str) -> "Options":
        fields = json.loads(text)
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        fields |= {name: Path(fields[name]) for name in ("cache_dir", "patches_dir")}
        fields["pythons"] = tuple(Python(**python) for python in fields["pythons"])
        return Options(**fields)
