"""The ways in which a model and its weights reach a session."""

from dataclasses import replace
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from ortpatch.models.graphs import all_graphs
from ortpatch.runtime.runner import Model, Options

BY_PATH, BESIDE_BYTES, IN_NAMED_FOLDER = STORAGES = "external", "external, from bytes", "external, in a named folder"
DATA_FILE = "weights.data"
_FOLDER = "session.model_external_initializers_file_folder_path"


def with_external_weights(model: onnx.ModelProto) -> tuple[onnx.ModelProto, bytes]:
    """A copy of the model, and the content of its DATA_FILE."""
    copy, data = onnx.ModelProto(), bytearray()
    copy.CopyFrom(model)
    for graph in all_graphs(copy.graph):
        for tensor in graph.initializer:
            if tensor.raw_data:
                data += bytes(-len(data) % 8)
                set_external_data(tensor, DATA_FILE, len(data), len(tensor.raw_data))
                data += tensor.raw_data
                tensor.ClearField("raw_data")
    return copy, bytes(data)


def stored(model: onnx.ModelProto, storage: str, options: Options, folder: Path) -> tuple[Model, Options]:
    """What to give a runner. The files in `folder` serve until the next call."""
    model, data = with_external_weights(model)
    (folder / DATA_FILE).write_bytes(data)
    if storage == BY_PATH:
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx", options
    if storage == BESIDE_BYTES:
        return model, replace(options, directory=folder)
    return model, replace(options, config={_FOLDER: str(folder)})
