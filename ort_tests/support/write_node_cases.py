"""Writes ONNX's node tests to the file that the argument names: serialized protos, which any platform can read."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def serialized(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value).SerializeToString()
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value).SerializeToString()
    tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
    return tensor.SerializeToString()


def main(file: Path) -> None:
    cases = {}
    for case in collect_testcases(None):
        graph = case.model.graph
        data = [
            (list(map(serialized, inputs, graph.input)), list(map(serialized, outputs, graph.output)))
            for inputs, outputs in case.data_sets
        ]
        cases[case.name.removeprefix("test_")] = case.model.SerializeToString(), data, case.rtol, case.atol
    file.write_bytes(pickle.dumps(cases, protocol=4))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
