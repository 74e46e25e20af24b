"""A patch set for ONNX Runtime, with the build, tests and tools around it."""

from ortpatch import moved

moved.install()
