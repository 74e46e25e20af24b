"""Estimates, with llvm-mca, the cycles of attention on ARM cores: our inner loops beside those of the stock path."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ortpatch.bench.mca_loops import COMPILER, MLAS, cycles_per_item, print_table, require
from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.tables import markdown_table

_OBJDUMP = "llvm-objdump-19"
_CORES = ("cortex-a72", "neoverse-n1", "neoverse-v2")
_INCLUDES = (f"{MLAS}/inc", f"{MLAS}/lib", "ort/onnxruntime", "ort/include/onnxruntime")
_DEPENDENCIES = ("gsl/include", "abseil_cpp", "pytorch_cpuinfo/include", "safeint", "date/include")
_KERNEL = "attention_kernel_neon.cpp"
# In a head of 64, and for one score.
_HEAD, _SCORE = 16, 0.25


@dataclass(frozen=True)
class Loop:
    """The shortest loop of `function` that has `count` instructions called `mnemonic`. A score needs `per_score`."""

    source: str
    function: str
    mnemonic: str
    count: int
    per_score: float


_STOCK_SOFTMAX = (
    Loop("compute.cpp", "MlasReduceMaximumF32Kernel", "fmax", 4, _SCORE),
    Loop("compute.cpp", "MlasComputeSumExpF32Kernel", "shl", 2, _SCORE),
    Loop("compute.cpp", "MlasComputeSoftmaxOutputF32Kernel", "fmul", 4, _SCORE),
)
# The stock loops and ours.
_WORK = {
    "a prompt's products": (
        (Loop("aarch64/SgemmKernelNeon.S", "MlasSgemmKernelZero", "fmla", 64, 2 * _HEAD),),
        tuple(Loop(_KERNEL, f"MultiplyRows<{mixes}, 3ul", "fmla", 18, _HEAD) for mixes in ("false", "true")),
    ),
    "a prompt's softmax": (
        _STOCK_SOFTMAX,
        (Loop(_KERNEL, "::Softmax", "fmax", 6, _SCORE), Loop(_KERNEL, "::Softmax", "shl", 3, _SCORE)),
    ),
    "a step's products": (
        (
            Loop("sgemm.cpp", "MlasSgemmTransposePackB", "stur", 16, _HEAD),
            Loop("aarch64/SgemmKernelNeon.S", "MlasSgemmKernelZero", "ldp", 8, _HEAD / 2),
            Loop("aarch64/SgemvKernelNeon.S", "MlasGemvFloatKernel", "fmla", 16, _HEAD),
        ),
        tuple(Loop(_KERNEL, f"NeonVector, float>::{name}", "fmla", 12, _HEAD) for name in ("Score", "Mix")),
    ),
}


def loops(listing: str, function: str) -> Iterator[list[str]]:
    """From the target of each backward branch to that branch, in the functions whose names contain `function`."""
    for name, body in re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        found = re.findall(r"^\s*([0-9a-f]+):\s+(\S.*?)\s*(?://.*)?$", body, re.MULTILINE) if function in name else []
        code = {int(address, 16): text for address, text in found}
        for end, text in code.items():
            if (branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <", text)) and int(branch[1], 16) < end:
                span = (code[address] for address in code if int(branch[1], 16) <= address <= end)
                yield [re.sub(r"0x[0-9a-f]+ <.*", "target", line) for line in span]


def _cycles_per_score(loop: Loop, tree: Path, folder: Path) -> list[float]:
    compiled = folder / f"{Path(loop.source).stem}.o"
    if not compiled.exists():
        includes = [f"-I{tree / name}" for name in (*_INCLUDES, *(f"deps/{name}" for name in _DEPENDENCIES))]
        source = tree / MLAS / "lib" / loop.source
        process.output([COMPILER, "-O3", "-DNDEBUG", *includes, "-c", source, "-o", compiled])
    listing = process.output([_OBJDUMP, "-d", "--demangle", "--no-show-raw-insn", compiled])
    fitting = [
        lines
        for lines in loops(listing + "\n", loop.function)
        if sum(line.split()[0] == loop.mnemonic for line in lines) == loop.count
    ]
    if not fitting:
        raise BuildError(f"{loop.function} has no loop with {loop.count} {loop.mnemonic}")
    return cycles_per_item(min(fitting, key=len), loop.count / loop.per_score, _CORES, folder)


def table(tree: Path) -> str:
    require(tree, _KERNEL, _OBJDUMP)
    lines = []
    with TemporaryDirectory(prefix="ortpatch-") as folder:
        for name, sides in _WORK.items():
            cycles = ([_cycles_per_score(loop, tree, Path(folder)) for loop in side] for side in sides)
            stock, ours = (map(sum, zip(*side, strict=True)) for side in cycles)
            lines.append([name, *(f"{a:.1f} / {b:.1f}" for a, b in zip(stock, ours, strict=True))])
    return markdown_table(["cycles per score, stock / ours", *_CORES], lines)


if __name__ == "__main__":
    print_table(table)
