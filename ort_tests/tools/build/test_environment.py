"""Bad arguments, and machines that lack something."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ortpatch.build import downloads, pipeline, process, toolchain
from ortpatch.build.options import Options
from ortpatch.errors import BuildError, InputError


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--python", "no-such-python"], "cannot run no-such-python"),
        (["--python", "true"], "not a Python interpreter"),
        (["--source", "absent"], "neither a folder nor a git URL"),
        (["--source", "patches"], "not an ONNX Runtime tree"),
        (["--cache-dir", "patches/series/cache"], "not a folder"),
        (["--cache-dir", "a;b"], "its path has ';'"),
        (["--mirror", "debian"], "neither a folder nor an http"),
        (["--conda-channel", "forge"], "--conda-channel: 'forge' is neither"),
        (["--only", "absent"], "no patch or folder 'absent'"),
    ],
)
def test_bad_arguments_are_named_before_any_download(project, words, message):
    with pytest.raises(InputError, match=message):
        project.command(*words)
    assert not (project.cache / "sources.git").exists()


def test_missing_compiler_is_reported_before_any_download(project, monkeypatch):
    options = project.options()
    monkeypatch.setenv("CXX", "no-such-c++")
    with pytest.raises(BuildError, match=r"without .*no-such-c\+\+"):
        pipeline.fetch(options)
    assert not (project.cache / "sources.git").exists()


def test_mirror_comes_from_the_flag_then_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ORTPATCH_MIRROR", "file:///second/")
    assert downloads.find_mirror("file:///first") == "file:///first"
    assert downloads.find_mirror(None) == "file:///second"
    monkeypatch.delenv("ORTPATCH_MIRROR")
    with pytest.raises(BuildError, match="--mirror"):
        downloads.find_mirror(None)


@pytest.mark.parametrize(
    ("free_gb", "limits", "jobs"),
    [
        (100, {"memory.max": "max", "cpu.max": "max 100000"}, 16),
        (10, {}, 3),
        (1, {}, 1),
        (100, {"memory.max": str(7 << 30)}, 2),
        (100, {"cpu.max": "350000 100000"}, 4),
    ],
)
def test_default_jobs_respect_memory_and_limits(tmp_path, monkeypatch, free_gb, limits, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {"proc/meminfo": f"MemFree: 1 kB\nMemAvailable:   {free_gb << 20} kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert toolchain.default_jobs(tmp_path) == jobs


def test_options_survive_json(project):
    options = project.options(only=("a", "b"), jobs=3)
    assert Options.from_json(options.to_json()) == options


def test_interrupt_stops_the_running_step(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(process.Progress, "update", interrupt)
    step = "import os, time; print('[1/2]', os.getpid(), flush=True); time.sleep(60); print('finished')"
    with pytest.raises(KeyboardInterrupt):
        process.logged([sys.executable, "-c", step], tmp_path / "log", "a step")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "log").read_text().split()[-1]), 0)


def test_build_needs_only_the_standard_library():
    code = "import sys; sys.path[:0] = sys.argv[1:]; import ortpatch.build_command"
    scripts = Path(process.__file__).parents[2]
    assert subprocess.run([sys.executable, "-I", "-S", "-c", code, scripts]).returncode == 0
