"""Prints the schemas and CPU kernels of this interpreter's onnxruntime as JSON. It is run as a script."""

import json

from onnxruntime.capi import _pybind_state as native


def _parameters(parameters):
    return [[each.name, each.typeStr, each.option.name, sorted(each.types)] for each in parameters]


def _schema(schema):
    return {
        "domain": schema.domain,
        "name": schema.name,
        "version": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": _parameters(schema.inputs),
        "outputs": _parameters(schema.outputs),
        "attributes": {name: int(each.type) for name, each in schema.attributes.items()},
    }


if __name__ == "__main__":
    kernels = [
        [kernel.domain, kernel.op_name, *kernel.version_range, kernel.type_constraints]
        for kernel in native.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    ]
    print(json.dumps({"schemas": [_schema(each) for each in native.get_all_operator_schema()], "kernels": kernels}))
