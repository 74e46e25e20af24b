"""Where a run's time goes, by ORT's profiler."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import onnx

from ortpatch.audit.workspace import UNOPTIMIZED, Workspace
from ortpatch.models.graphs import all_nodes
from ortpatch.runtime.runner import Failure, Values

_RUNS = 3  # After one that warms the caches and the arena.
_KERNEL = "_kernel_time"


def measure(workspace: Workspace, optimized: onnx.ModelProto, feeds: Values) -> dict[str, float] | None:
    """Each node's share of the time, by name; None if the saved graph does not run.

    The profiler knows nodes only by name, and ORT leaves some without one or with the same. So this numbers the
    nodes of `optimized` in place, and runs that graph as it is.
    """
    for number, node in enumerate(all_nodes(optimized.graph)):
        node.name += f"#{number}"
    try:
        with workspace.load(optimized, replace(UNOPTIMIZED, profile=True)) as session:
            session.bind(feeds)
            for _ in range(1 + _RUNS):
                session.time(0)
            events = session.profile()
    except Failure:
        return None
    return from_events(events, {node.name for node in optimized.graph.node})


def from_events(events: Iterable[Mapping[str, Any]], outermost: Collection[str]) -> dict[str, float] | None:
    """The time of an If or a Loop includes that of the nodes inside, so only the `outermost` make up the whole."""
    runs: list[Counter[str]] = [Counter()]
    for event in events:
        if event["name"] == "model_run":
            runs.append(Counter())
        elif event["name"].endswith(_KERNEL):
            runs[-1][event["name"].removesuffix(_KERNEL)] += event["dur"]
    # The last is empty, or was cut short by the profiler's limit on events.
    whole = runs[1:-1] or runs[:-1]
    times = {name: statistics.median(run[name] for run in whole) for name in (whole[0] if whole else ())}
    total = sum(time for name, time in times.items() if name in outermost)
    return {name: time / total for name, time in times.items()} if total else None
