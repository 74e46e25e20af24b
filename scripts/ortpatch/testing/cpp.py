"""Builds the gtests that the patches carry, and runs them plain and under AddressSanitizer and UBSan."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from ortpatch.build import pipeline, toolchain
from ortpatch.build.engines.choice import Place
from ortpatch.build.objects import Objects
from ortpatch.build.options import Options, host_architecture
from ortpatch.errors import InputError
from ortpatch.files import replacing
from ortpatch.testing import plan, sanitized, suites

_PROGRAMS = {"cpp": "ortpatch_tests", "cpp-sanitized": "ortpatch_tests_sanitized"}


def check(options: Options, cpu_names: Sequence[str], flag: str = "--cpp") -> None:
    if cpu_names or options.architectures != (host_architecture(),):
        raise InputError(f"{flag} runs on this machine's own CPU, so only for --arch {host_architecture()}")


def _run(program: Path, arguments: Sequence[str], libraries: Sequence[Path]) -> tuple[int, str]:
    """A status as pytest's, and the JUnit report."""
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        report = Path(folder, "report.xml")
        command = [str(program), "--gtest_brief=1", f"--gtest_output=xml:{report}", *arguments]
        environment = os.environ | {"ASAN_OPTIONS": sanitized.ASAN_OPTIONS, "UBSAN_OPTIONS": "print_stacktrace=1"}
        if libraries:
            environment["LD_LIBRARY_PATH"] = ":".join(map(str, libraries))
        status = subprocess.run(command, cwd=folder, env=environment, stdout=2, check=False).returncode
        text = report.read_text(encoding="utf-8") if report.exists() else ""
    if status != 0:
        return suites.FAILED, text
    ran = text and int(ElementTree.fromstring(text).get("tests", "0")) > 0
    return (suites.PASSED if ran else suites.NO_TESTS), text


def build_and_run(options: Options, arguments: Sequence[str]) -> dict[str, tuple[int, str]]:
    with pipeline.workspace(options) as patched:
        if not patched.added_tests:
            raise InputError("the selected patches have no C++ tests")
        patched.check_out()
        objects = Objects(patched, toolchain.find(host_architecture(), options.cache_dir), options)
        files = f"-DORTPATCH_CPP_TESTS={';'.join(patched.added_tests)}"
        objects.compile(options.pythons[0], list(_PROGRAMS.values()), [files])
        folder, libraries = objects.project.folder, objects.project.toolchain.library_path
        return {name: _run(folder / program, arguments, libraries) for name, program in _PROGRAMS.items()}


def execute(options: Options, place: Place, reports: Path, arguments: Sequence[str]) -> int:
    place.call(pipeline.fetch, options, network=True)
    statuses = {}
    for name, (status, text) in place.call(build_and_run, options, list(arguments), network=False).items():
        statuses[name] = status
        with replacing(reports / f"{name}.xml") as report:
            report.write_text(text, encoding="utf-8")
    return plan.verdict(statuses, narrowed=False)
