"""SparseToDenseMatMul follows the indices of its sparse input, so it has to check them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.graphs import Array
from support.sessions import assert_same, session

CPU = ort.OrtDevice.make("cpu", 0)
VALID = {"coo": [[[0, 1], [1, 0]]], "csr": [[1, 0], [0, 1, 2]]}


def times_identity(form: str, indices: list[list[int]]) -> Array:
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (sparse_tensor(float[2, 2]) a, float[2, 2] b) => (float[2, 2] y) {
            y = com.microsoft.SparseToDenseMatMul (a, b)
        }""")
    arrays = [np.float32([3, 4]), *map(np.int64, indices)]
    sparse = getattr(ort.SparseTensor, f"sparse_{form}_from_numpy")([2, 2], *arrays, CPU)
    feeds = {
        "a": ort.OrtValue.ort_value_from_sparse_tensor(sparse),
        "b": ort.OrtValue.ortvalue_from_numpy(np.eye(2, dtype="float32")),
    }
    return session(model, log_severity_level=4).run_with_ort_values(None, feeds)[0].numpy().copy()


@pytest.mark.parametrize(
    ("form", "indices"),
    [
        ("coo", [[[0, -1], [1, 0]]]),
        ("coo", [[[-1, 1], [1, 0]]]),
        ("csr", [[2, 0], [0, 1, 2]]),
        ("csr", [[-1, 0], [0, 1, 2]]),
        ("csr", [[1, 0], [0, 3, 2]]),
        ("csr", [[1, 0], [0, 1, 3]]),
        ("csr", [[1, 0], [-1, 1, 2]]),
    ],
)
def test_an_index_out_of_range_is_refused(form, indices) -> None:
    assert_same([times_identity(form, VALID[form])], [np.float32([[0, 3], [4, 0]])])
    with pytest.raises(Exception, match="out of bounds"):
        times_identity(form, indices)
