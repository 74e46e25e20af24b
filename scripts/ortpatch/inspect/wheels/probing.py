"""Describes an installed wheel. What its schemas and kernels do not say is found by loading small models in it."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from onnx import helper

from ortpatch.errors import BuildError, InputError
from ortpatch.runtime.runner import Model, Options, Runner
from ortpatch.runtime.surface import ask

_UNOPTIMIZED = Options(level="none")
_LOAD_SECONDS = 600
_HIGHEST = 64  # No opset or IR version is near it.
_OLD_IR, _OLD_OPSET = 7, 14  # Every release since 1.8 loads these.


def _model(graph: str, opsets: Mapping[str, int] | None = None, ir: int = _OLD_IR) -> onnx.ModelProto:
    imports = ", ".join(f'"{domain}": {n}' for domain, n in {"": _OLD_OPSET, **(opsets or {})}.items())
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> g {graph}")


def _refusal(runner: Runner, model: Model, options: Options = _UNOPTIMIZED) -> str | None:
    failure = runner.run(model, None, options).failure
    return failure.message if failure else None


def _highest(runner: Runner, domain: str | None) -> int | None:
    """The highest opset of the domain, or without one the highest IR version. None if the wheel sets no limit."""
    graph = "(float[1] x) => (float[1] x) {}"
    for number in range(_HIGHEST, 0, -1):
        if not _refusal(runner, _model(graph, ir=number) if domain is None else _model(graph, {domain: number})):
            return number if number < _HIGHEST else None
    raise BuildError(f"the wheel loads no model with the domain {domain or 'ai.onnx'}")


def _takes_any_attribute(runner: Runner, domain: str, name: str, revision: int, signature: Mapping[str, Any]) -> bool:
    inputs = ["x"] * signature["input_count"][0]
    outputs = [f"y{index}" for index in range(max(signature["output_count"][0], 1))]
    model = _model("(float[1] x) => (float[1] x) {}", {domain: revision})
    model.graph.node.append(helper.make_node(name, inputs, outputs, domain=domain, no_such_attribute=1))
    return "no_such_attribute" not in (_refusal(runner, model) or "")


def _value_probes() -> Iterator[tuple[str, dict[str, int], onnx.ModelProto]]:
    """An operator, values of its attributes that some release refuses, and a model that has them."""
    sizes = [{"bits": n} for n in range(1, 9)] + [{"block_size": 2**n} for n in range(3, 11)]
    for values in sizes:
        bits, block = values.get("bits", 4), values.get("block_size", 32)
        graph = f"""(float[1,{block}] a, uint8[1,1,{block * bits // 8}] b, float[1] s) => (float[1,1] y) {{
            y = com.microsoft.MatMulNBits <K = {block}, N = 1, bits = {bits}, block_size = {block}> (a, b, s) }}"""
        yield "com.microsoft::MatMulNBits", values, _model(graph, {"com.microsoft": 1})
    for name, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        graph = f"""(float[1,1,1] x, float[1,{gates},1] w) => (float[1,1,1,1] y) {{
            y = {name} <hidden_size = 1, layout = 1> (x, w, w) }}"""
        yield name, {"layout": 1}, _model(graph)
    graph = "(float[1,3,2] x) => (float[1,N,M] y) { y = DFT <inverse = 1, onesided = 1> (x) }"
    yield "DFT", {"inverse": 1, "onesided": 1}, _model(graph, {"": 17})


def _refused_values(runner: Runner) -> dict[str, list[dict[str, int]]]:
    refused = defaultdict(list)
    for operator, values, model in _value_probes():
        if _refusal(runner, model):
            refused[operator].append(values)
    return refused


def _widened(runner: Runner) -> Iterator[str]:
    for kind in "float16", "bfloat16":
        # No release has a kernel of its own for this operator in these types.
        if not _refusal(runner, _model(f"({kind}[1,1,1,1] x) => ({kind}[1,1,1,1] y) {{ y = LRN <size = 1> (x) }}")):
            yield f"tensor({kind})"


def load_error(python: Path, model: Model, folder: Path) -> str | None:
    """Why the wheel does not load a user's model, with its optimizer on as it is by default."""
    with Runner(python, timeout=_LOAD_SECONDS) as runner:
        return _refusal(runner, model, Options(directory=folder))


def describe(python: Path) -> dict[str, Any]:
    """As JSON, and the same each time for the same wheel. One that shows no schemas has only its version."""
    if not shutil.which(python):
        raise InputError(f"no interpreter at {python}")
    with Runner(python) as runner:
        runner.info()  # It has the plainest message for an interpreter without onnxruntime.
        described = dict(ask(python, "signatures.py"))
        if not described["signatures"]:
            return described
        surface = ask(python, "surface.py")
        described["signatures"].sort(key=lambda each: each[:3])
        for domain, name, revision, signature in described["signatures"]:
            signature["any_attribute"] = _takes_any_attribute(runner, domain, name, revision, signature)
        for each in (*surface["schemas"], *surface["kernels"]):
            each["types"] = {variable: sorted(kinds) for variable, kinds in sorted(each["types"].items())}
        opsets = {domain: _highest(runner, domain) for domain in sorted({s["domain"] for s in surface["schemas"]})}
        return {
            **described,
            "schemas": sorted(surface["schemas"], key=str),
            "kernels": sorted(surface["kernels"], key=str),
            "ir": _highest(runner, None),
            "opsets": {domain or "ai.onnx": highest for domain, highest in opsets.items() if highest},
            "widened": list(_widened(runner)),
            "refused": _refused_values(runner),
        }
