"""No attention operator holds the whole score matrix, or a mask of its size."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from support.attention import INPUTS, lone_node
from support.graphs import Array

_PEAK_KILOBYTES = """
import sys, numpy, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
session = onnxruntime.InferenceSession(sys.argv[1], options)
for feeds in sys.argv[2:]:
    session.run(None, dict(numpy.load(feeds)))
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""

QKV = INPUTS[:3]
FORMALS = {
    "Attention": (*QKV, "attention_bias"),
    "MultiHeadAttention": (*QKV, "bias", "key_padding_mask", "attention_bias"),
    "GroupQueryAttention": INPUTS,
}
CASES: dict[str, tuple[str, tuple[str, ...], dict[str, int]]] = {
    "onnx-bias": ("Attention", ("attention_bias",), {"q_num_heads": 1, "kv_num_heads": 1}),
    "mha-bias": ("MultiHeadAttention", ("attention_bias",), {"num_heads": 1}),
    "mha-causal-padding": ("MultiHeadAttention", ("key_padding_mask",), {"num_heads": 1, "unidirectional": 1}),
    "mha-bias-and-padding": ("MultiHeadAttention", ("key_padding_mask", "attention_bias"), {"num_heads": 1}),
    "gqa": ("GroupQueryAttention", ("seqlens_k", "total_sequence_length"), {"num_heads": 1, "kv_num_heads": 1}),
}


def make_feeds(tokens: int, optional: tuple[str, ...]) -> dict[str, Array]:
    more: dict[str, Any] = {
        "attention_bias": np.ones((1, 1, 1, tokens), np.float32),
        "key_padding_mask": np.int32(np.arange(tokens)[None] > 2),
        "seqlens_k": np.int32([tokens - 1]),
        "total_sequence_length": np.array(tokens, np.int32),
    }
    return dict.fromkeys(QKV, np.ones((1, tokens, 16), np.float32)) | {name: more[name] for name in optional}


@pytest.mark.native
@pytest.mark.parametrize("case", CASES)
def test_memory_grows_linearly(case: str, tmp_path: Path) -> None:
    """The scores of 8,000 tokens would take 256 MB, a hundred times those of 800."""
    op_type, optional, attributes = CASES[case]
    feeds = make_feeds(8, optional)
    outputs = dict.fromkeys(("output", "present_key", "present_value"), feeds["query"])
    model = lone_node(op_type, FORMALS[op_type], feeds, outputs, attributes, 23 if op_type == "Attention" else None)
    onnx.save(model, tmp_path / "model.onnx")
    files = {tokens: tmp_path / f"{tokens}.npz" for tokens in (8, 800, 8000)}
    for tokens, file in files.items():
        np.savez(file, **make_feeds(tokens, optional))  # type: ignore[arg-type]

    command = [sys.executable, "-c", _PEAK_KILOBYTES, str(tmp_path / "model.onnx"), *map(str, files.values())]
    base, short, long = map(int, subprocess.check_output(command).split())
    print(f"The peak grew by {short - base} kB at 800 tokens and by {long - base} kB at 8,000.")
    assert long - base < 10 * (short - base) + 10_000
