import numpy as np
import pytest

from ortpatch.errors import InputError
from ortpatch.runtime.inputs import parse_shapes, seeded_inputs
from support.graphs import parse

MODEL = parse(
    """g (float16[B,S,4] x, int64[B,S] ids, int64[B,S] attention_mask, int32[64] divisor, float[3] table)
      => (float[N] y) {
        flat = Flatten(ids)
        y = Gather(table, flat)
    }""",
    table=np.zeros(3, np.float32),
)


def test_values_suit_their_use() -> None:
    feeds = seeded_inputs(MODEL, {"ids": (4, 16)})
    assert list(feeds) == ["x", "ids", "attention_mask", "divisor"]
    assert (feeds["x"].shape, feeds["x"].dtype) == ((4, 16, 4), np.float16)
    assert feeds["x"].min() < 0 < feeds["x"].max()
    assert set(feeds["ids"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].all()
    assert feeds["divisor"].all() and feeds["divisor"].min() < 0


def test_values_depend_on_the_seed_and_not_on_other_inputs() -> None:
    first = seeded_inputs(MODEL)
    assert first["x"].shape == (1, 8, 4)
    assert np.array_equal(first["divisor"], seeded_inputs(MODEL, {"ids": (2, 2)})["divisor"])
    assert not np.array_equal(first["x"], seeded_inputs(MODEL, seed=1)["x"])


def test_given_values_are_kept_and_set_named_dimensions() -> None:
    ids = np.zeros((2, 5), np.int64)
    feeds = seeded_inputs(MODEL, given={"ids": ids})
    assert feeds["ids"] is ids and feeds["x"].shape == (2, 5, 4)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("z:1", "no input 'z'"),
        ("x:1x2", r"does not fit input 'x', which is \[B, S, 4\]"),
        ("x:1x2x5", "does not fit"),
        ("x:999999x999999x4", "too large"),
        ("x:1x-2x4", "bad shape"),
        ("1x2x4", "bad shape"),
    ],
)
def test_bad_shapes(shape: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        seeded_inputs(MODEL, parse_shapes([shape]))


def test_ways_to_write_a_shape() -> None:
    assert parse_shapes(["in:0:1x3", "b:[2, 4]", "c=5", "d:[]"]) == {"in:0": (1, 3), "b": (2, 4), "c": (5,), "d": ()}
