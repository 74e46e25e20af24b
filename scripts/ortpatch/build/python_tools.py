"""The wheel's pure-Python tools, brought up to date from a newer official wheel.

Exporters import modules that the pinned release lacks, and its quantizer calls functions that ONNX has since removed.
"""

import ast
import re
import zipfile
from pathlib import Path

from ortpatch.errors import BuildError
from ortpatch.progress import say

Files = dict[str, bytes]

# The modules that the release lacks are added. The tuner for CUDA kernels has nothing to tune here.
_TAKEN = re.compile(r"onnxruntime/(quantization|tools|transformers)/(?!fpa_intb_tune).*\.py")
# These are also replaced. The newer transformers/ drops many public names, so the release's stays.
_REPLACED = ("onnxruntime/quantization/", "onnxruntime/tools/symbolic_shape_infer.py")

_BASE_QUANTIZER = "onnxruntime/quantization/base_quantizer.py"
_QNN_PREPROCESS = "onnxruntime/quantization/execution_providers/qnn/preprocess.py"
_NEW_PARAMETER = b"    exclude_initializer_from_input: bool = False,\n"
_LAST_PARAMETER = b"    dynamic_input_shapes: list[tuple[str, str]] | None = None,\n"
_EDITS = {
    # Names that ONNX has removed.
    "onnxruntime/transformers/fusion_utils.py": [
        (b"            from onnx import mapping\n\n", b""),
        (b"mapping.TENSOR_TYPE_TO_NP_TYPE[tensor.data_type]", b"helper.tensor_dtype_to_np_dtype(tensor.data_type)"),
    ],
    "onnxruntime/tools/symbolic_shape_infer.py": [
        (b"helper.make_sequence_value_info", b"helper.make_tensor_sequence_value_info"),
    ],
    # The release's parameters keep their positions.
    _QNN_PREPROCESS: [(_NEW_PARAMETER, b""), (_LAST_PARAMETER, _LAST_PARAMETER + _NEW_PARAMETER)],
}


def _modules(wheel: Path) -> Files:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if _TAKEN.fullmatch(name)}


def _function(source: bytes, name: str) -> ast.FunctionDef:
    return next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef) and node.name == name)


def _with_opset_check(newer: bytes, older: bytes) -> bytes:
    """BaseQuantizer.check_opset_version is the one public name that the newer quantization/ has lost."""
    method, end = _function(older, "check_opset_version"), _function(newer, "quantize_bias_static_impl").end_lineno
    lines = newer.splitlines(keepends=True)
    lines[end:end] = [b"\n", *older.splitlines(keepends=True)[method.lineno - 1 : method.end_lineno]]
    return b"".join(lines)


def _edited(name: str, content: bytes, release: Files) -> bytes:
    for old, new in _EDITS.get(name, ()):
        if content.count(old) != 1:
            raise BuildError(f"{name} has changed with its pin: it should hold {old.decode().strip()!r} once")
        content = content.replace(old, new)
    return _with_opset_check(content, release[name]) if name == _BASE_QUANTIZER else content


def renewed(files: Files, official_wheel: Path, newer_wheel: Path) -> Files:
    """`files` with the newer tools. A module that a patch or the user's own source changes is left as it is."""
    release, newer = _modules(official_wheel), _modules(newer_wheel)
    wanted = {name: content for name, content in newer.items() if name not in release or name.startswith(_REPLACED)}
    wanted = {name: release[name] for name in _EDITS if name in release} | wanted
    result = dict(files)
    for name, content in wanted.items():
        if name in files and (name not in release or files[name].splitlines() != release[name].splitlines()):
            say(f"note: the source has its own {name}, so the wheel keeps that one")
        else:
            result[name] = _edited(name, content.replace(b"\r\n", b"\n"), release)
    return result
