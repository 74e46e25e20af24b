"""clang-format on the changed lines, with the version and the exceptions that the ORT tree itself names."""

import fnmatch
import re
import shutil
import subprocess
from pathlib import Path

from ortpatch.build import tools
from ortpatch.files import read_text
from ortpatch.series.pr.change import Change, Check

_SUFFIXES = (".h", ".hpp", ".cc", ".cpp", ".m", ".mm")


def _search(path: Path, pattern: str) -> str:
    match = re.search(pattern, read_text(path), re.DOTALL) if path.is_file() else None
    return match[1] if match else ""


def _clang_format(tree: Path, cache_dir: Path) -> str:
    version = _search(tree / "requirements-lintrunner.txt", r"clang-format==(\S+)")
    found = shutil.which("clang-format")
    if found and version in subprocess.run([found, "--version"], capture_output=True, text=True).stdout:
        return found
    requirement = f"clang-format=={version}" if version else "clang-format"
    return str(tools.venv(cache_dir, "clang-format", [requirement]).with_name("clang-format"))


def check_format(change: Change, cache_dir: Path) -> Check:
    tree = change.git.folder
    listing = _search(tree / ".lintrunner.toml", r"code = 'CLANGFORMAT'.*?exclude_patterns = \[(.*?)\n\]")
    excluded = re.findall(r"(?m)^\s*'([^']+)'", listing)
    files = [file for file in change.files() if file.endswith(_SUFFIXES) and change.ranges(file)]
    exempt = [file for file in files if any(fnmatch.fnmatch(file, pattern) for pattern in excluded)]
    files = [file for file in files if file not in exempt]
    program = _clang_format(tree, cache_dir) if files else ""
    problems = []
    for file in files:
        lines = [f"--lines={first}:{last}" for first, last in change.ranges(file)]
        command = [program, "--style=file", "--dry-run", "--Werror", *lines, file]
        result = subprocess.run(command, cwd=tree, capture_output=True, text=True, errors="replace")
        if result.returncode:
            places = dict.fromkeys(re.findall(rf"(?m)^({re.escape(file)}:\d+):", result.stderr))
            problems += [f"{place}: clang-format would change this" for place in places] or [result.stderr.strip()]
    return Check("clang-format", f"{len(files)} checked, {len(exempt)} that ORT exempts", problems)
