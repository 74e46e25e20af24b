"""Which test runs a wheel gets, where their reports go, and what they add up to."""

import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import custom_ops, toolchain
from ortpatch.build.engines import cpus, emulator
from ortpatch.build.engines.choice import Place, relative
from ortpatch.build.options import Options, Python, host_architecture
from ortpatch.build.results import Result
from ortpatch.errors import BuildError, InputError
from ortpatch.files import replacing
from ortpatch.progress import say
from ortpatch.testing import emulated, native, shared_lib, suites


@dataclass(frozen=True)
class Run:
    architecture: str
    python: Python
    cpu: str | None  # None: this machine's own
    quick: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.architecture, self.python.tag, self.cpu)))


def make(options: Options, cpu_names: Sequence[str], quick: bool = False) -> list[Run]:
    """Called before the build, so that a run that cannot be made costs no compile."""
    for name in cpu_names:
        if (architecture := cpus.CPUS[name].architecture) not in options.architectures:
            raise InputError(f"--cpu {name} needs --arch {architecture}")
    runs = []
    for architecture in options.architectures:
        known = [cpu.name for cpu in cpus.of(architecture)]
        chosen: Sequence[str | None] = [name for name in known if name in cpu_names]
        if not chosen:
            chosen = [None] if architecture == host_architecture() and sys.platform == "linux" else known
        runs += [Run(architecture, python, cpu, quick) for python in options.pythons for cpu in chosen]
    for run in runs:
        if run.cpu:
            emulator.require_python(run.python.version)
    return runs


def _emulate(
    result: Result,
    runs: Sequence[Run],
    quick: bool,
    options: Options,
    place: Place,
    reports: Path,
    arguments: Sequence[str],
) -> list[int]:
    # The cache is the one folder that a container can write to.
    with tempfile.TemporaryDirectory(prefix=".reports-", dir=options.cache_dir) as name:
        folder = Path(name)
        files = {run.cpu: f"{folder.name}/{run.name}.xml" for run in runs}
        try:
            call = (relative(result, options), files, _jobs(options), arguments, quick)
            return place.call(emulated.run, options, *call, network=True)
        finally:
            for file in folder.iterdir():
                with replacing(reports / file.name) as copy:
                    shutil.copyfile(file, copy)


def _custom_ops(options: Options, architecture: str, place: Place) -> Path | None:
    return custom_ops.build(options, [architecture], place)[architecture] if custom_ops.has_kernels(options) else None


def _jobs(options: Options) -> int:
    return options.jobs or (toolchain.default_jobs() if sys.platform == "linux" else os.cpu_count() or 1)


def verdict(statuses: Mapping[str, int], narrowed: bool) -> int:
    """Our exit status for pytest's. The user's own selection may leave a run empty, but not all of them."""
    if narrowed and suites.USAGE_ERROR in statuses.values():
        raise InputError("pytest could not start with these arguments")
    if narrowed and set(statuses.values()) == {suites.NO_TESTS}:
        raise InputError("pytest's arguments select no test")
    good = (suites.PASSED, suites.NO_TESTS) if narrowed else (suites.PASSED,)
    words = {suites.PASSED: "passed", suites.FAILED: "FAILED", suites.NO_TESTS: "no test ran"}
    for name, status in statuses.items():
        say(f"{name}: {words.get(status, f'FAILED (pytest ended with status {status})')}")
    return int(any(status not in good for status in statuses.values()))


def execute(
    runs: Sequence[Run],
    built: Sequence[Result],
    options: Options,
    place: Place,
    reports: Path,
    arguments: Sequence[str],
) -> int:
    for run in runs:
        for suffix in ".xml", ".log":
            (reports / f"{run.name}{suffix}").unlink(missing_ok=True)
    wheels = {(result.architecture, result.python_version): result for result in built}
    statuses: dict[str, int] = {}
    batches = itertools.groupby(runs, lambda run: (run.architecture, run.python, run.quick))
    for (architecture, python, quick), group in batches:
        if not (result := wheels.get((architecture, python.version))):
            raise BuildError(f"there is no wheel for {architecture} and Python {python.version} to test")
        batch = list(group)
        say(f"testing {result.wheel.name} on {', '.join(run.cpu or 'this machine' for run in batch)}")
        if batch[0].cpu:
            found = _emulate(result, batch, quick, options, place, reports, arguments)
        else:
            report = reports / f"{batch[0].name}.xml"
            call = (report, options.cache_dir, _jobs(options), arguments, _custom_ops(options, architecture, place))
            found = [native.run(result.wheel, python.executable, place, *call)]
        statuses |= {run.name: status for run, status in zip(batch, found, strict=True)}
    if not arguments:
        for architecture, result in {result.architecture: result for result in built if result.shared_lib}.items():
            status = place.call(shared_lib.run, options, relative(result, options), network=True)
            statuses[f"{architecture}-c-program"] = status
    say(f"JUnit files are in {reports}")
    return verdict(statuses, narrowed=bool(arguments))
