"""Judging a model by what a wheel of ONNX Runtime really has."""
