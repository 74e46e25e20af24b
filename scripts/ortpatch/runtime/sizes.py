"""Sizes for the dimensions that a model's inputs leave open."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import onnx

from ortpatch.errors import InputError
from ortpatch.runtime.uses import Uses

Shapes = Mapping[str, Sequence[int]]
_Dim = int | str | tuple[str, int]  # A size, a name, or the input and the axis of a dimension that has neither.

_BATCH, _OTHER = 1, 8
_LARGEST_STRIDE = 1024  # More than this is no image's, but a miscount.
_NOT_THE_DECODERS = re.compile(r"encoder|cross|image|pixel", re.IGNORECASE)
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _formula(dim: _Dim) -> ast.expr | None:
    """Exporters name a dimension that follows from others by its formula, such as `past + length` or `32*h`."""
    try:
        body = ast.parse(dim, mode="eval").body if isinstance(dim, str) else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    return body if isinstance(body, ast.BinOp) else None


class Sizes:
    """The shapes of the tensors in `inputs`. `known` has some, and `free` is the size of what nothing decides."""

    def __init__(
        self, inputs: Mapping[str, onnx.TypeProto.Tensor], uses: Uses, known: Shapes, free: int | None = None
    ) -> None:
        self._uses = uses
        self._free = free or _OTHER
        self._sizes: dict[_Dim, int] = {}
        self._dims: dict[str, list[_Dim]] = {}
        for name, tensor in inputs.items():
            dims = enumerate(tensor.shape.dim)
            self._dims[name] = [d.dim_value if is_fixed(d) else d.dim_param or (name, axis) for axis, d in dims]
            if not tensor.HasField("shape"):
                self._dims[name] = list(known.get(name, [self._free]))
        for name, shape in known.items():
            self._bind(name, shape)
        axes = {name: uses.cache_axis(name, len(dims)) for name, dims in self._dims.items()}
        self._caches = {n: axis for n, axis in axes.items() if axis and not isinstance(self._dims[n][axis], int)}
        self.past = 0  # The number of tokens in a decoder's caches.

        open_inputs = [name for name, dims in self._dims.items() if any(self._size(dim) is None for dim in dims)]
        for name in open_inputs:
            self._take_from_readers(name)
        self._fit_mask_to_caches()
        for name in open_inputs:
            self._choose(name, by_stride=not free)
        # Only now, because a formula can name a dimension of a later input.
        for dim in (dim for dims in self._dims.values() for dim in dims if self._size(dim) is None):
            formula = _formula(dim)
            self._sizes[dim] = max(self._evaluate(formula) if formula else 0, 0) or self._free
        self.shapes = {name: [self._size(dim) or 0 for dim in dims] for name, dims in self._dims.items()}
        self.shapes |= {name: list(shape) for name, shape in known.items()}
        self.lengths = {  # Of the inputs that are sequences: the first open dimension after the batch.
            name: self.shapes[name][axis]
            for name, dims in self._dims.items()
            if (axis := next((axis for axis, dim in enumerate(dims) if axis and not isinstance(dim, int)), None))
        }

    def _size(self, dim: _Dim) -> int | None:
        return dim if isinstance(dim, int) else self._sizes.get(dim)

    def _set(self, dim: _Dim, size: int) -> int:
        """Unless it has a size already. Gives the one that holds."""
        return dim if isinstance(dim, int) else self._sizes.setdefault(dim, size)

    def _bind(self, name: str, shape: Sequence[int]) -> None:
        dims = self._dims[name]
        if len(dims) != len(shape) or any(isinstance(d, int) and d != n for d, n in zip(dims, shape, strict=True)):
            declared = ", ".join("?" if isinstance(dim, tuple) else str(dim) for dim in dims)
            raise InputError(f"shape {list(shape)} does not fit input {name!r}, which is [{declared}]")
        self._sizes.update(zip(dims, shape, strict=True))

    def _take_from_readers(self, name: str) -> None:
        dims = self._dims[name]
        for axis, size in self._uses.fixed_sizes(name, len(dims)).items():
            self._set(dims[axis], size)
        heads = [axis for axis in range(1, len(dims)) if axis != self._caches.get(name)]
        if name in self._caches and any(self._size(dims[axis]) is None for axis in heads):
            for axis, size in self._uses.appended_sizes(name, len(dims)).items():
                if axis in heads:
                    self._set(dims[axis], size)

    def _fit_mask_to_caches(self) -> None:
        """A decoder's mask covers the tokens in its caches and the new ones. Any two of these give the third."""
        own = {name: dims for name, dims in self._dims.items() if not _NOT_THE_DECODERS.search(name)}
        pasts = [own[name][axis] for name, axis in self._caches.items() if name in own]
        totals = [dims[-1] for name, dims in own.items() if is_mask(name) and len(dims) > 1]
        others = (dims for name, dims in own.items() if name not in self._caches and not is_mask(name))
        tokens = next((dims[1] for dims in others if len(dims) in (2, 3)), None)
        if not pasts or tokens is None:
            return
        past, total = (next((n for n in map(self._size, dims) if n is not None), None) for dims in (pasts, totals))
        if past is None and tokens in totals:
            past = 0
        if total is None:
            length = self._set(tokens, self._free)
        else:
            length = self._set(tokens, min(self._free, total) if past is None else max(total - past, 1))
        if past is None:
            past = self._free if total is None else max(total - length, 0)
        for dim in pasts:
            self._set(dim, past)
        for dim in totals:
            self._set(dim, past + length)
        self.past = past

    def _choose(self, name: str, *, by_stride: bool) -> None:
        dims, size = self._dims[name], self._free
        stride = self._uses.stride(name) if by_stride and len(dims) > 1 and name not in self._caches else 1
        if size % stride and stride <= _LARGEST_STRIDE:
            size = stride * max(-(-size // stride), 2)  # Twice, so that the deepest layer has neighbours to mix.
        # A recurrence's state is [layers, batch, hidden], and GPT-2's cache [2, batch, heads, past, size].
        is_state = (len(dims) == 3 and self._uses.is_state(name)) or (name in self._caches and len(dims) == 5)
        for axis, dim in enumerate(dims):
            if axis == 0 or (axis == 1 and is_state):
                self._set(dim, _BATCH)
            elif not _formula(dim):
                self._set(dim, size)

    def _evaluate(self, part: ast.expr) -> int:
        """0 for what is not plain arithmetic."""
        if isinstance(part, ast.Name):
            return self._set(part.id, self._free)
        if isinstance(part, ast.BinOp) and (apply := _ARITHMETIC.get(type(part.op))):
            left, right = self._evaluate(part.left), self._evaluate(part.right)
            return apply(left, right) if right or apply is not operator.floordiv else 0
        return part.value if isinstance(part, ast.Constant) and isinstance(part.value, int) else 0
