"""All four suites, on this machine's processor."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ortpatch.build import cache, custom_ops
from ortpatch.build.engines.choice import Place
from ortpatch.build.engines.container import Container
from ortpatch.files import project_root
from ortpatch.runtime import peers
from ortpatch.testing import suites


def run(
    wheel: Path,
    python: str,
    place: Place,
    report: Path,
    cache_dir: Path,
    jobs: int,
    pytest_arguments: Sequence[str],
    library: Path | None,
) -> int:
    """pytest's exit status."""
    # An environment belongs to a wheel's path. A path that every clone and every rebuild share makes it once.
    copy = cache_dir / "testing/wheels" / wheel.name
    with cache.locked(cache_dir / f"locks/test-{wheel.stem}"), suites.environment(cache_dir) as environment:
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(wheel, copy)
        interpreter = peers.ours(copy, suites.requirements(), python=python, cache_dir=cache_dir)
        command = suites.command(interpreter, suites.ALL_SUITES, report, cache_dir)
        # By file, so that a module's large models are built in one worker.
        command += [f"--numprocesses={jobs if jobs > 1 else 0}", "--dist=loadfile", *pytest_arguments]
        environment[custom_ops.TEST_VARIABLE] = str(library or "")
        if isinstance(place, Container):  # for the tests that start real containers
            environment |= {"ORTPATCH_TEST_ENGINE": place.name, "ORTPATCH_TEST_IMAGE": place.image}
        return subprocess.run(command, cwd=project_root(), env=environment).returncode
