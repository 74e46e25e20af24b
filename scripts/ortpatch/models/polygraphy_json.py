"""The JSON files, and the folders of them, of `polygraphy run --save-inputs` and `--save-outputs`."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from ortpatch.errors import InputError
from ortpatch.files import read_bytes
from ortpatch.progress import say


def _decoded(entries: dict[str, Any]) -> Any:
    kind = entries.get("polygraphy_class")
    if kind == "ndarray":
        return np.lib.format.read_array(io.BytesIO(base64.b64decode(entries["array"])), allow_pickle=False)
    if kind == "Tensor":
        raise ValueError("it holds a pickled PyTorch tensor")
    return entries["values"] if kind in ("LazyArray", "LazyNumpyArray") else entries


def files(path: Path) -> list[Path]:
    """Given a name with no suffix, Polygraphy makes a folder with a file for each iteration. Their names sort."""
    return sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]


def read(path: Path) -> Any:
    """Any JSON file, or the first iteration in a folder, with Polygraphy's arrays decoded."""
    if not (found := files(path)):
        raise InputError(f"{path} is a folder, but not one that Polygraphy saved: it has no .json file")
    if len(found) > 1:
        say(f"note: {path} holds {len(found)} iterations; using the first, {found[0].name}")
    path = found[0]
    try:
        return json.loads(read_bytes(path), object_hook=_decoded)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deep") from None
    except (ValueError, KeyError, TypeError, EOFError, MemoryError) as error:
        raise InputError(f"{path}: an array cannot be read: {error}") from None
