"""What the estimates for single loops share: their checks, the call of llvm-mca, and printing the table."""

import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.files import default_cache_dir

COMPILER = "aarch64-linux-gnu-g++"
MLAS = "ort/onnxruntime/core/mlas"
_MCA = "llvm-mca-19"
_ITERATIONS = 500


def require(tree: Path, kernel: str, *programs: str) -> None:
    """`kernel` is a file of MLAS that only the patched tree has."""
    for program in COMPILER, _MCA, *programs:
        if not shutil.which(program):
            raise BuildError(f"{program} is not installed")
    if not (tree / MLAS / "lib" / kernel).is_file():
        raise BuildError(f"{tree} does not hold the patched sources; run a build first")


def cycles_per_item(loop: Sequence[str], items: float, cores: Sequence[str], folder: Path) -> list[float]:
    """On each core, for a loop that handles this many items in one turn."""
    (folder / "loop.s").write_text("\n".join([*loop, ""]), encoding="utf-8")
    command = [_MCA, "-mtriple=aarch64", f"-iterations={_ITERATIONS}", str(folder / "loop.s")]
    reports = (process.output([*command, f"-mcpu={core}"]) for core in cores)
    return [int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / (_ITERATIONS * items) for report in reports]


def print_table(table: Callable[[Path], str]) -> None:
    try:
        print(table(default_cache_dir() / "tree"))
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
