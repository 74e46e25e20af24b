"""ncnn on the CPU, as a peer in the benchmark. A model is the .param file that bench/ncnn_model.py writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ncnn


def info() -> dict[str, str]:
    return {"version": ncnn.__version__, "build": ncnn.__version__}


class Session:
    def __init__(self, model: str, options: dict[str, Any]) -> None:
        self._net = ncnn.Net()
        self._net.opt.num_threads = options["threads"]
        # Left alone, it computes in 16 bits where the CPU can: faster, but not the same job.
        for setting in "bf16_storage", "fp16_packed", "fp16_storage", "fp16_arithmetic":
            setattr(self._net.opt, f"use_{setting}", False)
        if self._net.load_param(model) or self._net.load_model(str(Path(model).with_suffix(".bin"))):
            raise RuntimeError("ncnn cannot load the converted model")
        self._output = options["config"]["output"]

    def run(self, feeds: dict[str, Any], names: list[str] | None = None) -> dict[str, Any]:
        (images,) = feeds.values()
        with self._net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(images, batch_index=0).clone())
            status, result = extractor.extract("out0")
        if status:
            raise RuntimeError(f"ncnn failed with the status {status}")
        return {self._output: result.numpy(batch_index=0).copy()}

    def bind(self, feeds: dict[str, Any]) -> Callable[[], object]:
        return functools.partial(self.run, feeds)
