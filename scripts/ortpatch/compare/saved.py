"""A run on disk: a zip of run.json and one .npy file for each array. Nothing in it is a pickle."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortpatch.errors import InputError
from ortpatch.files import replacing
from ortpatch.models import polygraphy_json
from ortpatch.progress import say
from ortpatch.runtime.child import narrow
from ortpatch.runtime.runner import Values

FORMAT = 1
MAX_BYTES = 64 << 30  # Unpacked.
_INDEX = "run.json"


@dataclass(frozen=True)
class Run:
    label: str
    inputs: Values | None  # Polygraphy's files have none.
    outputs: Values


def _pack(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return {"sequence": [_pack(item, archive) for item in value]}
    if isinstance(value, dict):
        return {"map": [[key, _pack(item, archive)] for key, item in value.items()]}
    if not isinstance(value, np.ndarray):
        return {"value": value}
    if value.dtype.kind in "OSU":
        return {"strings": [str(item) for item in value.flat], "shape": value.shape}
    name = f"{len(archive.filelist)}.npy"
    element = narrow.of(value)  # A .npy file cannot name such a type.
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
        np.lib.format.write_array(file, value.view(element.codes) if element else value, allow_pickle=False)
    return {"codes": name, "type": element.name} if element else {"array": name}


def _unpack(entry: Any, archive: zipfile.ZipFile) -> Any:
    if "sequence" in entry:
        return [_unpack(item, archive) for item in entry["sequence"]]
    if "map" in entry:
        return {key: _unpack(item, archive) for key, item in entry["map"]}
    if "strings" in entry:
        return np.array(entry["strings"], object).reshape(entry["shape"])
    if "codes" in entry:
        return _unpack({"array": entry["codes"]}, archive).view(narrow.TYPES[entry["type"]].dtype)
    if "array" in entry:
        with archive.open(entry["array"]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    return entry["value"]


def save(run: Run, path: Path) -> None:
    with replacing(path) as part, zipfile.ZipFile(part, "w") as archive:
        index: dict[str, Any] = {"format": FORMAT, "label": run.label}
        for key, values in ("inputs", run.inputs or {}), ("outputs", run.outputs):
            index[key] = {name: _pack(value, archive) for name, value in values.items()}
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, indent=2))


def _load_ours(path: Path) -> Run:
    with zipfile.ZipFile(path) as archive:
        if _INDEX not in archive.namelist():
            raise InputError(f"{path} was not written by --save-outputs: it has no {_INDEX}")
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB")
        index = json.loads(archive.read(_INDEX))
        if index["format"] != FORMAT:
            raise InputError(f"{path} has format {index['format']!r}; this ortpatch reads format {FORMAT}")
        inputs, outputs = (
            {name: _unpack(entry, archive) for name, entry in index[key].items()} for key in ("inputs", "outputs")
        )
    return Run(f"{path}, saved from {index['label']}", inputs, outputs)


def _load_polygraphy(path: Path) -> Run:
    content = polygraphy_json.read(path)
    if not isinstance(content, dict) or "lst" not in content:
        raise InputError(f"{path} is JSON, but not what `polygraphy run --save-outputs` writes")
    runner, iterations = content["lst"][0]
    if len(content["lst"]) > 1 or len(iterations) > 1:
        say(f"note: {path} holds several runs; using the first, of {runner!r}")
    return Run(f"{path}, saved by Polygraphy's {runner}", None, dict(iterations[0]["outputs"]))


def _is_ours(path: Path) -> bool:
    """The kind of file is told by its content, not by its name."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not start.startswith(b"PK") and not start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"[")):
        cause = "a Git LFS pointer" if b"git-lfs" in start else "not a file of saved outputs" if start else "empty"
        raise InputError(f"{path} is {cause}")
    return start.startswith(b"PK")


def load(path: Path) -> Run:
    ours = not path.is_dir() and _is_ours(path)
    try:
        return _load_ours(path) if ours else _load_polygraphy(path)
    except (LookupError, ValueError, TypeError, AttributeError, EOFError, MemoryError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from None
