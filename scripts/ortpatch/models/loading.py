"""Reading a user's model. Every command reads it here, so that a bad file gets the same message from each."""

import graphlib
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.models import external
from ortpatch.models.graphs import all_nodes, bodies, subgraphs

TEXT_SUFFIX = ".onnxtxt"

MAX_BYTES = 2**31 - 1  # Protobuf's own limit. External data has none.
MAX_DEPTH = 30  # Of subgraphs, and of function calls. Protobuf itself stops at 31 subgraphs.
MAX_NODES = 5_000_000  # With every function call expanded.

_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "a gzip archive",
    b"\x80\x02": "a Python pickle",
    b"\x80\x04": "a Python pickle",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"GGUF": "a GGUF file",
    b"<": "a web page or XML, as a failed download leaves",
}


def load_model(path: Path, data_folder: Path | None = None, need_data: bool = True) -> onnx.ModelProto:
    """The model, without its external data, which is in `data_folder` (by default the model's)."""
    model = _parse_text(path) if path.suffix.lower() == TEXT_SUFFIX else _parse(path)
    if not model.HasField("graph"):
        raise InputError(f"{path} is not an ONNX model, or is cut short: it has no graph")
    if not model.opset_import and model.ir_version >= 3:
        raise InputError(f"{path} is cut short, or is not a whole ONNX model: it names no opset")
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model: it has no graph with outputs")
    _check_limits(model, path)
    external.check(model, path, data_folder or path.parent, need_data)
    return model


def _parse_text(path: Path) -> onnx.ModelProto:
    from ortpatch.catalog.cases import parse_model

    try:
        return parse_model(read_text(path), path)
    except DecodeError:  # ONNX's parser hands its result over as bytes, and goes deeper than protobuf reads.
        raise InputError(f"{path}: its subgraphs or types are nested more than {MAX_DEPTH} deep") from None


def _parse(path: Path) -> onnx.ModelProto:
    try:
        if not path.is_file():
            raise InputError(f"cannot read {path}: {'it is not a file' if path.exists() else 'there is no such file'}")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the 2 GiB that an ONNX file can hold; save it with external data")
        if external.is_lfs_pointer(path):
            raise InputError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise InputError(f"{path} is empty: it has no graph")
    try:
        return onnx.load_model_from_string(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError(f"{path} {_diagnosis(data)}") from None


def _diagnosis(data: bytes) -> str:
    """Protobuf has one error for everything. The first bytes tell a broken model from a foreign file."""
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            return f"is not an ONNX model: it looks like {kind}"
    if data[4:8] in (b"ORTM", b"TFL3"):
        return f"is not an ONNX model: it is in {'ORT' if data[4:8] == b'ORTM' else 'TensorFlow Lite'} format"
    if data.startswith(b"\x08"):  # A model starts with its IR version.
        return f"is cut short or damaged, or its subgraphs are nested more than {MAX_DEPTH} deep"
    return "is not an ONNX model"


def _check_body(body: onnx.GraphProto | onnx.FunctionProto, path: Path, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: its subgraphs are nested more than {MAX_DEPTH} deep")
    names = [value.name for value in (*body.input, *body.output)] if isinstance(body, onnx.GraphProto) else []
    for node in body.node:
        names += (node.name, node.op_type, node.domain, *node.input, *node.output)
        for graph in subgraphs(node):
            _check_body(graph, path, depth + 1)
    _check_text(names, path)


def _check_text(names: Iterable[str | bytes], path: Path) -> None:
    for name in names:
        if isinstance(name, bytes):
            raise InputError(f"{path} is damaged: the name {name!r} is not UTF-8")


def _check_limits(model: onnx.ModelProto, path: Path) -> None:
    """ONNX's own code recurses through subgraphs and calls with no limit."""
    _check_text((entry.domain for entry in model.opset_import), path)
    for body in bodies(model):
        _check_body(body, path, 0)
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    if not functions:
        return
    main = ("", "", "")
    calls = {
        key: [(node.domain, node.op_type, node.overload) for node in all_nodes(body)]
        for key, body in (*functions.items(), (main, model.graph))
    }
    depths: dict[tuple[str, str, str], int] = {}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter({key: functions.keys() & calls[key] for key in calls}).static_order():
            depths[key] = max((depths.get(call, -1) for call in calls[key]), default=-1) + 1
            sizes[key] = sum(sizes.get(call, 1) for call in calls[key])
            if depths[key] > MAX_DEPTH:
                raise InputError(f"{path}: its function calls are nested more than {MAX_DEPTH} deep")
    except graphlib.CycleError as error:
        raise InputError(f"{path}: its function {error.args[1][0][1]!r} calls itself") from None
    if sizes[main] > MAX_NODES:
        raise InputError(f"{path}: its functions expand to more than {MAX_NODES:,} nodes")
