"""How far the catalog's models go, and how far a given wheel can follow."""

from collections.abc import Callable

import onnx
import onnx.parser
from onnx import helper

NEWEST_OPSET = 29
_STOCK_OPSET = 22  # The newest that ONNX Runtime 1.21 loads.
# Some releases accept an opset, but have no kernels for its quantizers.
_PROBE = """probe (float[1] x, float scale) => (float[1] y) {
    integers = QuantizeLinear (x, scale)
    y = DequantizeLinear (integers, scale)
}"""


def ir_version(opset: int) -> int:
    """That of ONNX Runtime 1.21, unless the opset needs a later one."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", max(opset, _STOCK_OPSET))])


def newest_loaded(loads: Callable[[onnx.ModelProto], bool]) -> int:
    """The newest opset at which to try a wheel. `loads` says whether it takes a model."""
    for opset in range(min(NEWEST_OPSET, onnx.defs.onnx_opset_version()), _STOCK_OPSET, -1):
        if loads(onnx.parser.parse_model(f'<ir_version: {ir_version(opset)}, opset_import: ["" : {opset}]> {_PROBE}')):
            return opset
    return _STOCK_OPSET
