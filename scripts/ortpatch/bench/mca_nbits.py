"""Estimates, with llvm-mca, MatMulNBits on ARM cores: our kernels beside the stock ones."""

from pathlib import Path

from ortpatch.bench.mca_trace import SGEMM, Product, Program, print_table

_PLAIN = (
    "qnbitgemm.cpp",
    "qnbitgemm_kernel_neon.cpp",
    "sqnbitgemm_kernel_neon_fp32.cpp",
    "qpanel.cpp",
    "qpanel_kernel_neon.cpp",
)
_DOT = ("sqnbitgemm_kernel_neon_int8.cpp", "qpanel_kernel_neon_dot.cpp")


def _product(rows: int, depth: int, block_size: int, int8: bool, zero_points: bool) -> Product:
    name = f"{'int8' if int8 else 'float'}, {rows} row{'s' * (rows > 1)}, blocks of {block_size}"
    return Product(name + ", zero points" * zero_points, rows, 192, depth, (block_size, int(int8), int(zero_points)))


PROGRAM = Program(
    Path(__file__).with_suffix(".cpp"),
    {**SGEMM, **dict.fromkeys(_PLAIN, ()), **dict.fromkeys(_DOT, ("-march=armv8.2-a+dotprod",))},
    [
        _product(rows, depth, block_size, int8, zero_points)
        for int8 in (True, False)
        for rows, depth in ((1, 512), (4, 128), (24, 128))
        for block_size, zero_points in ((32, False), (128, True))
    ],
)

if __name__ == "__main__":
    print_table(PROGRAM)
