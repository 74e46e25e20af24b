"""The work of a model, and its share of the machine's limit."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.bench import limits, machine, report, tables
from ortpatch.bench.limits import Work
from ortpatch.catalog import gqa
from ortpatch.errors import BuildError, InputError
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Runner
from support.graphs import parse, random


def counted(model, feeds, folder):
    onnx.save(model, folder / "model.onnx", save_as_external_data=True)
    with Runner(peers.stock("1.21.0")) as runner:
        return limits.count(folder / "model.onnx", feeds, runner)


def test_products_are_counted_with_the_shapes_of_a_run(tmp_path):
    text = """g (float[N, 4, 6, 6] x) => (float[N, 8, 4, 5] y) {
        q = QuantizeLinear (x, scale, zero)  real = DequantizeLinear (q, scale, zero)
        filter = DequantizeLinear (codes, scale)
        image = Conv <group = 2> (real, filter)
        y = MatMul (image, w) }"""
    weights = {"codes": random((8, 2, 3, 3), "int8"), "w": random((4, 5)), "scale": np.float32(1), "zero": np.uint8(0)}
    x = random((3, 4, 6, 6))
    work = counted(parse(text, **weights), {"x": x}, tmp_path)
    read = x.nbytes + sum(weight.nbytes for weight in weights.values())
    assert work == Work(2 * (3 * 8 * 4 * 5) * 4, 2 * (3 * 8 * 4 * 4) * (2 * 3 * 3), read)


def test_causal_attention_counts_the_keys_that_it_sees(tmp_path):
    layer = gqa.Layer(hidden=32, heads=2, kv_heads=1, head_size=16)
    work = counted(gqa.layer_model(layer), gqa.layer_feeds(layer, 1, 3, 0), tmp_path)
    projections = 2 * 3 * 32 * (32 + 16 + 16)
    assert work.float_operations == projections + 4 * 32 * (1 + 2 + 3)


def test_the_slower_of_computing_and_reading_is_the_limit():
    assert Work(6, 20, 8).least_seconds(Work(2, 10, 4)) == 5
    assert Work(6, 20, 80).least_seconds(Work(2, 10, 4)) == 20


def test_a_report_shows_the_share_and_keeps_it(tmp_path: Path):
    row = report.Row("step", 1, {"ours": report.Measurement([0.04], [1], [1])}, Work(1e9, 0, 1e8), tokens=2)
    computer = machine.Machine("CPU", "x86_64", [], 1)
    written = report.Report("2026-01-01", computer, {"ours": "1"}, "", [row], rates={1: Work(1e11, 2e11, 3e10)})
    path = tmp_path / "report.json"
    path.write_text(json.dumps(written.to_json()))
    assert report.load(path) == written
    (line,) = (line for line in tables.render(written).splitlines() if line.endswith("% |"))
    assert [cell.strip() for cell in line.split("|")[1:-1]] == ["step", "1", "40.0 ms", "50", "10.0 ms", "25%"]

    path.write_text(json.dumps(dataclasses.replace(written, rates={1: Work(0, 1, 1)}).to_json()))
    with pytest.raises(InputError, match="rates is zero"):
        report.load(path)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(BuildError, match="no-such-compiler"):
        limits.rates([1])
