"""When a model refuses the inputs that were made up for it: other sizes to try, or else the flags to give."""

import contextlib
import math
import re
import shlex
from collections.abc import Callable, Collection, Iterator

import numpy as np
import onnx

from ortpatch.audit import graphs
from ortpatch.audit.workspace import UNOPTIMIZED, Workspace
from ortpatch.errors import InputError
from ortpatch.models.outline import dims
from ortpatch.runtime.inputs import required_inputs
from ortpatch.runtime.runner import Failure, Values

# Those of common images and audio frames, and a decoder that takes one token at a time.
_SIZES = (16, 32, 64, 128, 224, 256, 384, 512, 1024, 16_000, 1)
_MOST_ELEMENTS = 2**22
_MOST_NAMED = 4


class RefusedInputsError(InputError):
    """The model loads, but does not run on `feeds` even unoptimized."""

    def __init__(self, message: str, feeds: Values) -> None:
        super().__init__(message)
        self.feeds = feeds


def shapes_of(feeds: Values) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


def size_that_runs(
    workspace: Workspace,
    model: onnx.ModelProto,
    refusal: RefusedInputsError,
    samples: Callable[[int], Iterator[Values]],
) -> int | None:
    """The first size for the open dimensions with which the model runs. `samples` gives the inputs for a size."""
    tried = [shapes_of(refusal.feeds)]
    with contextlib.suppress(Failure), workspace.load(model, UNOPTIMIZED) as session:
        for size in _SIZES:
            if _elements(model, size) > _MOST_ELEMENTS or shapes_of(feeds := next(samples(size))) in tried:
                continue
            tried.append(shapes_of(feeds))
            try:
                session.run(feeds)
            except Failure as failure:
                if failure.kind != "error":
                    raise  # The session has gone with its process.
            else:
                return size
    return None


def _elements(model: onnx.ModelProto, size: int) -> int:
    """At most how many the largest input would have, if each open dimension but the first had this size."""
    counts = [0]
    for value in required_inputs(model):
        declared = dims(value.type) or []
        if not all(isinstance(dim, int) for dim in declared[1:]):
            counts.append(math.prod(dim if isinstance(dim, int) else size for dim in declared[1:]))
    return max(counts)


def _suspects(model: onnx.ModelProto, message: str) -> list[onnx.ValueInfoProto]:
    """The inputs that reach the node which ORT's message names, or all of them."""
    named = set(re.findall(r"Name:'([^']+)'", message))
    read = [name for node in model.graph.node if node.name in named for name in graphs.reads(node)]
    sources = set(graphs.ancestors(model.graph, read))
    return [value for value in required_inputs(model) if not read or value.name in sources]


def advice(model: onnx.ModelProto, refusal: RefusedInputsError, given: Collection[str], shaped: Collection[str]) -> str:
    """The refusal, with a line for each input that may be the cause."""
    shapes, lines = shapes_of(refusal.feeds), []
    for value in _suspects(model, str(refusal)):
        name, declared = value.name, dims(value.type)
        if name in given or name not in shapes:
            continue
        flags = f"its values with --inputs {shlex.quote(f'{name}=FILE.npy')}"
        if declared is None or not all(isinstance(dim, int) for dim in declared):
            pattern = "x".join(str(dim) if isinstance(dim, int) else "N" for dim in declared or [None])
            shape = "another shape" if name in shaped else "its shape"
            flags = f"{shape} with --shape {shlex.quote(f'{name}:{pattern}')}, or {flags}"
        lines.append(f"input {name!r} was made up, with the shape {list(shapes[name])}: give {flags}")
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"so were {len(lines) - _MOST_NAMED} more; --inputs FILE.npz gives them all"]
    return "\n  ".join([str(refusal), *(lines or ["check the values that --inputs gives"])])
