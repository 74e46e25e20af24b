"""The cases as data, and what `ortpatch audit` says of a wheel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import onnx
import pytest

from ortpatch.audit.fixes import Fixes
from ortpatch.audit.judge import Status, judge
from ortpatch.catalog import cases
from ortpatch.catalog.cases import FOLDER, load_case, load_cases
from ortpatch.errors import InputError
from ortpatch.patches.header import Trailer
from ortpatch.patches.patchset import Patch
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner

Audit = Callable[..., tuple[int, Any]]

GRAPH = '<ir_version: 8, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) { s = Sigmoid(x) y = Mul(x, s) }'
VERDICTS = {
    "cast-float-int-bool": "wrong result",
    "gather-range-is-output": "wrong result",
    "layernorm-pow-four": "wrong result",
    "lost-swish-fp16": "lost optimization",
    "noop-double-near-one": "wrong result",
    "quickgelu-double": "load error",
    "skip-layernorm-empty-bias": "crash",
}


def written(folder: Path, header: str) -> Path:
    path = folder / "case.onnxtxt"
    path.write_text(f"{header}\n{GRAPH}")
    return path


@pytest.fixture
def few_cases(monkeypatch: pytest.MonkeyPatch) -> None:
    names = [*VERDICTS, "lost-conv-add-opset22"]
    monkeypatch.setattr(cases, "load_cases", lambda: [load_case(FOLDER / f"{name}.onnxtxt") for name in names])


def test_every_case_is_a_valid_model() -> None:
    assert len(load_cases()) >= 88
    for case in load_cases():
        onnx.checker.check_model(case.model(), full_check=True)
        assert case.model().ir_version <= 10, case.name


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("# fault: x", "needs a '# pass:' line"),
        ("# pass: P\n# twin: x", "a twin needs"),
        ("# pass: none (the Erf kernel)\n# fault: x", "needs '# expect: reference'"),
        ("# pass: P\n# fault: x\n# absnt: Add", ":3: expected '# key: value'"),
        ("# pass: P\n# fault: x\n# expect: other", ":3: expect takes same or reference"),
        ("# pass: P\n# fault: x\n# inputs: {x}", "not JSON"),
    ],
)
def test_a_bad_header_is_refused(tmp_path: Path, header: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        load_case(written(tmp_path, header))


def test_a_case_saved_on_windows_is_the_same_case(tmp_path: Path) -> None:
    path = written(tmp_path, '# pass: P\n# fault: x\n# inputs: {"x": [1, 2]}')
    clean = load_case(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_case(path) == clean
    assert clean.feeds(clean.model())["x"].tolist() == [1, 2]


def test_a_twin_is_judged_by_its_optimized_graph(tmp_path: Path, stock: Path) -> None:
    wanted = {
        "present: QuickGelu": Status.OK,
        "present: Gelu|QuickGelu": Status.OK,
        "absent: Sigmoid Mul": Status.OK,
        "present: QuickGelu Mul": Status.LOST_OPTIMIZATION,
        "absent: QuickGelu": Status.LOST_OPTIMIZATION,
    }
    with Runner(stock) as runner:
        for line, status in wanted.items():
            assert judge(load_case(written(tmp_path, f"# pass: P\n# twin: x\n# {line}")), runner).status is status, line


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("kernel-erf-nan", Status.WRONG_RESULT),
        ("kernel-int8-max", Status.LOAD_ERROR),
        ("kernel-conv-same-dilated", Status.RUN_ERROR),
        ("kernel-mod-min-by-minus-one", Status.CRASH),
    ],
)
def test_a_kernel_that_fails_unoptimized_is_a_fault(stock: Path, name: str, status: Status) -> None:
    with Runner(stock) as runner:
        assert judge(load_case(FOLDER / f"{name}.onnxtxt"), runner).status is status


def test_a_kernel_case_that_is_too_new_for_the_wheel_is_no_fault(tmp_path: Path, stock: Path) -> None:
    path = written(tmp_path, "# pass: none (the Sigmoid kernel)\n# fault: x\n# expect: reference")
    with Runner(stock) as runner:
        assert judge(load_case(path), runner).status is Status.OK
        path.write_text(path.read_text().replace('"" : 17', '"" : 24'))
        assert judge(load_case(path), runner).status is Status.NOT_APPLICABLE


def test_a_patch_that_names_a_case_wins_over_one_that_names_its_pass() -> None:
    def patch(name: str, test: str) -> Patch:
        return Patch(name, Path(name), "", "", "", (Trailer("Tests", f"ort_tests/graph/{test}", 1),), ())

    fixes = Fixes(
        [
            patch("pass.patch", "test_cases.py::test_LayerNormFusion"),
            patch("one.patch", "test_cases.py::test_LayerNormFusion[layernorm-pow-four]"),
            patch("other.patch", "test_other.py::test_LayerNormFusion"),
        ]
    )
    names = ("layernorm-pow-four", "layernorm-epsilon-first", "rmsnorm-pow-four")
    assert [fixes.of_case(load_case(FOLDER / f"{n}.onnxtxt")) for n in names] == [["one.patch"], ["pass.patch"], []]
    assert fixes.of_pass("LayerNormFusion") == ["pass.patch", "one.patch"]


@pytest.mark.usefixtures("few_cases")
def test_stock_has_faults_of_each_kind(audit: Audit, tmp_path: Path) -> None:
    status, report = audit("--json", "--junit", tmp_path / "a b" / "audit.xml")
    assert (status, report["format"], report["runtime"]["version"], report["faults"]) == (1, 1, "1.21.0", 8)
    assert {case["name"]: case["status"] for case in report["cases"]}.items() >= VERDICTS.items()
    suite = ElementTree.parse(tmp_path / "a b" / "audit.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures")) == ("8", "8")
    assert suite.find("testcase[@classname='QuickGeluFusion'][@name='quickgelu-double']/failure") is not None


def test_a_case_that_is_too_new_for_the_wheel_is_no_fault(audit: Audit, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(cases, "load_cases", lambda: [load_case(FOLDER / "lost-conv-add-opset22.onnxtxt")])
    status, text = audit("--python", peers.stock("1.15"))
    assert status == 0
    assert "1 not applicable, 0 faults" in text


@pytest.mark.usefixtures("few_cases")
def test_the_table_has_a_column_for_each_wheel(audit: Audit) -> None:
    _, page = audit("--table", "1.15")
    assert "| pass | case | 1.15.1 | 1.21.0 | patch |" in page
    assert "| ConvAddFusion | `lost-conv-add-opset22` | n/a | **lost optimization** |" in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--reduce"], "--reduce needs a MODEL"),
        (["--seed", "0"], "--seed needs a MODEL"),
        (["--timeout", "0"], "--timeout must be above 0"),
        (["--junit", "model.onnx"], "name the XML file"),
        (["--python", "no-such-python"], "cannot start no-such-python"),
    ],
)
def test_bad_arguments_are_refused(audit: Audit, words: list[str], message: str) -> None:
    status, error = audit(*words)
    assert status == 2
    assert message in error
