"""From the pins to the patched tree; nothing here compiles."""

import functools
import http.server
import os
import shutil
import subprocess
import threading

import pytest

from ortpatch.build import downloads, pins, pipeline, sources
from ortpatch.errors import BuildError, InputError

ANSWER = "core/answer.cc"


def git(folder, *arguments):
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@ortpatch.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def times(folder):
    return {
        path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()
    }


def test_pristine_commit_is_the_same_in_any_cache(project):
    first, second = (sources.pristine(project.root / name, str(project.mirror)) for name in "ab")
    assert first.commit == second.commit
    git(project.source, "init", "-q")
    git(project.source, "fetch", "-q", str(first.repository), first.ref)
    assert git(project.source, "show", "FETCH_HEAD:VERSION_NUMBER") == "1.21.0"
    numbers = sources.dependency("numbers", project.cache, str(project.mirror))
    assert git(numbers.repository, "--git-dir=.", "show", f"{numbers.ref}:numbers.h") == "#define BASE 10"


def test_damaged_download_is_fetched_again(project):
    pin = pins.load().official_wheel
    path = project.cache / "downloads" / pin.file
    path.write_bytes(path.read_bytes()[:-5])
    assert downloads.download(pin, project.cache, None).read_bytes() == project.official.read_bytes()


def test_wrong_or_missing_download_is_refused(project):
    pin = pins.load().source
    served = project.mirror / "pool/main" / pin.pool
    served.write_bytes(b"something else")
    with pytest.raises(BuildError, match=f"pinned to {pin.sha256}"):
        downloads.download(pin, project.cache, str(project.mirror))
    served.unlink()
    with pytest.raises(BuildError, match=r"does not serve .*ort_1\+dfsg.*--mirror"):
        downloads.download(pin, project.cache, str(project.mirror))
    assert {path.name for path in (project.cache / "downloads").iterdir()} == {
        project.official.name,
        project.newer.name,
    }


@pytest.fixture
def snapshot(project, monkeypatch):
    """A copy of the mirror, behind a web server."""
    folder = shutil.copytree(project.mirror, project.root / "archive/20260101T000000Z")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("ORTPATCH_SNAPSHOT", f"http://127.0.0.1:{server.server_port}/{folder.name}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_snapshot_serves_what_the_mirror_has_lost(project, snapshot):
    pin = pins.load().dependencies["numbers"]
    (project.mirror / "pool/main" / pin.pool).unlink()
    assert sources.available(pin, project.cache, str(project.mirror)) == (pin,)


def test_snapshot_serves_a_machine_without_a_mirror_under_the_same_sha256(project, snapshot, monkeypatch):
    monkeypatch.setenv("PATH", str(project.root))
    monkeypatch.delenv("ORTPATCH_MIRROR", raising=False)
    pin = pins.load().source
    served = snapshot / "pool/main" / pin.pool
    assert downloads.download(pin, project.cache, None).read_bytes() == served.read_bytes()
    served.write_bytes(b"something else")
    with pytest.raises(BuildError, match=f"pinned to {pin.sha256}"):
        downloads.download(pin, project.root / "another cache", None)


def test_lost_pin_falls_back_and_says_so(project, capsys):
    (project.mirror / "pool/main/x/numbers.tar.gz").unlink()
    pipeline.fetch(project.options())
    assert "using numbers.deb instead" in capsys.readouterr().err
    folder = project.check_out().folder / "deps/numbers"
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("numbers.h", "#define BASE 10\n")]


def test_check_out_touches_only_what_differs(project):
    project.edit("a/one.patch", ANSWER, "return 0", "return 1")
    project.patch("b/new.patch", "core/new.cc", None, "int x;\n", requires="a/one.patch")
    folder = project.check_out().folder
    for name in times(folder):
        os.utime(folder / name, (1000, 1000))
    (folder / "ort/api.c").write_text("edited by mistake")
    (folder / "ort/core/stray.cc").touch()
    (project.cache / "sources.git/index-tree.lock").touch()  # as a killed build leaves it

    assert project.check_out(without=("a",)).patches == ()
    assert {name for name, time in times(folder).items() if time != 1000 * 10**9} == {"ort/api.c", f"ort/{ANSWER}"}
    assert sorted(path.name for path in (folder / "ort/core").iterdir()) == ["answer.cc", "other.cc"]

    shutil.rmtree(folder)
    assert project.check_out(only=("b",)).added_files == ["core/new.cc"]
    assert "return 1" in (folder / "ort" / ANSWER).read_text()


def test_patch_that_does_not_apply_is_named_with_file_and_hunk(project):
    text = (project.source / "cmake/CMakeLists.txt").read_text().replace("copy_directory", "other")
    project.patch("a/old.patch", "cmake/CMakeLists.txt", text, text.replace("3.28", "3.29").replace("other", "new"))
    with pytest.raises(BuildError, match=r"a/old.patch does not apply:\n  cmake/CMakeLists.txt: hunk 2 \(@@ -\d+"):
        project.check_out()
    project.patch("a/old.patch", "core/absent.cc", "a\n", "b\n")
    with pytest.raises(BuildError, match=r"a/old.patch does not apply:\n  core/absent.cc: does not exist"):
        project.check_out()


def test_patch_saved_on_windows_gives_the_same_tree(project):
    project.edit("a/one.patch", ANSWER, "return 0", "return 1")
    clean = project.check_out()
    for path in project.patches / "series", project.patches / "a/one.patch":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    saved = project.check_out()
    assert (saved.id, saved.build_info) == (clean.id, clean.build_info)


def test_own_source_is_taken_as_it_is_and_left_unchanged(project):
    project.edit("a/one.patch", ANSWER, "return 0", "return 1")
    (project.source / ".gitignore").write_text("build/\n")
    git(project.source, "init", "-q")
    git(project.source, "add", "-A")
    (project.source / "build").mkdir()
    (project.source / "build/old.o").touch()
    (project.source / "core/mine.cc").write_bytes(b"int mine;\r\n")
    before = times(project.source)
    ort = project.check_out(source=sources.locate(str(project.source))).folder / "ort"
    assert times(project.source) == before
    assert "return 1" in (ort / ANSWER).read_text()
    assert (ort / "core/mine.cc").read_bytes() == b"int mine;\r\n"
    assert not (ort / "build").exists()

    # A plain folder, which has the patch already.
    shutil.rmtree(project.source / ".git")
    shutil.copy(ort / ANSWER, project.source / ANSWER)
    (project.source / "core/mine.cc").unlink()
    project.check_out(source=str(project.source))
    assert "return 1" in (ort / ANSWER).read_text()
    assert not (ort / "core/mine.cc").exists()


def test_own_source_from_a_git_url(project):
    git(project.source, "init", "-q")
    git(project.source, "add", "-A")
    git(project.source, "commit", "-qm", "first")
    git(project.source, "tag", "first")
    (project.source / "VERSION_NUMBER").write_text("1.21.1\n")
    git(project.source, "commit", "-qam", "second")
    url = project.source.as_uri()
    for source, version in (url, "1.21.1+ortpatch.7"), (f"{url}#first", "1.21.0+ortpatch.7"):
        sources.update_clone(source, project.cache)
        assert project.check_out(source=source).version == version
    with pytest.raises(InputError, match=r"cannot fetch .*#absent"):
        sources.update_clone(f"{url}#absent", project.cache)
