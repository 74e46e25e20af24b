"""What upstream asks for beside the code: operator docs that follow the schemas and kernels, and C++ tests."""

import re

from ortpatch.series.pr.change import Change, Check
from ortpatch.series.pr.upstream import program_of

_SCHEMA_DOCS, _KERNEL_DOCS = "docs/ContribOperators.md", "docs/OperatorKernels.md"
_SCHEMA_FOLDER = "onnxruntime/core/graph/contrib_ops/"
_SCHEMA_LINE = re.compile(r"\.(Input|Output|Attr|TypeConstraint|SetDoc)\(|OPERATOR_(SET_)?SCHEMA")
_SCHEMA_NAME = re.compile(r'\.(?:(?:Input|Output)\(\s*\d+\s*,|Attr\()\s*"(\w+)"')
_KERNEL_LINE = re.compile(r"BuildKernelCreateInfo<\s*ONNX_OPERATOR")
_GTEST = re.compile(r"(?m)^\s*(?:TYPED_TEST|TEST|TEST_F|TEST_P)\(\s*(\w+),\s*(\w+)\s*\)")


def check_docs(change: Change) -> Check:
    files = change.files()
    schemas = [f for f in files if f.startswith(_SCHEMA_FOLDER) and _SCHEMA_LINE.search(change.lines(f, "+-"))]
    kernels = [f for f in files if "/test/" not in f and _KERNEL_LINE.search(change.lines(f, "+-"))]
    problems = [f"{f} changes a schema, but {_SCHEMA_DOCS} is unchanged" for f in schemas if _SCHEMA_DOCS not in files]
    problems += [
        f"{f} changes the kernels, but {_KERNEL_DOCS} is unchanged" for f in kernels if _KERNEL_DOCS not in files
    ]
    if _SCHEMA_DOCS in files:
        documented = change.lines(_SCHEMA_DOCS)
        for file in schemas:
            new = set(_SCHEMA_NAME.findall(change.lines(file))) - set(_SCHEMA_NAME.findall(change.lines(file, "-")))
            missing = sorted(name for name in new if not re.search(rf"\b{name}\b", documented))
            problems += [f"{file} adds '{name}', but {_SCHEMA_DOCS} does not" for name in missing]
    return Check("operator docs", f"{len(schemas)} schema and {len(kernels)} kernel lists changed", problems)


def gtests_by_program(change: Change) -> dict[str, list[str]]:
    programs: dict[str, list[str]] = {}
    for file in change.files():
        if file.startswith("onnxruntime/test/"):
            for suite, name in _GTEST.findall(change.lines(file)):
                programs.setdefault(program_of(file), []).append(f"{suite}.{name}")
    return programs


def gtests(change: Change) -> list[str]:
    return [name for names in gtests_by_program(change).values() for name in names]


def check_gtests(change: Change) -> Check:
    tested = any(file.startswith("onnxruntime/test/") for file in change.files())
    problems = [] if tested else ["nothing changes under onnxruntime/test/, and upstream merges nothing without a test"]
    return Check("C++ tests", f"{len(gtests(change))} new", problems)
