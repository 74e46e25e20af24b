"""The processors that qemu stands in for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cpu:
    name: str  # qemu's
    architecture: str
    kernel: str  # the QuickGelu kernel that the wheel must choose by itself
    all_suites: bool = True  # else it adds only a vector length, and runs only QuickGelu's kernel tests
    share: str = "1/1"  # of each test's cases, in a quick run. The three for ARM leave none out between them.


# The first of each architecture is the oldest: a new wheel must import there.
CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("cortex-a72", "aarch64", "neon", share="1/3"),  # ARMv8.0, the Raspberry Pi 4
        Cpu("cortex-a76", "aarch64", "neon", share="2/3"),  # float16 arithmetic
        Cpu("neoverse-v1", "aarch64", "sve", share="3/3"),  # SVE, 256 bits
        Cpu("neoverse-n2", "aarch64", "neon", all_suites=False),  # SVE, 128 bits: no wider than NEON
        Cpu("a64fx", "aarch64", "sve", all_suites=False),  # SVE, 512 bits
        Cpu("Haswell-v2", "x86_64", "avx2", share="1/4"),
    )
}


def of(architecture: str) -> list[Cpu]:
    return [cpu for cpu in CPUS.values() if cpu.architecture == architecture]
