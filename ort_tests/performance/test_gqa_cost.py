"""What GroupQueryAttentionFusion saves, and that it costs no memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.catalog.gqa import Int4, Layer, layer_feeds, layer_model
from support.cost import measure

PASS = "GroupQueryAttentionFusion"

# It runs the model first, because weights mapped from a file become resident only when they are read.
_RESIDENT_BYTES = """
import ctypes, mmap, sys, numpy, onnxruntime

model, feeds, *disabled = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=set(disabled))
session.run(None, dict(numpy.load(feeds)))
ctypes.CDLL(None).malloc_trim(0)
print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE)
"""


@pytest.mark.parametrize(("sequence", "past"), [(8, 0), (1, 8)], ids=["prompt", "decode"])
@pytest.mark.parametrize(
    ("layer", "launches"),
    [
        pytest.param(Layer(), 2, id="plain"),
        pytest.param(Layer(bias="qkv"), 3, id="bias"),
        pytest.param(Layer(int4=Int4(), bias="qkv"), 2, id="int4-bias"),
    ],
)
def test_a_layer_is_a_projection_and_an_attention(layer: Layer, launches: int, sequence: int, past: int) -> None:
    model, feeds = layer_model(layer), layer_feeds(layer, 2, sequence, past)
    fused, unfused = measure(model, feeds), measure(model, feeds, disabled=[PASS])
    assert fused.launches == launches
    rotated_bytes = 2 * sequence * (layer.width("q") + layer.width("k")) * 4
    assert fused.intermediate_bytes <= unfused.intermediate_bytes - rotated_bytes


@pytest.mark.parametrize("bias", ["", "k", "qkv"])
def test_float16_needs_fewer_launches_and_no_more_casts(bias: str) -> None:
    layer = Layer(dtype="float16", bias=bias)
    model, feeds = layer_model(layer), layer_feeds(layer, 1, 1, past=8)
    fused, unfused = measure(model, feeds), measure(model, feeds, disabled=[PASS])
    assert fused.launches <= unfused.launches - 4
    assert fused.kernels["Cast"] <= unfused.kernels["Cast"]


@pytest.mark.native
@pytest.mark.parametrize("external", [False, True], ids=["one-file", "external-data"])
@pytest.mark.parametrize("int4", [None, Int4(zero_points="packed")], ids=["float", "int4"])
def test_packing_leaves_no_second_copy_in_memory(int4: Int4 | None, external: bool, tmp_path: Path) -> None:
    layer, layers = Layer(hidden=1024, heads=16, kv_heads=8, head_size=64, int4=int4), 8 if int4 else 4
    model, feeds = layer_model(layer, layers), layer_feeds(layer, 1, 1, 4, layers)
    weight_bytes, path = model.ByteSize(), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=external, location="weights")
    np.savez(tmp_path / "feeds.npz", **feeds)  # type: ignore[arg-type]
    assert measure(path, feeds).launches == 2 * layers

    command = [sys.executable, "-c", _RESIDENT_BYTES, str(path), str(tmp_path / "feeds.npz")]
    fused, unfused = (int(subprocess.check_output([*command, *disabled]).split()[-1]) for disabled in ([], [PASS]))
    assert unfused > weight_bytes
    assert fused - unfused < weight_bytes / 4
