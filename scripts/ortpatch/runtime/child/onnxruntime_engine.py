"""The one module of the package that imports onnxruntime: any release from 1.15 on."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}

ort.disable_telemetry_events()


def info() -> dict[str, str]:
    return {"version": ort.__version__, "build": getattr(ort, "get_build_info", str)()}


class Session:
    def __init__(self, model: bytes | str, options: dict[str, Any]) -> None:
        settings = ort.SessionOptions()
        settings.graph_optimization_level = _LEVELS[options["level"]]
        settings.intra_op_num_threads = options["threads"]
        settings.log_severity_level = options["log_severity"]
        for key, value in options["config"].items():
            settings.add_session_config_entry(key, value)
        for library in options["libraries"]:
            settings.register_custom_ops_library(library)
        if options["save_optimized"]:
            settings.optimized_model_filepath = options["save_optimized"]
        if options["profile"]:
            settings.enable_profiling = True
            settings.profile_file_prefix = options["profile"]
        self._session = ort.InferenceSession(
            model,
            settings,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=set(options["disabled"]),
            enable_fallback=False,
        )

    def run(self, feeds: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        names = names or [output.name for output in self._session.get_outputs()]
        values = self._session.run(names, feeds)
        return {name: values[index] for index, name in enumerate(names)}

    def bind(self, feeds: dict[str, Any]) -> Callable[[], object]:
        return functools.partial(self._session.run, [output.name for output in self._session.get_outputs()], feeds)

    def profile(self) -> Any:
        path = Path(self._session.end_profiling())
        try:
            return json.loads(path.read_bytes())
        finally:
            path.unlink()
