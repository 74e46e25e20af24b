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


def test_run_options_may_be_absent(session):
    options = onnxruntime.RunOptions()
    assert session.run(None, FEEDS, None) == session.run(None, FEEDS, options) == [7, 3]
    options.terminate = True
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, FEEDS, options)
    with pytest.raises(TypeError, match="incompatible function arguments"):
        session.run(None, FEEDS, "no options")
