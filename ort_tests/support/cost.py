"""What one run costs, counted by ORT's profiler and so the same on any machine and under emulation."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from support.sessions import Feeds, session


@dataclass(frozen=True)
class Cost:
    kernels: Counter[str]
    """Launches, by operator type."""
    intermediate_bytes: int
    """What the kernels wrote to their outputs, less the outputs of the graph."""

    @property
    def launches(self) -> int:
        return self.kernels.total()


def measure(model: onnx.ModelProto | Path, feeds: Feeds, **options: Any) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        profiled = session(model, enable_profiling=True, profile_file_prefix=f"{folder}/run", **options)
        outputs = profiled.run(None, dict(feeds))
        events = json.loads(Path(profiled.end_profiling()).read_text())
    launches = [event["args"] for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    assert launches, "the profile names no kernel"
    written = sum(int(launch["output_size"]) for launch in launches)
    return Cost(Counter(launch["op_name"] for launch in launches), written - sum(o.nbytes for o in outputs))
