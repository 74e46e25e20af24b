"""Finding a patch's tests in their files, without importing them: that would need a wheel."""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.series.patchset import Patch

CASE_TESTS = "ort_tests/graph/test_cases.py"
_Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def _case_tests() -> dict[str, Path]:
    """The tests that CASE_TESTS generates, each with the file of its model."""
    # Imported here, so that checkout and export work without onnx.
    from ortpatch.catalog.cases import load_cases

    tests = {}
    for case in load_cases():
        function = f"{CASE_TESTS}::test_{case.optimizer}"
        tests |= {function: case.path, f"{function}[{case.name}]": case.path}
    return tests


def source_of(root: Path, test: str) -> str:
    """The code of the test, class or file that a Tests value names; for a case of the catalog, its model."""
    if test.startswith(f"{CASE_TESTS}::"):
        if test not in _case_tests():
            raise InputError(f"the catalog has no case for {test.partition('::')[2]}")
        return read_text(_case_tests()[test]).strip()
    file, *names = test.partition("[")[0].split("::")
    if not file.startswith("ort_tests/") or ".." in file.split("/") or not (root / file).is_file():
        raise InputError(f"there is no test file {file}")
    text = read_text(root / file)
    try:
        scope: ast.Module | _Definition = ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from None
    for name in names:
        found = [node for node in scope.body if isinstance(node, _Definition) and node.name == name]
        if not found or not name.lower().startswith("test"):
            raise InputError(f"{file} has no test {name}")
        scope = found[-1]
    if isinstance(scope, ast.Module):
        return text.strip()
    first = min(node.lineno for node in (scope, *scope.decorator_list))
    return "\n".join(text.split("\n")[first - 1 : scope.end_lineno])


def missing_tests(root: Path, patch: Patch) -> Iterator[str]:
    for trailer in patch.tagged("Tests"):
        try:
            source_of(root, trailer.value)
        except InputError as error:
            yield f"{patch.path}:{trailer.line}: {error}"
