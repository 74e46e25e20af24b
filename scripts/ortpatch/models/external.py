"""Weights that lie in files beside the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx
from numpy.typing import NDArray

from ortpatch.errors import InputError
from ortpatch.models.graphs import all_tensors
from ortpatch.models.output import printable

_BLOCK = 1 << 24
_PAGE = 1 << 16  # Runtimes map a large tensor into memory if it starts on a page.


@dataclass(frozen=True)
class Extent:
    location: str
    offset: int
    length: int | None  # None: to the end of the file.


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def extent(tensor: onnx.TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = (entries.get(key, "") for key in ("location", "offset", "length"))
    numbers = all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in (offset, length) if text)
    if not location or not isinstance(location, str) or "\0" in location or not numbers:
        raise InputError(f"the external data of tensor {tensor.name!r} has a bad location, offset or length: {entries}")
    return Extent(location, int(offset or 0), int(length) if length else None)


def tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in all_tensors(model) if is_external(tensor)]


def data_files(model: onnx.ModelProto) -> set[str]:
    return {extent(tensor).location for tensor in tensors(model)}


def check(model: onnx.ModelProto, path: Path, folder: Path, must_exist: bool) -> None:
    """That each file is inside `folder`, and long enough. No weight is read."""
    ends: dict[str, int] = {}
    for each in map(extent, tensors(model)):
        ends[each.location] = max(ends.get(each.location, 0), each.offset + (each.length or 0))
    # In the hub's cache, both the model and its data are links into one other folder.
    homes = folder.resolve(), path.resolve().parent
    for location, end in ends.items():
        file, parts = folder / location, PureWindowsPath(location)
        try:
            if parts.anchor or ".." in parts.parts or not any(map(file.resolve().is_relative_to, homes)):
                raise InputError(f"{path}: its external data, {location!r}, lies outside its folder")
            size = file.stat().st_size if file.is_file() else None
        except (OSError, RuntimeError) as error:  # A name that is too long, or a loop of links.
            raise InputError(f"{path}: its external data, {location!r}, cannot be read: {error}") from None
        if must_exist and size is None:
            raise InputError(f"{path}: its external data, {printable(str(file))}, is missing")
        if must_exist and size is not None and size < end:
            cause = "is a Git LFS pointer; run `git lfs pull`" if is_lfs_pointer(file) else "is cut short"
            raise InputError(f"{path}: its external data, {printable(str(file))}, {cause} ({size} bytes of {end})")


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return b"version https://git-lfs" in file.read(32)


def _blocks(tensor: onnx.TensorProto, folder: Path) -> Iterator[bytes]:
    place = extent(tensor)
    with (folder / place.location).open("rb") as file:
        end = file.seek(0, 2) if place.length is None else place.offset + place.length
        file.seek(place.offset)
        while block := file.read(max(min(_BLOCK, end - file.tell()), 0)):
            yield block


def to_array(tensor: onnx.TensorProto, folder: Path) -> NDArray[Any]:
    if is_external(tensor):
        data = b"".join(_blocks(tensor, folder))
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    return onnx.numpy_helper.to_array(tensor)


def point_to(tensor: onnx.TensorProto, **entries: str | int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def gather(model: onnx.ModelProto, folder: Path, file: Path, location: str) -> None:
    """Copies the model's external data into one file, which the model then knows as `location`."""
    copied: dict[Extent, tuple[int, int]] = {}
    with file.open("wb") as output:
        for tensor in tensors(model):
            if (source := extent(tensor)) not in copied:
                alignment = _PAGE if (source.length or 0) >= 16 * _PAGE else 64
                output.write(bytes(-output.tell() % alignment))
                copied[source] = output.tell(), sum(map(output.write, _blocks(tensor, folder)))
            point_to(tensor, location=location, offset=copied[source][0], length=copied[source][1])
