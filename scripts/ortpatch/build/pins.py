"""The pinned downloads and tools, read from pins.json."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PINS_FILE = Path(__file__).with_name("pins.json")


@dataclass(frozen=True)
class Pin:
    """One file: from a Debian mirror (`pool`), the Python package index (`pypi`) or conda-forge (`conda`)."""

    file: str
    sha256: str
    pool: str = ""  # its path below MIRROR/pool/main/
    pypi: str = ""  # the requirement that gives it
    root: str = ""  # the folder of a wheel that becomes the top of the tree
    keep: str = ""  # only paths that start with this are unpacked
    ort_patch: str = ""  # ORT's own patch for this dependency, which CMake skips for a local source
    fallback: tuple["Pin", ...] = ()  # unpacked together, when the mirror no longer has this file
    conda: str = ""  # its path below the conda-forge channel


@dataclass(frozen=True)
class Pins:
    onnxruntime: str
    series: int  # the N of +ortpatch.N
    source: Pin
    official_wheel: Pin
    dependencies: dict[str, Pin]
    tools: dict[str, list[str]]
    # The wheel that gives the Python tools which the release lacks.
    newer_wheel: Pin = field(default_factory=lambda: load().newer_wheel)
    # A mirror that keeps every pinned file for good.
    debian_snapshot: str = field(default_factory=lambda: load().debian_snapshot)

    def __post_init__(self) -> None:
        # Another released order has the last two fields before `dependencies`, and a Pin in that place shows it.
        names = ("newer_wheel", "debian_snapshot", "dependencies", "tools")
        given: tuple[object, ...] = (self.dependencies, self.tools, self.newer_wheel, self.debian_snapshot)
        if isinstance(given[0], Pin):
            for name, value in zip(names, given, strict=True):
                object.__setattr__(self, name, value)


def _pin(fields: dict[str, Any]) -> Pin:
    file = fields.get("file") or fields["pool"].rpartition("/")[2]
    return Pin(**{**fields, "file": file, "fallback": tuple(map(_pin, fields.get("fallback", ())))})


def load() -> Pins:
    data = json.loads(PINS_FILE.read_bytes())
    return Pins(
        onnxruntime=data["onnxruntime"],
        series=data["series"],
        source=_pin(data["source"]),
        official_wheel=_pin(data["official_wheel"]),
        newer_wheel=_pin(data["newer_wheel"]),
        debian_snapshot=data["debian_snapshot"],
        dependencies={name: _pin(fields) for name, fields in data["dependencies"].items()},
        tools=data["tools"],
    )
