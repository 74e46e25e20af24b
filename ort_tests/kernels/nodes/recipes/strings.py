"""The operators on strings, and TfIdfVectorizer."""

import itertools
from typing import Any

import numpy as np

from ..draft import Draft
from ..values import Array
from . import broadcasting, recipe


@recipe("StringConcat")
def concat(n: Draft) -> None:
    broadcasting(n)
    n.expect(lambda x, y: np.array(x + y, object), "onnx.reference cannot take scalars")


@recipe("RegexFullMatch")
def match(n: Draft) -> None:
    n.input(0, n.shape(most=100))
    n.set(pattern=n.pick("", "a", "a.*", "[a-b]+", r"-?\d+(\.\d)?", "..", "(?i)A|b", "é|日."))


@recipe("StringSplit")
def split(n: Draft) -> None:
    words = n.input(0, n.shape(most=100))
    words[n.array(bool, words.shape) & n.chance(0.3)] = "\ta\n b\r\n"
    delimiter, most = n.maybe("delimiter", "", " ", "a", "  ", "."), n.maybe("maxsplit", None, 1, 2)

    def parts(x: Array) -> tuple[Array, Array]:
        texts = (text if delimiter else text.strip() for text in x.flat)
        rows = [text.split(delimiter or None, most or -1) if text else [] for text in texts]
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
        return padded.reshape(*x.shape, width), np.reshape([len(row) for row in rows], x.shape)

    n.expect(parts, "onnx.reference finds one part in an empty string, and keeps the whitespace after the last split")


@recipe("StringNormalizer")
def normalizer(n: Draft) -> None:
    words = ["a", "A", "The", "the", "Monday", "x1"]
    n.give(0, n.rng.choice(words, (*n.pick((), (1,)), n.size(empty=False, most=9))))
    action, sensitive = n.maybe("case_change_action", "NONE", "LOWER", "UPPER"), n.maybe("is_case_sensitive", 0, 1)
    change, fold = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}[action], str if sensitive else str.lower
    stops = n.random.sample(words, n.integer(0, 4))
    n.set(stopwords=stops or None, locale=n.pick(None, "C"))
    n.declared = n.pick("shapes", "nothing")  # ONNX's shape inference refuses a matrix whose first size is unknown.

    def normalize(x: Array) -> Array:
        kept = [change(word) for word in x.flat if fold(word) not in map(fold, stops)]
        return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)

    n.expect(normalize, "onnx.reference ignores is_case_sensitive unless it changes the case")


@recipe("TfIdfVectorizer")
def tf_idf(n: Draft) -> None:
    by_word = n.dtype(0).kind == "O"
    tokens = ["a", "b", "c"] if by_word else [2, 3, -5]
    n.give(0, n.rng.choice(tokens, (*n.shape(0, 1, empty=False, most=4), n.size(most=17))))
    longest = n.integer(1, 3)
    grams = [
        n.random.sample(list(itertools.product(tokens, repeat=size + 1)), n.integer(1, 3)) for size in range(longest)
    ]
    pools = [list(itertools.chain(*each)) for each in grams]
    count = sum(map(len, grams))
    weights, columns = n.pick(None, np.arange(1, count + 1) / 2), n.random.sample(range(count + 2), count)
    mode, shortest, skips = n.pick("TF", "IDF", "TFIDF"), n.integer(1, longest), n.pick(0, 1, 3)
    n.set(
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        ngram_counts=[sum(map(len, pools[:size])) for size in range(longest)],
        ngram_indexes=columns,
        weights=weights,
        **{"pool_strings" if by_word else "pool_int64s": list(itertools.chain(*pools))},
    )

    def occurrences(row: list[Any], gram: tuple[Any, ...]) -> int:
        steps = range(1, skips + 2) if len(gram) > 1 else [1]
        return sum(tuple(row[start::step][: len(gram)]) == gram for step in steps for start in range(len(row)))

    def vectorize(x: Array) -> Array:
        y = np.zeros((*x.shape[:-1], max(columns) + 1))
        for row in np.ndindex(x.shape[:-1]):
            for index, gram in enumerate(itertools.chain(*grams)):
                found = occurrences(x[row].tolist(), gram) if len(gram) >= shortest else 0
                weight = 1 if weights is None or mode == "TF" else weights[index]
                y[row][columns[index]] = weight * (min(found, 1) if mode == "IDF" else found)
        return y

    n.expect(vectorize, "onnx.reference takes the weights by output column, and the specification by the pool's order")
