"""Runs chosen tests under pytest, and logs each step at once so that the log outlives a crash.

Run as a script, in an interpreter that need not have ortpatch: record.py REQUEST.json
"""

import importlib
import json
import signal
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


class Recorder:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._result = ("passed", "")

    def log(self, event: str, test: str = "", **fields: object) -> None:
        with Path(self._request["log"]).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, "test": test, **fields}) + "\n")

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.log("collecting", collector.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.log("uncollected", report.nodeid, message=_reason(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = set(self._request["done"])
        chosen = []
        for item in items:
            named_by = [
                name
                for name in self._request["tests"]
                if item.nodeid == name or item.nodeid.startswith((f"{name}::", f"{name}["))
            ]
            if named_by and item.nodeid not in done:
                chosen.append(item)
                self.log("found", item.nodeid, names=named_by, internal=bool(item.get_closest_marker("internal")))
        items[:] = chosen
        self.log("collected")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._result = ("passed", "")
        self.log("setup", nodeid)
        # With no handler the signal ends the process, even while it is stuck in C++.
        signal.alarm(self._request["timeout"])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self.log("call", item.nodeid)
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed and self._result[0] == "passed":
            outcome = "skipped" if report.skipped else "failed" if report.when == "call" else "error"
            self._result = (outcome, _reason(report))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        signal.alarm(0)
        self.log("done", nodeid, outcome=self._result[0], message=self._result[1])


def _reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    return report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()


def main() -> int:
    request = json.loads(Path(sys.argv[1]).read_bytes())
    recorder = Recorder(request)
    recorder.log("version", version=importlib.import_module("onnxruntime").__version__)
    if not request["files"]:
        recorder.log("collected")
        return 0
    options = ["-q", "--tb=short", "--rootdir=.", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    return pytest.main([*options, *request["files"]], plugins=[recorder])


if __name__ == "__main__":
    sys.exit(main())
