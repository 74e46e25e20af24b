"""`python -m ortpatch.bench.model_tools library|scaling`: the tables of docs/plugins.md and docs/inspect.md."""

import argparse
import contextlib
import gc
import io
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from ortpatch import cli
from ortpatch.bench import machine
from ortpatch.catalog import classifiers, detector, simple
from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Options, Runner

_TURN_SECONDS, _ROUNDS = 0.05, 15


def _cpu_seconds(*words: str | Path) -> float:
    """Of one command, in this process: importing onnx takes longer than a small run, and varies more."""
    gc.collect()
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        if cli.main(list(map(str, words))):
            raise BuildError(f"ortpatch {' '.join(map(str, words))} failed: {errors.getvalue()}")
    return time.process_time() - start


def _models() -> Iterator[tuple[str, Callable[[], onnx.ModelProto]]]:
    for dtype, power in ("float16", 10), ("float16", 16), ("float16", 20), ("float16", 24), ("float32", 20):
        yield f"SiLU, {dtype}, 2^{power} values", partial(simple.silu, 2**power, dtype)
    for name, network in ("EfficientNet-B0", classifiers.efficientnet_b0), ("YOLOv8n", detector.yolov8n):
        for dtype in "float16", "float32":
            yield f"{name}, {dtype}", partial(network, dtype)


def _library(folder: Path, library: Path, python: str | Path, threads: int) -> Iterator[str]:
    with Runner(python) as runner:
        yield f"onnxruntime {runner.info().version}; threads: {threads}; {machine.describe()}.\n"
    yield "| model | as it is, ms | replaced, ms | speed-up |\n|---|--:|--:|--:|"
    paths = folder / "model.onnx", folder / "replaced.onnx"
    for name, build in _models():
        onnx.save(model := build(), paths[0])
        for action in "match", "replace":
            _cpu_seconds("plugin", action, paths[0])
        feeds, options = seeded_inputs(model), Options(threads=threads, libraries=[library])
        with Runner(python) as first, Runner(python) as second:
            sessions = first.load(paths[0], options), second.load(paths[1], options)
            if found := differences(sessions[0].run(feeds), sessions[1].run(feeds), Tolerance(scaled=True)):
                raise BuildError(f"{name}: the replaced model gives another result: {found[0]}")
            turns: tuple[list[float], list[float]] = [], []
            for session in sessions:
                session.bind(feeds)
            for _ in range(_ROUNDS):
                for runner, session, times in zip((first, second), sessions, turns, strict=True):
                    times.append(median(session.time(_TURN_SECONDS, at_least=3)[1:]))
                    runner.pause()
        before, after = map(median, turns)
        yield f"| {name} | {before * 1e3:.3g} | {after * 1e3:.3g} | {before / after:.2f} |"


def _chain(path: Path, count: int, first: str) -> None:
    """`count` times x * first(x)."""
    nodes = " ".join(f"s{n} = {first}(t{n}) t{n + 1} = Mul(t{n}, s{n})" for n in range(count))
    graph = f"g (float[N, 8, 4, 4] t0) => (float[N, 8, 4, 4] t{count}) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)


def _scaling(folder: Path) -> Iterator[str]:
    def timed(*words: str | Path) -> str:
        return f"{_cpu_seconds(*words):.2f}"

    model = folder / "model.onnx"
    _chain(model, 1, "Sigmoid")
    for words in ("plugin", "match"), ("inspect",):
        _cpu_seconds(*words, model)  # For their imports.
    yield f"CPU seconds, after {time.process_time():.1f} to start Python and import; {machine.describe()}.\n"
    yield "| matches | `match` | `replace` |\n|--:|--:|--:|"
    for count in 1000, 10_000:
        _chain(model, count, "Sigmoid")
        yield f"| {count:,} | {timed('plugin', 'match', model)} | {timed('plugin', 'replace', model)} |"
    _chain(model, 5000, "Exp")  # Every node is a segment of its own.
    yield "\n| `inspect`, 10,000 nodes | CPU seconds |\n|---|--:|"
    for given in (), ("--target", "rknn-2.3.2"), ("--target", "rknn-2.3.2", "--html", "page.html"):
        flags = [folder / word if word.endswith(".html") else word for word in given]
        yield f"| {' '.join(given) or 'no flags'} | {timed('inspect', model, *flags)} |"


@signals_as_interrupt()
def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}")
    tables = parser.add_subparsers(dest="table", required=True)
    tables.add_parser("scaling", help="CPU time of plugin match, plugin replace and inspect on large graphs")
    add = tables.add_parser("library", help="models as they are, and with the SiLU plugin and the library").add_argument
    add("library", type=Path, metavar="LIBRARY", help="what `python build.py --custom-ops` leaves in dist/")
    add("--python", metavar="EXE", help="an interpreter with a stock wheel (default: one with the newest)")
    add("--threads", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ortpatch-bench-") as name:
        folder = Path(name)
        if arguments.table == "scaling":
            lines = _scaling(folder)
        else:
            lines = _library(
                folder, arguments.library, arguments.python or peers.stock(peers.LATEST), arguments.threads
            )
        for line in lines:
            print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except OrtpatchError as error:
        sys.exit(f"error: {error}")
