"""What a wheel says of its operators: their revisions, parameters and attributes, and the types that have kernels."""

import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from ortpatch.errors import BuildError

OLDEST_OPSET = 7  # ORT promises nothing for older models.


class Parameter(NamedTuple):
    name: str
    variable: str  # Such as "T". Parameters with the same variable have the same type.
    option: str  # "Single", "Optional" or "Variadic".
    types: list[str]  # Such as "tensor(float)".


@dataclass(frozen=True)
class Revision:
    domain: str
    name: str
    version: int
    opsets: range  # Those in which this revision is the current one.
    inputs: list[Parameter]
    outputs: list[Parameter]
    attributes: dict[str, str]  # Name to kind, such as "INTS".
    kernels: list[dict[str, list[str]]]  # For each kernel, the types that it takes for each variable.


Operators = dict[str, list[Revision]]  # By "Add" or "com.microsoft::Gelu".


def key(domain: str, name: str) -> str:
    return f"{domain}::{name}" if domain else name


@cache
def dtype_of(kind: str) -> np.dtype[Any]:
    """The innermost element type of "tensor(float)", "seq(tensor(float))" or "map(string,tensor(float))"."""
    element = re.findall(r"\w+", kind)[-1]
    return np.dtype(helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(element.upper())))


def _described(python: str) -> dict[str, Any]:
    script = Path(__file__).with_name("describe.py").read_text()
    try:
        done = subprocess.run([python, "-c", script], capture_output=True, text=True, check=False)
    except OSError as error:
        raise BuildError(f"cannot start {python}: {error.strerror}") from None
    if done.returncode:
        raise BuildError(f"{python} cannot list its operators: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout)


def _parameters(rows: list[list[Any]]) -> list[Parameter]:
    # No kernel computes with complex numbers, and Python can pass neither them nor sparse tensors.
    return [Parameter(*row[:3], [kind for kind in row[3] if not re.search("complex|sparse", kind)]) for row in rows]


@cache
def operators(python: str) -> Operators:
    """Every operator that has a schema in the onnxruntime of this interpreter."""
    described = _described(python)
    kernels, schemas, newest = defaultdict(list), defaultdict(list), defaultdict(int)
    for domain, name, *kernel in described["kernels"]:
        kernels[key(domain, name)].append(kernel)
    for schema in sorted(described["schemas"], key=lambda schema: schema["version"]):
        schemas[key(schema["domain"], schema["name"])].append(schema)
        newest[schema["domain"]] = schema["version"]
    found = defaultdict(list)
    for name, history in schemas.items():
        domain = history[0]["domain"]
        ends = [schema["version"] for schema in history[1:]] + [newest[domain] + 1]
        for schema, end in zip(history, ends, strict=True):
            version = schema["version"]
            opsets = range(max(version, 1 if domain else OLDEST_OPSET), end)
            if opsets and not schema["deprecated"]:
                inputs, outputs = _parameters(schema["inputs"]), _parameters(schema["outputs"])
                types = [types for first, last, types in kernels[name] if first <= version <= last]
                kinds = {each: AttributeProto.AttributeType.Name(kind) for each, kind in schema["attributes"].items()}
                found[name].append(Revision(domain, schema["name"], version, opsets, inputs, outputs, kinds, types))
    return dict(found)
