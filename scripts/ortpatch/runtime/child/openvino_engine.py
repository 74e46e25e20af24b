"""OpenVINO on the CPU, as a peer in the benchmark."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

# Importing the model converter sends telemetry, and a benchmark must not report to anybody.
for unwanted in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules[unwanted] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")


def info() -> dict[str, str]:
    return {"version": openvino.__version__.partition("-")[0], "build": openvino.__version__}


class Session:
    def __init__(self, model: bytes | str, options: dict[str, Any]) -> None:
        core = openvino.Core()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": options["threads"],
            "ENABLE_CPU_PINNING": False,
            # Left alone, it computes in bfloat16 or int8 where the CPU can: faster, but not the same job.
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        self._request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()

    def run(self, feeds: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        outputs = {port.any_name: value for port, value in self._request.infer(feeds).items()}
        return {name: outputs[name] for name in names or outputs}

    def bind(self, feeds: dict[str, Any]) -> Callable[[], object]:
        # Like onnxruntime's `run`, this copies neither inputs nor outputs.
        return functools.partial(self._request.infer, feeds, share_inputs=True, share_outputs=True)
