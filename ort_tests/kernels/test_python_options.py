"""The session options and the log callback that programs for later releases use."""

import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.graphs import op_counts, parse, random
from support.sessions import optimize, session

WEIGHT = random((16, 16, 3, 3))
CONV = parse("g (float[1,16,8,8] x) => (float[1,16,6,6] y) { c = Conv(x, w) y = Relu(c) }", w=WEIGHT)
X = {"x": random((1, 16, 8, 8))}


def test_the_layout_level_reads_back_and_optimizes():
    levels, options = ort.GraphOptimizationLevel, ort.SessionOptions()
    assert (options.graph_optimization_level, int(levels.ORT_ENABLE_LAYOUT)) == (levels.ORT_ENABLE_ALL, 3)
    for level in levels.ORT_ENABLE_LAYOUT, levels.ORT_ENABLE_ALL, levels.ORT_ENABLE_BASIC, levels.ORT_ENABLE_LAYOUT:
        options.graph_optimization_level = level
        assert options.graph_optimization_level == level
    assert op_counts(optimize(CONV, graph_optimization_level=levels.ORT_ENABLE_LAYOUT)) == op_counts(optimize(CONV))


def with_external_weight():
    model = onnx.ModelProto()
    model.CopyFrom(CONV)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", 8, WEIGHT.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString(), bytes(8) + WEIGHT.tobytes()


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8)])
def test_external_data_comes_from_memory(kind):
    model, data = with_external_weight()
    options, buffer = ort.SessionOptions(), kind(data)
    options.add_external_initializers_from_files_in_memory(["weights"], [buffer], [len(data)])
    np.testing.assert_allclose(ort.InferenceSession(model, options).run(None, X), session(CONV).run(None, X), 0, 1e-4)


def test_the_options_hold_their_buffers_and_check_their_lengths():
    model, data = with_external_weight()
    options, buffer = ort.SessionOptions(), bytearray(data)
    for buffers, lengths in ([data], [len(data) + 1]), ([data], []), ([memoryview(data)[::2]], [1]):
        with pytest.raises(RuntimeError, match=r"must be contiguous and hold|equal length"):
            options.add_external_initializers_from_files_in_memory(["weights"], buffers, lengths)
    options.add_external_initializers_from_files_in_memory(["weights"], [buffer], [len(data) - 1])
    with pytest.raises(BufferError):
        buffer.clear()
    with pytest.raises(Exception, match="out of bounds"):
        ort.InferenceSession(model, options)


def test_fallback_can_be_turned_off():
    ort.InferenceSession(CONV.SerializeToString(), providers=[1])
    with pytest.raises(ValueError, match="providers"):
        ort.InferenceSession(CONV.SerializeToString(), providers=[1], enable_fallback=False)


@pytest.fixture
def set_callback():
    yield lambda *arguments: ort.set_default_logger_callback(*arguments)
    if hasattr(ort, "set_default_logger_callback"):
        ort.set_default_logger_callback(None)
    ort.set_default_logger_severity(2)


def fail_to_run():
    """Logs an error on the caller's thread, while that does not hold the GIL."""
    runner = session(parse("g (float[N] x, float[M] z) => (float[K] y) { y = Add(x, z) }"), logid="adder")
    with pytest.raises(Exception, match="Add"):
        runner.run(None, {"x": random(2), "z": random(3)})


def test_the_log_goes_to_a_callback(set_callback, capfd):
    records = []
    set_callback(lambda *record: records.append(record), 1)
    session(CONV, log_severity_level=-1)
    assert any(record[0] == 1 and "Initializing session" in record[4] for record in records)
    fail_to_run()
    severity, category, _, location, message = next(record for record in records if record[0] > 2)
    assert (severity, category, ".cc:" in location, "Add" in message) == (3, "onnxruntime", True, True)
    assert "Add" not in capfd.readouterr().err

    set_callback(None)
    records.clear()
    fail_to_run()
    assert not records and "Add" in capfd.readouterr().err


def test_a_callback_that_raises_or_logs_loses_no_message(set_callback, capfd, monkeypatch):
    raised = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: raised.append(error.exc_type))
    set_callback(lambda *_: 1 / 0)
    fail_to_run()
    assert raised == [ZeroDivisionError] and "Add" in capfd.readouterr().err
    set_callback(lambda *_: fail_to_run())
    fail_to_run()
    assert raised == [ZeroDivisionError] and "Add" in capfd.readouterr().err


def test_a_bad_callback_or_severity_is_refused(set_callback):
    with pytest.raises(TypeError, match="callable"):
        set_callback("print")
    with pytest.raises(RuntimeError, match="severity"):
        set_callback(print, 5)
