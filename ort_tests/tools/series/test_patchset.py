"""Reading patches, and choosing among them."""

from pathlib import Path

import pytest

from ortpatch.errors import InputError
from ortpatch.patches.patchset import Patch, load_series, select
from tools.series.standin import write

DIFF = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n \n-old\n+new\n"


def text(*trailers: str, status: str = "Upstream-Status: Pending", diff: str = DIFF) -> str:
    head = ["From 0 Mon Sep 17 00:00:00 2001", "From: A <a@example.com>", "Subject: [PATCH] Do it", "", "Why.", ""]
    return "\n".join([*head, status, *trailers, "---", diff])


def load(folder: Path, patches: dict[str, str], series: str | None = None) -> list[Patch]:
    write(folder, {**patches, "series": series or "\n".join(patches)})
    return load_series(folder)


def test_reads_what_format_patch_writes(tmp_path: Path) -> None:
    mail = text("Tests: ort_tests/t.py::test_a[x y]", "Tests: ort_tests/t.py", "Signed-off-by: A <a@example.com>")
    mail = mail.replace("Do it", "=?UTF-8?q?Caf=C3=A9?=\n and more").replace("---\n", "---\n f | 2 +-\n\n", 1)
    (patch,) = load(tmp_path, {"a.patch": mail + "-- \n2.39.5\n\n"})
    assert (patch.subject, patch.prose, patch.status) == ("Café and more", "Why.", "Pending")
    assert patch.tests == ["ort_tests/t.py::test_a[x y]", "ort_tests/t.py"]
    assert patch.diff() == DIFF.encode()


def test_spaces_after_the_paths_of_a_diff_are_no_part_of_them(tmp_path: Path) -> None:
    (patch,) = load(tmp_path, {"a.patch": text(diff=DIFF.replace("a/f b/f\n", "a/f b/f  \n"))})
    assert [file.path for file in patch.files] == ["f"]


@pytest.mark.parametrize(
    ("mail", "complaint"),
    [
        (text(status="Upstream-Status: Maybe"), r"a.patch:7: Upstream-Status takes Pending"),
        (text(status="Tests: ort_tests/t.py"), r"a.patch:7: .*Upstream-Status"),
        (text("Test: ort_tests/t.py"), r"a.patch:8: unknown trailer 'Test'"),
        (text("Tests: a.py, b.py"), r"a.patch:8: Tests takes one test"),
        (text("Proof: trust me"), r"a.patch:8: Proof takes count"),
        (text("Upstream-Status: Pending"), r"a.patch:8: a second Upstream-Status"),
        (text("more prose"), r"a.patch:8: expected a trailer"),
        (text("Requires: aa.patch"), r"a.patch:8: requires aa.patch, which is not in the series; did you mean"),
        (text().replace("Subject", "Topic"), r"a.patch:1: no 'Subject:'"),
        (text(diff=DIFF.removesuffix("+new\n")), r"a.patch:12: this hunk"),
        (text(diff=DIFF + "+extra\n"), r"a.patch:12: this hunk"),
        ("", r"a.patch:1: no 'diff --git'"),
    ],
)
def test_a_malformed_patch_is_named_with_its_line(tmp_path: Path, mail: str, complaint: str) -> None:
    with pytest.raises(InputError, match=complaint):
        load(tmp_path, {"a.patch": mail})


@pytest.mark.parametrize(
    ("series", "complaint"),
    [
        ("a.patch\n\nc.patch", r"series:3: there is no file"),
        ("a.patch\na.patch", r"series:2: a.patch is already on line 1"),
        ("../a.patch", r"series:1: '../a.patch' is not a patch name"),
        ("b.patch\na.patch", r"b.patch:8: requires a.patch, which must come before"),
    ],
)
def test_a_malformed_series_is_named_with_its_line(tmp_path: Path, series: str, complaint: str) -> None:
    with pytest.raises(InputError, match=complaint):
        load(tmp_path, {"a.patch": text(), "b.patch": text("Requires: a.patch")}, series)


def test_a_cycle_is_spelled_out(tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"a.patch:8: a cycle in Requires: a.patch -> b.patch -> a.patch"):
        load(tmp_path, {"a.patch": text("Requires: b"), "b.patch": text("Requires: a")})


@pytest.fixture
def series(tmp_path: Path) -> list[Patch]:
    requires = {"deps/eigen/d": [], "x/a": [], "x/b": ["x/a"], "y/c": ["x/b"], "y/a": []}
    return load(tmp_path, {f"{name}.patch": text(*(f"Requires: {r}" for r in rs)) for name, rs in requires.items()})


@pytest.mark.parametrize(
    ("only", "without", "expected"),
    [
        ([], [], "x/a x/b y/c y/a"),
        (["y/c.patch"], [], "x/a x/b y/c"),
        (["patches/x/"], [], "x/a x/b"),
        (["b,y/a"], [], "x/a x/b y/a"),
        ([], ["x/a"], "y/a"),
        (["y"], ["x/b"], "y/a"),
    ],
)
def test_selection_follows_requires(series: list[Patch], only: list[str], without: list[str], expected: str) -> None:
    names = [patch.name.removesuffix(".patch") for patch in select(series, only, without)]
    assert names == ["deps/eigen/d", *expected.split()]


@pytest.mark.parametrize(
    ("only", "without", "complaint"),
    [
        (["y/c"], ["x/a"], "asks for what --without leaves out"),
        (["a"], [], "could be x/a.patch or y/a.patch"),
        (["z"], [], "no patch or folder 'z'"),
        ([], ["deps"], "cannot be left out"),
    ],
)
def test_impossible_selections(series: list[Patch], only: list[str], without: list[str], complaint: str) -> None:
    with pytest.raises(InputError, match=complaint):
        select(series, only, without)


@pytest.mark.parametrize(
    ("only", "without", "expected"),
    [
        (["x/whole"], [], "x/whole x/part y/smaller"),
        ([], ["whole"], "y/left"),
        (["=x/whole"], [], "x/whole"),
        ([], ["=x/whole"], "x/part y/smaller y/user y/left"),
        (["x/part"], ["y/smaller"], "x/part"),
        (["x/dropped"], [], "y/left"),
    ],
)
def test_a_name_selects_all_that_was_split_from_it(tmp_path, only, without, expected):
    trailers = {
        "x/whole": [],
        "x/part": ["Split-From: x/whole.patch"],
        "y/smaller": ["Split-From: x/part.patch"],
        "y/user": ["Requires: x/part.patch"],
        "y/left": ["Split-From: x/dropped.patch"],
    }
    series = load(tmp_path, {f"{name}.patch": text(*lines) for name, lines in trailers.items()})
    assert [patch.name.removesuffix(".patch") for patch in select(series, only, without)] == expected.split()
