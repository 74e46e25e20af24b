"""Runs a user's model, and altered copies of it, without writing beside it."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from ortpatch.audit.judge import run_surely
from ortpatch.models.external import data_files
from ortpatch.runtime.runner import Failure, Options, Result, Runner, Session, Values

UNOPTIMIZED = Options("none")
_IN_MEMORY = "*/_ORT_MEM_ADDR_/*"  # The "file" that some releases save for weights that a pass has made.
_DATA_FILE = "session.optimized_model_external_initializers_file_name"


def _lacks_weights(model: onnx.ModelProto) -> Failure | None:
    lacks = _IN_MEMORY in data_files(model)
    return Failure("error", "load", "the saved model has addresses in place of weights") if lacks else None


class Workspace:
    """`model` is what `path` holds, or None if ORT cannot read that file itself. `folder` is ours to write in."""

    def __init__(self, runner: Runner, path: Path, model: onnx.ModelProto | None, folder: Path) -> None:
        self.runner = runner
        self.folder = folder
        self._path = path
        self._model = model

    def run(self, model: onnx.ModelProto, feeds: Values | None, options: Options) -> Result:
        if failure := _lacks_weights(model):
            return Result(failure=failure)
        return run_surely(self.runner, self._file(model), feeds, options)

    def load(self, model: onnx.ModelProto, options: Options) -> Session:
        """For several runs. Raises Failure."""
        if failure := _lacks_weights(model):
            raise failure
        return self.runner.load(self._file(model), options)

    @contextlib.contextmanager
    def optimized(self, model: onnx.ModelProto, options: Options) -> Iterator[onnx.ModelProto | None]:
        """The graph that a session with these options runs, or None if ORT cannot write it."""
        path = self.folder / f"{uuid.uuid4().hex}.onnx"
        data = path.with_suffix(".data")
        config = {**options.config, _DATA_FILE: data.name} if data_files(model) else options.config
        try:
            failure = self.run(model, None, replace(options, save_optimized=path, config=config)).failure
            yield None if failure else onnx.load(path, load_external_data=False)
        finally:
            path.unlink(missing_ok=True)
            data.unlink(missing_ok=True)

    def fetch_data(self, model: onnx.ModelProto) -> None:
        """Copies the model's external data here. Recent releases of ORT and ONNX refuse links to it."""
        for name in data_files(model):
            if not (copy := self.folder / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._path.parent / name, copy)

    def _file(self, model: onnx.ModelProto) -> Path:
        if model is self._model:
            return self._path
        self.fetch_data(model)
        path = self.folder / "ortpatch-variant.onnx"
        path.write_bytes(model.SerializeToString())
        return path
