"""Running and optimizing models with the installed wheel."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from support.graphs import Array, nodes

Feeds = Mapping[str, Array]

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def session(
    model: onnx.ModelProto | Path,
    level: str = "all",
    disabled: Sequence[str] = (),
    config: Mapping[str, str] | None = None,
    **options: Any,
) -> ort.InferenceSession:
    """A quiet session on one thread. `disabled` names passes; other keywords are members of SessionOptions."""
    settings = ort.SessionOptions()
    settings.graph_optimization_level = _LEVELS[level]
    for name, value in {"intra_op_num_threads": 1, "log_severity_level": 3, **options}.items():
        setattr(settings, name, value)
    for name, value in (config or {}).items():
        settings.add_session_config_entry(name, value)
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(source, settings, ["CPUExecutionProvider"], disabled_optimizers=set(disabled))


def run(model: onnx.ModelProto | Path, feeds: Feeds, **options: Any) -> list[Array]:
    return list(session(model, **options).run(None, dict(feeds)))


def _session_and_graph(model: onnx.ModelProto, **options: Any) -> tuple[ort.InferenceSession, onnx.ModelProto]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optimized.onnx")
        return session(model, optimized_model_filepath=str(path), **options), onnx.load(path)


def optimize(model: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    """The graph that a session with these options runs."""
    return _session_and_graph(model, **options)[1]


def assert_same(actual: Sequence[Array], expected: Sequence[Array], tolerance: float = 0.0) -> None:
    """Equal types, shapes and values. `tolerance` is relative and absolute, and does not apply to integers."""
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if tolerance and wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                got.astype(np.float64), wanted.astype(np.float64), tolerance, tolerance, err_msg=f"output {index}"
            )
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=f"output {index}")


def _check(model: onnx.ModelProto) -> None:
    """ONNX's checker, told about the two operators that ORT registers in ONNX's own domain."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.opset_import.append(onnx.helper.make_opsetid("ort.private", 1))
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    for node in nodes(copy, "SimplifiedLayerNormalization", *(["LayerNormalization"] if opset < 17 else [])):
        node.domain = "ort.private"
    onnx.checker.check_model(copy, full_check=True)


def assert_valid(model: onnx.ModelProto, *feeds: Feeds, tolerance: float = 0.0, **options: Any) -> onnx.ModelProto:
    """The optimized model, once it has passed the checker, reloaded, and equalled the unoptimized run on each feed."""
    assert feeds, "nothing to compare on"
    unoptimized = session(model, level="none")
    live, optimized = _session_and_graph(model, **options)
    _check(optimized)
    assert [o.name for o in optimized.graph.output] == [o.name for o in model.graph.output]
    reloaded = session(optimized, level="none")
    for feed in feeds:
        expected = unoptimized.run(None, dict(feed))
        assert_same(live.run(None, dict(feed)), expected, tolerance)
        assert_same(reloaded.run(None, dict(feed)), expected, tolerance)
    return optimized
