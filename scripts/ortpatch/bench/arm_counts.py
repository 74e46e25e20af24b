"""Counts the instructions of whole networks under qemu, on our aarch64 wheel and on the newest stock one.

A count is not a speed. Exit status: 0 all is well, 1 the wheels' outputs differ, 2 bad arguments, 3 a wheel or a tool
cannot be had, or a model does not run.
"""

import argparse
import contextlib
import os
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.bench import workloads
from ortpatch.build import pins, process, tools
from ortpatch.build.engines.cpus import CPUS
from ortpatch.build.engines.emulator import Emulator, precompile
from ortpatch.build.options import Options as BuildOptions
from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.files import default_cache_dir, project_root
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.runner import Options, Runner, Values
from ortpatch.tables import markdown_head, markdown_line

_ARCHITECTURE, _PYTHON = "aarch64", "3.11"
_CPUS = ("cortex-a72", "cortex-a76")
_NETWORKS = [f"{name}-float16-b1" for name in ("resnet18", "mobilenetv3", "efficientnet", "yolov8n")]
_SUMS_IN_FLOAT16 = Tolerance(0, 0.05, scaled=True)


@dataclass(frozen=True)
class Count:
    by_operator: Counter[str]  # Millions of instructions.
    outputs: Values

    @property
    def total(self) -> float:
        return sum(self.by_operator.values())

    def __str__(self) -> str:
        return ", ".join(f"{name} {count:.1f}" for name, count in self.by_operator.most_common() if count >= 0.05)


def _count(python: Sequence[str | Path], job: workloads.Job) -> Count:
    with Runner(python, timeout=1800, environment={"OPENBLAS_NUM_THREADS": "1"}) as runner:
        result = runner.run(*job, Options(profile=True))
    if result.failure:
        raise BuildError(str(result.failure))
    counts: Counter[str] = Counter()
    for event in result.profile:
        if event["name"].endswith("_kernel_time"):
            counts[event["args"]["op_name"]] += event["dur"] / 1000  # A microsecond is 1,000 instructions.
    return Count(counts, result.outputs)


@contextlib.contextmanager
def _environments(wheel: Path, qemu: Path) -> Iterator[tuple[Emulator, dict[str, Path], Path]]:
    """The emulator, a folder for each wheel, and the plugin."""
    cache_dir, newest = default_cache_dir().resolve(), pins.load().newer_wheel.pypi
    build = BuildOptions(cache_dir, project_root() / "patches", (_ARCHITECTURE,), ())
    emulator = replace(Emulator.of(build, _ARCHITECTURE, _PYTHON), qemu=qemu)
    stock = tools.packages(cache_dir, "arm-counts", [str(newest), "ml_dtypes"], _PYTHON, _ARCHITECTURE)
    precompile(stock, _PYTHON)
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as name:
        folders, plugin = {"newest": Path(name, "newest"), "ours": Path(name, "ours")}, Path(name, "clock.so")
        source = Path(__file__).with_name("instruction_clock.c")
        process.output([*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC", source, "-o", plugin])
        emulator.make_environment(folders["newest"], [stock])
        site = emulator.make_environment(folders["ours"], [stock])
        install = ["install", "--quiet", "--no-deps", "--no-index", "--no-user", f"--target={site}", str(wheel)]
        tools.pip(cache_dir, install, _PYTHON, _ARCHITECTURE)
        yield emulator, folders, plugin


def _print_table(arguments: argparse.Namespace) -> bool:
    """Returns whether the wheels agree."""
    chosen, agree = workloads.select(arguments.workloads), True
    wheel = arguments.wheel or peers.find_wheel(architecture=_ARCHITECTURE)
    with _environments(wheel, arguments.qemu) as (emulator, folders, plugin), ThreadPoolExecutor() as pool:
        header = ["millions of instructions", "processor", "newest", "ours", "ours / newest"]
        print(markdown_head(header, text_columns=2))
        for workload in chosen:
            job = workload.build()
            for cpu in arguments.cpu or _CPUS:
                pythons = [
                    ["env", f"QEMU_PLUGIN={plugin}", emulator.interpreter(folder, CPUS[cpu])]
                    for folder in folders.values()
                ]
                newest, ours = pool.map(_count, pythons, [job, job])
                counts = f"{newest.total:,.0f}", f"{ours.total:,.0f}", f"{ours.total / newest.total:.2f}"
                print(markdown_line([workload.name, cpu, *counts]), flush=True)
                say(f"  newest: {newest}\n  ours: {ours}")
                for difference in differences(newest.outputs, ours.outputs, _SUMS_IN_FLOAT16):
                    say(f"  the outputs differ: {difference}")
                    agree = False
    return agree


@signals_as_interrupt()
def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/arm-counts", description=__doc__)
    add, processors = parser.add_argument, [cpu.name for cpu in CPUS.values() if cpu.architecture == _ARCHITECTURE]
    add("workloads", nargs="*", default=_NETWORKS, metavar="WORKLOAD", help="of `ortpatch bench` (default: four CNNs)")
    add("--cpu", action="append", choices=processors, help=f"may be repeated (default: {' and '.join(_CPUS)})")
    add("--wheel", type=Path, metavar="FILE", help="default: the one in dist/")
    add("--qemu", type=Path, required=True, metavar="EXE", help="a qemu-aarch64 10.2 that takes plugins")
    try:
        return 0 if _print_table(parser.parse_args()) else 1
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
