"""Runs every test of a gtest program, though some of them crash it."""

import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.progress import Progress

_BATCH = 200
_SECONDS = 600
_START = re.compile(r"\[ RUN      \] (\S+)\n")
_PASSED = ("passed", "")
_VERDICTS = {"       OK ": "passed", "  FAILED  ": "failed", "  SKIPPED ": "skipped"}


@dataclass(frozen=True)
class Program:
    path: Path
    folder: Path  # in which it runs
    environment: Mapping[str, str]

    def names(self, arguments: Sequence[str] = ()) -> list[str]:
        listing = process.output([self.path, "--gtest_list_tests", *arguments], self.environment, self.folder)
        names, suite = [], ""
        for indent, word in re.findall(r"^(  )?(\S+) *(?:#.*)?$", listing, re.MULTILINE):
            if not indent:
                suite = word
            elif suite.endswith("."):
                names.append(suite + word)
        return [name for name in dict.fromkeys(names) if not re.search(r"(^|[./])DISABLED_", name)]

    def _output(self, names: Sequence[str]) -> str:
        # In a filter, a hyphen starts the patterns to leave out.
        command = [str(self.path), f"--gtest_filter={':'.join(names).replace('-', '?')}", "--gtest_color=no"]
        try:
            output = subprocess.check_output(
                command, cwd=self.folder, env=self.environment, stderr=subprocess.STDOUT, timeout=_SECONDS
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            output = error.output or b""
        return output.decode(errors="replace")

    def _batch(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        results: dict[str, tuple[str, str]] = {}
        while left := [name for name in names if name not in results]:
            start, *parts = _START.split(self._output(left))
            if not parts:
                raise BuildError(f"{self.path.name} did not start {left[0]}:\n{start}")
            for name, text in zip(parts[::2], parts[1::2], strict=True):
                end = re.search(rf"\[({'|'.join(_VERDICTS)})\] {re.escape(name)}[ ,\n]", text)
                verdict = _VERDICTS[end[1]] if end else "crashed"
                # MLAS registers some names twice.
                if results.get(name, _PASSED) == _PASSED:
                    results[name] = _PASSED if verdict == "passed" else (verdict, text[: end.start() if end else None])
        return results

    def run(
        self, jobs: int, arguments: Sequence[str] = (), leave_out: Collection[str] = ()
    ) -> dict[str, tuple[str, str]]:
        """Each test's verdict (passed, failed, skipped or crashed), and what it printed unless it passed."""
        names = [name for name in self.names(arguments) if name not in leave_out]
        results: dict[str, tuple[str, str]] = {}
        with ThreadPoolExecutor(jobs) as pool, Progress(f"running {self.path.name}") as progress:
            for batch in pool.map(self._batch, [names[i : i + _BATCH] for i in range(0, len(names), _BATCH)]):
                results |= batch
                progress.update(len(results), len(names))
        return results
