"""The memory of a weight that a kernel has packed goes back to the system, unless the session asks for the arena."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support.graphs import parse, random

OPTION = "session.use_device_allocator_for_initializers"
SIZE, LAYERS = 1024, 12
WEIGHT_BYTES = SIZE * SIZE * 4

# A small model goes first, so that ORT's own code and tables do not count.
_RESIDENT_BYTES = """
import ctypes, mmap, sys, onnxruntime

small, large, *entry = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
if entry:
    options.add_session_config_entry(*entry)
for path in small, large:
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    ctypes.CDLL(None).malloc_trim(0)
    print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE)
"""


def products(path: Path, size: int) -> Path:
    body = " ".join(f"x{i + 1} = MatMul (x{i}, w{i})" for i in range(LAYERS))
    weights = {f"w{i}": random((size, size), seed=i) for i in range(LAYERS)}
    onnx.save(parse(f"g (float[1, {size}] x0) => (float[1, {size}] x{LAYERS}) {{ {body} }}", **weights), path)
    return path


def resident_bytes(folder: Path, *entry: str) -> int:
    """What a session holds once it has loaded the products. `entry` is the key and value of a session option."""
    paths = products(folder / "small.onnx", 16), products(folder / "large.onnx", SIZE)
    before, after = map(int, subprocess.check_output([sys.executable, "-c", _RESIDENT_BYTES, *paths, *entry]).split())
    return after - before


@pytest.mark.native
def test_the_weights_of_plain_products_are_resident_once(tmp_path: Path) -> None:
    assert resident_bytes(tmp_path) < 1.25 * LAYERS * WEIGHT_BYTES


@pytest.mark.native
@pytest.mark.internal
def test_the_session_option_keeps_large_weights_in_the_arena(tmp_path: Path) -> None:
    assert resident_bytes(tmp_path, OPTION, "0") > resident_bytes(tmp_path, OPTION, "1") + WEIGHT_BYTES / 2
