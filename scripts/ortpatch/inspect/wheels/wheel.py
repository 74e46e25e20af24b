"""What one wheel can load, from the description that `probing` makes of it."""

import json
import lzma
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortpatch.runtime.surface import Kernel, Schema, Surface

OURS = "ortpatch"


def stored(name: str) -> Path:
    return Path(__file__).parent.with_name("targets") / f"{name}.json.xz"


def read_description(path: Path) -> Any:
    return json.loads(lzma.decompress(path.read_bytes()))


@dataclass(frozen=True)
class Signature:
    """What a schema demands of a node, types apart."""

    deprecated: bool
    input_count: Sequence[int]  # The least and the most.
    output_count: Sequence[int]
    required: Sequence[str]
    attribute_types: Mapping[str, int]
    any_attribute: bool  # It lets attributes pass that it does not list.


class Wheel:
    def __init__(self, described: Mapping[str, Any]) -> None:
        self.version: str = described["version"]
        self.ir: int = described["ir"]
        self.opsets: dict[str, int] = described["opsets"]  # The highest of each domain.
        self.widened: list[str] = described["widened"]  # Types that run on a float kernel, between Casts.
        self.refused: dict[str, list[dict[str, int]]] = described["refused"]  # Attributes' values, by operator.
        self._surface = Surface({**described, "names": ()})
        self._signatures = {tuple(key): Signature(**fields) for *key, fields in described["signatures"]}
        self._revisions: dict[tuple[str, str], list[Schema]] = defaultdict(list)
        for (domain, name, _), schema in sorted(self._surface.schemas.items()):
            self._revisions[domain, name].append(schema)

    @classmethod
    def read(cls, path: Path) -> "Wheel":
        return cls(read_description(path))

    @property
    def is_ours(self) -> bool:
        return OURS in self.version

    def revisions(self, domain: str, name: str) -> list[Schema]:
        """The oldest first."""
        return self._revisions.get((domain, name), [])

    def schema(self, domain: str, name: str, opset: int) -> Schema | None:
        return next((each for each in reversed(self.revisions(domain, name)) if each.revision <= opset), None)

    def signature(self, schema: Schema) -> Signature:
        return self._signatures[schema.domain, schema.name, schema.revision]

    def kernels(self, schema: Schema) -> list[Kernel]:
        return self._surface.kernels(schema, serve_later=self.is_ours)
