"""The call of `run`: the names that a session keeps between runs, and its options."""

import numpy as np
import onnxruntime
import pytest

from support.graphs import parse

GRAPH = "g (float[1] a, float[1] b, optional(float[1]) c) => (float[1] sum, float[1] difference)"
BODY = "{ sum = Add (a, b) difference = Sub (a, b) }"
FEEDS = {"a": np.float32([5]), "b": np.float32([2])}


@pytest.fixture
def session():
    return onnxruntime.InferenceSession(parse(f"{GRAPH} {BODY}").SerializeToString())


def test_all_outputs_come_after_a_run_that_asked_for_one(session):
    assert [session.run(names, FEEDS) for names in (None, ["difference"], [])] == [[7, 3], [3], [7, 3]]
    session.set_providers(["CPUExecutionProvider"])
    assert session.run(None, FEEDS | {"c": np.float32([0])}) == [7, 3]


def test_a_missing_input_is_named_after_a_good_run(session):
    session.run(None, FEEDS | {"c": None})
    with pytest.raises(ValueError, match=r"Required inputs \(\['b'\]\) are missing from input feed \(\['a'\]\)"):
        session.run(None, {"a": FEEDS["a"]})


def run_on_values(session, options):
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    return [value.numpy() for value in session.run_with_ort_values(None, values, options)]


def run_bound(session, options):
    binding = session.io_binding()
    for name, array in FEEDS.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding, options)
    return binding.copy_outputs_to_cpu()


def run_on_arrays(session, options):
    return session.run(None, FEEDS, options)


@pytest.mark.parametrize("run", [run_on_arrays, run_on_values, run_bound])
def test_run_options_may_be_absent(session, run):
    options = onnxruntime.RunOptions()
    assert run(session, None) == run(session, options) == [7, 3]
    options.terminate = True
    with pytest.raises(Exception, match="terminate flag"):
        run(session, options)
    with pytest.raises(TypeError, match="incompatible function arguments"):
        run(session, "no options")
