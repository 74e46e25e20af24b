"""The element types that NumPy lacks. Their arrays are those of ml_dtypes, with one element in each byte or two.

An interpreter without that package holds them as records of one field, which has the type's name.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import numpy as np


class Narrow(NamedTuple):
    name: str  # In ml_dtypes.
    onnx_name: str
    number: int
    bits: int

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def codes(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if self.bits > 8 else np.uint8)

    @property
    def dtype(self) -> Any:
        try:
            return np.dtype(getattr(importlib.import_module("ml_dtypes"), self.name))
        except (ImportError, AttributeError):
            return np.dtype([(self.name, self.codes)])

    def pack(self, array: Any) -> bytes:
        """As ONNX's raw_data."""
        codes = np.ascontiguousarray(array).reshape(-1).view(self.codes)
        if self.bits < 8:
            bits = np.unpackbits(codes[:, None], axis=1, count=self.bits, bitorder="little")
            codes = np.packbits(bits, bitorder="little")
        return codes.tobytes()

    def unpack(self, data: bytes, shape: list[int]) -> Any:
        codes = np.frombuffer(data, self.codes)
        if self.bits < 8:
            bits = np.unpackbits(codes, count=self.bits * int(np.prod(shape)), bitorder="little")
            codes = np.packbits(bits.reshape(-1, self.bits), axis=1, bitorder="little")
        return codes.view(self.dtype).reshape(shape)


TYPES = {
    kind.name: kind
    for kind in (
        Narrow("bfloat16", "bfloat16", 16, 16),
        Narrow("float8_e4m3fn", "float8e4m3fn", 17, 8),
        Narrow("float8_e4m3fnuz", "float8e4m3fnuz", 18, 8),
        Narrow("float8_e5m2", "float8e5m2", 19, 8),
        Narrow("float8_e5m2fnuz", "float8e5m2fnuz", 20, 8),
        Narrow("uint4", "uint4", 21, 4),
        Narrow("int4", "int4", 22, 4),
        Narrow("float4_e2m1fn", "float4e2m1", 23, 4),
        Narrow("float8_e8m0fnu", "float8e8m0", 24, 8),
        Narrow("uint2", "uint2", 25, 2),
        Narrow("int2", "int2", 26, 2),
        Narrow("float6_e2m3fn", "float6e2m3", 27, 6),
        Narrow("float6_e3m2fn", "float6e3m2", 28, 6),
    )
}


def of(value: Any) -> Narrow | None:
    """The type of an array or a dtype, if it is one of these."""
    dtype = value.dtype if isinstance(value, (np.ndarray, np.generic)) else value
    return TYPES.get(dtype.names[0] if dtype.names else dtype.name) if isinstance(dtype, np.dtype) else None


def widened(array: Any) -> Any:
    """The same values in a type that NumPy computes with and stores."""
    kind = of(array)
    return array.astype(np.int8 if kind.is_integer else np.float32) if kind else array
