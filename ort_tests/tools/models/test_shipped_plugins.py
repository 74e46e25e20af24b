import numpy as np
import onnx
import pytest

from ortpatch.runtime import peers


@pytest.fixture
def replace(ortpatch):
    def run():
        for action in "match", "replace":
            done = ortpatch("plugin", action, "model.onnx")
            assert done.status == 0, done.err
        onnx.checker.check_model("replaced.onnx", full_check=True)
        return onnx.load("replaced.onnx").graph

    return run


@pytest.mark.parametrize(
    ("dtype", "nodes", "alpha"),
    [
        ("float16", "s = Sigmoid(x)  y = Mul(x, s)", 1),
        ("float", "s = Sigmoid(x)  y = Mul(s, x)", 1),
        ("float", "k = Constant <value = float {1.5}> ()  t = Mul(k, x)  s = Sigmoid(t)  y = Mul(s, x)", 1.5),
        ("float", "k = Constant <value = float[2] {1, 2}> ()  t = Mul(k, x)  s = Sigmoid(t)  y = Mul(s, x)", None),
        ("double", "s = Sigmoid(x)  y = Mul(x, s)", None),
        ("float", "s = Sigmoid(x)  y = Mul(z, s)", None),
        ("float", "s = other.Sigmoid(x)  y = Mul(x, s)", None),
        ("float", "s = Sigmoid(x)  t = Mul(x, s)  y = Add(t, s)", None),
    ],
)
def test_silu(replace, save, dtype, nodes, alpha):
    model = save(f"g ({dtype}[2] x, {dtype}[2] z) => ({dtype}[2] y) {{ {nodes} }}", domains=["other"])
    graph = replace()
    if alpha is None:
        assert graph == model.graph
    else:
        (node,) = graph.node
        assert (node.domain, node.op_type, node.input, node.attribute[0].f) == (
            "ai.ortpatch",
            "QuickGelu",
            ["x"],
            alpha,
        )


def test_silu_keeps_the_type_of_its_output_and_drops_its_factor(replace, save):
    nodes = "t = Mul(x, k)  s = Sigmoid(t)  u = Mul(x, s)  y = Abs(u)"
    save(f"g (float[N,2] x) => (float[N,2] y) {{ {nodes} }}", external=True, k=np.array(2, np.float32))
    graph = replace()
    assert not graph.initializer
    assert list(graph.value_info) == [onnx.helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, ["N", 2])]


def pool(save, kind="int8", inputs="", outputs="p", opset=22, **changes):
    text = f"""g ({kind}[1,2,9,9] x{inputs}) => ({kind}[1,2,5,5] y{", int64[1,2,5,5] i" * ("i" in outputs)}) {{
        d = DequantizeLinear(x, scale, zero)
        {outputs} = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (d)
        y = QuantizeLinear(p, scale2, zero2)
    }}"""
    values = {"scale": 0.1, "scale2": 0.1, "zero": 3, "zero2": 3} | changes
    arrays = {name: np.array(value, np.float32 if "scale" in name else kind) for name, value in values.items()}
    return save(text, opset=opset, ir=10, **arrays)


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_maxpool_gives_the_same_integers(ortpatch, replace, save, kind):
    pool(save, kind)
    graph = replace()
    assert ([node.op_type for node in graph.node], len(graph.initializer)) == (["MaxPool"], 0)
    done = ortpatch("compare", "model.onnx", "replaced.onnx", "--level", "none", "--python", peers.stock("1.21.0"))
    assert done.status == 0, done.out + done.err


@pytest.mark.parametrize(
    "changes",
    [
        {"scale2": 0.2},
        {"zero2": 4},
        {"scale": -0.1, "scale2": -0.1},
        {"scale": [0.1, 0.2], "scale2": [0.1, 0.2], "zero": [3, 3], "zero2": [3, 3]},
        {"kind": "int16"},
        {"opset": 11},
        {"outputs": "p, i"},
        {"inputs": ", float scale"},
    ],
    ids=str,
)
def test_maxpool_stays_where_the_drop_would_be_wrong(replace, save, changes):
    assert pool(save, **changes).graph == replace()
