"""Arrays of ml_dtypes go into and come out of each way to run a model."""

import ctypes
import queue
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from ortpatch.runtime.child.narrow import TYPES
from support.sessions import run, session

EVERY_TYPE = pytest.mark.parametrize("kind", TYPES.values(), ids=TYPES)
SOME = ("bfloat16", "int4", "float6_e3m2fn")
SOME_TYPES = pytest.mark.parametrize("kind", [TYPES[name] for name in SOME], ids=SOME)


def model_of(nodes, inputs, outputs, weights=()):
    values = ([helper.make_value_info(name, kind) for name, kind in side.items()] for side in (inputs, outputs))
    graph = helper.make_graph(nodes, "g", *values, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 28)], ir_version=14)


def tensor(number):
    return helper.make_tensor_type_proto(number, None)


def cast(source, target):
    return model_of([helper.make_node("Cast", ["x"], ["y"], to=target)], {"x": tensor(source)}, {"y": tensor(target)})


def constant(array):
    node = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(array))
    return model_of([node], {}, {"y": tensor(helper.np_dtype_to_tensor_dtype(array.dtype))})


def unchanged(kind):
    """No operator takes a sequence of all these types."""
    return model_of([], {"x": kind}, {"x": kind})


def codes(kind, count=None):
    """By default each code, and one more, so that the last byte is not full."""
    return (np.arange(2**kind.bits + 1 if count is None else count) % 2**kind.bits).astype(kind.codes).view(kind.dtype)


def assert_identical(actual, expected):
    """As on stock 1.32.0, a float8e4m3fn tensor comes back as its codes."""
    if expected.dtype == ml_dtypes.float8_e4m3fn:
        expected = expected.view(np.uint8)
    assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def as_float(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float32)


def run_async(model, feeds):
    answers = queue.Queue()
    runner = session(model, intra_op_num_threads=2)
    runner.run_async(None, feeds, lambda outputs, _, error: answers.put((outputs, error)), None)
    return answers.get(timeout=60)


@EVERY_TYPE
def test_run_takes_each_code(kind):
    x = codes(kind)
    np.testing.assert_array_equal(run(cast(kind.number, TensorProto.FLOAT), {"x": x})[0], as_float(x))


@pytest.mark.parametrize("name", [name for name in TYPES if name != "float8_e4m3fn"])
def test_run_returns_each_code(name):
    x = codes(TYPES[name])
    assert_identical(run(constant(x), {})[0], x)


def test_run_returns_float8_e4m3fn_as_its_codes():
    x = codes(TYPES["float8_e4m3fn"])
    assert_identical(run(constant(x), {})[0], x.view(np.uint8))


@EVERY_TYPE
def test_any_layout_and_size(kind):
    whole = codes(kind, 105).reshape(3, 5, 7)
    widen, copy = session(cast(kind.number, TensorProto.FLOAT)), session(unchanged(tensor(kind.number)))
    for x in whole.T, whole[::-1, 1:, ::2], whole[:, :0], whole[0, 0, 1, ...], np.broadcast_to(whole[0, 0], (2, 7)):
        np.testing.assert_array_equal(widen.run(None, {"x": x})[0], as_float(x), strict=True)
        assert_identical(copy.run(None, {"x": x})[0], x)


def test_the_unused_bits_of_an_element_do_not_reach_its_neighbour():
    x = np.array([0xFF, 0, 0xF8, 1], np.uint8).view(ml_dtypes.int4)
    assert run(cast(TensorProto.INT4, TensorProto.FLOAT), {"x": x})[0].tolist() == [-1, 0, -8, 1]


@EVERY_TYPE
def test_a_list_is_converted_to_the_declared_type(kind):
    assert run(cast(kind.number, TensorProto.FLOAT), {"x": [[1, 1, 1]]})[0].tolist() == [[1, 1, 1]]


@EVERY_TYPE
def test_sequences(kind):
    arrays = [codes(kind, 5), codes(kind, 12).reshape(3, 4).T, codes(kind, 0)]
    (result,) = run(unchanged(helper.make_sequence_type_proto(tensor(kind.number))), {"x": arrays})
    for actual, expected in zip(result, arrays, strict=True):
        assert_identical(actual, expected)


@EVERY_TYPE
def test_optionals(kind):
    optional = helper.make_optional_type_proto(tensor(kind.number))
    assert_identical(run(unchanged(optional), {"x": codes(kind, 5)})[0], codes(kind, 5))


@SOME_TYPES
def test_run_async(kind):
    x = codes(kind, 9)
    (y,), error = run_async(unchanged(tensor(kind.number)), {"x": x})
    assert not error
    assert_identical(y, x)


@EVERY_TYPE
def test_an_ortvalue_holds_what_onnx_stores(kind):
    x = codes(kind, 15).reshape(5, 3).T
    filled = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, kind.dtype.type)
    filled.update_inplace(x)
    typed = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x.copy(), kind.number)
    for value in ort.OrtValue.ortvalue_from_numpy(x), filled, typed:
        assert (value.element_type(), value.shape()) == (kind.number, [3, 5])
        assert ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) == numpy_helper.from_array(x).raw_data
        assert_identical(value.numpy(), x)


def test_whole_bytes_are_shared_and_not_copied():
    x = np.ones(4, ml_dtypes.float8_e5m2)
    assert np.shares_memory(ort.OrtValue.ortvalue_from_numpy(x).numpy(), x)


@SOME_TYPES
def test_io_binding(kind):
    x = codes(kind, 9)
    runner = session(cast(kind.number, TensorProto.FLOAT))
    binding = runner.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    runner.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], as_float(x))

    runner = session(constant(x))
    binding = runner.io_binding()
    binding.bind_output("y")
    runner.run_with_iobinding(binding)
    assert_identical(binding.copy_outputs_to_cpu()[0], x)
    assert_identical(binding.get_outputs()[0].numpy(), x)


def test_a_bound_pointer_may_have_a_type_of_ml_dtypes():
    x, y = np.array([1, -2, 3], ml_dtypes.bfloat16), np.zeros(3, ml_dtypes.float8_e5m2)
    runner = session(cast(TensorProto.BFLOAT16, TensorProto.FLOAT8E5M2))
    binding = runner.io_binding()
    binding.bind_input("x", "cpu", 0, ml_dtypes.bfloat16, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    runner.run_with_iobinding(binding)
    assert y.tolist() == [1, -2, 3]


def test_a_bound_pointer_to_unpacked_elements_is_refused():
    x = np.zeros(4, ml_dtypes.int4)
    runner = session(unchanged(tensor(TensorProto.INT4)))
    binding = runner.io_binding()
    for bind in binding.bind_input, binding.bind_output:
        with pytest.raises(RuntimeError, match="int4 has one element in each byte"):
            bind("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)


def test_a_wrong_type_is_named():
    runner = session(cast(TensorProto.INT4, TensorProto.FLOAT))
    with pytest.raises(Exception, match="Unexpected input data type"):
        runner.run(None, {"x": np.zeros(2, ml_dtypes.uint4)})
    with pytest.raises(RuntimeError, match=r"no element type for ml_dtypes\.float8_e3m4"):
        runner.run(None, {"x": np.zeros(2, ml_dtypes.float8_e3m4)})
    with pytest.raises(RuntimeError, match="bfloat16 cannot update an OrtValue of float"):
        ort.OrtValue.ortvalue_from_numpy(np.zeros(2, np.float32)).update_inplace(np.zeros(2, ml_dtypes.bfloat16))


def test_raw_bits_still_stand_for_these_types():
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.array([0x3F80, 0], np.uint16), TensorProto.BFLOAT16)
    value.update_inplace(np.array([0x4000, 0xBF80], np.uint16))
    assert run(cast(TensorProto.BFLOAT16, TensorProto.FLOAT), {"x": value})[0].tolist() == [2, -1]


def test_a_missing_ml_dtypes_is_named(monkeypatch):
    model = constant(np.ones(2, ml_dtypes.bfloat16))
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(RuntimeError, match="needs the ml_dtypes package for a tensor of bfloat16"):
        run(model, {})
    outputs, error = run_async(model, {})
    assert not outputs and "needs the ml_dtypes package" in error


@pytest.mark.native
def test_ml_dtypes_is_imported_only_when_needed():
    script = """if True:
        import sys, numpy as np, onnxruntime as ort
        ort.OrtValue.ortvalue_from_numpy(np.ones(2)).numpy()
        value = ort.OrtValue.ortvalue_from_shape_and_type([2], 16)
        assert "ml_dtypes" not in sys.modules
        assert value.numpy().dtype.name == "bfloat16"
    """
    subprocess.run([sys.executable, "-c", script], check=True)
