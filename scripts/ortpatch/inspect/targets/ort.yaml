format: 1
name: ort
source: >-
  ONNX Runtime's PyPI wheels from 1.15 on, by loading a model of each opset and IR version in them; for earlier
  releases, and for the lowest opset, onnxruntime.ai/docs/reference/compatibility.html
note: >-
  Only versions are checked: not whether the CPU provider has a kernel for each type, nor the opsets of other domains.
  To check those too, install this release and give --target installed.
opsets:
  ai.onnx: {min: 7}
releases:  # Each holds until the next one listed.
  "1.0": {opset: 11, ir: 6}
  "1.3": {opset: 12, ir: 7}
  "1.6": {opset: 13, ir: 7}
  "1.8": {opset: 14, ir: 7}
  "1.9": {opset: 15, ir: 8}
  "1.11": {opset: 16, ir: 8}
  "1.12": {opset: 17, ir: 8}
  "1.14": {opset: 18, ir: 8}
  "1.15": {opset: 19, ir: 9}
  "1.17": {opset: 20, ir: 9}
  "1.18": {opset: 21, ir: 10}
  "1.21": {opset: 22, ir: 10}
  "1.23": {opset: 23, ir: 11}
  "1.24": {opset: 25, ir: 13}
  "1.25": {opset: 26, ir: 13}
  "1.32": {opset: 28, ir: 14}
operators:
  - class: unknown
    why: an operator of onnxruntime's own, which a release may or may not have
    nonstandard: true
    ops: ["com.microsoft::*", "com.microsoft.nchwc::*", "com.ms.internal.nhwc::*", Affine, Crop, DynamicSlice,
          ImageScaler, LayerNormalization, MeanVarianceNormalization, ParametricSoftplus, Scale, ScaledTanh,
          SimplifiedLayerNormalization, ThresholdedRelu]
  - class: cpu
    ops: ["ai.onnx::*", "ai.onnx.ml::*"]
  - class: unknown
    why: it needs a custom-operator library
    ops: ["*"]
