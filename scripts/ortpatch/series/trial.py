"""Running patches' tests on one wheel: a pytest process for each file, which starts again after a crash."""

import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortpatch.errors import BuildError
from ortpatch.progress import Progress

TIMEOUT = 600
_RECORD = Path(__file__).with_name("child") / "record.py"


@dataclass(frozen=True)
class Case:
    test: str
    outcome: str  # passed, failed, skipped, or error: it did not get as far as an answer.
    message: str = ""
    internal: bool = False

    @property
    def summary(self) -> str:
        return self.message.strip().partition("\n")[0][:200]


@dataclass
class Trial:
    version: str = ""
    results: dict[str, Case] = field(default_factory=dict)
    found: dict[str, dict[str, None]] = field(default_factory=dict)  # A Tests value -> its cases, in order.
    uncollected: dict[str, str] = field(default_factory=dict)  # A file -> the reason.

    def cases(self, names: Iterable[str]) -> list[Case]:
        """The cases that these Tests values stand for. A value that stands for none is an error."""
        cases = {}
        for name in names:
            if name not in self.found:
                reason = self.uncollected.get(file_of(name), "there is no such test")
                cases[name] = Case(name, "error", f"cannot be collected: {reason}")
            cases |= {test: self.results[test] for test in self.found.get(name, ())}
        return list(cases.values())


def file_of(test: str) -> str:
    return test.partition("::")[0]


def _ending(status: int) -> str:
    if status == -signal.SIGALRM:
        return f"no answer in {TIMEOUT} s"
    return f"crashed: {signal.strsignal(-status)}" if status < 0 else f"ended the interpreter with status {status}"


@dataclass
class _Run:
    _python: Path
    _root: Path
    _tests: list[str]
    _environment: Mapping[str, str]
    _scratch: Path
    _stop: threading.Event
    trial: Trial = field(default_factory=Trial)
    _internal: dict[str, bool] = field(default_factory=dict)
    _suspects: dict[str, str] = field(default_factory=dict)

    def _pytest(self, files: list[str]) -> tuple[int, list[dict[str, Any]]]:
        log, request = self._scratch / "log", self._scratch / "request.json"
        log.write_bytes(b"")
        done = list(self.trial.results)
        fields = {"log": str(log), "files": files, "tests": self._tests, "done": done, "timeout": TIMEOUT}
        request.write_text(json.dumps(fields), encoding="utf-8")
        environment = {**self._environment, "PYTEST_ADDOPTS": ""}  # -x or -k there would cut the run short.
        with (
            (self._scratch / "output").open("wb") as output,
            subprocess.Popen(
                [self._python, _RECORD, request],
                cwd=self._root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as child,
        ):
            try:
                while child.poll() is None and not self._stop.wait(0.05):
                    pass
            finally:
                child.kill()
        return child.returncode, [json.loads(line) for line in log.read_bytes().splitlines()]

    def _settle(self, test: str, outcome: str, message: str) -> None:
        if outcome == "passed" and test in self._suspects:
            outcome, message = "error", f"{self._suspects[test]}, but only after other tests"
        self.trial.results[test] = Case(test, outcome, message, self._internal[test])

    def _note(self, event: dict[str, Any]) -> None:
        test = event["test"]
        if event["event"] == "version":
            self.trial.version = event["version"]
        elif event["event"] == "uncollected":
            self.trial.uncollected[test] = event["message"]
        elif event["event"] == "found":
            self._internal[test] = event["internal"]
            for name in event["names"]:
                self.trial.found.setdefault(name, {})[test] = None
        elif event["event"] == "done":
            self._settle(test, event["outcome"], event["message"])

    def advance(self, files: list[str]) -> list[str]:
        """Runs pytest once, and returns the files that are still to do."""
        status, events = self._pytest(files)
        for event in events:
            self._note(event)
        kinds = [event["event"] for event in events]
        last, test = (kinds[-1], events[-1]["test"]) if events else ("", "")
        if last == "collecting" and test in files:
            self.trial.uncollected[test] = _ending(status)
            return [file for file in files if file != test]
        if last in ("setup", "call") and status != -signal.SIGKILL:
            if "done" in kinds:  # An earlier test may have damaged the process, so this one gets a fresh start.
                self._suspects[test] = _ending(status)
            else:
                self._settle(test, "failed" if last == "call" else "error", _ending(status))
        elif "collected" not in kinds or status == -signal.SIGKILL or (last != "done" and "found" in kinds):
            tail = (self._scratch / "output").read_text(errors="replace").strip().splitlines()[-5:]
            raise BuildError("\n  ".join([f"cannot run the tests with {self._python} ({_ending(status)}):", *tail]))
        waiting = {file_of(test) for test in self._internal if test not in self.trial.results}
        return [file for file in files if file in waiting]


def run_tests(python: Path, root: Path, tests: Iterable[str], environment: Mapping[str, str], label: str) -> Trial:
    names = list(dict.fromkeys(tests))
    files = [file for file in dict.fromkeys(map(file_of, names)) if (root / file).is_file()]
    stop = threading.Event()

    def finish(waiting: list[str]) -> Trial:
        with tempfile.TemporaryDirectory() as scratch:
            run = _Run(python, root, names, environment, Path(scratch), stop)
            while waiting := run.advance(waiting):
                pass
            return run.trial

    whole = Trial()
    with Progress(f"{label}, in files") as progress, ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            # Even with no file there is a run: it learns the wheel's version.
            futures = [pool.submit(finish, batch) for batch in [[file] for file in files] or [[]]]
            for done, future in enumerate(as_completed(futures), 1):
                part = future.result()
                whole.version = part.version
                whole.results |= part.results
                whole.found |= part.found
                whole.uncollected |= part.uncollected
                progress.update(done, len(futures))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return whole
