"""The inputs that a model in text asks for."""

import re
from pathlib import Path

import onnx

from ortpatch.catalog import cases
from ortpatch.files import read_text
from ortpatch.runtime.runner import Values


def header_inputs(path: Path, model: onnx.ModelProto) -> Values:
    """The inputs that a case of the catalog asks for."""
    if path.suffix.lower() != cases.SUFFIX or not re.search(r"^#\s*inputs\s*:", read_text(path), re.MULTILINE):
        return {}
    case = cases.load_case(path)
    return {name: value for name, value in case.feeds(model).items() if name in case.inputs}
