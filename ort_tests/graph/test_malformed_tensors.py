"""A tensor that does not hold what its shape says is an error when the model is loaded, never a read out of bounds."""

import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.graphs import parse
from support.sessions import assert_same, run, session
from support.tensor_places import FEEDS, PLACES, WEIGHT, holding

TYPES = [name for name in TensorProto.DataType.keys() if name != "UNDEFINED"]  # noqa: SIM118
SHORT = r"Tensor '\w*' of shape .* needs \d+ \w+ of data"


def measured(tensor: TensorProto) -> onnx.ModelProto:
    model = parse("g () => (int64 y) { y = Size (w) }", 28)
    model.graph.initializer.append(tensor)
    return model


def five(type_name: str, *, raw: bool) -> TensorProto:
    kind = TensorProto.DataType.Value(type_name)
    if kind == TensorProto.STRING:
        return helper.make_tensor("w", kind, [5], [b"a"] * 5)
    values = np.ones(5).astype(helper.tensor_dtype_to_np_dtype(kind))
    return numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", kind, [5], values)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("type_name", TYPES)
def test_short_data_is_refused(type_name: str, raw: bool) -> None:
    tensor = five(type_name, raw=raw)
    if tensor.raw_data:
        tensor.raw_data = tensor.raw_data[:-1]
    else:
        getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)).pop()
    with pytest.raises(Exception, match=SHORT):
        session(measured(tensor))


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("type_name", [name for name in TYPES if "COMPLEX" not in name])
def test_whole_data_is_accepted(type_name: str, raw: bool) -> None:
    model = measured(five(type_name, raw=raw))
    if "FLOAT6" in type_name:  # Size does not take these.
        model.graph.node.insert(0, helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT))
        model.graph.node[1].input[0] = "wide"
    assert run(model, {}) == [5]


@pytest.mark.parametrize(
    "data", [{}, {"raw_data": b""}, {"raw_data": bytes(15)}, {"float_data": [1]}, {"int32_data": [1, 2, 3, 4]}]
)
@pytest.mark.parametrize("place", PLACES)
def test_short_data_is_refused_wherever_the_tensor_is(place: str, data: dict[str, bytes]) -> None:
    with pytest.raises(Exception, match=SHORT):
        session(holding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], **data), place))


@pytest.mark.parametrize("dims", [[-4], [-2, -2], [0, -1], [2**62 + 1, 4], [2**32, 2**32], [2**62], [0, 2**40, 2**40]])
def test_an_impossible_shape_is_refused(dims: list[int]) -> None:
    with pytest.raises(Exception, match=r"negative dimension|too large"):
        session(measured(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, raw_data=bytes(16))))


def test_a_weight_that_is_never_read_may_lack_its_data() -> None:
    model = holding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4]))
    model.graph.initializer.add(name="unused", data_type=TensorProto.FLOAT, dims=[4])
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(WEIGHT)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("w", value)
    assert_same(ort.InferenceSession(model.SerializeToString(), options).run(None, FEEDS), [WEIGHT])


def sparse(indices: np.ndarray, values: TensorProto | None = None) -> onnx.ModelProto:
    model = parse("g () => (float[2, 3] y) { y = Cast <to = 1> (w) }")
    values = values or numpy_helper.from_array(np.array([1, 2], np.float32), "w")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3]))
    return model


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    "indices", [[0, 6], [-1, 0], [0, 127], [0], [], [[0, 0]], [[0, 0], [2, 0]], [[0, 3], [1, 1]], [[0, 0], [1, -1]]]
)
def test_bad_sparse_indices_are_refused(indices: list[int], dtype: str) -> None:
    with pytest.raises(Exception, match="Invalid SparseTensor indices"):
        session(sparse(np.array(indices, dtype)))


@pytest.mark.parametrize("indices", [[0, 5], [[0, 0], [1, 2]]])
def test_sparse_indices_reach_the_last_element(indices: list[int]) -> None:
    assert_same(run(sparse(np.array(indices)), {}), [np.array([[1, 0, 0], [0, 0, 2]], np.float32)])


def test_sparse_values_that_share_a_byte_are_refused() -> None:
    with pytest.raises(Exception, match="Invalid SparseTensor values"):
        session(sparse(np.array([0, 5]), helper.make_tensor("w", TensorProto.INT4, [2], [1, 2])))


def ort_format(model: onnx.ModelProto, folder: Path, old: bytes, new: bytes) -> bytes:
    session(model, level="none", optimized_model_filepath=str(folder / "model.ort"))
    content = (folder / "model.ort").read_bytes()
    assert content.count(old) == 1
    return content.replace(old, new)


@pytest.mark.parametrize("in_place", ["0", "1"])
@pytest.mark.parametrize("length", [0, 4, 200])
def test_short_data_is_refused_in_the_ort_format(length: int, in_place: str, tmp_path: Path) -> None:
    weight = np.arange(1, 65, dtype=np.float32)
    model = parse("g (float[64] x) => (float[64] y) { y = Add (x, w) }", w=weight)
    content = ort_format(model, tmp_path, *(struct.pack("<I", n) + weight.tobytes() for n in (256, length)))
    options = ort.SessionOptions()
    for name in "session.use_ort_model_bytes_directly", "session.use_ort_model_bytes_for_initializers":
        options.add_session_config_entry(name, in_place)
    with pytest.raises(Exception, match=f"{SHORT}|external data size mismatch"):
        ort.InferenceSession(content, options)


def test_a_bad_sparse_index_is_refused_in_the_ort_format(tmp_path: Path) -> None:
    content = ort_format(sparse(np.array([3, 5])), tmp_path, b"\2\0\0\0\3\5", b"\2\0\0\0\3\x7f")
    with pytest.raises(Exception, match="Invalid SparseTensor indices"):
        ort.InferenceSession(content)
