"""Weights that the caller gives in the session options take the place of the model's own in every pass."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from support import weights
from support.cpu import has_float16_arithmetic
from support.graphs import Array, parse, random, type_name
from support.sessions import assert_same, run

EXAMPLES = weights.examples()
OWN = [name for name in EXAMPLES if "layer-" in name or "convolution" in name or name.endswith("-transpose")]
Giver = Callable[[ort.SessionOptions, onnx.ModelProto, Mapping[str, Array]], Any]
"""Gives values for a model's weights, and returns what must stay alive."""


def shared(options: ort.SessionOptions, _: onnx.ModelProto, arrays: Mapping[str, Array]) -> Any:
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    return values


def _refer_to_files(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> None:
    for tensor in model.graph.initializer:
        if tensor.name in arrays:
            onnx.external_data_helper.set_external_data(tensor, tensor.name)
            tensor.ClearField("raw_data")


def external(options: ort.SessionOptions, model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Any:
    _refer_to_files(model, arrays)
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
    options.add_external_initializers(list(arrays), values)
    return values


def shared_without_a_file(options: ort.SessionOptions, model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Any:
    _refer_to_files(model, arrays)
    return shared(options, model, arrays)


def files_in_memory(options: ort.SessionOptions, model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Any:
    _refer_to_files(model, arrays)
    files = [array.tobytes() for array in arrays.values()]
    options.add_external_initializers_from_files_in_memory(list(arrays), files, [len(data) for data in files])
    return files


def given(
    model: onnx.ModelProto, give: Giver = shared, **members: Any
) -> tuple[ort.InferenceSession, dict[str, Array]]:
    """A session of `model` with ones for weights, which is given the true ones; and the arrays that hold these."""
    model, options = copy.deepcopy(model), ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, "log_severity_level": 3, **members}.items():
        setattr(options, name, value)
    arrays = {}
    for tensor in filter(weights.is_weight, model.graph.initializer):
        arrays[tensor.name] = numpy_helper.to_array(tensor).copy()
        tensor.CopyFrom(numpy_helper.from_array(np.ones_like(arrays[tensor.name]), tensor.name))
    alive = give(options, model, arrays)
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    session.given_values = alive
    return session, arrays


def tolerance(name: str) -> float:
    return 2e-2 if name.endswith("float16") or "int4" in name else 1e-4


@pytest.mark.parametrize("name", [n if n in OWN else pytest.param(n, marks=pytest.mark.native) for n in EXAMPLES])
def test_every_pass_uses_the_given_weights(name: str) -> None:
    model, feeds = EXAMPLES[name].model, EXAMPLES[name].feeds
    assert_same(given(model)[0].run(None, feeds), run(model, feeds), tolerance(name))


@pytest.mark.parametrize("give", [external, files_in_memory, shared_without_a_file])
@pytest.mark.parametrize("name", ["layer-float32", "layer-float16", "convolution-float16", "large-transpose"])
def test_each_way_to_give_weights(name: str, give: Giver) -> None:
    model, feeds = EXAMPLES[name].model, EXAMPLES[name].feeds
    assert_same(given(model, give)[0].run(None, feeds), run(model, feeds), tolerance(name))


@pytest.mark.parametrize("width", [4, 300])
@pytest.mark.parametrize("body", ["y = MatMul (x, w)", "p = MatMul (x, w) y = Relu (p)"])
def test_a_float16_weight_stays_shared(width: int, body: str) -> None:
    """A session that shares the caller's array sees what the caller writes to it."""
    model = parse(
        f"g (float16[1, {width}] x) => (float16[1, {width}] y) {{ {body} }}", w=np.full((width, width), 2, "f2")
    )
    session, arrays = given(model)
    feeds = {"x": np.ones((1, width), np.float16)}
    assert (session.run(None, feeds)[0] == 2 * width).all()
    arrays["w"][...] = 3
    assert (session.run(None, feeds)[0] == 3 * width).all()


def test_a_float16_filter_stays_shared() -> None:
    text = "g (float16[1, 16, 2, 2] x) => (float16[1, 16, 2, 2] y) { y = Conv (x, w) }"
    session, arrays = given(parse(text, w=np.full((16, 16, 1, 1), 2, "f2")))
    feeds = {"x": np.ones((1, 16, 2, 2), np.float16)}
    assert (session.run(None, feeds)[0] == 32).all()
    arrays["w"][...] = 3
    # ARM's float16 kernel packs its filter, as on the stock wheel.
    assert (session.run(None, feeds)[0] == (32 if has_float16_arithmetic() else 48)).all()


def test_the_projections_of_an_attention_layer_stay_shared() -> None:
    example = weights.attention_layer("float16")
    session, arrays = given(example.model)
    assert_same(session.run(None, example.feeds), run(example.model, example.feeds), 2e-2)
    arrays["wv"][...] = 0
    assert not session.run(None, example.feeds)[0].any()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_weight_of_a_subgraph_can_be_given(dtype: str) -> None:
    kind = type_name(dtype)
    graph = f"""g ({kind}[2] x, bool c) => ({kind}[2] y) {{
        y = If (c) <then_branch = a () => ({kind}[2] p) <{kind}[2] w = {{0, 0}}> {{ n = Neg (w) p = Add (x, n) }},
                    else_branch = b () => ({kind}[2] q) {{ q = Neg (x) }}> }}"""
    x, options = random(2, dtype), ort.SessionOptions()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    options.add_initializer("w", value)
    session = ort.InferenceSession(parse(graph).SerializeToString(), options)
    assert not session.run(None, {"x": x, "c": np.array(True)})[0].any()


@pytest.mark.parametrize("name", ["convolution-float32", "convolution-float16", "large-transpose"])
def test_a_saved_model_holds_the_given_weights(name: str, tmp_path: Path) -> None:
    model, feeds = EXAMPLES[name].model, EXAMPLES[name].feeds
    given(model, optimized_model_filepath=str(tmp_path / "saved.onnx"))
    assert_same(run(tmp_path / "saved.onnx", feeds), run(model, feeds), tolerance(name))
