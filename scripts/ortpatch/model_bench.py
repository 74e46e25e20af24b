"""`python -m ortpatch.model_bench library|uint8|scaling`: the tables of docs/plugins.md and docs/inspect.md."""

import argparse
import contextlib
import gc
import io
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from ortpatch import cli
from ortpatch.bench import machine
from ortpatch.catalog import classifiers, detector, simple
from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.models.loading import load_model
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, compare, differences
from ortpatch.runtime.given import read_inputs
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Options, Runner, Session, Values
from ortpatch.tables import markdown_head, markdown_line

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


def _setting(python: str | Path, threads: int) -> str:
    with Runner(python) as runner:
        return f"onnxruntime {runner.info().version}; threads: {threads}; {machine.describe()}.\n"


def _in_turns(runners: Sequence[Runner], sessions: Sequence[Session], feeds: Values) -> list[float]:
    """The median seconds of a run of each session."""
    turns: list[list[float]] = [[] for _ in sessions]
    for session in sessions:
        session.bind(feeds)
    for _ in range(_ROUNDS):
        for runner, session, times in zip(runners, sessions, turns, strict=True):
            times.append(median(session.time(_TURN_SECONDS, at_least=3)[1:]))
            runner.pause()
    return list(map(median, turns))


def _uint8(folder: Path, path: Path, inputs: Sequence[str], python: str | Path, threads: int) -> Iterator[str]:
    """The cosine is that of the worst output, against the unoptimized run, which uses no integer kernel."""
    config, replaced = folder / "config.yaml", folder / "replaced.onnx"
    _cpu_seconds("plugin", "match", path, "--include", "uint8_activations", "-o", config)
    _cpu_seconds("plugin", "replace", path, "--config", config, "-o", replaced)
    model = load_model(path)
    feeds = seeded_inputs(model, given=read_inputs(inputs, model))
    plain, exact = Options(threads=threads), Options(threads=threads, config={"session.x64quantprecision": "1"})
    rows = {"as it is": (path, plain), "replaced": (replaced, plain), "replaced, without saturation": (replaced, exact)}
    with Runner(python) as runner:
        if failure := runner.run(replaced, None, exact).failure:
            say(f"leaving out the run without saturation: {failure}")
            rows.popitem()
    yield _setting(python, threads)
    yield markdown_head(["model", "ms", "speed-up", "cosine"], text_columns=1)
    with contextlib.ExitStack() as stack:
        runners = [stack.enter_context(Runner(python)) for _ in rows]
        with runners[0].load(path, Options("none")) as session:
            expected = session.run(feeds)
        sessions = [runner.load(*row) for runner, row in zip(runners, rows.values(), strict=True)]
        times = _in_turns(runners, sessions, feeds)
        for name, session, seconds in zip(rows, sessions, times, strict=True):
            cosine = min(each.cosine for each in compare(expected, session.run(feeds)) if each.cosine is not None)
            yield markdown_line([name, f"{seconds * 1e3:.3g}", f"{times[0] / seconds:.2f}", f"{cosine:.6f}"])


def _library(folder: Path, library: Path, python: str | Path, threads: int) -> Iterator[str]:
    yield _setting(python, threads)
    yield markdown_head(["model", "as it is, ms", "replaced, ms", "speed-up"], text_columns=1)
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
            before, after = _in_turns((first, second), sessions, feeds)
        yield markdown_line([name, f"{before * 1e3:.3g}", f"{after * 1e3:.3g}", f"{before / after:.2f}"])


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
    yield markdown_head(["matches", "`match`", "`replace`"], text_columns=0)
    for count in 1000, 10_000:
        _chain(model, count, "Sigmoid")
        matching = timed("plugin", "match", model, "--include", "silu")
        yield markdown_line([f"{count:,}", matching, timed("plugin", "replace", model)])
    _chain(model, 5000, "Exp")  # Every node is a segment of its own.
    yield "\n" + markdown_head(["`inspect`, 10,000 nodes", "CPU seconds"], text_columns=1)
    for given in (), ("--target", "rknn-2.3.2"), ("--target", "rknn-2.3.2", "--html", "page.html"):
        flags = [folder / word if word.endswith(".html") else word for word in given]
        yield markdown_line([" ".join(given) or "no flags", timed("inspect", model, *flags)])


@signals_as_interrupt()
def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}")
    tables = parser.add_subparsers(dest="table", required=True)
    tables.add_parser("scaling", help="CPU time of plugin match, plugin replace and inspect on large graphs")
    library = tables.add_parser("library", help="models as they are, and with the SiLU plugin and the library")
    library.add_argument(
        "library", type=Path, metavar="LIBRARY", help="what `python build.py --custom-ops` leaves in dist/"
    )
    uint8 = tables.add_parser("uint8", help="a quantized model as it is, and with uint8 activations")
    uint8.add_argument("model", type=Path, metavar="MODEL")
    uint8.add_argument("--inputs", action="append", default=[], metavar="FILE", help="as for `ortpatch compare`")
    for add in library.add_argument, uint8.add_argument:
        add("--python", metavar="EXE", help="an interpreter with a stock wheel (default: one with the newest)")
        add("--threads", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ortpatch-bench-") as name:
        folder = Path(name)
        if arguments.table == "scaling":
            lines = _scaling(folder)
        else:
            python = arguments.python or peers.stock(peers.LATEST)
            if arguments.table == "uint8":
                lines = _uint8(folder, arguments.model, arguments.inputs, python, arguments.threads)
            else:
                lines = _library(folder, arguments.library, python, arguments.threads)
        for line in lines:
            print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except OrtpatchError as error:
        sys.exit(f"error: {error}")
