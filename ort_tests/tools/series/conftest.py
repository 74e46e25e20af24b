import os
from pathlib import Path

import pytest

from ortpatch.build import sources
from ortpatch.runtime import peers
from tools.series.standin import TEST, TEST_TEXT, UPSTREAM, WINDOWS, Bench, git, interpreter, repository, write


@pytest.fixture
def empty(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Bench:
    """A project with no patch, checked out. Its official wheels are 1.21.0, with no fix, and a later one with some."""
    write(tmp_path, {"gitconfig": "[user]\nname = A Developer\nemail = developer@example.com\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("GIT_EDITOR", "true")
    monkeypatch.setenv("ORTPATCH_CACHE_DIR", str(tmp_path / "cache"))
    upstream = repository(tmp_path / "upstream", UPSTREAM)
    pristine = sources.Pristine(upstream, "HEAD", git(upstream, "rev-parse", "HEAD"))
    monkeypatch.setattr(sources, "pristine", lambda *_: pristine)
    monkeypatch.setattr(sources, "dependency", lambda *_: pristine)
    base, latest = interpreter(tmp_path / "base", "1.21.0"), interpreter(tmp_path / "latest", "1.30.0", "a", "b1")
    monkeypatch.setattr(peers, "stock", lambda release, *_, **__: latest if release == "latest" else base)

    root = tmp_path / "my project"
    write(root, {"patches/series": "# The order.\n", TEST: TEST_TEXT, "pytest.ini": "[pytest]\nmarkers = internal\n"})
    monkeypatch.chdir(root)
    bench = Bench(root, capsys)
    assert bench.run("checkout") == 0, bench.err
    return bench


@pytest.fixture
def bench(empty: Bench) -> Bench:
    """Three patches: qdq/b changes a line of qdq/a again, and misc/crlf changes a file with CRLF line ends."""
    empty.commit("qdq/a", empty.edited("= 5;", "= 50;"), f"Tests: {TEST}::test_a")
    empty.commit("qdq/b", empty.edited("= 50;", "= 500;"), "Requires: qdq/a.patch", f"Tests: {TEST}::test_b")
    empty.commit("misc/crlf", {WINDOWS: "one\r\n\r\n2\r\nthree\r\n"}, f"Tests: {TEST}::test_crash")
    assert empty.run("export") == 0, empty.err
    return empty


@pytest.fixture
def ours(tmp_path: Path) -> Path:
    return interpreter(tmp_path / "ours", "1.21.0+ortpatch.1", "a", "b1", "b2", "crash")
