"""prove and status --against, on interpreters with a stand-in onnxruntime."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from ortpatch.build import interpreters
from ortpatch.build.engines import stages
from ortpatch.build.options import Options
from ortpatch.catalog.cases import load_cases
from ortpatch.errors import InputError
from ortpatch.files import project_root
from ortpatch.runtime import peers
from ortpatch.series import trial
from ortpatch.series.against import FIXED, NEEDED, UNKNOWN, Finding, new_status
from ortpatch.series.named_tests import CASE_TESTS, source_of
from tools.series.standin import TEST, Bench, interpreter, write


def proofs(bench: Bench) -> dict[str, str]:
    return {proof["patch"].removesuffix(".patch"): proof["verdict"] for proof in json.loads(bench.out)["proofs"]}


def test_a_crash_proves_its_patch_and_the_rest_still_run(empty: Bench, ours: Path) -> None:
    empty.add("a", "test_a")
    empty.add("crash", "test_crash")
    empty.add("later", "test_guard", "test_internal")
    assert empty.run("prove", "--python", ours) == 0, empty.out
    assert "1 of 2 fail on 1.21.0; by tests of our internals only" in empty.out
    assert "3 proved" in empty.out


def test_what_proves_nothing(empty: Bench, ours: Path) -> None:
    broken = "import onnxruntime\nassert onnxruntime.FIXES\ndef test_x(): pass\n"
    write(empty.root, {"ort_tests/test_broken.py": broken})
    empty.add("passes-anyway", "test_guard")
    empty.add("skipped-on-stock", "test_skipped_without_a")
    empty.add("skipped-on-ours", "test_a", "test_always_skipped")
    empty.add("no-such-case", "test_a", "test_b[b3]")
    empty.add("no-tests")
    empty.add("uncollected-on-stock", trailers=("Tests: ort_tests/test_broken.py",))
    empty.add("counted", "test_guard", trailers=("Proof: count of launches",))
    empty.add("build/for-upstream", "test_guard")
    assert empty.run("prove", "--python", ours, "--json") == 1
    assert list(proofs(empty).values()) == ["not proved"] * 8


@pytest.mark.parametrize(
    ("bad_run", "fixes", "status", "report"),
    [
        (2, True, 0, "1 of 1 fail on 1.21.0, on try 2"),
        (3, True, 0, "1 of 1 fail on 1.21.0, on try 3"),
        (4, True, 1, "no test fails on 1.21.0"),
        (1, False, 1, "its tests do not all pass on our wheel"),
    ],
)
def test_only_the_stock_wheel_gets_more_tries(empty: Bench, ours: Path, bad_run, fixes, status, report) -> None:
    race = f"""\
import pathlib, onnxruntime
def test_race():
    if bool(onnxruntime.FIXES) != {fixes}:
        runs = pathlib.Path("runs")
        runs.write_text(runs.read_text() + "x")
        assert len(runs.read_text()) != {bad_run}
"""
    write(empty.root, {"ort_tests/test_race.py": race, "runs": ""})
    empty.add("race", trailers=("Tests: ort_tests/test_race.py",))
    assert empty.run("prove", "--python", ours) == status
    assert report in empty.out


def test_a_patch_that_is_not_proved_comes_last(empty: Bench, ours: Path) -> None:
    empty.add("needless", "test_guard")
    empty.add("a", "test_a")
    assert empty.run("prove", "--python", ours) == 1
    assert re.findall(r"(\w+)\.patch", empty.out) == ["a", "needless"]


def test_some_patches_need_only_pass_on_our_wheel(empty: Bench, tmp_path: Path) -> None:
    empty.add("build/local", "test_guard", status="Inappropriate only for our build")
    empty.add("fast", "test_guard", trailers=("Proof: benchmark silu",))
    empty.add("arm", "test_guard", trailers=("Proof: aarch64 suites on cortex-a72",))
    empty.add("old-x86", "test_guard", trailers=("Proof: avx2 suites on Haswell",))
    empty.add("fast-but-wrong", "test_b", trailers=("Proof: benchmark silu",))
    assert empty.run("prove", "--python", interpreter(tmp_path / "half", "1.21.0+x", "b1"), "--json") == 1
    assert proofs(empty) == dict.fromkeys(["build/local", "fast", "arm", "old-x86"], "passes") | {
        "fast-but-wrong": "not proved"
    }


def test_a_missing_test_or_patch_is_bad_input(empty: Bench, ours: Path) -> None:
    empty.add("a", "test_gone")
    assert empty.run("prove", "--python", ours) == 2
    assert f"a.patch:9: {TEST} has no test test_gone" in empty.err
    assert empty.run("prove", "--python", ours, "unknown") == 2


def test_the_generated_tests_of_the_catalog_are_known() -> None:
    case = load_cases()[0]
    function = f"{CASE_TESTS}::test_{case.optimizer}"
    assert f"# pass: {case.optimizer}" in source_of(project_root(), function)
    assert source_of(project_root(), f"{function}[{case.name}]") == case.path.read_text().strip()
    with pytest.raises(InputError, match="no case for"):
        source_of(project_root(), f"{function}[unknown]")


def test_a_wheel_of_an_older_patch_is_refused(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    manifest = {"patches": [{"name": "qdq/a.patch", "diff_sha256": "0"}]}
    write(bench.root, {"dist/w.manifest.json": json.dumps(manifest)})
    monkeypatch.setattr(peers, "find_wheel", lambda dist: dist / "w.whl")
    assert bench.run("prove") == 3
    assert "was not built with qdq/a.patch as it is now" in bench.err


def test_rebuild_sees_a_patch_that_another_makes_needless(
    empty: Bench, ours: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    empty.add("a", "test_a")
    empty.add("needless", "test_a")

    def build(options: Options, _: object) -> list[SimpleNamespace]:
        fixes = [] if "=a.patch" in options.without else ["a"]
        return [SimpleNamespace(wheel=interpreter(tmp_path / options.without[0], "1.21.0+x", *fixes))]

    monkeypatch.setattr(stages, "build", build)
    monkeypatch.setattr(interpreters, "prepare", lambda *_: ())
    monkeypatch.setattr(peers, "ours", lambda wheel, *_, **__: wheel)
    assert empty.run("prove", "--rebuild", "--engine=host", "--python", ours, "--json") == 1
    assert proofs(empty) == {"a": "proved", "needless": "not proved"}


@pytest.fixture
def built(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """The names that --alone builds. The wheel has the fix that is called like each."""
    names = []

    def build(options: Options, _: object) -> list[SimpleNamespace]:
        names[:] = [name[1:].removesuffix(".patch") for name in options.only]
        return [SimpleNamespace(wheel=interpreter(tmp_path / "alone", "1.21.0+x", *names))]

    monkeypatch.setattr(stages, "build", build)
    monkeypatch.setattr(interpreters, "prepare", lambda *_: ())
    monkeypatch.setattr(peers, "ours", lambda wheel, *_, **__: wheel)
    return names


def test_alone_sees_a_patch_that_works_only_with_another(empty: Bench, built: list[str]) -> None:
    empty.add("a", "test_a")
    empty.add("b1", "test_b")
    empty.add("leans-on-a", "test_a", "test_guard")
    empty.add("helpers/h", "test_a")
    empty.add("fast", "test_guard", trailers=("Proof: benchmark silu",))
    empty.add("fast-with-a", "test_a", trailers=("Proof: benchmark silu",))
    assert empty.run("prove", "--alone", "--engine=host", "--json", "b1,leans-on-a,helpers,fast,fast-with-a") == 1
    assert proofs(empty) == {
        "b1": "proved",
        "leans-on-a": "not proved",
        "helpers/h": "passes",
        "fast": "passes",
        "fast-with-a": "not proved",
    }
    assert "1 of the 2 that fail on 1.21.0 pass alone; 1 need other patches" in empty.out
    assert "a" not in built


def test_alone_takes_the_small_patches_that_need_nothing_fixed_upstream(empty: Bench, built: list[str]) -> None:
    empty.add("a", "test_a")
    empty.add("b2", "test_b[b2]")
    empty.add("after-a", "test_b[b2]", trailers=("Requires: a",))
    empty.add("large", "test_b[b2]", trailers=("Large: It is a feature.",))
    assert empty.run("prove", "--alone") == 2
    assert "no small patch to send" in empty.err
    assert empty.run("status", "--against", "latest", "--write") == 0
    assert empty.run("prove", "--alone", "--engine=host") == 0, empty.out
    assert built == ["b2"]
    assert empty.run("prove", "--alone", "--rebuild") == 2
    assert "does not go with --rebuild" in empty.err


def test_hangs_crashes_at_import_and_crashes_caused_by_other_tests(
    tmp_path: Path, ours: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    tests = """\
import os, time
damage = []
def test_hang(): time.sleep(60)
def test_culprit(): damage.append(1)
def test_victim(): damage and os._exit(9)
"""
    write(tmp_path, {"test_dies.py": "import os\nos._exit(7)\n", "test_t.py": tests})
    monkeypatch.setattr(trial, "TIMEOUT", 2)
    names = ["test_dies.py", "test_t.py"]
    cases = trial.run_tests(ours, tmp_path, names, os.environ, "tests").cases(names)
    assert [(case.outcome, case.message) for case in cases] == [
        ("error", "cannot be collected: ended the interpreter with status 7"),
        ("failed", "no answer in 2 s"),
        ("passed", ""),
        ("error", "ended the interpreter with status 9, but only after other tests"),
    ]


def test_an_interpreter_without_a_wheel_is_an_error_and_no_proof(bench: Bench, ours: Path) -> None:
    write(ours.parent, {"onnxruntime.py": "raise ImportError('no wheel here')"})
    assert bench.run("prove", "--python", ours) == 3
    assert "no wheel here" in bench.err


def test_status_against_a_release(empty: Bench) -> None:
    empty.add("fixed", "test_a", "test_internal")
    empty.add("partly", "test_b", status="Fixed-In 1.25.0")
    empty.add("needed", "test_b[b2]", "test_guard")
    empty.add("internal", "test_internal")
    assert empty.run("status", "--against", "latest", "--write", "--json") == 0
    assert [(row["against"]["verdict"], row["upstream_status"]) for row in json.loads(empty.out)["patches"]] == [
        ("fixed upstream", "Fixed-In 1.30.0"),
        ("partly fixed", "Pending"),
        ("still needed", "Pending"),
        ("not judged", "Pending"),
    ]
    page = empty.root / "docs/patch-table.md"
    assert "| Change fixed | +1 -0 | 2 | Fixed-In 1.30.0 | 1.30.0: fixed upstream |" in page.read_text()
    assert (empty.run("export"), empty.run("check")) == (0, 0)
    assert "Fixed-In 1.30.0" in empty.patch("fixed").read_text()

    empty.patch("fixed").write_text(empty.patch("fixed").read_text().replace("test_a", "test_b"))
    assert empty.run("status", "--write") == 0
    assert "Fixed-In 1.30.0 | not run |" in page.read_text()


def test_the_page_says_what_to_send_and_what_to_drop(empty: Bench) -> None:
    def lists() -> dict[str, list[str]]:
        sections = (empty.root / "docs/patch-table.md").read_text().split("\n## ")[1:]
        return {text.partition("\n")[0]: re.findall(r"(?m)^\| \[(\w+)\]", text) for text in sections}

    empty.add("fixed", "test_a")
    assert lists() == {"To send upstream": [], "To drop at the next rebase": [], "Not run": ["fixed"]}
    empty.add("partly", "test_b", trailers=("Requires: fixed",))
    empty.add("needed", "test_b[b2]")
    empty.add("sent", "test_b[b2]", status="Submitted https://example.com/1")
    empty.add("internal", "test_internal")
    empty.add("local", "test_a", status="Inappropriate ours alone")
    empty.add("claimed", "test_a", status="Fixed-In 1.30.0")
    empty.add("new", "test_a")
    assert empty.run("status", "fixed,partly,needed,sent,internal,local", "--against", "latest", "--write") == 0
    assert lists() == {
        "To send upstream": ["partly", "needed"],
        "To drop at the next rebase": ["fixed"],
        "Already submitted": ["sent"],
        "Marked as fixed, but not confirmed": ["claimed"],
        "Not judged": ["internal"],
        "Not run": ["new"],
        "Not for upstream": ["local"],
    }
    assert "`fixed.patch` is required by `partly.patch`" in (empty.root / "docs/patch-table.md").read_text()


@pytest.mark.parametrize(
    ("status", "verdict", "expected"),
    [
        ("Submitted https://example.com/1", FIXED, "Fixed-In 1.30.0"),
        ("Submitted https://example.com/1", NEEDED, None),
        ("Inappropriate ours alone", FIXED, None),
        ("Fixed-In 1.9.0", FIXED, None),
        ("Fixed-In 1.9.0", UNKNOWN, None),
        ("Fixed-In 1.31.0", NEEDED, None),
        ("Fixed-In 1.31.0", FIXED, "Fixed-In 1.30.0"),
    ],
)
def test_the_status_keeps_the_earliest_fixed_release(status: str, verdict: str, expected: str | None) -> None:
    assert new_status(status, Finding("1.30.0", verdict, "", [])) == (expected or status)
