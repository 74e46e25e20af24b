"""Finished builds: a folder in the cache for each, and their copies in the output folder."""

import contextlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortpatch.build import cache
from ortpatch.build.options import Options
from ortpatch.files import replacing

MANIFEST_SUFFIX = ".manifest.json"


@dataclass(frozen=True)
class Result:
    """The wheel for one architecture and one Python, in CACHE/wheels/KEY."""

    folder: Path

    @property
    def manifest_file(self) -> Path:
        return next(self.folder.glob(f"*{MANIFEST_SUFFIX}"))

    @property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads(self.manifest_file.read_bytes()))

    @property
    def architecture(self) -> str:
        return str(self.manifest["architecture"])

    @property
    def python_version(self) -> str:
        return str(self.manifest["python"])

    @property
    def wheel(self) -> Path:
        return next(self.folder.glob("*.whl"))

    @property
    def shared_lib(self) -> Path | None:
        return next(self.folder.glob("*.tar.gz"), None)

    def is_intact(self) -> bool:
        try:
            return bool(cache.sha256(self.wheel) == self.manifest["sha256"])
        except (StopIteration, OSError, ValueError, KeyError):
            return False


def _archive_pattern(architecture: str) -> str:
    return f"onnxruntime-*+ortpatch.*-linux-{architecture}.tar.gz"


def has_shared_lib(architectures: Iterable[str], output_dir: Path) -> bool:
    return any(any(output_dir.glob(_archive_pattern(architecture))) for architecture in architectures)


def withdraw(options: Options, output_dir: Path) -> None:
    """Remove what this build is to replace, so that a failure leaves nothing that looks current."""
    for architecture in options.architectures:
        patterns = [_archive_pattern(architecture)]
        for python in options.pythons:
            stem = f"onnxruntime-*+ortpatch.*-{python.tag}-{python.tag}-*_{architecture}"
            patterns += [f"{stem}.whl", stem + MANIFEST_SUFFIX]
        for pattern in patterns:
            for path in output_dir.glob(pattern):
                path.unlink(missing_ok=True)


def publish(results: Iterable[Result], output_dir: Path) -> list[Path]:
    """Copy the results to the output folder. They all appear at the end, or none does."""
    files = {
        output_dir / file.name: file
        for result in results
        for file in (result.wheel, result.manifest_file, result.shared_lib)
        if file
    }
    with contextlib.ExitStack() as stack:
        for copy, file in files.items():
            shutil.copyfile(file, stack.enter_context(replacing(copy)))
    return list(files)
