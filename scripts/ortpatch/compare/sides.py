"""The two things to compare, and running one."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import onnx

from ortpatch.compare.saved import Run
from ortpatch.errors import InputError
from ortpatch.models.loading import TEXT_SUFFIX, load_model
from ortpatch.models.output import printable
from ortpatch.runtime.runner import Failure, Level, Options, Runner, Values

T = TypeVar("T")


@dataclass(frozen=True)
class Side:
    path: Path
    model: onnx.ModelProto
    python: str
    level: Level

    def run(self, feeds: Values, libraries: Sequence[Path], timeout: float) -> tuple[Run, Failure | None]:
        """On those of `feeds` that the model takes."""
        names = {value.name for value in self.model.graph.input}
        source = self.model if self.path.suffix.lower() == TEXT_SUFFIX else self.path
        with Runner(self.python, timeout=timeout) as runner:
            label = f"{self.path} on {runner.info().name}, level {self.level}"
            own = {name: value for name, value in feeds.items() if name in names}
            result = runner.run(source, own, Options(self.level, libraries=libraries))
        return Run(label, feeds, result.outputs), result.failure


def explain(run: Run, failure: Failure) -> str:
    advice = "; give its library with --custom-ops" if "not a registered function/op" in failure.message else ""
    return printable(f"{run.label}: {' '.join(str(failure).split())}{advice}")


def _pair(values: Sequence[T], flag: str) -> tuple[T, T]:
    if len(values) > 2:
        raise InputError(f"give {flag} once for both runs, or twice")
    return values[0], values[-1]


def choose(paths: Sequence[Path], pythons: Sequence[str], levels: Sequence[Level], single: bool) -> list[Side]:
    """Two sides; or one, if `single` allows it and nothing is given twice."""
    if max(len(paths), len(pythons), len(levels)) < 2 and not single:
        if levels and levels[0] == "none":
            raise InputError("--level none leaves nothing to compare with: name a second level, model or --python")
        levels = ["none", *(levels or ["all"])]
    count = max(len(paths), len(pythons), len(levels))
    models = {path: load_model(path) for path in dict.fromkeys(paths)}
    default: list[Level] = ["all"]
    columns = _pair(paths, "MODEL"), _pair(pythons or [sys.executable], "--python"), _pair(levels or default, "--level")
    return [Side(path, models[path], python, level) for path, python, level in zip(*columns, strict=True)][:count]
