"""Estimates, with llvm-mca, MatMulNBits on ARM cores: our kernels beside the stock ones.

These kernels are nests of short loops, so no one loop stands for them. qemu lists each instruction of a whole product,
and llvm-mca times that list.
"""

import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.files import default_cache_dir

_MCA = "llvm-mca-19"
_OBJDUMP = "llvm-objdump-19"
# llvm-mca's cores, by the processor of qemu that runs the same kernels.
_CORES = {"cortex-a72": ("cortex-a72",), "neoverse-n1": ("neoverse-n1", "neoverse-v2")}
_SOURCES = (
    "platform.cpp",
    "threading.cpp",
    "sgemm.cpp",
    "sgemm_row.cpp",
    "aarch64/SgemmKernelNeon.S",
    "qnbitgemm.cpp",
    "qnbitgemm_kernel_neon.cpp",
    "sqnbitgemm_kernel_neon_fp32.cpp",
    "qpanel.cpp",
    "qpanel_kernel_neon.cpp",
)
_DOT_SOURCES = ("sqnbitgemm_kernel_neon_int8.cpp", "qpanel_kernel_neon_dot.cpp")


@dataclass(frozen=True)
class Product:
    rows: int
    columns: int
    depth: int
    block_size: int
    int8: bool
    zero_points: bool

    def __str__(self) -> str:
        rows = f"{self.rows} rows" if self.rows > 1 else "1 row"
        zero_points = ", zero points" if self.zero_points else ""
        return f"{'int8' if self.int8 else 'float'}, {rows}, blocks of {self.block_size}{zero_points}"


_PRODUCTS = tuple(
    Product(rows, 192, depth, block_size, int8, zero_points)
    for int8 in (True, False)
    for rows, depth in ((1, 512), (4, 128), (24, 128))
    for block_size, zero_points in ((32, False), (128, True))
)


def _cached_program(cache: Path, pattern: str) -> Path:
    if found := sorted(cache.glob(pattern)):
        return found[0]
    raise BuildError(f"{cache} has no {pattern}; run: python build.py test --arch aarch64")


def _build(compiler: Path, tree: Path, folder: Path) -> Path:
    mlas = tree / "ort/onnxruntime/core/mlas"
    includes = (mlas / "inc", mlas / "lib", tree / "ort/onnxruntime", tree / "ort/include/onnxruntime")
    flags = ["-O3", "-DNDEBUG", "-DBUILD_MLAS_NO_ONNXRUNTIME", "-include", "cstring", *(f"-I{p}" for p in includes)]
    objects = []
    for source in (*(mlas / "lib" / name for name in _SOURCES + _DOT_SOURCES), Path(__file__).with_suffix(".cpp")):
        objects.append(folder / f"{source.stem}.o")
        features = ["-march=armv8.2-a+dotprod"] if source.name in _DOT_SOURCES else []
        options = [] if source.suffix == ".S" else flags + features
        process.output([compiler, *options, "-c", source, "-o", objects[-1]])
    # The platform's table also names kernels that no such product calls.
    process.output([compiler, "-static", "-Wl,--unresolved-symbols=ignore-all", *objects, "-o", folder / "product"])
    return folder / "product"


def instructions(listing: str) -> dict[int, str]:
    """By address, as llvm-mca reads them. A call becomes a jump, since llvm-mca would guess the time of the callee."""
    found = re.findall(r"^\s*([0-9a-f]+):\s+(\S.*?)\s*(?://.*)?$", listing, re.MULTILINE)
    texts = ((address, re.sub(r"0x[0-9a-f]+ <.*", "target", text)) for address, text in found)
    return {int(address, 16): re.sub(r"^(blr?|ret)\b.*", "b target", text) for address, text in texts}


def marked_addresses(log: str) -> list[int]:
    """Of the instructions between the two calls of Mark, in qemu's log."""
    _, between, _ = re.split(r"(?:^Trace .*\] Mark\n)+", log, flags=re.MULTILINE)
    return [int(address, 16) for address in re.findall(r"\[\w+/(\w+)/", between)]


def _cycles(trace: Path, core: str) -> int:
    # The few instructions that llvm-mca has no time for are the atomic ones of malloc.
    options = ["-iterations=1", "-all-views=false", "-summary-view", "-skip-unsupported-instructions=lack-sched"]
    report = process.output([_MCA, "-mtriple=aarch64", f"-mcpu={core}", *options, trace])
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0])


def table(cache: Path, tree: Path) -> Iterator[list[str]]:
    for name in _MCA, _OBJDUMP:
        if not shutil.which(name):
            raise BuildError(f"{name} is not installed")
    compiler = _cached_program(cache, "conda/gcc-aarch64-*/bin/aarch64-conda-linux-gnu-g++")
    qemu = _cached_program(cache, "emulation/qemu-user-*/usr/bin/qemu-aarch64")
    cores = [core for group in _CORES.values() for core in group]
    yield ["multiplications a cycle, stock / ours", *cores]
    yield ["---"] * (len(cores) + 1)

    with TemporaryDirectory(prefix="ortpatch-") as folder:
        program, log, trace = _build(compiler, tree, Path(folder)), Path(folder, "log"), Path(folder, "trace.s")
        code = instructions(process.output([_OBJDUMP, "-d", "--no-show-raw-insn", program]))

        def rates(product: Product, kernels: str) -> Iterator[float]:
            arguments = [str(int(value)) for value in astuple(product)]
            for processor, group in _CORES.items():
                tracing = ["-cpu", processor, "-one-insn-per-tb", "-d", "exec,nochain", "-D", str(log)]
                process.output([qemu, *tracing, program, *arguments, kernels])
                addresses = marked_addresses(log.read_text(encoding="utf-8"))
                trace.write_text("".join(f"{code[address]}\n" for address in addresses), encoding="utf-8")
                yield from (product.rows * product.columns * product.depth / _cycles(trace, core) for core in group)

        for product in _PRODUCTS:
            pairs = zip(list(rates(product, "stock")), rates(product, "ours"), strict=True)
            yield [str(product), *(f"{stock:.1f} / {ours:.1f}" for stock, ours in pairs)]


if __name__ == "__main__":
    try:
        for line in table(default_cache_dir(), default_cache_dir() / "tree"):
            print(f"| {' | '.join(line)} |", flush=True)
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
