"""What a child has run. A model can damage memory and leave the crash to a later one."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ortpatch.runtime.child import narrow

_MOST_LOADS = 5000
_MOST_BYTES = 2**26
_LARGEST = 2**22  # Of a model or an input that is kept.


@dataclass
class Load:
    """One session. A model or inputs too large to keep are None."""

    label: str
    settings: Mapping[str, Any]
    model: bytes | None
    feeds: Mapping[str, Any] | None = None
    size: int = field(default=0, repr=False)


class History:
    """The newest loads of one child."""

    def __init__(self) -> None:
        self.loads: deque[Load] = deque()
        self._size = 0

    def loaded(self, label: str, model: bytes | Path, settings: Mapping[str, Any]) -> Load:
        if isinstance(model, Path):  # The caller may write another model there.
            label = label or model.name
            content = model.read_bytes() if model.is_file() and model.stat().st_size <= _LARGEST else None
        else:
            content = model if len(model) <= _LARGEST else None
        self.loads.append(load := Load(label, settings, content))
        self._grow(load, len(content or b""))
        return load

    def fed(self, load: Load, feeds: Mapping[str, Any]) -> None:
        size = sum(getattr(value, "nbytes", 0) for value in feeds.values())
        if load.feeds is None and size <= _LARGEST and self.loads and load is self.loads[-1]:
            load.feeds = dict(feeds)
            self._grow(load, size)

    def _grow(self, load: Load, size: int) -> None:
        load.size += size
        self._size += size
        while len(self.loads) > _MOST_LOADS or self._size > _MOST_BYTES:
            self._size -= self.loads.popleft().size


def labels(loads: Sequence[Load]) -> list[str]:
    """Each once, in the order of their first load."""
    return list(dict.fromkeys(load.label or "an unnamed model" for load in loads))


def save(loads: Sequence[Load], folder: Path) -> None:
    """Writes N.onnx, N.npz (its tensor inputs) and loads.json. Types that NumPy lacks are saved in a wider one."""
    folder.mkdir(parents=True, exist_ok=True)
    index = []
    for number, load in enumerate(loads):
        stem = f"{number:04}"
        if load.model is not None:
            (folder / f"{stem}.onnx").write_bytes(load.model)
        if load.feeds is not None:
            tensors = {name: value for name, value in load.feeds.items() if isinstance(value, np.ndarray)}
            arrays: dict[str, Any] = {name: narrow.widened(value) for name, value in tensors.items()}
            np.savez(folder / f"{stem}.npz", **arrays)
        index.append({"file": stem, "label": load.label, "options": load.settings})
    (folder / "loads.json").write_text(json.dumps(index, indent=1))
