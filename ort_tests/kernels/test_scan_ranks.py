"""Scan with a body whose outputs have no rank until it runs."""

import numpy as np
import onnx
import pytest

from support.graphs import random
from support.sessions import assert_same, run


@pytest.mark.parametrize("step", [(), (2,), (2, 3)])
@pytest.mark.parametrize("opset", [8, 9, 21])
def test_a_body_of_unknown_rank(opset: int, step: tuple[int, ...]) -> None:
    batch, lengths = ((2,), '"", ') if opset == 8 else ((), "")
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g (float[] start, float[] x) => (float[] last, float[] sums) {{
            last, sums = Scan <num_scan_inputs = 1, body = add (float[] old, float[] row) => (float[] new, float[] y) {{
                new = Add (old, row)
                y = Identity (new)
            }}> ({lengths}start, x)
        }}""")
    x = random((*batch, 4, *step))
    expected = [np.asarray(x.sum(len(batch))), x.cumsum(len(batch))]
    assert_same(run(model, {"start": np.zeros(batch + step, "float32"), "x": x}), expected, 1e-5)
