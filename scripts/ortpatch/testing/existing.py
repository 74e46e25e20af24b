"""Runs the gtests that ORT already had, on the unpatched tree and on ours, and names those that the patches break."""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortpatch.build import cache, pins, pipeline, process, toolchain, tools
from ortpatch.build.engines.choice import Place
from ortpatch.build.objects import Objects
from ortpatch.build.options import Options, host_architecture
from ortpatch.errors import InputError
from ortpatch.files import write_json
from ortpatch.progress import say
from ortpatch.tables import plain_lines
from ortpatch.testing.gtests import Program

_PROGRAMS = ("ortpatch_existing_tests", "ortpatch_existing_mlas_tests")
_VERDICTS = ("passed", "failed", "crashed", "skipped")

Results = Mapping[str, Sequence[str]]  # For each test, its verdict and its output.


def _unpatched(options: Options) -> Options:
    """It has a cache of its own, since switching the one tree would make every object of the wheel stale."""
    folder = options.cache_dir / "unpatched"
    folder.mkdir(exist_ok=True)
    if not (folder / "downloads").is_symlink():
        (folder / "downloads").symlink_to("../downloads")
    return replace(options, cache_dir=folder, only=("deps",), without=())


def _model_writer(options: Options) -> Path:
    return tools.venv(options.cache_dir, "test-models", pins.load().tools["test-models"])


def fetch(options: Options) -> None:
    pipeline.fetch(options)
    pipeline.fetch(_unpatched(options))
    _model_writer(options)


def _lay_out_data(tests: Path, folder: Path, python: Path) -> None:
    """Debian strips the models from ORT's source. Many have a script beside them that writes them again."""
    cache.remove(folder)
    data = Path(shutil.copytree(tests / "testdata", folder / "testdata"))
    for model in (tests.parent / "python/datasets").glob("*.onnx"):
        shutil.copy(model, data)
    say("writing the tests' models")
    environment = process.plain_python_environment()
    for script in sorted(data.rglob("*.py")):
        # One that needs PyTorch or another model fails, and so do its tests, on both trees.
        subprocess.run([python, script.name], cwd=script.parent, env=environment, capture_output=True, check=False)


def build_and_run(
    options: Options, is_patched: bool, arguments: Sequence[str], leave_out: Sequence[str] = ()
) -> Results:
    python = _model_writer(options)
    options = options if is_patched else _unpatched(options)
    with pipeline.workspace(options) as tree:
        tree.check_out()
        objects = Objects(tree, toolchain.find(host_architecture(), options.cache_dir), options)
        settings = ["-DORTPATCH_EXISTING_TESTS=ON", f"-DORTPATCH_ADDED_TESTS={';'.join(tree.added_tests)}"]
        objects.compile(options.pythons[0], _PROGRAMS, settings)

        folder = options.cache_dir / "testing/existing"
        _lay_out_data(tree.folder / "ort/onnxruntime/test", folder, python)
        libraries = ":".join(map(str, objects.project.toolchain.library_path))
        # Otherwise each run draws other values, and the two trees would not get the same test.
        environment = os.environ | {"ORT_TEST_RANDOM_SEED_VALUE": "1", "LD_LIBRARY_PATH": libraries}
        results: dict[str, Sequence[str]] = {}
        for name in _PROGRAMS:
            program = Program(objects.project.folder / name, folder, environment)
            results |= program.run(options.jobs or toolchain.default_jobs(), arguments, set(leave_out))
        return results


def broken(unpatched: Results, ours: Results) -> list[str]:
    """A test that is gone or skipped counts too: no patch may narrow the tests."""
    passing = {name for name, (verdict, _) in ours.items() if verdict == "passed"}
    return [name for name, (verdict, _) in unpatched.items() if verdict == "passed" and name not in passing]


def execute(options: Options, place: Place, reports: Path, arguments: Sequence[str]) -> int:
    place.call(fetch, options, network=True)
    ours = place.call(build_and_run, options, True, list(arguments), network=False)
    # What passes on ours cannot be broken, and running it again would double the time.
    passing = [name for name, (verdict, _) in ours.items() if verdict == "passed"]
    unpatched = place.call(build_and_run, options, False, list(arguments), passing, network=False)
    if not ours and not unpatched:
        raise InputError("the arguments select no test")
    names, trees = broken(unpatched, ours), {"ours": ours, "unpatched": unpatched}
    write_json(reports / "ort-tests.json", {"format": 1, "broken": names, **trees})

    counts = {name: Counter(verdict for verdict, _ in results.values()) for name, results in trees.items()}
    rows = [[name, *(str(count[verdict]) for verdict in _VERDICTS)] for name, count in counts.items()]
    print(*plain_lines([["tree", *_VERDICTS], *rows]), sep="\n")
    print("The unpatched tree ran only the tests that do not pass on ours.")
    for name in names:
        verdict, output = ours.get(name, ("is gone", ""))
        print(f"\n{name} {verdict}", *output.splitlines()[:12], sep="\n    ")
    print(f"\n{len(names)} tests pass on the unpatched tree and not on ours")
    return 1 if names else 0
