"""`build.py test`: its arguments, the runs that they ask for, and the verdict."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ortpatch import build_command
from ortpatch.build.engines.choice import Host
from ortpatch.build.options import Options, Python
from ortpatch.build.results import Result
from ortpatch.errors import BuildError, InputError
from ortpatch.testing import emulated, native, plan, suites

ARM_CPUS = ["cortex-a72", "cortex-a76", "neoverse-v1", "neoverse-n2", "a64fx"]


def parse(line):
    parser = argparse.ArgumentParser()
    build_command.add_arguments(parser)
    return parser.parse_args(line.split())


def options(*architectures, version="3.11", cache=Path("cache")):
    return Options(cache, Path("patches"), architectures, (Python(version, sys.executable),), jobs=1)


@pytest.fixture
def host(monkeypatch):
    return lambda architecture: monkeypatch.setattr(plan, "host_architecture", lambda: architecture)


@pytest.mark.parametrize(
    "line", ["test --arch all --only a --only b -- -k x --arch", "--arch all --only a test --only b -- -k x --arch"]
)
def test_options_stand_on_either_side_of_test(line):
    found = parse(line)
    assert (found.test, found.arch, found.only) == (True, "all", ["a", "b"])
    assert found.pytest_arguments == ["-k", "x", "--arch"]


def test_a_plain_build_tests_nothing():
    assert not parse("").test
    assert not parse("--only test").test


@pytest.mark.parametrize(("line", "message"), [("tset", "unknown action 'tset'"), ("test -k x", "go after --")])
def test_a_mistake_is_reported_before_the_build(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(line)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("line", ["test --asan", "--asan --custom-ops", "--asan --arch all"])
def test_the_sanitized_build_is_for_this_machine_and_stands_alone(line):
    with pytest.raises(InputError, match="--asan builds for this machine only"):
        build_command.run(parse(line))


def test_only_the_other_architecture_is_emulated(host):
    host("x86_64")
    assert [run.cpu for run in plan.make(options("x86_64", "aarch64"), [])] == [None, *ARM_CPUS]
    host("aarch64")
    assert [run.cpu for run in plan.make(options("x86_64", "aarch64"), [])] == ["Haswell-v2", None]
    assert [run.name for run in plan.make(options("aarch64"), ["a64fx", "a64fx"])] == ["aarch64-cp311-a64fx"]


def test_a_run_that_cannot_be_made_is_refused(host):
    host("x86_64")
    with pytest.raises(InputError, match="--cpu a64fx needs --arch aarch64"):
        plan.make(options("x86_64"), ["a64fx"])
    with pytest.raises(InputError, match=r"cannot run a wheel for 3\.12"):
        plan.make(options("aarch64", version="3.12"), [])


@pytest.mark.parametrize(
    ("statuses", "narrowed", "expected"),
    [([0, 0], False, 0), ([0, 1], False, 1), ([0, -4], True, 1), ([0, 5], False, 1), ([0, 5], True, 0)],
)
def test_verdict(statuses, narrowed, expected):
    assert plan.verdict(dict(zip("ab", statuses, strict=True)), narrowed) == expected


@pytest.mark.parametrize("status", [suites.USAGE_ERROR, suites.NO_TESTS])
def test_arguments_that_run_nothing_do_not_pass(status):
    with pytest.raises(InputError):
        plan.verdict({"a": status}, narrowed=True)


def test_a_missing_wheel_fails_and_leaves_no_old_report(tmp_path):
    chosen = options("aarch64")
    (tmp_path / "aarch64-cp311-a64fx.xml").write_text("passed, once")
    with pytest.raises(BuildError, match="no wheel for aarch64"):
        plan.execute(plan.make(chosen, ["a64fx"]), [], chosen, Host(), tmp_path, [])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "count"), [([], 1, 4), (["-k", "not tools"], 0, 3), (["ort_tests/graph"], 0, 1)]
)
def test_a_native_run_takes_all_suites_or_the_users_choice(tmp_path, monkeypatch, host, arguments, status, count):
    for suite in suites.ALL_SUITES:
        (tmp_path / suite).mkdir(parents=True)
        name = Path(suite).name
        check = "os.environ['ORTPATCH_TEST_CUSTOM_OPS'] == 'library.so'" if name != "tools" else "False"
        (tmp_path / suite / f"test_{name}.py").write_text(f"import os\ndef test(): assert {check}")
    # The run must not depend on which plugins this interpreter has.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--numprocesses'), parser.addoption('--dist')"
    )
    (tmp_path / "onnxruntime.whl").touch()
    (tmp_path / "onnxruntime.manifest.json").write_text(json.dumps({"architecture": "x86_64", "python": "3.11"}))
    monkeypatch.setattr(native, "project_root", lambda: tmp_path)
    monkeypatch.setattr(native.peers, "ours", lambda *_, **__: Path(sys.executable))
    monkeypatch.setattr(plan.custom_ops, "build", lambda *_: {"x86_64": Path("library.so")})
    host("x86_64")
    chosen = options("x86_64", cache=tmp_path / "the cache")
    assert plan.execute(plan.make(chosen, []), [Result(tmp_path)], chosen, Host(), tmp_path, arguments) == status
    assert len(ElementTree.parse(tmp_path / "x86_64-cp311.xml").findall(".//testcase")) == count


def test_tests_see_ortpatch_but_not_the_users_modules(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("ORTPATCH_TEST_CPU", "left over")
    with suites.environment(tmp_path) as environment:
        code = "import ortpatch.files as f, sys; print(f.default_cache_dir(), sys.argv[1] in sys.path)"
        found = subprocess.check_output([sys.executable, "-S", "-c", code, tmp_path], env=environment, text=True)
    assert found == f"{tmp_path} False\n"
    assert "ORTPATCH_TEST_CPU" not in environment


def test_requirements_are_the_projects_and_never_onnxruntime():
    names = {requirement.partition(">")[0] for requirement in suites.requirements()}
    assert {"numpy", "onnx", "pytest", "pytest-xdist"} <= names
    assert "onnxruntime" not in names


def test_emulated_runs_overlap_and_keep_their_own_status_and_log(tmp_path, capsys):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)  # Neither end opens unless both run at once.
    lines = {"a": 'timeout 60 cat "$0"; exit 3', "b": 'echo from b | timeout 60 tee "$0" >/dev/null', "c": "kill $$"}
    runs = {tmp_path / f"{name}.log": (["sh", "-c", line, pipe], dict(os.environ)) for name, line in lines.items()}
    assert emulated._run_together(runs, jobs=2) == [3, 0, -15]
    assert (tmp_path / "a.log").read_text() == "from b\n"
    assert "a\nfrom b\n" in capsys.readouterr().out


def test_each_emulated_run_is_quick_or_full_as_it_says(tmp_path):
    asked = {}

    class Recording(Host):
        def call(self, function, options, key, reports, jobs, arguments, quick, network):
            asked.update(dict.fromkeys(reports, quick))
            return [suites.PASSED] * len(reports)

    (tmp_path / "onnxruntime.whl").touch()
    (tmp_path / "onnxruntime.manifest.json").write_text(json.dumps({"architecture": "aarch64", "python": "3.11"}))
    chosen = options("aarch64", cache=tmp_path)
    wanted = {"cortex-a72": True, "a64fx": False}
    runs = [plan.Run("aarch64", chosen.pythons[0], cpu, quick) for cpu, quick in wanted.items()]
    assert plan.execute(runs, [Result(tmp_path)], chosen, Recording(), tmp_path, []) == 0
    assert asked == wanted
