"""Times one workload on every peer, in interleaved rounds."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import onnx

from ortpatch.bench import limits, ncnn_model
from ortpatch.bench.lineup import Peer
from ortpatch.bench.report import NCNN, NEWEST, OPENVINO, PYTORCH, STOCK, Measurement, Ratio, Row
from ortpatch.bench.targets import LEVEL
from ortpatch.bench.workloads import Workload
from ortpatch.errors import BuildError
from ortpatch.runtime.compare import differences
from ortpatch.runtime.runner import Failure, Model, Options, Session, Values

_TURN_SECONDS = 0.03
_MIN_ROUNDS = 3
# Where a process's buffers and code happen to lie moves its time by about this share, for all its life.
_PROCESS_NOISE = 0.03
_MOST_REPEATS = 5


class _Entrant:
    """One peer on one workload. Outside its own turns its process is frozen, so that its threads cannot spin."""

    def __init__(self, peer: Peer, model: Model, options: Options) -> None:
        self.measurement = Measurement()
        self.runner = peer.runner()
        self._model = model
        self._options = options
        self._session: Session | None = None

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.measurement = Measurement(error=str(failure))
            self._session = None
            self.runner.close()
        self.runner.pause()

    def load(self, feeds: Values) -> Values | None:
        """Gives the outputs. It starts afresh: memory that an earlier model freed would hide this one's needs."""
        if not self.measurement.error:
            with self._turn():
                self.runner.close()
                idle = self.runner.memory(reset=True).now
                self._session = self.runner.load(self._model, self._options)
                outputs = self._session.run(feeds)
                self._session.bind(feeds)
                self._session.time(0)  # onnxruntime plans its memory on the second run.
                self.measurement.load_seconds.append(self._session.load_seconds)
                self.measurement.peak_bytes.append(max(self.runner.memory().peak - idle, 1))
                return outputs
        return None

    def time(self, seconds: float) -> None:
        if self._session:
            with self._turn():
                samples = self._session.time(seconds)
                # The first run finds the caches full of another peer's data.
                self.measurement.seconds.append(median(samples[1:] or samples))


def _saved(model: onnx.ModelProto | Path, path: Path) -> Path:
    """Peers load from a file, as users do: bytes would count as memory that the peer needs."""
    if isinstance(model, Path):
        return model
    path.write_bytes(model.SerializeToString())
    return path


def is_close_call(ours: Measurement, theirs: Measurement) -> bool:
    """Whether the speedup is within three standard errors of `LEVEL`, on either side of it."""
    if ours.error or theirs.error:
        return False
    error = _PROCESS_NOISE / math.sqrt(len(ours.load_seconds))
    return abs(Ratio.of(theirs.seconds, ours.seconds).median - LEVEL) < 3 * error


def _contest(named: Mapping[str, _Entrant], workload: Workload, feeds: Values, seconds: float) -> None:
    entrants, rounds = list(named.values()), 0
    stock = [named[name] for name in (STOCK, NEWEST) if name in named]
    for load in range(1, workload.loads * _MOST_REPEATS + 1):
        if load > workload.loads and not any(is_close_call(entrants[0].measurement, e.measurement) for e in stock):
            return
        ours = entrants[0].load(feeds)
        for entrant in entrants[1:]:
            theirs = entrant.load(feeds)
            if ours and theirs and (found := differences(ours, theirs, workload.tolerance)):
                entrant.measurement.difference = str(found[0])
        end = time.monotonic() + seconds * len(entrants) / workload.loads
        while rounds * workload.loads < _MIN_ROUNDS * load or time.monotonic() < end:
            if all(entrant.measurement.error for entrant in entrants):
                return
            first = rounds % len(entrants)
            for entrant in (*entrants[first:], *entrants[:first]):
                entrant.time(min(_TURN_SECONDS, seconds / _MIN_ROUNDS))
            rounds += 1


def measure(workload: Workload, peers: Sequence[Peer], thread_counts: Sequence[int], seconds: float) -> Iterator[Row]:
    """A row for each thread count. The first peer is ours; each gets about `seconds` a row."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-bench-") as folder:
        model, feeds = workload.build()
        model = _saved(model, Path(folder, "model.onnx"))
        work = None
        # The rows say why, if ours cannot run the model.
        if workload.counted:
            with contextlib.suppress(Failure), peers[0].runner() as runner:
                work = limits.count(model, feeds, runner)
        entries: dict[str, tuple[Peer, Model, Options]] = {}
        unconverted = {}
        for peer in peers:
            if peer.name == PYTORCH:
                if workload.torch_function:
                    entries[peer.name] = peer, workload.torch_function.encode(), Options()
            elif peer.name == NCNN:
                if workload.ncnn:
                    try:
                        converted, config = ncnn_model.convert(model, feeds, Path(folder))
                        entries[peer.name] = peer, converted, Options(config=config)
                    except BuildError as error:
                        unconverted[peer.name] = Measurement(error=str(error))
            elif peer.name != OPENVINO or workload.openvino:
                entries[peer.name] = peer, model, Options()
        if twin := workload.twin:
            other = _saved(twin.model(), Path(folder, "twin.onnx")) if twin.model else model
            entries[twin.name] = peers[0], other, Options(disabled=twin.disabled)

        for threads in thread_counts if workload.threaded else thread_counts[:1]:
            entrants = {
                name: _Entrant(peer, source, replace(options, threads=threads))
                for name, (peer, source, options) in entries.items()
            }
            try:
                _contest(entrants, workload, feeds, seconds)
            finally:
                for entrant in entrants.values():
                    entrant.runner.close()
            measurements = {name: entrant.measurement for name, entrant in entrants.items()} | unconverted
            yield Row(workload.name, threads, measurements, work, workload.tokens)
