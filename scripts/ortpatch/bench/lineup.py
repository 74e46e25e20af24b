"""Who takes part, and in which interpreter."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortpatch.bench import ncnn_model
from ortpatch.bench.report import NCNN, NEWEST, OPENVINO, OURS, PYTORCH, STOCK
from ortpatch.bench.workloads import OPSET_21, UNFUSED
from ortpatch.build import pins
from ortpatch.errors import BuildError, InputError
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Info, Runner

_ENGINES = {PYTORCH: "torch", OPENVINO: "openvino", NCNN: "ncnn"}
_USUAL = (STOCK, NEWEST, PYTORCH, OPENVINO, NCNN)
_TIMEOUT = 300


@dataclass(frozen=True)
class Peer:
    name: str
    python: str | Path | tuple[str | Path, ...]

    def runner(self) -> Runner:
        # numpy's own pool would spin beside the runtime's.
        quiet = {"OPENBLAS_NUM_THREADS": "1"}
        return Runner(self.python, timeout=_TIMEOUT, environment=quiet, engine=_ENGINES.get(self.name, "onnxruntime"))

    def info(self) -> Info:
        with self.runner() as runner:
            return runner.info()


def parse(choices: Sequence[str]) -> dict[str, str]:
    """The values of `--peer`, as names and interpreters. An empty interpreter is one that we find."""
    chosen = {}
    for choice in choices:
        name, equals, python = choice.partition("=")
        if name in (OURS, UNFUSED.name, OPSET_21) or not re.fullmatch(r"\w[\w.+-]*", name):
            raise InputError(f"--peer {choice}: {name!r} cannot be the name of a peer")
        if not python and (equals or name not in _USUAL):
            raise InputError(f"--peer {choice}: name one of {', '.join(_USUAL)}, or write NAME=PYTHON")
        chosen[name] = python
    return chosen


def _find(name: str, cache_dir: Path | None) -> str | tuple[Path, str]:
    if name not in _ENGINES:
        python = peers.stock(pins.load().onnxruntime if name == STOCK else peers.LATEST, cache_dir=cache_dir)
        return python, "-E"  # A build of the user's on PYTHONPATH must not pass for a stock wheel.
    if not importlib.util.find_spec(_ENGINES[name]):
        raise BuildError(f"{_ENGINES[name]} is not installed")
    if name == NCNN:
        ncnn_model.converter()
    return sys.executable


def assemble(ours: Peer, chosen: dict[str, str], cache_dir: Path | None) -> tuple[dict[Peer, Info], dict[str, str]]:
    """Those that take part, ours first; and why others do not. A peer that was asked for by name must work."""
    present, absent = {ours: ours.info()}, {}
    for name in chosen or _USUAL:
        try:
            peer = Peer(name, chosen.get(name) or _find(name, cache_dir))
            present[peer] = peer.info()
        except BuildError as error:
            if chosen:
                raise
            absent[name] = str(error)
    return present, absent
