"""The operators of ai.onnx.ml that encode and scale features."""

from typing import Any

import numpy as np

from ..draft import Draft
from ..faults import known_fault
from ..values import Array
from . import recipe
from .ml_scores import DOMAIN, floats, labels

_RANGE = known_fault(f"{DOMAIN}::Normalizer", "It overflows or underflows for doubles beyond the range of float.")


def _rows(n: Draft, **options: Any) -> Array:
    return n.input(0, n.shape(1, 2), **options)


def _distinct(n: Draft, dtype: Any) -> Array:
    return n.rng.permutation(np.unique(n.array(dtype, [n.integer(1, 8)])))


def _mostly_among(n: Draft, keys: Array) -> Array:
    return n.give(0, n.rng.choice(np.concatenate([keys, keys, n.array(keys.dtype, [2])]), n.shape(most=200)))


def _look_up(n: Draft, keys: Array, values: Array, default: Any) -> None:
    # From revision 4 on, NaN is a key like any other.
    table = {
        repr(key + 0 if keys.dtype.kind == "f" else key): value
        for key, value in zip(keys.tolist(), values, strict=True)
    }
    x = _mostly_among(n, keys)
    found = [table.get(repr(key + 0 if x.dtype.kind == "f" else key), default) for key in x.ravel().tolist()]
    n.exact()
    n.expect(lambda _: np.array(found, values.dtype).reshape(x.shape), "onnx.reference lacks revisions and NaN keys")
    if x.dtype.kind == "f" and n.version < 4:
        n.undefined(np.isnan(x), reason="NaN keys are compared by their bits, which Python does not keep")


@recipe("ArrayFeatureExtractor", domain=DOMAIN)
def extractor(n: Draft) -> None:
    size = n.size(empty=False)
    n.input(0, (*n.shape(0, 2, most=50), size))
    n.input(1, n.pick([n.size(empty=False)], [1, 2]), 0, size - 1)
    n.exact()


@recipe("Binarizer", domain=DOMAIN)
def binarizer(n: Draft) -> None:
    n.input(0, n.shape(), finite=True)
    n.maybe("threshold", 0.0, 1.0, -2.5)
    n.exact()


@recipe("CastMap", domain=DOMAIN)
def cast_map(n: Draft) -> None:
    n.dtype(0, np.float32)  # Python passes only maps of floats.
    n.give(0, {key: float(n.integer(-9, 9)) for key in n.random.sample(range(8), n.integer(1, 5))})
    n.maybe("cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64")
    n.maybe("map_form", "DENSE", "SPARSE")
    n.maybe("max_map", 1, 4, 12)


@recipe("CategoryMapper", domain=DOMAIN)
def category_mapper(n: Draft) -> None:
    words = _distinct(n, object)
    numbers = np.array(n.random.sample(range(-9, 9), len(words)))
    n.set(cats_strings=words, cats_int64s=numbers)
    word, number = n.maybe("default_string", "_Unused", "?"), n.maybe("default_int64", -1, 77)
    _look_up(n, *((words, numbers, number) if n.dtype(0).kind == "O" else (numbers, words, word)))


@recipe("LabelEncoder", domain=DOMAIN)
def label_encoder(n: Draft) -> None:
    if n.version == 1:
        words = _distinct(n, object)
        n.set(classes_strings=words)
        numbers = np.arange(len(words))
        _look_up(n, *((words, numbers, -1) if n.dtype(0).kind == "O" else (numbers, words, "_Unused")))
        return
    keys = _distinct(n, n.dtype("T1"))
    values = n.array(n.dtype("T2"), [len(keys) + 1])
    lists = {"object": "string", "int64": "int64", "float32": "float"}
    for role, array in (("keys", keys), ("values", values[1:])):
        name = lists.get(array.dtype.name) if n.version < 4 or n.chance() else None
        n.set(**{f"{role}_{name}s" if name else f"{role}_tensor": array})
    n.set(**({f"default_{name}": values[0]} if name else {"default_tensor": values[:1]}))
    _look_up(n, keys, values[1:], values[0])


@recipe("DictVectorizer", domain=DOMAIN)
def dict_vectorizer(n: Draft) -> None:
    dtype = n.dtype(0, np.float32)  # Python passes only maps of floats.
    by_word = n.type(0).startswith("map(string")
    keys = _distinct(n, object if by_word else np.int64).tolist()
    given = n.random.sample(keys, n.integer(1, len(keys)))
    table = n.give(0, dict(zip(given, n.array(dtype, [len(given)], extreme=False).tolist(), strict=True)))
    n.set(**{"string_vocabulary" if by_word else "int64_vocabulary": keys})
    row = [table.get(key, 0) for key in keys]
    n.expect(lambda _: np.array([row], dtype), "onnx.reference drops the first axis")


@recipe("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(n: Draft) -> None:
    rows, widths = n.size(most=9), [n.size(empty=False, most=9) for _ in range(n.integer(1, 3))]
    for index, width in enumerate(widths):
        n.input(index, (rows, n.pick(width, width, width + 1, max(width - 1, 1))))
    n.set(inputdimensions=widths)


@recipe("Imputer", domain=DOMAIN)
def imputer(n: Draft) -> None:
    x = _rows(n)
    values = n.array(np.int64, [n.pick(1, x.shape[-1] or 1)], -9, 9)
    if x.dtype.kind == "f":
        replaced = n.maybe("replaced_value_float", 0.0, np.nan, 1.0)
        n.set(imputed_value_floats=values)
    else:
        replaced = n.maybe("replaced_value_int64", 0, 1)
        n.set(imputed_value_int64s=values)
    x[n.array(bool, x.shape)] = replaced
    n.exact()
    n.expect(
        lambda x: np.where(np.isnan(x) if np.isnan(replaced) else x == replaced, values.astype(x.dtype), x),
        "onnx.reference takes only matrices",
    )


@recipe("Normalizer", domain=DOMAIN)
def normalizer(n: Draft) -> None:
    x, norm = _rows(n, finite=True), n.maybe("norm", "MAX", "L1", "L2")

    def normalize(x: Array) -> Array:
        x = x.astype(np.longdouble)
        divisor = {
            "MAX": x.max(axis=-1, keepdims=True, initial=-np.inf),
            "L1": np.abs(x).sum(axis=-1, keepdims=True),
            "L2": np.sqrt((x * x).sum(axis=-1, keepdims=True)),
        }[norm]
        return (x / np.where(divisor == 0, 1, divisor)).astype(np.float64)

    n.expect(normalize, "onnx.reference divides by the largest magnitude, and the specification by the largest value")
    n.within(ulps=16 + x.shape[-1])
    if x.dtype == np.float64 and np.any((x != 0) & ((np.abs(x) > 3e38) | (np.abs(x) < 2e-38))):
        n.known(_RANGE)


@recipe("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(n: Draft) -> None:
    by_word = n.dtype(0).kind == "O"
    keys = _distinct(n, object) if by_word else np.array(n.random.sample(range(-9, 9), n.integer(1, 6)))
    n.set(**{"cats_strings" if by_word else "cats_int64s": keys})
    if n.maybe("zeros", 1, 0):
        _mostly_among(n, keys)
    else:
        n.give(0, n.rng.choice(keys, n.shape(most=200)))
    n.exact()
    n.expect(lambda x: np.asarray(x[..., None] == keys, np.float32), "onnx.reference takes only two ranks")


@recipe("Scaler", domain=DOMAIN)
def scaler(n: Draft) -> None:
    count = n.pick(1, _rows(n).shape[-1] or 1)
    offset, scale = floats(n, count), floats(n, count)
    n.set(offset=offset, scale=scale)
    n.expect(lambda x: (x - offset) * scale, "onnx.reference gives the type of the input, even an integer")


@recipe("ZipMap", domain=DOMAIN)
def zip_map(n: Draft) -> None:
    keys = labels(n, n.integer(1, 9), "classlabels_int64s").tolist()
    n.input(0, (*n.shape(0, 1, most=9), len(keys)))
    n.exact()
    n.expect(lambda x: [dict(zip(keys, row, strict=True)) for row in x.reshape(-1, len(keys))])
