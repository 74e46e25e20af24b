"""ONNX's own node tests pass on this wheel wherever they pass on the official wheel of the same release."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import pytest
from onnx import numpy_helper

from ortpatch.build import tools
from ortpatch.files import default_cache_dir
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, differences
from ortpatch.runtime.runner import Runner

pytestmark = pytest.mark.native

# The tolerance of ONNX's own test runner.
TOLERANCE = Tolerance(atol=1e-7, rtol=1e-3)


def node_cases() -> list[Path]:
    """From the ONNX that this ORT was built with. Newer ones use later opsets, and the newest ship no cases."""
    # Only its data is read, so any platform's wheel will do.
    package = tools.packages(default_cache_dir(), "onnx-cases", ["onnx==1.17.0"], "3.11", "x86_64")
    cases = sorted((package / "onnx/backend/test/data/node").iterdir())
    # Bernoulli's expected output is one random draw, which a correct kernel matches only by luck.
    return [case for case in cases if "bernoulli" not in case.name]


def read_values(folder: Path, prefix: str, declared: Sequence[onnx.ValueInfoProto]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for index, value in enumerate(declared):
        data = (folder / f"{prefix}_{index}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            values[value.name] = numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        elif value.type.HasField("optional_type"):
            values[value.name] = numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
        else:
            values[value.name] = numpy_helper.to_array(onnx.TensorProto.FromString(data))
    return values


def problem(runner: Runner, case: Path) -> str | None:
    graph = onnx.load(case / "model.onnx").graph
    for data in case.glob("test_data_set_*"):
        result = runner.run(case / "model.onnx", read_values(data, "input", graph.input))
        if result.failure:
            return str(result.failure)
        if wrong := differences(read_values(data, "output", graph.output), result.outputs, TOLERANCE):
            return str(wrong[0])
    return None


def test_node_tests_pass_wherever_they_pass_on_stock() -> None:
    cases = node_cases()
    with Runner(sys.executable) as ours, Runner(peers.stock("1.21.0")) as stock:
        failed = {case: reason for case in cases if (reason := problem(ours, case))}
        regressions = {case.name: reason for case, reason in failed.items() if not problem(stock, case)}
    assert not regressions
    assert len(cases) - len(failed) >= 1100, "too few cases passed for the comparison to mean much"
