"""A script that prints, as JSON, the installed onnxruntime's version and what each of its schemas demands of a node."""

from __future__ import annotations

import importlib.metadata
import json
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native


def _version() -> str:
    """Only the distribution's version has a local part, such as ours."""
    try:
        return importlib.metadata.version("onnxruntime")
    except importlib.metadata.PackageNotFoundError:  # It is onnxruntime-gpu, or another variant.
        return str(ort.__version__)


def _signature(schema: Any) -> dict[str, Any]:
    return {
        "deprecated": schema.deprecated,
        "input_count": [schema.min_input, schema.max_input],
        "output_count": [schema.min_output, schema.max_output],
        "required": sorted(name for name, each in schema.attributes.items() if each.required),
        "attribute_types": {name: int(each.type) for name, each in schema.attributes.items()},
    }


if __name__ == "__main__":
    schemas: Any = getattr(native, "get_all_operator_schema", list)()  # Some wheels are built without it.
    found = [[each.domain, each.name, each.since_version, _signature(each)] for each in schemas]
    print(json.dumps({"version": _version(), "signatures": found}))
