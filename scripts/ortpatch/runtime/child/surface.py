"""A script that prints what the installed onnxruntime offers, as JSON: schemas, CPU kernels and Python names."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native


def _schemas() -> Iterator[dict[str, Any]]:
    for schema in native.get_all_operator_schema():
        yield {
            "domain": schema.domain,
            "name": schema.name,
            "revision": schema.since_version,
            "attributes": sorted(schema.attributes),
            "inputs": [[each.name, each.typeStr] for each in schema.inputs],
            "outputs": [[each.name, each.typeStr] for each in schema.outputs],
            "types": {each.type_param_str: list(each.allowed_type_strs) for each in schema.type_constraints},
        }


def _kernels() -> Iterator[dict[str, Any]]:
    for kernel in native.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            yield {
                "domain": kernel.domain,
                "name": kernel.op_name,
                "first": kernel.version_range[0],
                "last": kernel.version_range[1],
                "types": kernel.type_constraints,
            }


def _names(path: str, value: Any) -> Iterator[str]:
    """`path`, and below it the members of a class or the keywords of a function."""
    yield path
    if inspect.isclass(value):
        for name in dir(value):
            if not name.startswith("_") or name.startswith(("__array", "__dlpack")):
                member = getattr(value, name, None)
                yield from _names(f"{path}.{name}", member if inspect.isroutine(member) else None)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        parameters = inspect.signature(value).parameters.values()
        yield from (f"{path}.{each.name}=" for each in parameters if each.default is not each.empty)


def _python_names() -> Iterator[str]:
    for prefix, module in ("", ort), ("capi._pybind_state.", native):
        for name, value in vars(module).items():
            if not name.startswith("_") and not inspect.ismodule(value) and not (prefix and hasattr(ort, name)):
                yield from _names(prefix + name, value)
    root = Path(ort.__file__).parent
    for file in root.rglob("*.py"):
        parts = file.relative_to(root).with_suffix("").parts
        yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1) if not parts[end - 1].startswith("_"))


if __name__ == "__main__":
    print(json.dumps({"schemas": list(_schemas()), "kernels": list(_kernels()), "names": sorted({*_python_names()})}))
