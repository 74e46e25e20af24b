"""The losses that `ortpatch audit MODEL` reports, on stock wheels."""

import platform
import sys

import numpy as np
import onnx
import pytest

from ortpatch.audit import shares
from ortpatch.audit.losses import find_losses
from ortpatch.audit.losses.remedies import Remedy
from ortpatch.exports.small import FOLDER, RECIPES
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Info, Options, Runner
from support.graphs import parse, random

ATTENTION = {"unfused attention": 1}
EXPORTS = {
    "bert": ATTENTION,
    "bert-dynamic": ATTENTION,
    "bert-int4-weights": ATTENTION,
    "bert-int8-weights": ATTENTION,
    "bert-static": {
        "quantized MatMul that runs in float": 4,
        "quantized Add that runs in float": 2,
        "quantized Softmax that runs in float": 1,
    },
    "llama-torch": {"unfused attention": 2, "unfused RMSNorm": 5, "unfused rotary embedding": 4},
    "resnet-static": {
        "quantized Conv that runs in float": 5,
        "quantized Add that runs in float": 2,
        "Q/DQ pair left around MaxPool": 1,
    },
    "whisper-encoder": {"unfused attention": 2},
}


@pytest.fixture
def newest(audit):
    """The JSON report of a model that has no fault, on the newest release that these counts are known for."""

    def run(path, *words):
        status, report = audit(path, "--json", "--python", peers.stock("1.32.0"), *words)
        assert status == 0, report
        return report

    return run


def counts(report):
    return {loss["what"]: loss["count"] for loss in report["losses"]}


def saved(folder, model):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("name", [recipe.name for recipe in RECIPES if recipe.name != "bert-float16"])
def test_an_export_runs_without_flags_and_has_just_its_losses(newest, name):
    report = newest(FOLDER / f"{name}.onnx")
    if name.endswith("static") and report["runtime"]["machine"] != "x86_64":
        pytest.skip("other machines have int8 kernels")
    assert counts(report) == EXPORTS.get(name, {})
    remedy = "uint8_activations" if name.endswith("static") else "opset_version=23"
    assert all(remedy in loss["remedy"] for loss in report["losses"])
    measured = [loss["share"] for loss in report["losses"]]
    assert measured == sorted(measured, reverse=True)
    assert all(0 <= share < 1 for share in measured)


@pytest.mark.parametrize("name", EXPORTS)
def test_our_wheel_mends_what_it_is_advised_for(newest, audit, name):
    if name.endswith("static") and platform.machine() != "x86_64":
        pytest.skip("other machines have int8 kernels")
    assert all(Remedy.OUR_WHEEL.value in loss["remedy"] for loss in newest(FOLDER / f"{name}.onnx")["losses"])
    status, report = audit(FOLDER / f"{name}.onnx", "--json", "--python", sys.executable)
    assert (status, counts(report)) == (0, {})


def test_what_float16_costs_is_put_down_to_it(newest):
    losses = {loss["what"]: loss for loss in newest(FOLDER / "bert-float16.onnx")["losses"]}
    assert losses.pop("unfused attention")["cause"] is None
    assert {"unfused Gelu", "Softmax expanded into five nodes", "Cast inside the graph"} <= losses.keys()
    assert {(loss["cause"], loss["remedy"]) for loss in losses.values()} == {("float16", Remedy.OUR_WHEEL.value)}


def test_the_text_has_the_share_the_remedy_and_the_inputs(audit):
    status, text = audit(FOLDER / "bert.onnx", "--shape", "input_ids:2x5")
    loss, remedy, inputs = text.splitlines()[-3:]
    assert status == 0
    assert loss.startswith("  1 x unfused attention") and loss.endswith("% of the run's time")
    assert remedy.endswith("opset_version=23; that opset needs a newer release")
    assert inputs == "timed on one thread, with input_ids [2, 5], attention_mask [2, 5], token_type_ids [2, 5]"


def test_our_wheel_is_not_told_to_install_itself():
    ours = Info("1.21.0", "ORT Build Info: ortpatch=1.21.0+ortpatch.2", "3.11", "x86_64")
    assert Remedy.OUR_WHEEL.advice(ours) is None
    assert Remedy.OPSET_23.advice(ours) == Remedy.OPSET_23.value


def test_a_share_follows_the_work_in_nodes_without_names(newest, tmp_path):
    graph = """g (float[1, N, 32] q, float[1, 32, N] k, float[M, 512] x) => (float[1, N, 32] y, float[M, 512] z) {
        s = MatMul(q, k)
        p = Softmax(s)
        y = MatMul(p, q)
        z = MatMul(x, w)
    }"""
    path = saved(tmp_path, parse(graph, w=random([512, 512])))
    (long,) = newest(path, "--shape", "q:1x1024x32", "--shape", "x:1x512")["losses"]
    (short,) = newest(path, "--shape", "q:1x2x32", "--shape", "x:1024x512")["losses"]
    assert short["share"] < 0.2 < 0.8 < long["share"]


def test_shares_leave_out_the_first_run_and_count_a_loops_body_once():
    def run(loop, body, other):
        times = [("body", body), ("body", body), ("loop", loop), ("other", other)]
        return [*({"name": f"{name}_kernel_time", "dur": time} for name, time in times), {"name": "model_run"}]

    events = [*run(9000, 4000, 1), *run(60, 25, 40), *run(60, 25, 40), *run(60, 25, 999)]
    assert shares.from_events(events, {"loop", "other"}) == {"loop": 0.6, "body": 0.5, "other": 0.4}
    assert shares.from_events(events[:3], {"loop", "other"}) is None


ATTENDS = "s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"
RMS = "q = Pow(x, two) m = ReduceMean<axes = [-1]>(q) e = Add(m, eps) r = Sqrt(e) n = Div(x, r) y = Mul(gain, n)"
GELU = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"


@pytest.mark.parametrize(
    ("nodes", "what"),
    [
        (ATTENDS, "unfused attention"),
        ("t = MatMul(x, k) u = Div(t, two) s = Add(k, u) p = Softmax(s) y = MatMul(p, x)", "unfused attention"),
        (ATTENDS.replace("MatMul(x, k)", "MatMul(x, w)"), None),  # A classifier's Softmax.
        (ATTENDS.replace("MatMul(p, x)", "MatMul(p, w)"), None),
        (ATTENDS.replace("y =", "v =") + " y = Add(v, p)", None),  # No fused operator gives the probabilities.
        (ATTENDS.replace("y =", "v =") + " y = Add(v, s)", None),
        (RMS, "unfused RMSNorm"),
        (RMS.replace("Pow(x, two)", "Mul(x, x)"), "unfused RMSNorm"),
        (RMS.replace("n = Div(x, r)", "i = Div(one, r) n = Mul(i, x)"), "unfused RMSNorm"),
        (RMS.replace("two", "half"), None),
        (RMS.replace("[-1]", "[0]"), None),
        (RMS.replace("Div(x, r)", "Div(k, r)"), None),
        (RMS.replace("Div(x, r)", "Div(r, x)"), None),
        (RMS.replace("eps", "k"), None),
        ("a = ReduceMean<axes = [1]>(x) c = Sub(x, a) " + RMS.replace("(x,", "(c,"), "unfused LayerNorm"),
        (GELU, "unfused Gelu"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, half) y = Mul(m, a)", "unfused Gelu"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(a, half) y = Mul(m, x)", "unfused Gelu"),
        (GELU.replace("Mul(x, a)", "Mul(k, a)"), None),
        (GELU.replace("half", "two"), None),
    ],
)
def test_a_layer_is_told_from_its_look_alikes(nodes, what):
    numbers = {"one": 1, "two": 2, "half": 0.5, "eps": 1e-5, "root": 2**0.5}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    graph = f"g (float[4, 4] x, float[4, 4] k) => (float[4, 4] y) {{ {nodes} }}"
    model = parse(graph, 17, w=random([4, 4]), gain=random(4), **constants)
    assert [loss.what for loss in find_losses(model, "x86_64")] == ([what] if what else [])


def shared_activation(dtype, end="q = QuantizeLinear(c, scale, zero) y = DequantizeLinear(q, scale, zero)"):
    """A Conv whose quantized input has a second reader, as a residual has."""
    graph = f"""g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y, float[1, 4, 8, 8] z) {{
        i = QuantizeLinear(x, scale, zero)
        a = DequantizeLinear(i, scale, zero)
        z = Sin(a)
        k = DequantizeLinear(w, scale)
        c = Conv(a, k)
        {end}
    }}"""
    return parse(graph, scale=np.float32(0.1), zero=dtype(1), w=random([4, 4, 1, 1], np.int8) // 8)


@pytest.mark.parametrize(("dtype", "causes"), [(np.int8, ["int8 activations"]), (np.uint8, []), (np.int16, [])])
def test_only_int8_activations_keep_a_conv_in_float(newest, tmp_path, dtype, causes):
    report = newest(saved(tmp_path, shared_activation(dtype)))
    if report["runtime"]["machine"] != "x86_64":
        pytest.skip("other machines have int8 kernels")
    assert [loss["cause"] for loss in report["losses"]] == causes


def test_a_conv_without_a_quantized_result_is_not_sent_to_the_plugin(newest, tmp_path):
    (loss,) = newest(saved(tmp_path, shared_activation(np.int8, "y = Cos(c)")))["losses"]
    assert (loss["cause"], loss["remedy"]) == ("a float result", Remedy.QUANTIZE_RESULTS.value)


def test_a_weight_that_is_dequantized_at_every_run_and_its_remedy(newest, tmp_path):
    graph = "g (float[1, 3, 8] x) => (float[1, 2, 8] y) { k = DequantizeLinear(w, scale) y = Conv(x, k) }"
    path = saved(tmp_path, parse(graph, scale=np.float32(0.1), w=random([2, 3, 1], np.int8)))
    (loss,) = newest(path)["losses"]
    assert (loss["what"], loss["first"]) == ("weight of a Conv dequantized at every run", "k")
    assert 'session.disable_quant_qdq to "1"' in loss["remedy"]
    with Runner(peers.stock("1.32.0")) as runner:
        runner.run(path, None, Options(config={"session.disable_quant_qdq": "1"}, save_optimized=tmp_path / "o.onnx"))
    assert find_losses(onnx.load(tmp_path / "o.onnx"), "x86_64") == []


def test_saturation_is_a_note_unless_a_tolerance_says_otherwise(audit, tmp_path):
    graph = """g (uint8[1, 64] x) => (float[1, 4] y) {
        a = DequantizeLinear(x, scale, zero)
        k = DequantizeLinear(w, scale, middle)
        y = MatMul(a, k)
    }"""
    weight = np.full((64, 4), 127, np.int8)
    path = saved(tmp_path, parse(graph, scale=np.float32(1), zero=np.uint8(0), middle=np.int8(0), w=weight))
    feeds = {"x": np.full((1, 64), 255, np.uint8)}
    with Runner(peers.stock("1.21.0")) as runner:
        if runner.run(path, feeds).outputs["y"][0, 0] == 64 * 255 * 127:
            pytest.skip("this CPU's products do not saturate")
    np.savez(tmp_path / "inputs.npz", **feeds)
    status, text = audit(path, "--inputs", tmp_path / "inputs.npz")
    assert (status, "saturate on this CPU unless session.x64quantprecision is 1" in text) == (0, True)
    assert audit(path, "--inputs", tmp_path / "inputs.npz", "--rtol", "0.01")[0] == 1
