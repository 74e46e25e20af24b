"""Models of the newest IR version and opset load, and no operator loses its kernel to a newer opset."""

import json
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import _pybind_state

from support.graphs import parse
from support.sessions import run, session

NEWEST_OPSET = 29


def relu(**arguments):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    return helper.make_model(helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y]), **arguments)


@pytest.mark.parametrize("opset", [17, *range(22, NEWEST_OPSET + 1)])
def test_a_model_as_make_model_writes_it_runs(opset):
    model = relu(opset_imports=[helper.make_opsetid("", opset)])
    assert model.ir_version == 14
    assert run(model, {"x": np.array([-1, 2], np.float32)})[0].tolist() == [0, 2]


def test_a_later_opset_is_refused_by_its_number():
    with pytest.raises(Exception, match=f"[Oo]pset {NEWEST_OPSET + 1}"):
        session(relu(opset_imports=[helper.make_opsetid("", NEWEST_OPSET + 1)]))


def test_a_model_may_configure_the_layout_level(monkeypatch):
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    model = parse("g (float[2] x) => (float[2] y) { y = Relu (x) }")
    helper.set_model_props(model, {"ort_config": json.dumps({"session_options": {"graph_optimization_level": 3}})})
    assert int(session(model, level="none").get_session_options().graph_optimization_level) >= 3


def revised_operators():
    """Each operator that has a kernel at opset 22, with each later revision of it."""
    with_kernel = {
        kernel.op_name
        for kernel in _pybind_state.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider" and kernel.domain == "" and kernel.version_range[0] <= 22
    }
    revisions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and schema.since_version > 22 and schema.name in with_kernel:
            revisions[schema.name].append(schema.since_version)
    return sorted((name, opset) for name, opsets in revisions.items() for opset in opsets)


BRANCH = "b () => (float[2] z) { z = Neg (x) }"
# For the operators that need more than one float input, or an attribute.
GRAPHS = {
    "BitShift": 'u = Cast <to = 2> (x) y = BitShift <direction = "LEFT"> (u, u)',
    "Cast": "y = Cast <to = 7> (x)",
    "Compress": "b = Cast <to = 9> (x) y = Compress (x, b)",
    "ConstantOfShape": "y = ConstantOfShape (one)",
    "DepthToSpace": "y = DepthToSpace <blocksize = 2> (image)",
    "DequantizeLinear": "u = Cast <to = 2> (x) y = DequantizeLinear (u, half)",
    "Einsum": 'y = Einsum <equation = "i,j->ij"> (x, x)',
    "GatherND": "y = GatherND (x, one)",
    "Gemm": "y = Gemm (matrix, matrix)",
    "HammingWindow": "n = Size (image) y = HammingWindow (n)",
    "If": f"b = Less (half, half) y = If <then_branch = {BRANCH}, else_branch = {BRANCH}> (b)",
    "Loop": """n = Size (x) y = Loop <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity (c) w = Add (v, v) }> (n, , x)""",
    "MeanVarianceNormalization": "y = MeanVarianceNormalization (image)",
    "Mod": "y = Mod <fmod = 1> (x, half)",
    "OneHot": "n = Size (x) y = OneHot (one, n, x)",
    "Optional": "o = Optional (x) y = OptionalGetElement (o)",
    "Pad": "p = Shape (matrix) y = Pad (x, p)",
    "QuantizeLinear": "y = QuantizeLinear (x, half)",
    "Range": "n = ReduceSum <keepdims = 0> (x) y = Range (half, n, half)",
    "Reshape": "s = Shape (x) y = Reshape (x, s)",
    "ReverseSequence": "s = Shape (matrix) y = ReverseSequence (matrix, s)",
    "Scan": "y = Scan <num_scan_inputs = 1, body = b (float v) => (float w) { w = Neg (v) }> (x)",
    "ScatterElements": "u = ReduceSum (x) y = ScatterElements (x, one, u)",
    "ScatterND": "y = ScatterND (x, one, half)",
    "SpaceToDepth": "y = SpaceToDepth <blocksize = 2> (image)",
    "SplitToSequence": "s = SplitToSequence (x) y = ConcatFromSequence <axis = 0> (s)",
    "TopK": "y, i = TopK (x, one)",
    "Unsqueeze": "y = Unsqueeze (x, one)",
}


@pytest.mark.parametrize(("op_type", "opset"), revised_operators())
def test_every_operator_with_a_kernel_keeps_one_at_every_opset(op_type, opset):
    feeds = {"x": np.array([1, 3], np.float32)}
    constants = {
        "one": np.array([1]),
        "half": np.float32(0.5),
        "matrix": np.array([[1, 2], [3, 4]], np.float32),
        "image": np.arange(16, dtype=np.float32).reshape(1, 4, 2, 2),
    }
    body = GRAPHS.get(op_type, f"y = {op_type} (x)")

    def at(opset):
        return parse(f"g (float[2] x) => (float[] wide) {{ {body} wide = Cast <to = 1> (y) }}", opset, **constants)

    # HammingWindow's defaults are new in its revision.
    tolerance = 0.01 if op_type == "HammingWindow" else 1e-6
    np.testing.assert_allclose(
        run(at(opset), feeds, level="none")[0], run(at(22), feeds, level="none")[0], atol=tolerance, strict=True
    )


@pytest.mark.parametrize("opset", range(24, NEWEST_OPSET + 1))
@pytest.mark.parametrize("op_type", ["Swish", "Mish", "Softsign", "LeakyRelu", "Selu", "ThresholdedRelu"])
def test_a_function_body_serves_the_later_opsets(op_type, opset):
    """None of these has a kernel for doubles."""
    model = parse(f"g (double[4] x) => (double[4] y) {{ y = {op_type} (x) }}", opset)
    feeds = {"x": np.array([-2, -0.5, 0.25, 3])}
    np.testing.assert_allclose(run(model, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0], 1e-6)
