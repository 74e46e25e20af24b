"""Holds the verdicts of `ortpatch inspect` against what a wheel loads."""

from pathlib import Path

import onnx

from ortpatch.catalog.cases import load_cases
from ortpatch.inspect.fit import assess
from ortpatch.inspect.target import Target
from ortpatch.runtime.runner import Options, Runner

EXPORTS = Path(__file__).parents[1] / "graph/exports"
SLOW = "nested-if-load-hangs"  # Stock 1.21.0 takes about a minute to load it.


def disagreements(target: Target, python: Path, models: dict[str, onnx.ModelProto] | None = None) -> dict[str, str]:
    """By default for the catalog and the small exports. The optimizer is off, as the catalog is made to break it."""
    if models is None:
        models = {case.name: case.model() for case in load_cases() if case.name != SLOW}
        models |= {path.name: onnx.load(path) for path in EXPORTS.glob("*.onnx")}
    found = {}
    with Runner(python) as runner:
        for name, model in models.items():
            failure = runner.run(model, None, Options(level="none")).failure
            if assess(model, target, {}, ()).converts == bool(failure):
                found[name] = failure.message if failure else "it loads"
    return found
