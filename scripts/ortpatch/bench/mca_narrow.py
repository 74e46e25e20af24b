"""Estimates, with llvm-mca, products with 16-bit weights on ARM cores, beside the stock kernel for float32 weights."""

from pathlib import Path

from ortpatch.bench.mca_trace import SGEMM, Product, Program, print_table

PROGRAM = Program(
    Path(__file__).with_suffix(".cpp"),
    {**SGEMM, "sgemm_narrow.cpp": ()},
    [
        Product(f"{name}, {rows} row{'s' * (rows > 1)}", rows, 128, 256, (form,))
        for form, name in enumerate(("float16", "bfloat16"))
        for rows in (1, 4, 24)
    ],
)

if __name__ == "__main__":
    print_table(PROGRAM)
