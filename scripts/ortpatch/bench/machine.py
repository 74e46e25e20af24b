"""The hardware that a measurement was made on."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

# The flags of /proc/cpuinfo that decide which kernels run.
_FEATURES = {
    "avx2": "AVX2",
    "f16c": "F16C",
    "avx_vnni": "AVX-VNNI",
    "avx512f": "AVX-512",
    "avx512_vnni": "AVX512-VNNI",
    "avx512_bf16": "AVX512-BF16",
    "avx512_fp16": "AVX512-FP16",
    "amx_tile": "AMX",
    "asimd": "NEON",
    "asimdhp": "FP16",
    "asimddp": "DotProd",
    "i8mm": "I8MM",
    "bf16": "BF16",
    "sve": "SVE",
    "sve2": "SVE2",
}


@dataclass(frozen=True)
class Machine:
    cpu: str
    architecture: str
    instruction_sets: list[str]
    cores: int

    def __str__(self) -> str:
        features = ", ".join([self.architecture, *self.instruction_sets])
        return f"{self.cpu}; {features}; {self.cores} core{'s' * (self.cores != 1)}"


def cores() -> int:
    """The physical cores that this process may use. A core's second hardware thread does not count."""
    allowed = os.sched_getaffinity(0)
    try:
        paths = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in allowed]
        return len({path.read_text() for path in paths})
    except OSError:
        return len(allowed)


def describe(cpuinfo: str | None = None) -> Machine:
    text = Path("/proc/cpuinfo").read_text() if cpuinfo is None else cpuinfo
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    # A virtual machine's CPU often has only its brand for a name, and an ARM one has no name at all.
    numbers = [
        f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields
    ]
    name = fields.get("model name", "CPU") + (f" ({', '.join(numbers)})" if numbers else "")
    return Machine(name, platform.machine(), [label for flag, label in _FEATURES.items() if flag in flags], cores())
