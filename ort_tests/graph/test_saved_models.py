"""A model saved with optimized_model_filepath stands on its own."""

from pathlib import Path

import numpy as np
import onnx

from support.graphs import op_counts, parse
from support.sessions import session


def test_a_fused_4_bit_weight_is_saved(tmp_path: Path) -> None:
    body = "real = DequantizeLinear <axis = 0, block_size = 16> (w, scales) y = MatMul (x, real)"
    model = parse(f"g (float[1, 64] x) => (float[1, 8] y) {{ {body} }}", 21, scales=np.full((4, 8), 0.5, np.float32))
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [64, 8], [3] * 512))
    path = tmp_path / "saved.onnx"
    session(model, "extended", optimized_model_filepath=str(path))

    saved = onnx.load(path, load_external_data=False)
    assert op_counts(saved) == {"MatMulNBits": 1}
    # Checked before it is loaded: a saved address would be read as one.
    assert not any(weight.external_data for weight in saved.graph.initializer)
    (y,) = session(saved, "none").run(None, {"x": np.ones((1, 64), np.float32)})
    np.testing.assert_allclose(y, np.full((1, 8), 96), rtol=1e-5)
