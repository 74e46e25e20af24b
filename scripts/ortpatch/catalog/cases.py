"""Small valid models that some release gets wrong, and their twins that its optimizer must still rewrite.

Each is a file in cases/: `# key: value` lines, then ONNX's text syntax. docs/audit.md describes the keys.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

from ortpatch.errors import InputError
from ortpatch.files import read_text

FOLDER = Path(__file__).with_suffix("")
SUFFIX = ".onnxtxt"
KERNEL = "kernel"  # stands for the pass of a case that fails with the optimizer off

_OPERATORS = (r"[\w|]+(\s+[\w|]+)*", "operator types")
# For each key: what its value must match, and that in words.
_FORMS = {
    "pass": (r"[A-Za-z]\w*|none \(.+\)", "the class name of one pass, or none and the kernel in brackets"),
    "fault": (r".+", "a sentence"),
    "twin": (r".+", "a sentence"),
    "report": (r".+", "a public issue or pull request"),
    "note": (r".+", "a sentence"),
    "expect": (r"same|reference", "same or reference"),
    "reload": (r"yes|no", "yes or no"),
    "absent": _OPERATORS,
    "present": _OPERATORS,
    "inputs": (r"\{.*\}", 'a JSON object, such as {"x": [1, 2]}'),
}
_DYNAMIC_SIZE = 3


@dataclass(frozen=True)
class Case:
    path: Path
    optimizer: str
    description: str
    source: str = field(repr=False)
    twin: bool = False
    report: str | None = None
    reference: bool = False  # The right values are onnx.reference's, as the unoptimized run is itself wrong.
    absent: tuple[str, ...] = ()
    present: tuple[str, ...] = ()  # "A|B" stands for either.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    reload: bool = False  # The saved optimized model must load again, and give the same outputs.

    @property
    def name(self) -> str:
        return self.path.stem

    def model(self) -> onnx.ModelProto:
        return parse_model(self.source, self.path)

    def feeds(self, model: onnx.ModelProto) -> dict[str, NDArray[Any]]:
        """The header's inputs, and seeded values for the others that have no default."""
        declared = {value.name: value.type.tensor_type for value in model.graph.input}
        if unknown := self.inputs.keys() - declared.keys():
            raise InputError(f"{self.path}: the model has no input {min(unknown)!r}")
        defaults = {tensor.name for tensor in model.graph.initializer}
        random = np.random.default_rng(0)
        feeds = {}
        for name, tensor in declared.items():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if name in self.inputs:
                feeds[name] = np.asarray(self.inputs[name], dtype)
            elif name not in defaults:
                shape = [dim.dim_value if dim.HasField("dim_value") else _DYNAMIC_SIZE for dim in tensor.shape.dim]
                low, high = {"i": (-3, 4), "u": (0, 4), "b": (0, 2)}.get(dtype.kind, (-3, 3))
                draw = random.integers if dtype.kind in "iub" else random.uniform
                feeds[name] = np.asarray(draw(low, high, shape)).astype(dtype)
        return feeds


def parse_model(text: str, path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise InputError(f"{path}: not ONNX text syntax: {' '.join(reason.split())}") from None


def _header(text: str, path: Path) -> dict[str, str]:
    header: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line:
            continue
        if not line.startswith("#"):
            break
        key, _, value = (part.strip() for part in line[1:].partition(":"))
        if key not in _FORMS or key in header:
            raise InputError(f"{path}:{number}: expected '# key: value', once for each key of {', '.join(_FORMS)}")
        pattern, words = _FORMS[key]
        if not re.fullmatch(pattern, value):
            raise InputError(f"{path}:{number}: {key} takes {words}, not {value!r}")
        header[key] = value
    return header


def load_case(path: Path) -> Case:
    text = read_text(path)
    header = _header(text, path)
    if "pass" not in header or ("fault" in header) == ("twin" in header):
        raise InputError(f"{path}: a case needs a '# pass:' line, and either '# fault:' or '# twin:'")
    if "twin" in header and not header.keys() & {"present", "absent"}:
        raise InputError(f"{path}: a twin needs '# present:' or '# absent:' to show that the pass still runs")
    kernel = header["pass"].split()[0] == "none"
    if kernel and header.get("expect") != "reference":
        raise InputError(f"{path}: a case with no pass is wrong unoptimized too, so it needs '# expect: reference'")
    try:
        inputs = json.loads(header.get("inputs", "{}"))
    except ValueError as error:
        raise InputError(f"{path}: '# inputs:' is not JSON: {error}") from None
    return Case(
        path,
        KERNEL if kernel else header["pass"],
        header.get("fault") or header["twin"],
        text,
        twin="twin" in header,
        report=header.get("report"),
        reference=header.get("expect") == "reference",
        absent=tuple(header.get("absent", "").split()),
        present=tuple(header.get("present", "").split()),
        inputs=inputs,
        reload=header.get("reload") == "yes",
    )


def load_cases(folder: Path = FOLDER) -> list[Case]:
    return [load_case(path) for path in sorted(folder.glob(f"*{SUFFIX}"))]
