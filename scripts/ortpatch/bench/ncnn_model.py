"""Converts a network of one input and one output for ncnn, with its converter pnnx."""

import importlib.util
from pathlib import Path

import onnx

from ortpatch.build import process
from ortpatch.errors import BuildError
from ortpatch.runtime.runner import Values


def converter() -> Path:
    """The program in the package, whose Python half would need torch."""
    spec = importlib.util.find_spec("pnnx")
    if not spec or not spec.origin:
        raise BuildError("pnnx is not installed")
    return Path(spec.origin).with_name("pnnx")


def convert(model: Path, feeds: Values, folder: Path) -> tuple[Path, dict[str, str]]:
    """The model and the configuration that runtime/child/ncnn_engine.py takes."""
    (images,), loaded, copy = feeds.values(), onnx.load(model), folder / "converted.onnx"
    onnx.save(loaded, copy)  # pnnx writes beside its input.
    process.output([converter(), copy, "fp16=0", f"inputshape=[{','.join(map(str, images.shape))}]"], cwd=folder)
    return copy.with_suffix(".ncnn.param"), {"output": loaded.graph.output[0].name}
