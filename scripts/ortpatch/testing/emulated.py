"""The wheel's suites under qemu, on several processors at once. This runs in the container, if there is one."""

import contextlib
import email
import re
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch.build import tools
from ortpatch.build.engines.cpus import CPUS, Cpu
from ortpatch.build.engines.emulator import Emulator, needed_glibc_minor, precompile
from ortpatch.build.options import Options
from ortpatch.build.results import Result
from ortpatch.files import project_root
from ortpatch.progress import Progress
from ortpatch.testing import node_cases, suites

_QUICK_GELU = ("ort_tests/kernels/test_quick_gelu*.py",)
_NEEDED = re.compile(r"(hypothesis|numpy|onnx|pytest)(?![\w-])")  # the rest serves only tests marked `native`


def _requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA")))
    own = email.message_from_bytes(metadata).get_all("Requires-Dist", [])
    return [*filter(_NEEDED.match, suites.requirements()), *own]


def _run_together(runs: Mapping[Path, tuple[list[str], dict[str, str]]], jobs: int) -> list[int]:
    """Runs each (command, environment), `jobs` at a time, with its output in its log. Prints each log at its end."""
    waiting, statuses = list(runs), dict[Path, int]()
    running: dict[Path, subprocess.Popen[bytes]] = {}
    with contextlib.ExitStack() as stack, Progress("emulated test runs") as progress:
        while waiting or running:
            while waiting and len(running) < jobs:
                log = waiting.pop(0)
                (command, environment), file = runs[log], stack.enter_context(log.open("wb"))
                child = subprocess.Popen(
                    command, cwd=project_root(), env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
                )
                running[log] = stack.enter_context(child)
                stack.callback(child.kill)
            time.sleep(0.2)
            for log in [log for log, child in running.items() if child.poll() is not None]:
                statuses[log] = running.pop(log).returncode
                print(f"\n{log.stem}\n{log.read_text(errors='replace')}", flush=True)
            progress.update(len(statuses), len(runs))
    return [statuses[log] for log in runs]


def _variables(cpu: Cpu, python: Path) -> dict[str, str]:
    return {"ORTPATCH_TEST_CPU": cpu.name, "ORTPATCH_TEST_KERNEL": cpu.kernel, "ORTPATCH_TEST_PYTHON": str(python)}


def run(
    options: Options,
    key: str,
    reports: Mapping[str, str],
    jobs: int,
    pytest_arguments: Sequence[str],
    quick: bool = False,
) -> list[int]:
    """pytest's exit status on each CPU that `reports` names a JUnit file for. Paths are relative to the cache."""
    cache_dir, cpus = options.cache_dir, [CPUS[name] for name in reports]
    result = Result(cache_dir / key)
    wheel, version, architecture = result.wheel, result.python_version, result.architecture
    emulator = Emulator.fetch(options, result)
    dependencies = tools.packages(cache_dir, "emulated-tests", _requirements(wheel), version, architecture)
    precompile(dependencies, version)
    node_cases.prepare(cache_dir)
    with (
        tempfile.TemporaryDirectory(prefix="ortpatch-") as name,
        suites.environment(cache_dir) as environment,
    ):
        site = emulator.make_environment(Path(name), [dependencies])
        install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--no-user", f"--target={site}"]
        # The wheel may ask for a newer glibc than the dependencies do.
        platform = f"manylinux_2_{needed_glibc_minor(wheel)}_{architecture}"
        tools.pip(cache_dir, [*install, f"--platform={platform}", wheel], version, architecture)
        runs = {}
        for cpu in cpus:
            python, report = emulator.interpreter(Path(name), cpu), cache_dir / reports[cpu.name]
            command = suites.command(python, suites.WHEEL_SUITES if cpu.all_suites else _QUICK_GELU, report, cache_dir)
            command += ["-q", "-m", "not native", *([f"--share={cpu.share}"] if quick else []), *pytest_arguments]
            runs[report.with_suffix(".log")] = command, environment | _variables(cpu, python)
        return _run_together(runs, jobs)
