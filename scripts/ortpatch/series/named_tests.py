"""Finding a patch's tests in their files, without importing them: that would need a wheel."""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.patches.patchset import Patch

CASE_TESTS = "ort_tests/graph/test_cases.py"
_Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def _case_tests() -> dict[str, Path]:
    """The tests that CASE_TESTS generates, each with the file of its model."""
    # Imported here, so that checkout and export work without onnx.
    from ortpatch.catalog.cases import load_cases

    tests: dict[str, Path] = {}
    for case in load_cases():
        function = f"{CASE_TESTS}::test_{case.optimizer}"
        tests |= {function: case.path, f"{function}[{case.name}]": case.path}
    return tests


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _with_helpers(module: ast.Module, test: ast.stmt) -> list[ast.stmt]:
    """The test, and the functions and constants of its file that it uses, directly or not."""
    defined = {node.name: node for node in module.body if isinstance(node, _Definition)}
    assignments = [node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    known = {**defined, **{name: node for node in assignments for name in _names(node, ast.Store)}}
    used = [test]
    for node in used:
        fixtures = {argument.arg for argument in node.args.args} if isinstance(node, ast.FunctionDef) else set()
        used += {known[name] for name in (_names(node, ast.Load) | fixtures) & known.keys()} - {*used}
    return sorted(used, key=lambda node: node.lineno)


def _text_of(node: ast.stmt, text: str) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return "\n".join(text.split("\n")[first - 1 : node.end_lineno])


def source_of(root: Path, test: str) -> str:
    """The code that a Tests value names, with its helpers; for a case of the catalog, its model."""
    if test.startswith(f"{CASE_TESTS}::"):
        if test not in _case_tests():
            raise InputError(f"the catalog has no case for {test.partition('::')[2]}")
        return read_text(_case_tests()[test]).strip()
    file, *names = test.partition("[")[0].split("::")
    if not file.startswith("ort_tests/") or ".." in file.split("/") or not (root / file).is_file():
        raise InputError(f"there is no test file {file}")
    text = read_text(root / file)
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from None
    scope: ast.Module | _Definition = module
    for name in names:
        found = [node for node in scope.body if isinstance(node, _Definition) and node.name == name]
        if not found or not name.lower().startswith("test"):
            raise InputError(f"{file} has no test {name}")
        scope = found[-1]
    if isinstance(scope, ast.Module):
        return text.strip()
    return "\n\n".join(_text_of(node, text) for node in _with_helpers(module, scope))


def missing_tests(root: Path, patch: Patch) -> Iterator[str]:
    for trailer in patch.tagged("Tests"):
        try:
            source_of(root, trailer.value)
        except InputError as error:
            yield f"{patch.path}:{trailer.line}: {error}"
