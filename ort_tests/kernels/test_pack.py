"""Pack and Unpack give onnx.reference's words and codes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.graphs import Array, parse
from support.sessions import assert_same, run, session

RADIXES = {f"bits = {bits}": 2**bits for bits in range(1, 9)}
RADIXES |= {
    f"radix = {radix}, group_size = {size}": radix
    for radix, size in [(3, 1), (3, 5), (5, 3), (11, 10), (256, 4), (256, 7), (2, 62), (3, 39)]
}
each_word = pytest.mark.parametrize("word", ["uint8", "uint32"])


def pack(form: str, word: str = "uint8") -> onnx.ModelProto:
    """Of any rank, as is `unpack`."""
    number = onnx.TensorProto.DataType.Value(word.upper())
    return parse(f"g (uint8[] x) => ({word}[] y) {{ y = Pack <{form}, output_type = {number}> (x) }}", 29)


def unpack(form: str, word: str = "uint8") -> onnx.ModelProto:
    return parse(f"g ({word}[] x, int64[] count) => (uint8[] y) {{ y = Unpack <{form}> (x, count) }}", 29)


def assert_round_trips(form: str, word: str, axis: int, *shapes: tuple[int, ...], **options) -> None:
    attributes = f"{form}, axis = {axis}"
    reference = ReferenceEvaluator(pack(attributes, word))
    packer, unpacker = session(pack(attributes, word), **options), session(unpack(attributes, word), **options)
    for shape in shapes:
        codes: Array = np.random.default_rng(0).integers(0, RADIXES[form], shape).astype(np.uint8)
        codes.flat[: codes.size // 4] = RADIXES[form] - 1
        words = reference.run(None, {"x": codes})
        assert_same(packer.run(None, {"x": codes}), words)
        assert_same(unpacker.run(None, {"x": words[0], "count": np.array(shape[axis])}), [codes])


@each_word
@pytest.mark.parametrize("form", RADIXES)
def test_both_directions_equal_the_reference(form: str, word: str) -> None:
    assert_round_trips(form, word, -1, (1,), (32,), (2, 3, 131), (0,), (2, 0), (0, 5))


@each_word
@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize("form", ["bits = 3", "radix = 3, group_size = 5"])
def test_other_axes(form: str, axis: int, word: str) -> None:
    assert_round_trips(form, word, axis, (13, 11, 3), (4, 7, 0))


@each_word
@pytest.mark.parametrize("form", ["bits = 5", "radix = 11, group_size = 10"])
def test_long_rows_on_several_threads(form: str, word: str) -> None:
    assert_round_trips(form, word, 1, (1, 40_001), (2, 5121, 3), intra_op_num_threads=3)


def test_padding_is_ignored() -> None:
    feeds = {"x": np.array([255], np.uint8), "count": np.array(2)}
    assert run(unpack("bits = 3"), feeds)[0].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("form", "x", "cause"),
    [("bits = 2", [1, 4], "not below the radix"), ("bits = 2, axis = 1", [1], "axis 1"), ("bits = 2", 1, "axis -1")],
)
def test_what_cannot_be_packed_is_an_error(form: str, x: list[int] | int, cause: str) -> None:
    with pytest.raises(Exception, match=cause):
        run(pack(form), {"x": np.array(x, np.uint8)})


@pytest.mark.parametrize(
    ("x", "count", "cause"),
    [
        ([243], 5, "not below radix"),
        ([1], 6, "needs 2 words"),
        ([1, 1], 5, "needs 1 words"),
        ([1], 2**60, "words along axis"),
        ([1], -1, "negative"),
        ([1], [], "scalar"),
    ],
)
def test_what_cannot_be_unpacked_is_an_error(x: list[int], count: list[int] | int, cause: str) -> None:
    with pytest.raises(Exception, match=cause):
        run(unpack("radix = 3, group_size = 5"), {"x": np.array(x, np.uint8), "count": np.array(count, np.int64)})


@pytest.mark.parametrize("form", ["bits = 9", "radix = 3", "bits = 1, radix = 2", "radix = 2, group_size = 63"])
def test_bad_attributes_are_refused_at_load(form: str) -> None:
    with pytest.raises(Exception, match=r"bits|radix"):
        session(pack(form))
