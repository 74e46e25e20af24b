"""Running ONNX's node tests on the installed wheel, and the data and the page that record the results."""

import argparse
import json
import pickle
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from ortpatch.files import default_cache_dir, project_root, read_text, write_atomically, write_json
from ortpatch.testing import node_cases

DATA = Path(__file__).parents[1] / "kernels/node_tests"
PAGE = project_root() / "docs/node-tests.md"
# These miss their tolerance where a float16 Conv sums in float16.
FAIL_IN_FLOAT16_ARITHMETIC = ("causal_conv_with_state_silu_fp16", "causal_conv_with_state_silu_fp16_expanded")


@dataclass(frozen=True)
class Case:
    model: bytes
    data: Sequence[tuple[Sequence[bytes], Sequence[bytes]]]  # inputs and expected outputs
    rtol: float
    atol: float


@dataclass(frozen=True)
class Failures:
    """Cases that fail for one reason."""

    title: str
    reason: str
    cases: Sequence[str]
    by_chance: bool = False  # They may pass on a lucky draw, so they are not run.


def load_cases() -> dict[str, Case] | None:
    file = node_cases.prepare(default_cache_dir())
    return file and {name: Case(*fields) for name, fields in pickle.loads(file.read_bytes()).items()}


def known_failures() -> list[Failures]:
    return [Failures(**fields) for fields in json.loads(read_text(DATA / "failures.json"))]


def left_to_chance() -> set[str]:
    return {name for group in known_failures() if group.by_chance for name in group.cases}


def stock_record() -> dict[str, Any]:
    return json.loads(read_text(DATA / "stock.json"))


def _value(data: bytes, declared: onnx.ValueInfoProto) -> Any:
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def difference(actual: Any, expected: Any, rtol: float, atol: float) -> str | None:
    """The comparison of ONNX's own runner."""
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
        if type(actual) is not type(expected) or len(actual or ()) != len(expected or ()):
            return f"{actual!r} in place of {expected!r}"
        pairs = zip(actual or (), expected or (), strict=True)
        return next(filter(None, (difference(*pair, rtol, atol) for pair in pairs)), None)

    if expected.dtype.name == "float8_e4m3fn" and actual.dtype == np.uint8:  # as `run` has always returned it
        actual = actual.view(expected.dtype)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} in place of {expected.dtype}{list(expected.shape)}"
    if expected.dtype == object:
        wrong = actual != expected
    else:
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wrong = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
    if wrong.any():
        return f"{wrong.sum()} of {wrong.size} differ, first {actual[wrong][0]} in place of {expected[wrong][0]}"
    return None


def problem(case: Case, level: ort.GraphOptimizationLevel = ort.GraphOptimizationLevel.ORT_ENABLE_ALL) -> str | None:
    """Why the case fails, if it does."""
    graph = onnx.ModelProto.FromString(case.model).graph
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
    for inputs, outputs in case.data:
        feeds = {declared.name: _value(data, declared) for data, declared in zip(inputs, graph.input, strict=False)}
        try:
            session = ort.InferenceSession(case.model, options, ["CPUExecutionProvider"], enable_fallback=False)
            actual = session.run(None, feeds)
        except Exception as error:  # ORT's exceptions have no common base.
            return " ".join(str(error).split())
        if wrong := difference(actual, list(map(_value, outputs, graph.output)), case.rtol, case.atol):
            return wrong
    return None


def page() -> str:
    groups, stock = known_failures(), stock_record()
    total, failing = stock["cases"], sum(len(group.cases) for group in groups)
    paragraphs = [
        "# ONNX's node tests",
        "<!-- Written by `ci/node-tests` from ort_tests/kernels/node_tests/. -->",
        f"ONNX {stock['onnx']} has {total:,} tests of single operators. Our wheel passes {total - failing:,} of them. "
        f"Stock {stock['onnxruntime']} passes {len(stock['passes']):,}, and ours passes each of those.",
        "Each model runs as ONNX writes it, at its own opset and IR version, through `InferenceSession.run` with the "
        "default optimizations. The outputs must have the expected type and shape, and be within the test's own "
        "tolerance. A float8e4m3fn output, which `run` returns as uint8, is read as the bits of that type. A test "
        "whose name has `_expanded` runs the operator's function body in place of the operator.",
        "```sh\n"
        "python build.py test -- ort_tests/kernels/test_onnx_backend.py\n"
        "ci/node-tests                    # write this page, after a change to failures.json\n"
        f"ci/node-tests --record {stock['onnxruntime']}    # first record what a stock release passes\n"
        "```",
        "The test fails if a case that is not listed below fails, or if a listed one passes. It needs Python 3.11 or "
        "later, as this ONNX does. The cases are made once and kept in the cache. Under qemu the Cortex-A72 runs them "
        "all, and the other processors run those with float16 or 8-bit integer inputs, whose kernels differ there.",
        "On an ARM processor with float16 arithmetic, a float16 Conv sums in float16. There "
        + " and ".join(f"`{name}`" for name in FAIL_IN_FLOAT16_ARITHMETIC)
        + " fail too, by two units in the last place.",
        f"## The {failing} tests that fail",
    ]
    for group in groups:
        names = "\n".join(f"- `{name}`" for name in group.cases)
        paragraphs += [f"### {group.title} ({len(group.cases)})", group.reason, names]
    filled = (text if "\n" in text else textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs)
    return "\n\n".join(filled) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes docs/node-tests.md.")
    parser.add_argument("--record", action="store_true", help="first record what the installed onnxruntime passes")
    if parser.parse_args().record:
        if not (cases := load_cases()):
            parser.error("this Python is too old for the pinned ONNX")
        skipped = left_to_chance()
        passes = sorted(name for name, case in cases.items() if name not in skipped and not problem(case))
        versions = {"onnxruntime": ort.__version__, "onnx": node_cases.onnx_version()}
        write_json(DATA / "stock.json", {**versions, "cases": len(cases), "passes": passes})
    write_atomically(PAGE, page())


if __name__ == "__main__":
    main()
