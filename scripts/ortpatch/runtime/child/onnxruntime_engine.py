"""Runs models with onnxruntime: any release from 1.15 on."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from . import narrow

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_NARROW = {f"tensor({kind.onnx_name})": kind for kind in narrow.TYPES.values()}

ort.disable_telemetry_events()


def info() -> dict[str, str]:
    return {"version": ort.__version__, "build": getattr(ort, "get_build_info", str)()}


def _fed(value: Any) -> Any:
    """A stock wheel takes and gives the types that NumPy lacks only as OrtValues."""
    if not (kind := narrow.of(value)):
        return value
    tensor, data = ort.OrtValue.ortvalue_from_shape_and_type(value.shape, kind.number), kind.pack(value)
    ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def _fetched(tensor: Any) -> Any:
    if not (kind := _NARROW.get(tensor.data_type())):
        return tensor.numpy().copy()
    size = (int(np.prod(tensor.shape())) * kind.bits + 7) // 8
    return kind.unpack(ctypes.string_at(tensor.data_ptr(), size), tensor.shape())


class Session:
    def __init__(self, model: bytes | str, options: dict[str, Any]) -> None:
        settings = ort.SessionOptions()
        settings.graph_optimization_level = _LEVELS[options["level"]]
        settings.intra_op_num_threads = options["threads"]
        settings.log_severity_level = options["log_severity"]
        settings.enable_cpu_mem_arena = options["arena"]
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
        call = self._call(feeds, names)
        values = [_fetched(value) if isinstance(value, ort.OrtValue) else value for value in call()]
        return {name: values[index] for index, name in enumerate(names)}

    def bind(self, feeds: dict[str, Any]) -> Callable[[], object]:
        return self._call(feeds, [output.name for output in self._session.get_outputs()])

    def _call(self, feeds: dict[str, Any], names: list[str]) -> Callable[[], Any]:
        types = [output.type for output in self._session.get_outputs() if output.name in names]
        numeric = all(isinstance(value, np.ndarray) and value.dtype.kind not in "OSU" for value in feeds.values())
        feeds = {name: _fed(value) for name, value in feeds.items()}
        if numeric and _NARROW.keys() & set(types) and all(kind.startswith("tensor(") for kind in types):
            wrap = ort.OrtValue.ortvalue_from_numpy
            feeds = {name: wrap(value) if isinstance(value, np.ndarray) else value for name, value in feeds.items()}
            return functools.partial(self._session.run_with_ort_values, names, feeds)
        return functools.partial(self._session.run, names, feeds)

    def profile(self) -> Any:
        path = Path(self._session.end_profiling())
        try:
            return json.loads(path.read_bytes())
        finally:
            path.unlink()
