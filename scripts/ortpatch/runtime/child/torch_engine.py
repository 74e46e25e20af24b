"""PyTorch, as a peer in the benchmark. It reads no ONNX: a model is the name of a function from `x` to `y`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def info() -> dict[str, str]:
    return {"version": str(torch.__version__), "build": torch.backends.cpu.get_cpu_capability()}


class Session:
    def __init__(self, model: bytes, options: dict[str, Any]) -> None:
        if options["threads"]:
            torch.set_num_threads(options["threads"])
        self._function = getattr(torch.nn.functional, model.decode())

    def run(self, feeds: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        return {"y": self.bind(feeds)().numpy()}

    def bind(self, feeds: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._function, torch.from_numpy(feeds["x"]))
