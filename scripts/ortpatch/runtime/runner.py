"""Loads and runs models in a long-lived child process of any interpreter."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from ortpatch.errors import BuildError
from ortpatch.runtime.history import Load
from ortpatch.runtime.process import Child, Failure

__all__ = ["LEVELS", "Failure", "Info", "Level", "Memory", "Model", "Options", "Result", "Runner", "Session", "Values"]

Level = Literal["none", "basic", "extended", "all"]
LEVELS: tuple[Level, ...] = ("none", "basic", "extended", "all")
_START_SECONDS = 180  # Importing a runtime under an emulator is slow.


class _Proto(Protocol):
    def SerializeToString(self) -> bytes: ...


# A model with external data, as every one over 2 GB has, must be given by its path.
Model = bytes | Path | _Proto
# Arrays; or lists, dicts and None for ONNX's sequences, maps and empty optionals.
Values = dict[str, Any]


@dataclass(frozen=True)
class Options:
    level: Level = "all"
    disabled: Sequence[str] = ()  # Names of optimizers and rewrite rules.
    config: Mapping[str, str] = field(default_factory=dict)
    threads: int = 1  # 0 lets the runtime choose.
    libraries: Sequence[Path] = ()  # Custom operators.
    save_optimized: Path | None = None
    profile: bool = False
    log_severity: int = 3  # 0 verbose, 1 info, 2 warning, 3 error, 4 fatal.
    arena: bool = True  # Without it, each tensor is a block of its own, and the allocator can see an overrun.
    directory: Path | None = None  # The current one during the load, where a model given as bytes has its data.


@dataclass(frozen=True)
class Info:
    version: str
    build: str
    python: str
    machine: str

    @property
    def is_ours(self) -> bool:
        return "ortpatch" in self._facts

    @property
    def name(self) -> str:
        """As reports call the wheel. Ours has its base's `version`, and two builds of ours can differ in patches."""
        if not self.is_ours:
            return f"onnxruntime {self.version}"
        facts = self._facts
        selection = {"all": "", "none": ", no patches"}.get(facts.get("patches", "all"), ", some patches")
        return f"onnxruntime {facts['ortpatch']} [series {facts.get('series', '?')[:8]}{selection}]"

    @property
    def _facts(self) -> dict[str, str]:
        return dict(re.findall(r"(\w+)=([^,]*)", self.build))


@dataclass(frozen=True)
class Memory:
    """Resident bytes of the child."""

    now: int
    peak: int


@dataclass(frozen=True)
class Result:
    outputs: Values = field(default_factory=dict)
    failure: Failure | None = None
    profile: Sequence[Mapping[str, Any]] = ()
    log: str = ""


class Session:
    """A loaded model. Its methods raise Failure; after a crash or a hang, load the model again."""

    def __init__(self, child: Child, key: int, limit: float, load_seconds: float, load: Load | None = None) -> None:
        self._child = child
        self._load = load
        self._key = key
        self._limit = limit
        self.load_seconds = load_seconds

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, feeds: Mapping[str, Any], names: Sequence[str] | None = None) -> Values:
        if self._load is not None:
            self._child.history.fed(self._load, feeds)
        return dict(self._child.call("run", self._limit, key=self._key, feeds=dict(feeds), names=names))

    def bind(self, feeds: Mapping[str, Any]) -> None:
        """Leaves the inputs in the child, for `time`."""
        self._child.call("bind", self._limit, key=self._key, feeds=dict(feeds))

    def time(self, seconds: float, at_least: int = 1) -> list[float]:
        """Runs on the bound inputs for about `seconds`, and gives the time of each run."""
        return list(self._child.call("time", self._limit + seconds, key=self._key, seconds=seconds, at_least=at_least))

    def profile(self) -> list[dict[str, Any]]:
        """Ends profiling, and gives the profiler's events."""
        return list(self._child.call("profile", self._limit, key=self._key))

    def close(self) -> None:
        if not self._child.closed:
            self._child.call("close", self._limit, key=self._key)


class Runner:
    """An interpreter, or a command that ends in one (`qemu-aarch64 ... python3`). For one thread at a time.

    The child starts when it is first needed, and again after a crash, a hang or `close`. `label` is the caller's name
    for what it runs now, and marks those models in the history of a crash.
    """

    def __init__(
        self,
        python: str | Path | Sequence[str | Path] = sys.executable,
        *,
        timeout: float = 60,
        environment: Mapping[str, str] | None = None,
        engine: str = "onnxruntime",
    ) -> None:
        self.timeout = timeout
        self.label = ""
        self._command = [os.fspath(part) for part in ([python] if isinstance(python, str | Path) else python)]
        self._environment = environment or {}
        self._engine = engine
        self._keys = itertools.count()
        self._child: Child | None = None

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def info(self) -> Info:
        return Info(**self._started().call("info", _START_SECONDS))

    def run(
        self,
        model: Model,
        feeds: Mapping[str, Any] | None,
        options: Options | None = None,
        names: Sequence[str] | None = None,
    ) -> Result:
        """Loads the model and, unless `feeds` is None, runs it once. A failure is part of the result."""
        child = self._started()
        child.take_log()
        try:
            with self.load(model, options) as session:
                outputs = {} if feeds is None else session.run(feeds, names)
                profile = session.profile() if options and options.profile else []
        except Failure as failure:
            return Result(failure=failure, log=child.take_log())
        return Result(outputs, None, profile, child.take_log())

    def load(self, model: Model, options: Options | None = None) -> Session:
        child, key, options = self._started(), next(self._keys), options or Options()
        settings = vars(options) | {
            "disabled": list(options.disabled),
            "config": dict(options.config),
            "libraries": [str(library.absolute()) for library in options.libraries],
            "save_optimized": options.save_optimized and str(options.save_optimized.absolute()),
            "directory": options.directory and str(options.directory.absolute()),
            "profile": options.profile and str(child.folder / f"profile-{key}"),
        }
        content = model if isinstance(model, bytes | Path) else model.SerializeToString()
        load = child.history.loaded(self.label, content, settings)
        source = str(content.absolute()) if isinstance(content, Path) else content
        seconds = child.call("load", self.timeout, key=key, model=source, options=settings)
        return Session(child, key, self.timeout, seconds, load)

    def memory(self, *, reset: bool = False) -> Memory:
        """With `reset`, the next peak counts from now."""
        return Memory(**self._started().call("memory", self.timeout, reset=reset))

    def pause(self) -> None:
        """Freezes the child until the next call, so that its idle threads cannot spin."""
        if self._child:
            self._child.pause()

    def close(self) -> None:
        if self._child:
            self._child.close()

    def _started(self) -> Child:
        if self._child is None or self._child.closed:
            self.close()
            self._child = Child(self._command, self._engine, self._environment)
            try:
                self._child.call("info", _START_SECONDS)
            except Failure as failure:
                self.close()
                raise BuildError(f"{shlex.join(self._command)} cannot run {self._engine}: {failure.message}") from None
        return self._child
