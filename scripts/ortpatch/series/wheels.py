"""The wheels that tests run on: official ones, ours, and ours without a patch."""

import hashlib
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import cache, interpreters, pins
from ortpatch.build.engines import choice, stages
from ortpatch.build.options import Options, host_architecture
from ortpatch.build.results import MANIFEST_SUFFIX
from ortpatch.errors import BuildError
from ortpatch.files import replacing
from ortpatch.patches.patchset import Patch
from ortpatch.runtime import peers
from ortpatch.series.project import Project
from ortpatch.series.trees import Pinned
from ortpatch.series.trial import Trial, run_tests
from ortpatch.testing import suites


def _require_current(wheel: Path, patches: Sequence[Patch]) -> None:
    """A result on a wheel of yesterday's patch would say nothing about today's."""
    try:
        manifest = json.loads(wheel.with_suffix(MANIFEST_SUFFIX).read_bytes())
        built = {entry["name"]: entry["diff_sha256"] for entry in manifest["patches"]}
    except (OSError, ValueError, KeyError):
        raise BuildError(f"{wheel} has no readable manifest beside it; run 'python build.py'") from None
    for patch in patches:
        if built.get(patch.name) != hashlib.sha256(patch.diff()).hexdigest():
            raise BuildError(f"{wheel} was not built with {patch.name} as it is now; run 'python build.py'")


@dataclass(frozen=True)
class Wheels:
    project: Project
    pinned: Pinned
    python: Path | None = None  # An interpreter of the user's that has our wheel. Otherwise dist/ is installed.
    engine: str = "auto"
    base_image: str | None = None

    def _run(self, python: Path, patches: Iterable[Patch], label: str) -> Trial:
        tests = [test for patch in patches for test in patch.tests]
        with suites.environment(self.pinned.cache_dir) as environment:
            return run_tests(python, self.project.root, tests, environment, label)

    def _run_wheel(self, wheel: Path, patches: Iterable[Patch], label: str) -> Trial:
        # peers keeps one environment for each path of a wheel, so every rebuilt wheel goes to the same path.
        cache_dir = self.pinned.cache_dir
        copy = cache_dir / "series" / wheel.name
        with cache.locked(cache_dir / "locks/series"):
            with replacing(copy) as partial:
                shutil.copy(wheel, partial)
            return self._run(peers.ours(copy, suites.requirements(), cache_dir=cache_dir), patches, label)

    def on_ours(self, patches: Sequence[Patch]) -> Trial:
        if self.python:
            return self._run(self.python, patches, "tests on our wheel")
        wheel = peers.find_wheel(self.project.workspace / "dist")
        _require_current(wheel, patches)
        return self._run_wheel(wheel, patches, "tests on our wheel")

    def on_release(self, release: str, patches: Sequence[Patch]) -> Trial:
        python = peers.stock(release, suites.requirements(), cache_dir=self.pinned.cache_dir)
        return self._run(python, patches, f"tests on onnxruntime {release}")

    def on_base(self, patches: Sequence[Patch]) -> Trial:
        return self.on_release(pins.load().onnxruntime, patches)

    def _build(self, *, only: Sequence[Patch] = (), without: Sequence[Patch] = ()) -> Path:
        """The wheel stays in the cache, and dist/ is left alone."""
        cache_dir = self.pinned.cache_dir
        options = Options(
            cache_dir=cache_dir,
            patches_dir=self.project.patches,
            architectures=(host_architecture(),),
            pythons=interpreters.prepare([sys.executable], cache_dir),
            mirror=self.pinned.mirror,
            only=tuple(f"={patch.name}" for patch in only),
            without=tuple(f"={patch.name}" for patch in without),
        )
        (result,) = stages.build(options, choice.choose(self.engine, self.base_image, cache_dir, self.pinned.mirror))
        return result.wheel

    def without(self, patch: Patch) -> Trial:
        """Builds the series without `patch` and what requires it."""
        return self._run_wheel(self._build(without=[patch]), [patch], f"tests without {patch.name}")

    def with_only(self, patches: Sequence[Patch]) -> Trial:
        """Builds `patches` and what they require."""
        return self._run_wheel(self._build(only=patches), patches, "tests without the other patches")
