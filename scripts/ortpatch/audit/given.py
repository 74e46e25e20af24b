"""Reading the user's model and inputs."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from ortpatch.audit.graphs import all_tensors
from ortpatch.catalog import cases
from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.runtime.runner import Values


def read_model(path: Path) -> onnx.ModelProto:
    """The model, without its external data."""
    if path.suffix.lower() == cases.SUFFIX:
        return cases.parse_model(read_text(path), path)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path} is not an ONNX model, or is cut short") from None
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model: it has no graph with outputs")
    for name in data_files(model):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path}: its external data, {name}, lies outside its folder")
        if not (path.parent / name).is_file():
            raise InputError(f"{path}: its external data, {path.parent / name}, is missing")
    return model


def data_files(model: onnx.ModelProto) -> set[str]:
    external = (tensor for tensor in all_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}


def _read_values(source: str) -> Mapping[str, Any]:
    name, _, file = ("", "", source) if Path(source).exists() or "=" not in source else source.partition("=")
    path = Path(file)
    if path.suffix.lower() == ".json" and not name:
        try:
            values = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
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
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a .npy or .npz file of plain arrays") from None


def _converted(value: Any, declared: onnx.ValueInfoProto, source: str) -> Any:
    if not declared.type.tensor_type.elem_type:
        raise InputError(f"{source}: input {declared.name!r} is not a tensor, and only tensors can be given")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    try:
        array = np.asarray(value)
        if array.dtype.kind in ("SU" if dtype.kind == "O" else "biuf"):
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if dtype.kind not in "biu" or np.array_equal(converted, array):
                return converted
    except ValueError:  # Rows of different lengths.
        pass
    kind = "string" if dtype.kind == "O" else dtype.name
    raise InputError(f"{source}: the value of input {declared.name!r} is not an array of {kind}")


def header_inputs(path: Path, model: onnx.ModelProto) -> Values:
    """The inputs that a case of the catalog asks for."""
    if path.suffix.lower() != cases.SUFFIX or not re.search(r"^#\s*inputs\s*:", read_text(path), re.MULTILINE):
        return {}
    case = cases.load_case(path)
    return {name: value for name, value in case.feeds(model).items() if name in case.inputs}


def read_inputs(sources: Sequence[str], model: onnx.ModelProto) -> Values:
    """Values of `--inputs`, in the types that the model declares."""
    declared = {value.name: value for value in model.graph.input}
    feeds = {}
    for source in sources:
        for key, value in _read_values(source).items():
            if not key and len(declared) != 1:
                raise InputError(f"{source}: say which input this is, as NAME={source}")
            name = key or next(iter(declared))
            if name not in declared:
                raise InputError(f"{source}: the model has no input {name!r}; it has {', '.join(map(repr, declared))}")
            feeds[name] = _converted(value, declared[name], source)
    return feeds
