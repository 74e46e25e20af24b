"""Values of `--inputs` and of the other flags that `audit` and `compare` share."""

import argparse
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortpatch.errors import InputError
from ortpatch.models import external, polygraphy_json
from ortpatch.runtime.child import narrow
from ortpatch.runtime.inputs import required_inputs
from ortpatch.runtime.runner import Values


def number(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def _named_path(source: str) -> tuple[str, Path]:
    name, _, file = ("", "", source) if Path(source).exists() or "=" not in source else source.partition("=")
    return name, Path(file)


def files_read(path: Path, model: onnx.ModelProto, sources: Sequence[str]) -> list[Path]:
    """The files of a model and of its `--inputs`, which no output may replace."""
    data = [path.parent / name for name in external.data_files(model)]
    return [path, *data, *(file for source in sources for file in polygraphy_json.files(_named_path(source)[1]))]


def _read_values(source: str) -> Mapping[str, Any]:
    name, path = _named_path(source)
    if (path.suffix.lower() == ".json" or path.is_dir()) and not name:
        values = polygraphy_json.read(path)
        if isinstance(values, list) and values and isinstance(values[0], dict):
            values = values[0]  # Polygraphy's --save-inputs writes one object for each iteration.
        if not isinstance(values, dict):
            raise InputError(f'{path}: expected an object of inputs by name, such as {{"x": [1, 2]}}')
        return values
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return {name: stored}
        with stored:
            return dict(stored)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a .npy or .npz file of plain arrays") from None


def _converted(value: Any, declared: onnx.ValueInfoProto, source: str) -> Any:
    if not declared.type.tensor_type.elem_type:
        raise InputError(f"{source}: input {declared.name!r} is not a tensor, and only tensors can be given")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    try:
        array = np.asarray(value)
        element = narrow.of(dtype)
        if element and array.dtype == np.dtype((np.void, dtype.itemsize)):
            return array.view(dtype)  # np.save writes an array of ml_dtypes as bytes without a type.
        if array.dtype.kind in ("SU" if dtype.kind == "O" else "biuf"):
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            exact = element.is_integer if element else dtype.kind in "biu"
            if not exact or np.array_equal(narrow.widened(converted), array):
                return converted
    except ValueError:  # Rows of different lengths.
        pass
    kind = "string" if dtype.kind == "O" else dtype.name
    raise InputError(f"{source}: the value of input {declared.name!r} is not an array of {kind}")


def read_inputs(sources: Sequence[str], model: onnx.ModelProto) -> Values:
    """Values of `--inputs`, in the types that the model declares."""
    declared = {value.name: value for value in model.graph.input}
    required, feeds = required_inputs(model), {}
    for source in sources:
        for key, value in _read_values(source).items():
            if not key and len(required) != 1:
                raise InputError(f"{source}: say which input this is, as NAME={source}")
            name = key or required[0].name
            if name not in declared:
                raise InputError(f"{source}: the model has no input {name!r}; it has {', '.join(map(repr, declared))}")
            feeds[name] = _converted(value, declared[name], source)
    return feeds
