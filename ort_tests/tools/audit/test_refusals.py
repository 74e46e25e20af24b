"""Models that refuse the inputs which `ortpatch audit` makes up first."""

import numpy as np
import onnx
import pytest

from support.graphs import parse, random


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_other_sizes_are_tried(audit, path):
    graph = "g (float[B, N, 2] x) => (float[B, 224, 2] y) { y = Reshape(x, s) }"
    onnx.save(parse(graph, s=np.array([0, 224, 2])), path)
    assert audit(path)[0] == 0


def test_the_error_names_the_input_at_fault_and_a_flag_that_works(audit, path):
    graph = "g (float[B, N, 2] x, float[M] v) => (float[B, 77, 2] y, float[M] z) { y = Reshape(x, s) z = Neg(v) }"
    model = parse(graph, s=np.array([0, 77, 2]))
    model.graph.node[0].name = "reshape"
    onnx.save(model, path)
    status, error = audit(path)
    assert status == 2
    assert error.splitlines()[1:] == [
        "  input 'x' was made up, with the shape [1, 8, 2]: "
        "give its shape with --shape x:NxNx2, or its values with --inputs x=FILE.npy"
    ]
    assert "give another shape with --shape x:NxNx2" in audit(path, "--shape", "x:1x76x2")[1]
    assert audit(path, "--shape", "x:1x77x2")[0] == 0


def test_an_input_of_a_fixed_shape_needs_its_values(audit, path):
    onnx.save(parse("g (int64[2] size) => (float[A, B] y) { y = Reshape(w, size) }", w=random(121)), path)
    status, error = audit(path)
    assert status == 2
    assert error.endswith("input 'size' was made up, with the shape [2]: give its values with --inputs size=FILE.npy\n")
