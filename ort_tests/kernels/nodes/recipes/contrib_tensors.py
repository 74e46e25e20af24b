"""ORT's own operators that move data, and those for text and tokens."""

import re

import numpy as np

from ..draft import Draft
from . import recipe
from .contrib_common import contrib, floats


@contrib("SampleOp")
def sample(n: Draft) -> None:
    n.input(0, n.shape())
    n.expect(lambda x: x)
    n.exact()


@contrib("ExpandDims")
def expand_dims(n: Draft) -> None:
    n.give(1, n.axis(n.input(0, n.shape()).ndim + 1))
    n.expect(lambda x, axis: np.expand_dims(x, int(axis)))
    n.exact()


@contrib("GatherND")
def gather_nd(n: Draft) -> None:
    shape = n.input(0, n.shape(1, empty=False)).shape
    depth = n.integer(1, len(shape))
    n.give(1, n.array("int64", (*n.shape(0, 2, most=9), depth), 0, 999) % shape[:depth])
    n.expect(lambda x, indices: np.asarray(x[tuple(np.moveaxis(indices, -1, 0))], x.dtype))
    n.exact()


@contrib("Pad")
def pad(n: Draft) -> None:
    shape, mode = n.input(0, n.shape(1, 4, empty=False, most=200)).shape, n.maybe("mode", "constant", "edge", "reflect")
    n.give(1, [n.integer(0, min(size - 1, 2)) for size in shape * 2])
    n.spare(1, reason="padding may be of any size")
    if mode == "constant" and n.chance():
        n.input(2, [1])

    def reference(x, pads, value):
        return np.pad(x, pads.reshape(2, -1).T, mode, **({} if value is None else {"constant_values": value[0]}))

    n.expect(reference)
    n.exact()


@contrib("Range")
def arange(n: Draft) -> None:
    n.give(0, n.integer(-9, 9))
    n.give(1, n.integer(-9, 9))
    if n.chance():
        n.give(2, n.pick(1, 2, -1, -3))
    n.expect(lambda start, limit, step: np.arange(start, limit, 1 if step is None else step))


@contrib("Trilu")
def trilu(n: Draft) -> None:
    n.input(0, n.shape(2))
    if n.chance():
        n.input(1, (), -4, 4)
    function = np.triu if n.maybe("upper", 1, 0) else np.tril
    n.expect(lambda x, k: function(x, 0 if k is None else int(k)))
    n.exact()


@recipe("DynamicSlice")
def dynamic_slice(n: Draft) -> None:
    rank = n.input(0, n.shape(1)).ndim
    axes = n.give("axes", n.axes(rank)) if n.chance() else range(rank)
    n.input("starts", [len(axes)])
    n.input("ends", [len(axes)])

    def reference(x, starts, ends, _):
        slices = {axis: slice(start, end) for axis, start, end in zip(axes, starts, ends, strict=True)}
        return x[tuple(slices.get(axis, slice(None)) for axis in range(rank))]

    n.expect(reference)
    n.exact()


@contrib("UnfoldTensor")
def unfold(n: Draft) -> None:
    n.dtype(0, "float32", "float64", "int32", "int64")
    shape = n.input(0, n.shape(1, empty=False, most=200)).shape
    axis, step = n.maybe("dim", -1, n.axis(len(shape))) % len(shape), n.maybe("step", 1, 2, 3)
    n.set(size=(size := n.integer(1, shape[axis])))
    n.expect(
        lambda x: np.lib.stride_tricks.sliding_window_view(x, size, axis)[(slice(None),) * axis + (np.s_[::step],)]
    )
    n.exact()


@contrib("Unique")
def unique(n: Draft) -> None:
    n.dtype(0, "float32")
    n.give(0, n.array("int8", [n.size()]))

    def reference(x):
        values = list(dict.fromkeys(x))
        return np.array(values), np.array([values.index(each) for each in x]), np.array([sum(x == v) for v in values])

    n.expect(reference)


@contrib("Inverse")
def inverse(n: Draft) -> None:
    size = n.size(most=9)
    n.give(0, n.array("float64", (*n.shape(0, 2, most=6), size, size), -1, 1) + (size + 1) * np.eye(size))
    n.expect(np.linalg.inv)
    n.within(magnitude=1)


@contrib("CDist")
def distances(n: Draft) -> None:
    width, power = n.size(empty=False, most=33), 0.5 if n.maybe("metric", "sqeuclidean", "euclidean")[0] == "e" else 1
    floats(n, 0, n.size(most=9), width)
    n.input(1, (n.size(most=9), width), 2, 4)
    n.expect(lambda a, b: ((a[:, None] - b) ** 2).sum(-1) ** power)
    n.within(magnitude=8 * width)  # The kernel expands the square.


@contrib("DynamicTimeWarping", "MurmurHash3")
def by_stock(n: Draft) -> None:
    n.input(0, n.shape(2, 2, empty=False), extreme=n.op == "MurmurHash3")
    n.maybe("seed", 0, 42)
    n.maybe("positive", 1, 0)
    n.expect(None)


@contrib("NGramRepeatBlock")
def ngram_repeat_block(n: Draft) -> None:
    batch, size = n.size(most=3), n.integer(1, 3)
    n.set(ngram_size=size)
    n.input(0, (batch, n.size(most=17)), 0, 2)
    n.input(1, (batch, 4))

    def reference(ids, scores):
        for row, tokens in zip(scores, ids.tolist(), strict=True):
            for start in range(len(tokens) - size + 1):
                if tokens[start : start + size - 1] == tokens[len(tokens) - size + 1 :]:
                    row[tokens[start + size - 1]] = -np.inf
        return scores

    n.expect(reference)
    n.exact()


@contrib("BifurcationDetector")
def bifurcation_detector(n: Draft) -> None:
    length = len(n.input("src_tokens", [n.size(most=9)], 0, 2))
    n.input("cur_tokens", [n.size(most=9)], 0, 2)
    start = n.input("prev_suffix_match_idx", (), 0, length)
    if n.chance():
        n.input("pred_tokens", [length + 1 - start], 0, 2)
    n.maybe("max_ngram_size", 3, 1, 5)
    n.expect(None)


@contrib("WordConvEmbedding")
def word_conv_embedding(n: Draft) -> None:
    words, taps, width, filters = n.size(most=5), n.integer(1, 3), n.integer(1, 5), n.integer(1, 5)
    lengths = n.array("int32", (words, 1), 0, 5)
    n.give("Sequence", n.array("int32", (words, 5), 1, 6) * (np.arange(5) < lengths))
    floats(n, "W", filters, 1, taps, width)
    floats(n, "B", filters)
    floats(n, "C", 7, width)

    def reference(ids, weight, bias, table):
        spans = np.lib.stride_tricks.sliding_window_view(table[ids], taps, 1)
        y = np.tanh(np.einsum("wpct,ftc->wpf", spans, weight[:, 0]) + bias)
        within = np.arange(6 - taps) <= np.maximum(lengths - taps, 0)
        return np.where(within[..., None], y, -1).max(1) * (lengths > 0)

    n.expect(reference)
    n.within(magnitude=1)


@contrib("Tokenizer")
def tokenizer(n: Draft) -> None:
    n.input(0, n.shape(1, 2, empty=False, most=12))
    mark, pattern = n.pick(0, 1), n.pick(" ", "b", ".", "[a-z]+", "[a-z]*", "x*")
    splits = pattern in (" ", "b", "x*")
    n.set(mark=mark, pad_value="#", mincharnum=1, **{"separators": [pattern]} if splits else {"tokenexp": pattern})

    def reference(x):
        rows = [list(filter(None, (re.split if splits else re.findall)(pattern, text))) for text in x.flat]
        if any(rows) and mark:
            rows = [["\x02", *row, "\x03"] for row in rows]
        width = max(map(len, rows))
        return np.array([row + ["#"] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)

    n.expect(None if pattern == "x*" else reference)  # No document says what an empty separator leaves.
