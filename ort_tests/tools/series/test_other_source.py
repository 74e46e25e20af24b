"""checkout --source and status --source, on moved, conflicting and already fixed code."""

import json
from pathlib import Path

import pytest

from tools.series.standin import POOL, POOL_TEXT, UPSTREAM, Bench, git, repository, write

CONFLICTING = {**UPSTREAM, POOL: POOL_TEXT.replace("= 5;", "= -5;")}


def verdicts(bench: Bench) -> list[str]:
    return [row["source"]["verdict"] for row in json.loads(bench.out)["patches"]]


def test_patches_follow_code_that_has_moved(bench: Bench, tmp_path: Path) -> None:
    moved, source, tree = "onnxruntime/moved.cc", tmp_path / "a source", tmp_path / "tree"
    write(source, {**UPSTREAM, moved: "// New.\n" + POOL_TEXT.replace("= 3;", "= -3;")})
    (source / POOL).unlink()
    before = sorted(source.rglob("*"))
    assert bench.run("status", "--source", source, "--json") == 0, bench.err
    assert verdicts(bench) == ["applies"] * 3
    assert bench.run("checkout", "--source", source, "--tree", tree) == 0, bench.err
    assert "value3 = -3;\nint value4 = 4;\nint value5 = 500;" in (tree / moved).read_text()
    assert sorted(source.rglob("*")) == before
    assert bench.run("export", "--tree", tree) == 0
    assert moved in bench.patch("qdq/a").read_text()


@pytest.mark.parametrize(("value", "present"), [("50", 1), ("500", 2)])
def test_patches_that_are_already_in(bench: Bench, tmp_path: Path, value: str, present: int) -> None:
    source, tree = repository(tmp_path / "source", UPSTREAM), tmp_path / "tree"
    write(source, {POOL: POOL_TEXT.replace("= 5;", f"= {value};")})  # Uncommitted, and it counts.
    assert bench.run("status", "--source", source, "--json") == 0
    assert verdicts(bench) == ["already in it"] * present + ["applies"] * (3 - present)
    assert bench.run("checkout", "--source", source, "--tree", tree) == 0
    assert "qdq/a.patch is already in" in bench.err
    assert git(tree, "rev-list", "--count", "base..") == str(3 - present)
    assert git(tree, "rev-parse", "base^") == git(source, "rev-parse", "HEAD")
    assert git(source, "status", "--porcelain") == f"M {POOL}"


def test_status_says_where_a_patch_conflicts(bench: Bench, tmp_path: Path) -> None:
    source = repository(tmp_path / "source", CONFLICTING)
    assert bench.run("status", "--source", source.as_uri(), "--json") == 1
    assert verdicts(bench) == ["conflicts", "conflicts", "applies"]
    assert bench.run("status", "--source", source) == 1
    assert f"at {POOL}:5\n" in bench.out
    assert "requires qdq/a.patch, which conflicts" in bench.out


def test_a_conflict_is_an_ordinary_rebase(bench: Bench, tmp_path: Path) -> None:
    source, tree = repository(tmp_path / "source", CONFLICTING), tmp_path / "tree"
    assert bench.run("checkout", "--source", source, "--tree", tree) == 1
    assert f"qdq/a.patch conflicts:\n  {POOL}:5\n" in bench.out
    assert "git rebase --continue" in bench.out
    assert bench.run("export", "--tree", tree) == 2
    assert "in the middle of a rebase" in bench.err
    write(tree, {POOL: POOL_TEXT.replace("= 5;", "= 50;")})
    git(tree, "add", POOL)
    git(tree, "rebase", "--continue")
    assert bench.run("export", "--tree", tree) == 0
    assert bench.out == "updated qdq/a.patch\n"
    assert "-int value5 = -5;" in bench.patch("qdq/a").read_text()


def test_a_folder_that_is_not_ort(bench: Bench) -> None:
    assert bench.run("checkout", "--source", "patches", "--tree", "second") == 2
    assert "not an ONNX Runtime tree" in bench.err
