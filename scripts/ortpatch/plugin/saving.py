"""Writing the new model, with its external data."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from ortpatch.errors import InputError
from ortpatch.files import check_destination, replacing, write_atomically
from ortpatch.models import external, loading


def _serialized(model: onnx.ModelProto, path: Path) -> bytes:
    if path.suffix.lower() == loading.TEXT_SUFFIX:
        return str(onnx.printer.to_text(model)).encode()
    try:
        data: bytes = model.SerializeToString(deterministic=True)
    except Exception as error:  # Which one depends on protobuf's release.
        raise InputError(f"cannot write {path}: {error}; save the input with external data") from None
    if len(data) > loading.MAX_BYTES:
        raise InputError(f"{path} would be over 2 GiB; save the input with external data")
    return data


def save(model: onnx.ModelProto, folder: Path | None, path: Path, sources: Sequence[Path]) -> None:
    """Beside its data, the new model shares it with the old one. Elsewhere it gets a copy, unless `folder` is None."""
    if folder is None or not external.tensors(model) or path.parent.resolve() == folder.resolve():
        write_atomically(path, _serialized(model, path))
        return
    data = path.with_name(f"{path.name}.data")
    check_destination(data, sources)
    with replacing(data) as data_part:
        external.gather(model, folder, data_part, data.name)
        write_atomically(path, _serialized(model, path))
