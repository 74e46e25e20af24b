"""What this CPU can do, asked of the operating system so that ORT's own detection is checked and not trusted."""

import ctypes
import os
import platform
from pathlib import Path

_AT_HWCAP = 16
_HWCAP_ASIMDHP = 1 << 10
_HWCAP_SVE = 1 << 22
_PR_SVE_GET_VL = 51

IS_ARM = platform.machine() == "aarch64"


def _arm_has(capability: int) -> bool:
    # Under qemu, /proc/cpuinfo may describe the host. The auxiliary vector describes the guest.
    return IS_ARM and bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & capability)


def has_float16_arithmetic() -> bool:
    """Whether ORT runs float16 Convs in float16 here."""
    return _arm_has(_HWCAP_ASIMDHP)


def sve_bits() -> int:
    """The length of an SVE vector, or 0 without SVE."""
    return 8 * (ctypes.CDLL(None).prctl(_PR_SVE_GET_VL, 0, 0, 0, 0) & 0xFFFF) if _arm_has(_HWCAP_SVE) else 0


def quick_gelu_kernels() -> list[str]:
    """The code paths that can run here, the one to prefer last."""
    if IS_ARM:
        return ["portable", *{0: ["neon"], 128: ["sve", "neon"]}.get(sve_bits(), ["neon", "sve"])]
    if os.environ.get("ORTPATCH_TEST_CPU", "").startswith("Haswell"):  # /proc/cpuinfo is the host's
        return ["portable", "avx2"]
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx2": {"avx2", "fma", "f16c"}, "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"}}
    return ["portable", *(name for name, needed in needs.items() if needed <= flags)]
