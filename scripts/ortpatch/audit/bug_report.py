"""Writes a reduced model, its inputs, and a report to paste into an issue."""

import io
import platform
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnx.printer

from ortpatch.audit import graphs
from ortpatch.audit.judge import Status
from ortpatch.audit.model import ModelReport
from ortpatch.audit.trial import Trial
from ortpatch.errors import InputError
from ortpatch.files import replacing, write_atomically
from ortpatch.models.external import data_files
from ortpatch.runtime.child import narrow
from ortpatch.runtime.runner import Failure, Options

_MODEL, _INPUTS, _REPORT = "model.onnx", "inputs.npz", "report.md"
_LONGEST_TEXT = 20_000
_LARGEST_INLINE = 2**30

_SCRIPT = """\
import numpy as np
import onnx.reference
import onnxruntime as ort

{load}


def run(level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)


expected = {expected}
actual = run(ort.GraphOptimizationLevel.ORT_ENABLE_ALL)
assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
for a, e in zip(actual, expected):
    np.testing.assert_allclose(a, e, rtol={rtol:.3g}, atol={atol:.3g})
"""


def _inline_data(trial: Trial) -> onnx.ModelProto:
    """The model with its weights inside it, unless they are too large for that."""
    model = graphs.copied(trial.model)
    external = [tensor for tensor in graphs.all_tensors(model) if onnx.external_data_helper.uses_external_data(tensor)]
    if external and sum(8 * np.prod(tensor.dims, dtype=float) for tensor in external) < _LARGEST_INLINE:
        trial.workspace.fetch_data(model)
        onnx.load_external_data_for_model(model, str(trial.workspace.folder))
    return model


def _as_text(model: onnx.ModelProto, trial: Trial, status: Status) -> str | None:
    """Python that needs no file, if the model is small and its text still shows the fault."""
    values = trial.feeds.values()
    if data_files(model) or model.ByteSize() > _LONGEST_TEXT or not all(isinstance(v, np.ndarray) for v in values):
        return None
    text = onnx.printer.to_text(model).strip()
    if sum(value.size for value in values) > _LONGEST_TEXT or '"""' in text:
        return None
    try:
        parsed = Trial(trial.workspace, onnx.parser.parse_model(text), trial.feeds, trial.rounding.chosen)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError, Failure):
        return None
    feeds = "".join(
        f'    {name!r}: np.array({value.ravel().tolist()}, "{value.dtype}").reshape({list(value.shape)}),\n'
        for name, value in trial.feeds.items()
    )
    load = f'model = onnx.parser.parse_model(r"""\n{text}\n""").SerializeToString()\n'
    load += "nan, inf = np.nan, np.inf\n" * ("nan" in feeds or "inf" in feeds) + f"feeds = {{\n{feeds}}}"
    return load if len(load) <= _LONGEST_TEXT and parsed.outcome(Options()).verdict.status is status else None


def _render(report: ModelReport, model: onnx.ModelProto, trial: Trial) -> str:
    verdict, runtime = report.outcome.verdict, report.runtime
    text = _as_text(model, trial, verdict.status)
    expected = "run(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)"
    if report.blame.avoid is None:  # The unoptimized run is wrong too.
        expected = "onnx.reference.ReferenceEvaluator(model).run(None, feeds)"
    load = text or f'model = "{_MODEL}"\nfeeds = dict(np.load("{_INPUTS}"))'
    for name, value in trial.feeds.items() if not text else ():
        if element := narrow.of(value):  # Importing onnx has made the name known.
            load += f'\nfeeds[{name!r}] = feeds[{name!r}].astype("{element.name}")'
    limits = [trial.rounding.tolerance(value) for value in trial.expected.values()]
    rtol, atol = min(limit.rtol or 0 for limit in limits), min(limit.atol or 0 for limit in limits)
    script = _SCRIPT.format(load=load, expected=expected, rtol=rtol, atol=atol)
    operators = ", ".join(dict.fromkeys(node.op_type for node in model.graph.node))
    parts = [
        f"# {report.blame.optimizer or 'Graph optimization'}: {verdict.status.value} on a model of {operators}",
        "### Describe the issue",
        f"With graph optimizations on, this model gives a {verdict.status.value} on the CPU provider:",
        f"```\n{verdict.detail}\n```",
        "\n".join(f"- {label.capitalize()}: `{fact}`" for label, fact in report.findings()),
        "### To reproduce",
        *([] if text else [f"With the attached `{_MODEL}` and `{_INPUTS}`:"]),
        f"```python\n{script}```",
        "### Platform",
        f"{runtime.name}, Python {runtime.python}, {platform.system()} on {runtime.machine}",
    ]
    return "\n\n".join(parts) + "\n"


def _npz(trial: Trial) -> bytes:
    """As np.savez, which cannot store an input that is named `file`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in trial.feeds.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                array = narrow.widened(np.asarray(value))
                np.save(member, array.astype(str) if array.dtype.kind == "O" else array)
    return buffer.getvalue()


def check_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in the way of the reduced model: remove it, or name another with --output")


def write(report: ModelReport, trial: Trial, folder: Path) -> list[Path]:
    """`trial` is the reduced model, and `folder` new or empty."""
    model = _inline_data(trial)
    text = _render(replace(report, outcome=trial.outcome(Options())), model, trial)
    contents = {_MODEL: model.SerializeToString(), _INPUTS: _npz(trial), _REPORT: text.encode()}
    trial.workspace.fetch_data(model)
    for name in data_files(model):
        with replacing(folder / name) as temporary:
            shutil.copyfile(trial.workspace.folder / name, temporary)
    for name, content in contents.items():
        write_atomically(folder / name, content)
    return [folder / name for name in (*contents, *sorted(data_files(model)))]
