"""checkout, export and check."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from tools.series.standin import POOL, TEST, UPSTREAM, WINDOWS, Bench, git, repository, write


def replace_in(path: Path, old: str, new: str) -> None:
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def test_odd_changes_survive_the_round_trip_and_plain_git_am(bench: Bench, tmp_path: Path) -> None:
    (bench.tree / "blob.bin").write_bytes(bytes(range(256)))
    (bench.tree / "VERSION_NUMBER").chmod(0o755)
    git(bench.tree, "mv", "cmake/CMakeLists.txt", "cmake/new name é.txt")
    bench.commit("misc/odd", {"no end.txt": "-- \nindex 12..34\nlast", "empty": ""}, f"Tests: {TEST}")
    git(bench.tree, "commit", "-q", "--amend", "--no-edit", "--author=Zoë Example <zoe@example.com>")
    assert bench.run("export") == 0
    before, copy = bench.files(), tmp_path / "copy"
    assert bench.run("checkout", "--tree", copy) == 0
    assert bench.run("export", "--tree", copy) == 0
    assert (bench.out, bench.files()) == ("", before)
    assert bench.run("check") == 0, bench.out
    plain = repository(tmp_path / "plain", UPSTREAM)
    git(plain, "am", "--keep-cr", *map(bench.patch, ["qdq/a", "qdq/b", "misc/crlf", "misc/odd"]))
    assert len({git(tree, "log", "-1", "--format=%T %an") for tree in (bench.tree, copy, plain)}) == 1


def test_a_patch_does_not_change_when_another_does(bench: Bench) -> None:
    before = bench.files()
    git(bench.tree, "reset", "-q", "--hard", "base")
    bench.commit("first", bench.edited("= 30;", "= 3000;"), f"Tests: {TEST}")
    git(bench.tree, "cherry-pick", "base..ORIG_HEAD")
    assert bench.run("export") == 0
    assert bench.out == "added first.patch\n"
    assert b"Patch:" not in before[bench.patch("qdq/a")]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n \n", b"\n\n").rstrip(),
        lambda data: data.decode().encode("utf-16"),
    ],
    ids=["CR added", "all CRLF", "all LF, trimmed", "UTF-16"],
)
def test_how_an_editor_saved_the_files_does_not_matter(bench: Bench, save: Callable[[bytes], bytes]) -> None:
    expected = git(bench.tree, "rev-parse", "HEAD^{tree}")
    for path, data in bench.files().items():
        path.write_bytes(save(data))
    assert bench.run("checkout") == 0, bench.err
    assert git(bench.tree, "rev-parse", "HEAD^{tree}") == expected
    assert b"2\r\n" in (bench.tree / WINDOWS).read_bytes()
    assert bench.run("check") == 0, bench.out


def test_export_follows_a_dropped_commit_and_keeps_dependencies_and_comments(bench: Bench) -> None:
    patches = bench.root / "patches"
    write(patches, {"deps/eigen/d.patch": bench.patch("qdq/a").read_text()})
    replace_in(patches / "series", "qdq/a.patch\n", "deps/eigen/d.patch\n# Q/DQ\nqdq/a.patch  # first\n")
    git(bench.tree, "reset", "-q", "--hard", "HEAD~")
    assert bench.run("export") == 0
    assert not bench.patch("misc/crlf").exists()
    expected = "# The order.\ndeps/eigen/d.patch\n# Q/DQ\nqdq/a.patch  # first\nqdq/b.patch\n"
    assert (patches / "series").read_text() == expected
    assert bench.run("check") == 0, bench.out


@pytest.mark.parametrize("name", [POOL, "untracked.cc"])
def test_uncommitted_work_stops_export_and_checkout(bench: Bench, name: str) -> None:
    write(bench.tree, {name: "work\n"})
    assert bench.run("export") == 2
    assert name in bench.err
    assert bench.run("checkout") == 2
    assert bench.run("export", "--allow-dirty") == 0
    assert (bench.tree / name).read_text() == "work\n"


def test_checkout_keeps_unexported_commits_and_other_folders(bench: Bench) -> None:
    bench.commit("new", {"new.txt": "work\n"})
    assert bench.run("checkout") == 2
    assert "not exported" in bench.err
    assert (bench.tree / "new.txt").exists()
    assert bench.run("checkout", "--tree", bench.root / "patches") == 2
    assert "not an earlier checkout" in bench.err


def test_export_merges_an_edited_header_with_an_amended_diff(bench: Bench) -> None:
    replace_in(bench.patch("misc/crlf"), "Pending", "Fixed-In 1.30.0")
    write(bench.tree, {WINDOWS: "amended\r\n"})
    git(bench.tree, "commit", "-qa", "--amend", "--no-edit")
    assert bench.run("export") == 0
    text = bench.patch("misc/crlf").read_text()
    assert "Fixed-In 1.30.0" in text
    assert "+amended" in text


def test_export_does_not_overwrite_or_delete_what_the_tree_never_held(bench: Bench) -> None:
    replace_in(bench.patch("misc/crlf"), "+2", "+zwei")
    before = bench.files()
    write(bench.tree, {WINDOWS: "amended\r\n"})
    git(bench.tree, "commit", "-qa", "--amend", "--no-edit")
    assert bench.run("export") == 2
    assert "both changed" in bench.err
    git(bench.tree, "reset", "-q", "--hard", "HEAD~")
    assert bench.run("export") == 2
    assert "would be deleted" in bench.err
    assert bench.files() == before
    assert bench.run("export", "--force") == 0
    assert not bench.patch("misc/crlf").exists()


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("No name\n\nUpstream-Status: Pending", "no Patch trailers"),
        ("No status\n\nPatch: x.patch", "Upstream-Status"),
        ("Twice\n\nUpstream-Status: Pending\nPatch: qdq/a.patch", "two commits name qdq/a.patch"),
        ("Outside\n\nUpstream-Status: Pending\nPatch: ../x.patch", "not a patch name"),
        ("Rule\n\n---\n\nUpstream-Status: Pending\nPatch: x.patch", "start of the diff"),
        ("Needs\n\nUpstream-Status: Pending\nRequires: gone\nPatch: x.patch", "not in the series"),
        ("fixup! Change qdq/a", "autosquash"),
    ],
)
def test_a_bad_commit_stops_export_before_it_writes(bench: Bench, message: str, complaint: str) -> None:
    before = bench.files()
    bench.commit("good", {"good.txt": "x\n"})
    write(bench.tree, {POOL: "x\n"})
    git(bench.tree, "commit", "-qam", message)
    assert bench.run("export") == 2
    assert complaint in bench.err
    assert bench.files() == before


def test_export_from_a_tree_made_by_hand_ignores_git_settings(bench: Bench, tmp_path: Path) -> None:
    before, mine = bench.files(), tmp_path / "mine"
    git(tmp_path, "clone", "-q", "--no-tags", bench.tree, mine)
    for setting in "diff.noprefix=true", "diff.context=9", "color.ui=always", "diff.suppressBlankEmpty=true":
        git(mine, "config", *setting.split("="))
    assert bench.run("export", "--tree", mine) == 2
    assert "--base" in bench.err
    assert bench.run("export", "--tree", mine, "--base", "HEAD~3") == 0
    assert bench.files() == before


def test_a_patch_that_does_not_apply_leaves_no_tree(bench: Bench) -> None:
    replace_in(bench.patch("qdq/a"), " int value4 ", " int other ")
    assert bench.run("checkout", "--tree", "second") == 2
    assert "qdq/a.patch does not apply" in bench.err
    assert f"{POOL}:2" in bench.err
    assert not list(bench.root.glob("*second*"))


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("patches/series", "misc/crlf.patch\n", "", "misc/crlf.patch:1: "),
        ("patches/qdq/a.patch", "::test_a", "::test_z", f"a.patch:9: {TEST} has no test test_z"),
        ("patches/qdq/a.patch", "test_ort", "test_gone", "a.patch:9: there is no test file"),
        ("patches/qdq/a.patch", f"Tests: {TEST}::test_a\n", "", "a.patch:8: no Tests trailer"),
        ("patches/qdq/a.patch", "Because of qdq/a.\n\n", "", "does not say why"),
        ("patches/qdq/a.patch", "Pending", "Soon", "a.patch:8: Upstream-Status takes"),
        ("patches/qdq/a.patch", "1970", "2024", "a.patch:3: not as an export writes it"),
        ("patches/qdq/a.patch", "-int value5", "-int other", "a.patch does not apply"),
        ("patches/qdq/b.patch", "Requires: qdq/a.patch\n", "", "may need 'Requires:' qdq/a.patch"),
        ("docs/patch-table.md", "Pending", "Fixed", "patch-table.md:1: out of date"),
    ],
)
def test_check_finds(bench: Bench, file: str, old: str, new: str, complaint: str) -> None:
    replace_in(bench.root / file, old, new)
    assert bench.run("check") == 1
    assert complaint in bench.out


def test_check_counts_the_files_of_what_a_patch_requires(empty: Bench) -> None:
    tests = f"Tests: {TEST}::test_a"
    empty.commit("ten", {f"{number}.txt": "new\n" for number in range(10)}, tests)
    empty.add("more", "test_a", trailers=("Requires: ten.patch",))
    empty.add("fixed", "test_a", trailers=("Requires: ten.patch",), status="Fixed-In 1.30.0")
    assert empty.run("check") == 1
    assert re.findall(r"(\w+)\.patch:\d+: touches (\d+) files", empty.out) == [("more", "11")]

    replace_in(empty.patch("more"), tests, f"Large: It extends all ten.\n{tests}")
    assert empty.run("check") == 0, empty.out
    replace_in(empty.patch("ten"), tests, f"Large: It once was.\n{tests}")
    assert empty.run("check") == 1
    assert "remove 'Large:'" in empty.out
