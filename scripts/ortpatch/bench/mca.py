"""Estimates, with llvm-mca, the cycles of float16 SiLU on ARM cores: our loop beside the four of the stock path."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ortpatch.bench.mca_loops import COMPILER, MLAS, cycles_per_item, print_table, require
from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.tables import markdown_table

_CORES = ("cortex-a72", "cortex-a76", "neoverse-n1")

# The expressions of ORT's Mul and Cast kernels.
_EIGEN_LOOPS = """
#include <Eigen/Core>
template <typename T> using Vector = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, 1>>;
void Multiply(float* a, float* b, float* y, long n) {
  Vector<float>(y, n) = Vector<float>(a, n).cwiseProduct(Vector<float>(b, n));
}
void Narrow(float* x, Eigen::half* y, long n) {
  Vector<Eigen::half>(y, n) = Vector<float>(x, n).cast<Eigen::half>();
}
"""


@dataclass(frozen=True)
class Step:
    name: str
    source: str | None  # None: the Eigen loops
    function: str
    output_bytes: int
    flags: tuple[str, ...] = ()


_STOCK = (
    Step("Cast to float", "cast_kernel_neon.cpp", "MlasCastF16ToF32KernelNeon", 4, ("-march=armv8.2-a+fp16",)),
    Step("Sigmoid", "logistic.cpp", "MlasLogisticKernel", 4),
    Step("Mul", None, "Multiply", 4),
    Step("Cast to float16", None, "Narrow", 2),
)
_OURS = Step("QuickGelu", "quickgelu_kernel_neon.cpp", "QuickGeluHalf", 2)


def stored_bytes(lines: list[str]) -> int:
    """By stores that do not go to the stack."""
    sizes = {"q": 16, "d": 8, "x": 8, "s": 4, "w": 4, "h": 2}
    stores = (re.match(r"\s*(str|strh|stp)\s+([qdxswh])\d+,(?!.*\[sp)", line) for line in lines)
    return sum({"str": sizes[m[2]], "strh": 2, "stp": 2 * sizes[m[2]]}[m[1]] for m in stores if m)


def _cycles(lines: list[str], path: list[int]) -> Iterator[list[int]]:
    """The ways from the end of `path` back to its start, as line numbers."""
    line = lines[path[-1]]
    following = [] if re.match(r"\s*(b|ret)\b(?!\.)", line) else [path[-1] + 1]
    if target := re.search(r"\s(\.L\d+)$", line):
        following.append(lines.index(f"{target[1]}:"))
    for index in following:
        if index == path[0]:
            yield path
        elif path[0] < index < len(lines) and index not in path:
            yield from _cycles(lines, [*path, index])


def main_loop(assembly: str, function: str) -> list[str]:
    """The instructions of the loop that stores most for its length. Of a loop with branches, that is its best case."""
    body = re.search(rf"^(\w*{function}\w*):$(.*?)^\s*\.size\s+\1,", assembly, re.MULTILINE | re.DOTALL)
    lines = [line for line in (body[2] if body else "").splitlines() if re.match(r"\.L\d+:|\t\w", line)]
    paths = (path for start, line in enumerate(lines) if line.endswith(":") for path in _cycles(lines, [start]))
    loops = [[lines[index] for index in path if not lines[index].endswith(":")] for path in paths]
    if not any(map(stored_bytes, loops)):
        raise BuildError(f"{function} has no loop that stores")
    return max(loops, key=lambda loop: stored_bytes(loop) / len(loop))


def _cycles_per_element(step: Step, tree: Path, folder: Path) -> list[float]:
    (folder / "eigen.cc").write_text(_EIGEN_LOOPS, encoding="utf-8")
    source = tree / MLAS / "lib" / step.source if step.source else folder / "eigen.cc"
    includes = [f"-I{tree / name}" for name in (f"{MLAS}/inc", "deps/eigen", "ort/onnxruntime")]
    flags = ["-O3", "-DNDEBUG", "-DBUILD_MLAS_NO_ONNXRUNTIME", "-include", "cstring", *step.flags, *includes]
    loop = main_loop(process.output([COMPILER, *flags, "-S", "-o-", source]), step.function)
    return cycles_per_item(loop, stored_bytes(loop) / step.output_bytes, _CORES, folder)


def table(tree: Path) -> str:
    require(tree, str(_OURS.source))
    with TemporaryDirectory(prefix="ortpatch-") as folder:
        rows = {step.name: _cycles_per_element(step, tree, Path(folder)) for step in _STOCK}
        ours = _cycles_per_element(_OURS, tree, Path(folder))
    stock = [sum(column) for column in zip(*rows.values(), strict=True)]
    rows |= {"stock, in all": stock, "our QuickGelu": ours}
    rows["ours / stock"] = [a / b for a, b in zip(ours, stock, strict=True)]
    lines = [[name, *(f"{value:.2f}" for value in values)] for name, values in rows.items()]
    return markdown_table(["cycles per element", *_CORES], lines)


if __name__ == "__main__":
    print_table(table)
