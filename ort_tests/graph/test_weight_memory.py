"""Loading a model takes little more memory than its weights take on disk."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.graphs import op_counts, parse, random
from support.sessions import assert_same, run, session

K = 1024

_PEAK_KILOBYTES = """
import sys, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path, options)
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def language_model(folder: Path, layers: int, words: int, dtype: str = "float32", tied: bool = False) -> Path:
    """Products with 4-bit weights. The last has a column for each word, and with `tied` is the embedding too."""
    rng = np.random.default_rng(0)
    kind = {"float32": "float", "float16": "float16"}[dtype]
    weights, lines = {}, []
    for i, n in enumerate([K] * layers + [words]):
        weights[f"w{i}"] = rng.integers(0, 256, (n, K // 32, 16), np.uint8)
        weights[f"s{i}"] = random((n, K // 32), dtype, 0.01, seed=i)
        weights[f"z{i}"] = rng.integers(0, 256, (n, K // 64), np.uint8)
        attributes = f"K = {K}, N = {n}, bits = 4, block_size = 32, accuracy_level = 4"
        lines.append(f"x{i + 1} = com.microsoft.MatMulNBits <{attributes}> (x{i}, w{i}, s{i}, z{i})")
    if tied:
        lines[:0] = [
            f"shape = Constant <value_ints = [{words}, {K // 2}]> ()",
            f"table = Reshape (w{layers}, shape)",
            f"x0 = com.microsoft.GatherBlockQuantized <block_size = 32> (table, ids, s{layers}, z{layers})",
        ]
    inputs = "int64[2] ids" if tied else f"{kind}[2, {K}] x0"
    model = parse(f"g ({inputs}) => ({kind}[2, {words}] x{layers + 1}) {{ {' '.join(lines)} }}", **weights)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=1024)
    return folder / "model.onnx"


def inline_model(path: Path, layers: int, words: int, dtype: str = "float32") -> Path:
    """An embedding and products, with the weights inside the file."""
    kind = {"float32": "float", "float16": "float16"}[dtype]
    lines = ["x0 = Gather (table, ids)", *(f"x{i + 1} = MatMul (x{i}, w{i})" for i in range(layers))]
    weights = {f"w{i}": random((K, K), dtype, 0.03, seed=i) for i in range(layers)}
    text = f"g (int64[2] ids) => ({kind}[2, {K}] x{layers}) {{ {' '.join(lines)} }}"
    onnx.save(parse(text, table=random((words, K), dtype), **weights), path)
    return path


def peak_bytes(small: Path, large: Path) -> int:
    """A small model goes first, so that ORT's own code and tables do not count."""
    before, after = map(int, subprocess.check_output([sys.executable, "-c", _PEAK_KILOBYTES, small, large]).split())
    return (after - before) * 1024


def peak_over_size(folder: Path, **options) -> float:
    small = language_model(folder / "small", **options | {"layers": 1, "words": 16})
    large = language_model(folder / "large", **options)
    return peak_bytes(small, large) / large.with_name("weights.bin").stat().st_size


@pytest.mark.native
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_scales_and_zero_points_are_held_once(dtype: str, tmp_path: Path) -> None:
    assert peak_over_size(tmp_path, layers=40, words=K, dtype=dtype) < 1.2


@pytest.mark.native
def test_a_large_last_weight_adds_nothing_to_the_peak(tmp_path: Path) -> None:
    assert peak_over_size(tmp_path, layers=32, words=16 * K) < 1.2


@pytest.mark.native
def test_a_tied_embedding_is_not_copied(tmp_path: Path) -> None:
    assert peak_over_size(tmp_path, layers=40, words=16 * K, tied=True) < 1.2


@pytest.mark.native
def test_an_embedding_inside_the_file_is_not_copied(tmp_path: Path) -> None:
    large = inline_model(tmp_path / "large.onnx", 0, 10 * K)
    assert peak_bytes(inline_model(tmp_path / "small.onnx", 0, 2), large) < 1.2 * large.stat().st_size


@pytest.mark.native
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_inside_the_file_leave_no_holes(dtype: str, tmp_path: Path) -> None:
    large = inline_model(tmp_path / "large.onnx", 40, 2, dtype)
    assert peak_bytes(inline_model(tmp_path / "small.onnx", 1, 2, dtype), large) < 1.2 * large.stat().st_size


def test_a_large_embedding_gives_its_rows_and_can_be_saved(tmp_path: Path) -> None:
    path, saved = inline_model(tmp_path / "model.onnx", 0, 4 * K), tmp_path / "saved.onnx"
    feeds, expected = {"ids": np.array([0, -1])}, [random((4 * K, K))[[0, -1]]]
    assert_same(run(path, feeds), expected)
    assert_same(session(path, optimized_model_filepath=str(saved)).run(None, feeds), expected)
    assert_same(run(saved, feeds), expected)


@pytest.mark.parametrize("data_file", [None, "saved.bin"])
def test_a_tied_embedding_gives_the_same_results_and_can_be_saved(data_file: str | None, tmp_path: Path) -> None:
    path = language_model(tmp_path / "model", 1, 2 * K, tied=True)
    feeds, saved = {"ids": np.array([0, 2 * K - 1])}, path.with_name("saved.onnx")
    config = {"session.optimized_model_external_initializers_file_name": data_file} if data_file else {}
    expected = run(onnx.load(path), feeds, level="none")
    assert_same(session(path, config=config, optimized_model_filepath=str(saved)).run(None, feeds), expected)
    assert op_counts(onnx.load(saved))["Reshape"] == 0
    assert_same(run(saved, feeds), expected)
