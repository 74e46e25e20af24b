"""Each changed file compiles alone. The build joins files into groups, and a group hides a missing include."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import BuildError
from ortpatch.progress import Progress
from ortpatch.series.pr.change import Change, Check

_SOURCES = (".c", ".cc", ".cpp", ".S")
_HEADERS = (".h", ".hpp")
_OUTPUT_FLAGS = ("-o", "-c", "-MF", "-MT")  # Each takes a value.


@dataclass(frozen=True)
class _Recipe:
    """How a cached build compiles one file, turned to the branch's tree."""

    file: str
    folder: Path
    command: list[str]

    def first_error(self, tree: Path, file: str) -> str | None:
        # Including a header is the real use: as a main file it would draw warnings of its own.
        target = (
            ["-x", "c++", "-include", str(tree / file), os.devnull] if file.endswith(_HEADERS) else [str(tree / file)]
        )
        command = [*self.command, "-fsyntax-only", *target]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace")
        lines = result.stderr.replace(f"{tree}/", "").splitlines() or [f"status {result.returncode}"]
        return next((line for line in lines if "error" in line.lower()), lines[0]) if result.returncode else None


def _recipes(database: Path, cache_dir: Path, tree: Path) -> Iterator[_Recipe]:
    for entry in json.loads(database.read_bytes()):
        # A build in a container saw the cache under another name.
        cache_then = entry["directory"].removesuffix(f"/{database.parent.relative_to(cache_dir)}")
        ort_then = f"{cache_then}/tree/ort/"
        words = shlex.split(entry["command"])
        kept = [w for before, w in zip(["", *words], words, strict=False) if not {before, w} & {*_OUTPUT_FLAGS}]
        places = {f"{cache_then}/tree/ort": str(tree), cache_then: str(cache_dir)}
        pattern = re.compile(f"(^|^-I|=)({'|'.join(map(re.escape, places))})(?=/|$)")
        command = [_moved(word, pattern, places) for word in kept if word != "-MD"]
        if not shutil.which(command[0]):
            continue
        files, group = [entry["file"]], Path(_moved(entry["file"], pattern, places))
        if group.parent.name == "Unity":
            files = re.findall(r'#include "(.*)"', group.read_text(encoding="utf-8"))
        yield from (
            _Recipe(f.removeprefix(ort_then), database.parent, command) for f in files if f.startswith(ort_then)
        )


def _moved(word: str, pattern: re.Pattern[str], places: dict[str, str]) -> str:
    return pattern.sub(lambda match: match[1] + places[match[2]], word)


def _for_header(header: str, recipes: list[_Recipe], changed: list[str]) -> list[_Recipe]:
    """From each build, the flags of the source file that is likeliest to include the header."""

    def closeness(recipe: _Recipe) -> tuple[bool, int, bool]:
        shared = os.path.commonpath([recipe.file, header.replace("include/onnxruntime/", "onnxruntime/", 1)])
        return Path(recipe.file).stem == Path(header).stem, len(shared), recipe.file in changed

    usable = sorted((recipe for recipe in recipes if recipe.file.endswith((".cc", ".cpp"))), key=closeness)
    return list({recipe.folder: recipe for recipe in usable}.values())


def _failed_before(change: Change, header: str, recipe: _Recipe) -> bool:
    if change.git.read(change.base, header) is None:
        return False
    change.git("checkout", "-q", change.base)
    error = recipe.first_error(change.git.folder, header)
    change.git("checkout", "-q", change.head)
    return error is not None


def check_compiles(change: Change, cache_dir: Path) -> Check:
    tree = change.git.folder
    files = [file for file in change.files() if file.endswith(_SOURCES + _HEADERS)]
    databases = sorted(cache_dir.glob("objects/*/compile_commands.json"), key=lambda path: path.stat().st_mtime)
    recipes = [recipe for database in databases for recipe in _recipes(database, cache_dir, tree)]
    if files and not recipes:
        raise BuildError(f"{cache_dir} has no build to take a compiler and its flags from; run 'python build.py' first")
    newest = {recipe.file: recipe for recipe in recipes}
    problems, notes = [], []
    with Progress("compiling each file alone") as progress:
        for done, file in enumerate(files):
            progress.update(done, len(files))
            if file.endswith(_HEADERS):
                # A header may be for one architecture, so it has a try with each build.
                choices = _for_header(file, recipes, files)
                errors = list(itertools.takewhile(bool, (recipe.first_error(tree, file) for recipe in choices)))
                if choices and len(errors) == len(choices):
                    if _failed_before(change, file, choices[-1]):
                        notes.append(f"{file}: with these flags it does not compile alone without the patch either")
                    else:
                        problems.append(f"{file}: {errors[-1]}")
            elif file not in newest:
                notes.append(f"{file}: no cached build compiles it")
            elif error := newest[file].first_error(tree, file):
                problems.append(f"{file}: {error}")
    return Check("compiles alone", f"{len(files) - len(notes)} of {len(files)} checked", problems, notes)
