"""Times, with llvm-mca, all that a small program runs between its two calls of Mark.

Kernels that are nests of short loops have no one loop that stands for them. So qemu lists each instruction of a whole
product, and llvm-mca times that list.
"""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.files import default_cache_dir
from ortpatch.tables import markdown_line

_MCA = "llvm-mca-19"
_OBJDUMP = "llvm-objdump-19"
# llvm-mca's cores, by the processor of qemu that runs the same kernels.
_CORES = {"cortex-a72": ("cortex-a72",), "neoverse-n1": ("neoverse-n1", "neoverse-v2")}

SGEMM: Mapping[str, Sequence[str]] = dict.fromkeys(
    ("platform.cpp", "threading.cpp", "sgemm.cpp", "sgemm_row.cpp", "aarch64/SgemmKernelNeon.S"), ()
)


@dataclass(frozen=True)
class Product:
    """The program gets the three sizes, the settings, and `stock` or `ours`."""

    name: str
    rows: int
    columns: int
    depth: int
    settings: Sequence[int]


@dataclass(frozen=True)
class Program:
    main: Path
    sources: Mapping[str, Sequence[str]]  # Files of MLAS, each with the compiler's options that it alone needs.
    products: Sequence[Product]


def _cached_program(cache: Path, pattern: str) -> Path:
    if found := sorted(cache.glob(pattern)):
        return found[0]
    raise BuildError(f"{cache} has no {pattern}; run: python build.py test --arch aarch64")


def _build(program: Program, compiler: Path, tree: Path, folder: Path) -> Path:
    mlas = tree / "ort/onnxruntime/core/mlas"
    includes = (mlas / "inc", mlas / "lib", tree / "ort/onnxruntime", tree / "ort/include/onnxruntime")
    flags = ["-O3", "-DNDEBUG", "-DBUILD_MLAS_NO_ONNXRUNTIME", "-include", "cstring", *(f"-I{p}" for p in includes)]
    sources = {mlas / "lib" / name: features for name, features in program.sources.items()} | {program.main: ()}
    objects = []
    for source, features in sources.items():
        objects.append(folder / f"{source.stem}.o")
        options = [] if source.suffix == ".S" else [*flags, *features]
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


def table(program: Program, cache: Path) -> Iterator[list[str]]:
    for name in _MCA, _OBJDUMP:
        if not shutil.which(name):
            raise BuildError(f"{name} is not installed")
    compiler = _cached_program(cache, "conda/gcc-aarch64-*/bin/aarch64-conda-linux-gnu-g++")
    qemu = _cached_program(cache, "emulation/qemu-user-*/usr/bin/qemu-aarch64")
    cores = [core for group in _CORES.values() for core in group]
    yield ["multiplications a cycle, stock / ours", *cores]
    yield ["---"] * (len(cores) + 1)

    with TemporaryDirectory(prefix="ortpatch-") as folder:
        built = _build(program, compiler, cache / "tree", Path(folder))
        log, trace = Path(folder, "log"), Path(folder, "trace.s")
        code = instructions(process.output([_OBJDUMP, "-d", "--no-show-raw-insn", built]))

        def rates(product: Product, kernels: str) -> Iterator[float]:
            arguments = [str(value) for value in (product.rows, product.columns, product.depth, *product.settings)]
            for processor, group in _CORES.items():
                tracing = ["-cpu", processor, "-one-insn-per-tb", "-d", "exec,nochain", "-D", str(log)]
                process.output([qemu, *tracing, built, *arguments, kernels])
                addresses = marked_addresses(log.read_text(encoding="utf-8"))
                trace.write_text("".join(f"{code[address]}\n" for address in addresses), encoding="utf-8")
                yield from (product.rows * product.columns * product.depth / _cycles(trace, core) for core in group)

        for product in program.products:
            pairs = zip(list(rates(product, "stock")), rates(product, "ours"), strict=True)
            yield [product.name, *(f"{stock:.1f} / {ours:.1f}" for stock, ours in pairs)]


def print_table(program: Program) -> None:
    try:
        for line in table(program, default_cache_dir()):
            print(markdown_line(line), flush=True)
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
