"""StringSplit and SplitToSequence."""

import numpy as np
import pytest

from support.operators import call


@pytest.mark.parametrize(("most", "parts"), [(None, ["a", "b", "c"]), (1, ["a", "b\n c"])])
def test_strings_split_at_all_whitespace(most: int | None, parts: list[str]) -> None:
    y, counts = call("StringSplit", 20, np.array(["\ta\tb\n c\r\n"], object), outputs=2, maxsplit=most).run()
    assert (y.tolist(), counts.tolist()) == ([parts], [len(parts)])


def test_a_length_overrules_keepdims() -> None:
    x = np.float32([1, 2, 3])
    assert [part.tolist() for part in call("SplitToSequence", 11, x, 2, keepdims=0).run()[0]] == [[1, 2], [3]]
    # PyTorch's unbind is the exception.
    assert [part.tolist() for part in call("SplitToSequence", 11, x, 1, keepdims=0).run()[0]] == [1, 2, 3]
