"""Runs models in some interpreter's onnxruntime, in a child process, and compares outputs."""
