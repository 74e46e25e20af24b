"""Messages between parent and child: JSON, then raw buffers. Pickles do not travel between numpy versions."""

from __future__ import annotations

import json
import math
import socket
import struct
from typing import Any

import numpy as np

from . import narrow

CALL_BACK = "ORTPATCH_CALL_BACK"  # the variable with a port and a token, for a child that inherits no socket
_LENGTH = struct.Struct("<Q")
_PAGE_BYTES = 4096


def _empty_on_a_page(shape: list[int], dtype: Any) -> np.ndarray:
    """An array's place in a cache line changes a simple kernel's time by a tenth, so every peer gets the same."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _PAGE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room.data, -room.ctypes.data % _PAGE_BYTES)


def _encode(value: Any, buffers: list[Any]) -> Any:
    """Every container becomes a list that starts with its kind, so that no user's key can pass for a tag."""
    if isinstance(value, bytes):
        buffers.append(value)
        return ["bytes", len(value)]
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
            return ["strings", array.shape, texts]
        buffers.append(array.ravel().view(np.uint8).data)
        element = narrow.of(array)
        return ["array", array.shape, element.name if element else array.dtype.str]
    if isinstance(value, dict):
        return ["dict", [[key, _encode(item, buffers)] for key, item in value.items()]]
    if isinstance(value, (list, tuple)):
        return ["list", [_encode(item, buffers) for item in value]]
    return value


def _fill(channel: socket.socket, view: memoryview) -> None:
    while view.nbytes:
        count = channel.recv_into(view)
        if not count:
            raise EOFError
        view = view[count:]


def read(channel: socket.socket, size: int) -> bytes:
    data = bytearray(size)
    _fill(channel, memoryview(data))
    return bytes(data)


def _decode(value: Any, channel: socket.socket) -> Any:
    if not isinstance(value, list):
        return value
    kind = value[0]
    if kind == "bytes":
        return read(channel, value[1])
    if kind == "strings":
        return np.array(value[2], dtype=object).reshape(value[1])
    if kind == "array":
        array = _empty_on_a_page(value[1], narrow.TYPES[value[2]].dtype if value[2] in narrow.TYPES else value[2])
        _fill(channel, array.reshape(-1).view(np.uint8).data)
        return array
    if kind == "dict":
        return {key: _decode(item, channel) for key, item in value[1]}
    return [_decode(item, channel) for item in value[1]]


def send(channel: socket.socket, message: Any) -> None:
    buffers: list[Any] = []
    header = json.dumps(_encode(message, buffers)).encode()
    channel.sendall(_LENGTH.pack(len(header)) + header)
    for buffer in buffers:
        channel.sendall(buffer)


def receive(channel: socket.socket) -> Any:
    """The next message. Raises EOFError when the other side has gone."""
    (size,) = _LENGTH.unpack(read(channel, _LENGTH.size))
    return _decode(json.loads(read(channel, size)), channel)
