"""The wheel's quantization and transformers tools, with the ONNX that is installed beside it."""

import importlib
import inspect
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

pytestmark = pytest.mark.native

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (4, 64)).astype(np.float32)
W = RANDOM.uniform(-1, 1, (64, 32)).astype(np.float32)


def make_model(nodes, **weights):
    values = [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)]
    results = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "test", values, results, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def run(model):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def relative_error(model):
    return np.linalg.norm(run(model) - X @ W) / np.linalg.norm(X @ W)


@pytest.fixture
def matmul():
    return make_model([helper.make_node("MatMul", ["x", "w"], ["y"], "product")], w=W)


@pytest.mark.parametrize(("kind", "stored", "limit"), [("QInt8", "INT8", 0.02), ("QInt4", "INT4", 0.15)])
def test_static_quantization(matmul, tmp_path, kind, stored, limit):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": X}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quant_pre_process(matmul, tmp_path / "float.onnx")
    # Without VNNI, x86's product of 8-bit numbers saturates unless the weights leave a bit free.
    settings = {"weight_type": quantization.QuantType[kind], "reduce_range": kind == "QInt8"}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "out.onnx", Reader(), **settings)
    model = onnx.load(tmp_path / "out.onnx")
    (weight,) = (tensor for tensor in model.graph.initializer if tuple(tensor.dims) == W.shape)
    assert TensorProto.DataType.Name(weight.data_type) == stored
    assert relative_error(model) < limit


def test_dynamic_quantization(matmul, tmp_path):
    from onnxruntime import quantization

    quantization.quantize_dynamic(matmul, tmp_path / "out.onnx", reduce_range=True)
    model = onnx.load(tmp_path / "out.onnx")
    assert "MatMulInteger" in {node.op_type for node in model.graph.node}
    assert relative_error(model) < 0.03


def test_the_4_bit_quantizer_of_1_21_still_works(matmul):
    from onnxruntime.quantization.matmul_4bits_quantizer import MatMul4BitsQuantizer

    quantizer = MatMul4BitsQuantizer(matmul, block_size=32)
    quantizer.process()
    assert [node.op_type for node in quantizer.model.model.graph.node] == ["MatMulNBits"]
    assert relative_error(quantizer.model.model) < 0.15


def test_the_interfaces_of_1_21_stay(matmul):
    from onnxruntime.quantization import QDQQuantizer, QuantType
    from onnxruntime.quantization.execution_providers.qnn import qnn_preprocess_model

    assert list(inspect.signature(qnn_preprocess_model).parameters)[2] == "fuse_layernorm"
    quantizer = QDQQuantizer(matmul, False, False, QuantType.QInt8, QuantType.QInt8, None, [], [], ["MatMul"], {})
    assert quantizer.check_opset_version() == 21


@pytest.mark.parametrize("name", ["quantization.static_quantize_runner", "tools.remove_initializer_from_input"])
def test_newer_modules_import(name):
    importlib.import_module(f"onnxruntime.{name}")


def test_transformers_optimizer_fuses_and_converts():
    from onnxruntime.transformers import optimizer

    steps = [
        ("Div", "x root", "a"),
        ("Erf", "a", "b"),
        ("Add", "b one", "c"),
        ("Mul", "x c", "d"),
        ("Mul", "d half", "y"),
    ]
    nodes = [helper.make_node(op, inputs.split(), [output], output) for op, inputs, output in steps]
    model = make_model(nodes, root=np.float32(2**0.5), one=np.float32(1), half=np.float32(0.5))
    expected = run(model)
    fused = optimizer.optimize_model(model, "bert", opt_level=0)
    assert [node.op_type for node in fused.model.graph.node] == ["Gelu"]
    fused.convert_float_to_float16(keep_io_types=True)
    np.testing.assert_allclose(run(fused.model), expected, atol=2e-3)


def test_tools_do_without_the_names_that_onnx_removed():
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
    from onnxruntime.transformers.fusion_utils import NumpyHelper

    zeros = NumpyHelper.to_array(numpy_helper.from_array(W), fill_zeros=True)
    assert (zeros.shape, zeros.dtype) == (W.shape, W.dtype)
    nodes = [
        helper.make_node("SplitToSequence", ["x"], ["rows"]),
        helper.make_node("ConcatFromSequence", ["rows"], ["y"], axis=0),
    ]
    (rows, *_) = SymbolicShapeInference.infer_shapes(make_model(nodes)).graph.value_info
    assert rows.type.sequence_type.elem_type.tensor_type.elem_type == TensorProto.FLOAT


@pytest.mark.internal
def test_notices_cover_what_the_build_adds():
    text = Path(onnxruntime.__file__).with_name("ThirdPartyNotices.txt").read_text(encoding="utf-8")
    theirs, _, ours = text.partition("Notices added by ortpatch")
    assert "Mozilla Public License Version 2.0" in theirs
    assert "The ggml authors" in ours
    assert "+++ b/Eigen/src/plugins/ArrayCwiseBinaryOps.h" in ours
