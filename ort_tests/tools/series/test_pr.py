"""pr, with the real compiler and clang-format on a tiny tree."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from ortpatch.bench.machine import Machine
from ortpatch.bench.report import Measurement, Report, Row
from ortpatch.build import toolchain
from ortpatch.build.options import host_architecture
from ortpatch.series.pr.upstream import with_present_includes
from tools.series.standin import POOL, POOL_TEXT, TEST, WINDOWS, Bench, git, write

GTEST = {"onnxruntime/test/pool_test.cc": "TEST(Pool, Works) {}\n"}
SCHEMA = "onnxruntime/core/graph/contrib_ops/defs.inc"
OLD, NEW = (f"test/{folder}/graph_transform_test_builder.h" for folder in ("optimizer", "unittest_util"))


@pytest.fixture(scope="module")
def compiler() -> str:
    """The build's own, since the machine need not have one."""
    return shlex.quote(toolchain.find(host_architecture()).cxx)


@pytest.fixture(autouse=True)
def cached_build(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, compiler: str) -> None:
    """As a build in a container leaves it: the cache was /cache there, and pool.cc is in a group."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    group = "/cache/objects/ort/Unity/unity_0_cxx.cxx"
    command = f"{compiler} -DFROM_THE_BUILD=1 -I/cache/tree/ort/onnxruntime -o group.o -c {group}"
    database = json.dumps([{"directory": "/cache/objects/ort", "command": command, "file": group}])
    files = {"compile_commands.json": database, "Unity/unity_0_cxx.cxx": f'#include "/cache/tree/ort/{POOL}"\n'}
    write(tmp_path / "cache/objects/ort", files)


def problems(bench: Bench) -> dict[str, list[str]]:
    return {check["name"]: check["problems"] for check in json.loads(bench.out)["checks"] if check["problems"]}


def test_branch_and_text(bench: Bench, ours: Path) -> None:
    code = {
        "onnxruntime/core/new.h": "#pragma once\nconstexpr int kNew = FROM_THE_BUILD;\n",
        **bench.edited("int value5 = 500;", '#include "core/new.h"\nint value5 = kNew;'),
    }
    trailers = ["Upstream-Issue: https://example.com/7", "Requires: qdq/b", f"Tests: {TEST}::test_b"]
    bench.commit("qdq/c", code | GTEST, *trailers, "Signed-off-by: A Developer <developer@example.com>")
    assert bench.run("export") == 0
    head = git(bench.tree, "rev-parse", "HEAD")
    assert bench.run("pr", "qdq/c", "--python", ours) == 0, bench.out + bench.err
    assert "compiles alone: 2 of 3 checked" in bench.out
    assert "not checked: onnxruntime/test/pool_test.cc" in bench.out
    assert git(bench.tree, "rev-parse", "HEAD") == head
    assert git(bench.tree, "log", "--format=%s", "base..pr/qdq/c").split("\n") == [f"Change qdq/{n}" for n in "cba"]
    message = git(bench.tree, "log", "-1", "--format=%b", "pr/qdq/c")
    assert message == "Because of qdq/c.\n\nSigned-off-by: A Developer <developer@example.com>"
    text = (bench.root / "reports/pr/qdq/c.md").read_text()
    for part in (
        "### Description\n\nBecause of qdq/c.",
        "### Motivation and Context\n\nAddresses https://example.com/7",
        "onnxruntime_test_all --gtest_filter='Pool.Works'",
        "built and tested only on ONNX Runtime 1.21.0",
        "3 files, within upstream's guideline of at most 10",
        '```python\nPARTS = ["b1", "b2"]\n\n@pytest.mark.parametrize("fix", PARTS)\ndef test_b(fix):',
        "assert 'b2' in ()",
        "| 2 failed | 2 passed | 1 failed, 1 passed |",
        "1.30.0, still has part of the fault",
    ):
        assert part in text

    git(bench.tree, "branch", "-f", "pr/qdq/c", "HEAD")
    assert bench.run("pr", "qdq/c", "--python", ours) == 2
    assert git(bench.tree, "rev-parse", "pr/qdq/c") == head


def test_every_check_can_fail(empty: Bench, ours: Path) -> None:
    files = {
        POOL: POOL_TEXT.replace("int value5 = 5;", "int   value5=kMissing;"),
        "onnxruntime/core/new.h": "std::string name;\n",
        SCHEMA: '.Input(9, "position_ids")\n',
        "onnxruntime/kernels.inc": "BuildKernelCreateInfo<ONNX_OPERATOR_KERNEL_CLASS_NAME(X)>,\n",
    }
    empty.commit("bad", files, f"Tests: {TEST}::test_guard")
    assert empty.run("export") == 0
    assert empty.run("pr", "bad", "--python", ours, "--json") == 1
    found = problems(empty)
    assert list(found) == ["proof", "clang-format", "compiles alone", "operator docs", "C++ tests"]
    assert found["clang-format"] == [f"{POOL}:5: clang-format would change this"]
    assert ["string" in found["compiles alone"][0], "kMissing" in found["compiles alone"][1]] == [True, True]
    assert len(found["operator docs"]) == 2


def test_a_speed_patch_needs_figures_and_docs_must_name_a_new_input(empty: Bench, ours: Path, tmp_path: Path) -> None:
    files = {SCHEMA: '.Input(9, "ids")\n.Input(10, "bias")\n', "docs/ContribOperators.md": "ids\n", **GTEST}
    empty.commit("fast", files, f"Tests: {TEST}::test_guard", "Proof: benchmark silu")
    assert empty.run("export") == 0
    assert empty.run("pr", "fast", "--python", ours, "--json") == 1
    assert "--benchmark" in problems(empty)["proof"][0]

    row = Row("silu", 1, {"ours": Measurement([1.0], [1.0], [1.0]), "stock": Measurement([6.5], [1.0], [1.0])})
    report = Report("2026-01-01", Machine("Some CPU", "x86_64", [], 2), {"ours": "1", "stock": "1"}, "", [row])
    write(tmp_path, {"bench.json": json.dumps(report.to_json())})
    assert empty.run("pr", "fast", "--python", ours, "--json", "--benchmark", tmp_path / "bench.json") == 1
    assert problems(empty) == {"operator docs": [f"{SCHEMA} adds 'bias', but docs/ContribOperators.md does not"]}
    text = (empty.root / "reports/pr/fast.md").read_text()
    assert all(part in text for part in ("Some CPU", "6.50", "Method:"))


@pytest.mark.parametrize(
    ("kind", "processor"), [("aarch64", "an aarch64 processor"), ("avx2", "an x86_64 processor with no more than AVX2")]
)
def test_a_patch_for_another_processor_passes_and_says_what_did_not_run(
    empty: Bench, ours: Path, kind: str, processor: str
) -> None:
    empty.commit("other", GTEST, f"Tests: {TEST}::test_guard", f"Proof: {kind} suites under qemu")
    assert empty.run("export") == 0
    assert empty.run("pr", "other", "--python", ours) == 0, empty.out + empty.err
    text = (empty.root / "reports/pr/other.md").read_text()
    for report in (empty.out, text):
        assert f"passes with no run on {processor}" in report
        assert "did not repeat: suites under qemu" in report
    assert "the results are the same" not in text
    assert "#### Speed" not in text


def test_each_gtest_is_named_with_its_program_and_many_files_are_no_failure(empty: Bench, ours: Path) -> None:
    folders = {"providers/cpu": "Op", "contrib_ops": "Contrib", "optimizer": "Pass", "mlas/unittest": "Mlas"}
    files = {f"onnxruntime/test/{folder}/a_test.cc": f"TEST({suite}, A) {{}}\n" for folder, suite in folders.items()}
    (empty.tree / WINDOWS).unlink()
    empty.commit("wide", files | {f"{n}.txt": f"{n}\n" for n in range(6)}, f"Tests: {TEST}::test_a")
    assert empty.run("export") == 0
    assert empty.run("pr", "wide", "--python", ours) == 0, empty.out + empty.err
    text = (empty.root / "reports/pr/wide.md").read_text()
    assert {line for line in text.splitlines() if "--gtest_filter" in line} == {
        "onnxruntime_provider_test --gtest_filter='Contrib.A:Op.A'",
        "onnxruntime_test_all --gtest_filter='Pass.A'",
        "onnxruntime_mlas_test --gtest_filter='Mlas.A'",
    }
    assert "On 1.21.0, the operator tests are in `onnxruntime_test_all`." in text
    assert all("11 files, over upstream's guideline of at most 10" in report for report in (empty.out, text))


def test_upstream_paths_go_on_a_branch_of_their_own(empty: Bench, ours: Path) -> None:
    file = "onnxruntime/test/optimizer/pool_test.cc"
    first = f'#include "{OLD}"\n#include "test/util/include/asserts.h"\nTEST(Pool, One) {{}}\n'
    second = first + "TEST(Pool, Two) {}\n"
    empty.commit("one", {file: first}, f"Tests: {TEST}::test_a")
    empty.commit("two", {file: second}, "Requires: one", f"Tests: {TEST}::test_a")
    assert empty.run("export") == 0
    page = empty.root / "reports/pr/two.md"

    assert empty.run("pr", "two", "--python", ours) == 0, empty.out + empty.err
    assert "--upstream-paths writes its new path" in empty.out
    assert f"must become `{NEW}`" in page.read_text()
    assert git(empty.tree, "branch", "--list", "pr-upstream/*") == ""

    assert empty.run("pr", "two", "--python", ours, "--upstream-paths", "--json") == 0, empty.out + empty.err
    report = json.loads(empty.out)
    assert (report["branch"], report["files"]) == ("pr-upstream/two", 1)
    versions = [
        git(empty.tree, "show", f"{at}:{file}") + "\n" for at in ("pr/two", "pr-upstream/two^", "pr-upstream/two")
    ]
    assert versions == [second, first.replace(OLD, NEW), second.replace(OLD, NEW)]
    assert "That line was not compiled" in page.read_text()
    assert "may have moved on main: `test/util/include/asserts.h`." in page.read_text()


@pytest.mark.parametrize(
    ("text", "original", "expected"),
    [
        (f'#include "{OLD}"\r\n', "", f'#include "{NEW}"\r\n'),
        ('#include "graph_transform_test_builder.h"\n', "", f'#include "{NEW}"\n'),
        (f'#include "{OLD}"\nint a;\n', f'#include "{OLD}"\n', None),
        (f'// See "{OLD}".\n', "", None),
    ],
)
def test_only_new_includes_are_moved(text: str, original: str, expected: str | None) -> None:
    moved = with_present_includes("onnxruntime/test/optimizer/a_test.cc", text.encode(), original.encode())
    assert moved.decode() == (expected or text)


def test_a_folder_or_a_local_patch_makes_no_request(bench: Bench, ours: Path) -> None:
    bench.add("local", status="Inappropriate ours alone")
    assert (bench.run("pr", "qdq", "--python", ours), bench.run("pr", "local", "--python", ours)) == (2, 2)
    assert git(bench.tree, "branch", "--list", "pr/*") == ""
