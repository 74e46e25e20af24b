"""Quantization parameters, and the nodes that use them."""

from typing import Any

import ml_dtypes
import numpy as np

from ..builder import NARROW_FLOATS, NARROW_INTEGERS, Array, Builder, Shape, code, typed


def quantized_type(g: Builder, ordinary: str | None = None) -> str:
    ordinary = ordinary or g.pick("quantized type of", "uint8", "uint8", "int8")
    others = "uint8", "int8", *g.since(21, "int16", "uint16"), *g.types(NARROW_INTEGERS), *g.types(NARROW_FLOATS)
    return g.vary("quantized type", ordinary, *others, weight=1.5 if g.opset >= 23 else 1)


def limits(dtype: str) -> tuple[int, int]:
    if dtype in NARROW_FLOATS:
        largest = int(ml_dtypes.finfo(typed(0, dtype).dtype).max)
        return -largest, largest
    count = 2 ** int(dtype.removeprefix("u").removeprefix("int"))
    return (0, count - 1) if dtype.startswith("u") else (-count // 2, count // 2 - 1)


class Quantization:
    """Per tensor unless there is a `shape`. Scales are powers of two, so that most results are exact."""

    def __init__(
        self,
        g: Builder,
        dtype: str,
        shape: Shape = (),
        *,
        scale: float | Array = 0.125,
        zero: int | None = None,
        axis: int | None = None,
    ) -> None:
        self._g = g
        self.dtype = dtype
        self.attributes: dict[str, Any] = {}
        low, high = limits(dtype)
        self.zero = 0 if dtype == "int32" else g.pick("zero point of", 0, (low + high + 1) // 2, 3, low)
        self.zero = self.zero if zero is None else zero
        self.zero = 0 if dtype in NARROW_FLOATS else min(self.zero, high)
        others = *g.since(23, "float", "float16", "bfloat16"), *g.since(24, "float8e8m0")
        self._scale_type = g.vary("scale type", g.dtype, *others)
        sign = 1 if self._scale_type == "float8e8m0" else g.vary("negative scale", 1, -1, weight=0.5)
        self.scales = np.abs(scale) if self._scale_type == "float8e8m0" else np.asarray(scale) * sign
        self._spread(shape, axis)
        self._scale = g.constant(self.scales, self._scale_type, other=self.scales / 2)
        self._zero: str | None = None
        if g.twist("no zero point"):
            self.zero = 0
        else:
            self._zero = g.constant(np.full(self.scales.shape, self.zero), dtype)

    def _spread(self, shape: Shape, axis: int | None) -> None:
        g = self._g
        if axis is not None and not shape:  # The caller gave a scale for each channel.
            self.attributes["axis"] = axis
            return
        forms = ["[1]", *(["per axis", "per axis", *g.since(21, "blocked")] if shape else [])]
        form = g.vary("scale", "" if axis is None else "per axis", *forms)
        if form == "[1]":
            self.scales = self.scales.reshape(1)
        elif form:
            other = g.pick("scale axis", *range(len(shape)))
            axis = other if axis is None else g.vary("other scale axis", axis, other)
            sizes = [shape[axis]]
            if form == "blocked":
                sizes = [(size + 1) // 2 if index == axis else size for index, size in enumerate(shape)]
                self.attributes["block_size"] = 2
            self.scales = self.scales * 2.0 ** g.rng.integers(-1, 2, sizes)
            self.attributes["axis"] = g.pick("default axis", 1, None) if axis == 1 else g.axis(axis, len(shape))

    def quantize(self, x: str) -> str:
        g, zero, named = self._g, self._zero, False
        if g.opset >= 21:
            named = (zero is None and self.dtype != "uint8") or g.twist("output_dtype")
        elif zero is None and self.dtype != "uint8":
            zero = g.constant(np.zeros(self.scales.shape), self.dtype)
        attributes = self.attributes | {"output_dtype": code(self.dtype) if named else None}
        if precision := g.vary("precision", "", *g.since(23, "float", "float16", "bfloat16")):
            attributes["precision"] = code(precision)
        if self.dtype.startswith("float8"):
            attributes["saturate"] = g.pick("saturate", None, 0)
        return g.op("QuantizeLinear", x, self._scale, zero, private=not g.can_move(self.dtype), **attributes)

    def dequantize(self, x: str) -> str:
        g = self._g
        named = self._scale_type != g.dtype or (g.opset >= 23 and g.twist("real output_dtype"))
        attributes = self.attributes | {"output_dtype": code(g.dtype) if named else None}
        return g.op("DequantizeLinear", x, self._scale, self._zero, **attributes)

    def _values(self, shape: Shape, reach: int) -> Array:
        return typed(
            np.clip(self.zero + self._g.rng.integers(-reach, reach + 1, shape), *limits(self.dtype)), self.dtype
        )

    def input(self, shape: Shape) -> str:
        """A dequantized value that is known only at run time."""
        if not self._g.can_move(self.dtype) or (self.dtype != "int32" and self._g.pick("from float", True, False)):
            return self.dequantize(self.quantize(self._g.input(shape)))
        return self.dequantize(self._g.given(self._values(shape, 24)))

    def weight(self, shape: Shape) -> str:
        return self.dequantize(self._g.constant(self._values(shape, 12), self.dtype))

    def finish(self, x: str) -> str:
        """Quantizes a result, and at times dequantizes it again."""
        y = self.quantize(x)
        return y if self._g.can_move(self.dtype) and not self._g.pick("to float", True, False) else self.dequantize(y)
