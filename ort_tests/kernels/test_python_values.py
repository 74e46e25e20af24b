"""OrtValue: who owns its memory, and how other libraries get at it."""

import queue
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime import OrtValue

from ortpatch.runtime.child.narrow import TYPES
from support.graphs import parse
from support.sessions import session

NEGATE = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")
NUMPY_TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "f2", "f4", "f8"]
needs_dlpack_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy has the older DLPack")


@pytest.mark.parametrize("share", [lambda value: value.numpy(), lambda value: np.from_dlpack(value._ortvalue)])
@pytest.mark.parametrize(
    "wrap", [OrtValue.ortvalue_from_numpy, lambda x: OrtValue.ortvalue_from_numpy_with_onnx_type(x, TensorProto.FLOAT)]
)
def test_an_array_lives_as_long_as_its_tensor(wrap, share):
    array = np.ones(4, np.float32)
    alive, view = weakref.ref(array), share(wrap(array))
    del array
    assert alive() is not None
    del view
    assert alive() is None


def test_run_async_holds_its_inputs():
    runner, answers, go_on = session(NEGATE, intra_op_num_threads=2), queue.Queue(), threading.Event()

    def callback(outputs, *_):
        go_on.wait(60)
        answers.put(outputs[0].tolist())

    array = np.ones(2, np.float32)
    alive = weakref.ref(array)
    runner.run_async(None, {"x": array}, callback, None)
    del array
    held = alive() is not None
    go_on.set()
    assert (answers.get(timeout=60), held) == ([-1, -1], True)


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_dlpack_shares_memory_both_ways(dtype):
    array = np.arange(7).astype(dtype)[1:].reshape(2, 3)
    value = OrtValue.from_dlpack(array)
    assert value.__dlpack_device__() == array.__dlpack_device__()
    for result in value.numpy(), np.from_dlpack(value), OrtValue.from_dlpack(value.to_dlpack()).numpy():
        np.testing.assert_array_equal(result, array, strict=True)
        assert np.shares_memory(result, array)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_dlpack_takes_any_shape(shape):
    array = np.full(shape, 3, np.float32)
    np.testing.assert_array_equal(np.from_dlpack(OrtValue.from_dlpack(array)), array, strict=True)


@pytest.mark.parametrize("kind", TYPES.values(), ids=TYPES)
def test_dlpack_carries_the_types_that_numpy_lacks(kind):
    array = np.array([1, 0, 1, 1, 0], kind.codes).view(kind.dtype)
    source = OrtValue.ortvalue_from_numpy(array)
    value = OrtValue.from_dlpack(source)
    assert (value.element_type(), value.shape(), value.data_ptr()) == (kind.number, [5], source.data_ptr())


def test_dlpack_keeps_the_producer_alive_and_then_lets_it_go():
    array = np.ones(4, np.float32)
    alive, value = weakref.ref(array), OrtValue.from_dlpack(array)
    unused = [value.to_dlpack(), value.__dlpack__(max_version=(1, 0))]
    del array
    assert session(NEGATE).run(None, {"x": value})[0].tolist() == [-1] * 4
    del value
    assert alive() is not None
    del unused
    assert alive() is None


def test_an_output_outlives_its_session():
    x = OrtValue.ortvalue_from_numpy(np.ones(1 << 20, np.float32))
    assert np.from_dlpack(session(NEGATE).run_with_ort_values(None, {"x": x})[0]).sum() == -(1 << 20)


@needs_dlpack_1
def test_the_newer_dlpack_writes_copies_and_takes_read_only_arrays():
    array = np.zeros(2, np.float32)
    value = OrtValue.ortvalue_from_numpy(array)
    np.from_dlpack(value, device="cpu")[0] = 1
    np.from_dlpack(value, copy=True)[1] = 2
    assert array.tolist() == [1, 0]
    array.flags.writeable = False
    assert OrtValue.from_dlpack(array).numpy().tolist() == [1, 0]


def test_a_producer_of_the_older_dlpack():
    class Producer:
        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

    assert OrtValue.from_dlpack(Producer()).numpy().tolist() == [0, 1, 2]


def test_what_dlpack_refuses():
    array = np.ones((2, 3))
    alive, capsule = weakref.ref(array), np.ones(2).__dlpack__()
    OrtValue.from_dlpack(capsule)
    for wrong in capsule, [1, 2], None:
        with pytest.raises(TypeError, match="DLPack capsule"):
            OrtValue.from_dlpack(wrong)
    with pytest.raises(RuntimeError, match="contiguous"):
        OrtValue.from_dlpack(array.T)
    with pytest.raises(RuntimeError, match="Unsupported code"):
        OrtValue.from_dlpack(np.ones(2, complex))
    with pytest.raises(BufferError, match="device"):
        OrtValue.from_dlpack(array).__dlpack__(dl_device=(2, 0))
    del array
    assert alive() is None


def test_the_native_class_still_gives_bool_as_uint8():
    value = OrtValue.ortvalue_from_numpy(np.array([True, False]))
    assert np.from_dlpack(value._ortvalue).dtype == np.uint8


@pytest.mark.parametrize(
    ("shape", "element", "size"),
    [([2, 3], np.float32, 24), ([], np.int64, 8), ([4, 0], np.uint8, 0), ([3, 3], TensorProto.INT4, 5)],
)
def test_tensor_size_in_bytes(shape, element, size):
    assert OrtValue.ortvalue_from_shape_and_type(shape, element).tensor_size_in_bytes() == size


def test_asarray_shares_memory_unless_told_to_copy():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    value = OrtValue.ortvalue_from_numpy(array)
    assert np.shares_memory(np.asarray(value), array)
    assert not np.shares_memory(np.array(value), array)
    np.testing.assert_array_equal(np.asarray(value, np.int8), array.astype(np.int8), strict=True)


def test_a_copy_that_is_forbidden_is_not_made():
    with pytest.raises(ValueError, match="cannot share"):
        OrtValue.ortvalue_from_numpy(np.ones(2, ml_dtypes.int4)).__array__(copy=False)
    with pytest.raises(ValueError, match="cannot share"):
        OrtValue.ortvalue_from_numpy(np.ones(2)).__array__(np.float32, copy=False)


def test_update_inplace_follows_strides():
    array, source = np.zeros((2, 3)), np.arange(6.0).reshape(3, 2).T
    OrtValue.ortvalue_from_numpy(array).update_inplace(source)
    np.testing.assert_array_equal(array, source)


def test_update_inplace_takes_an_ortvalue_and_reads_nothing_beyond_its_source():
    array = np.zeros(3)
    value = OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(OrtValue.ortvalue_from_numpy(np.ones(3)))
    assert array.tolist() == [1, 1, 1]
    for wrong in np.ones(2), np.ones(3, np.float32):
        for source in wrong, OrtValue.ortvalue_from_numpy(wrong):
            with pytest.raises(RuntimeError, match=r"size|smaller"):
                value.update_inplace(source)
