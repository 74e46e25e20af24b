format: 1
name: rknn-2.3.2
source: >-
  github.com/airockchip/rknn-toolkit2 at tag v2.3.2: the support list (doc/RKNNToolKit2_OP_Support-2.3.2.md), the
  compiler's list for the RK3588 (doc/05_RKNN_Compiler_Support_Operator_List_V2.3.2.pdf) and CHANGELOG.md
note: >-
  Neither the converter nor a board was run. The converter fuses Gelu, Swish, RMSNorm and attention for the NPU, so
  CPU operators inside those may vanish. Users of 2.2.0 report that it stops at opset 15.
opsets:
  ai.onnx: {min: 12, max: 19}
fixed_shapes: true  # Unless load_onnx is given input_size_list: k2-fsa/icefall#2038.
removes: [Cast, Dropout, Identity]

operators:
  - class: npu
    ops: &both [Add, AveragePool, BatchNormalization, Clip, Concat, Conv, ConvTranspose, Div, Expand, Gather, GRU,
          HardSwish, LayerNormalization, MatMul, Max, MaxPool, MeanVarianceNormalization, Min, Mish, Mul, Pad, Pow,
          Reshape, Resize, Sigmoid, Slice, Softmax, Split, Sub, Tanh, Tile, Transpose, Where]
  - class: npu
    no_cpu: true
    ops: [Elu, GlobalAveragePool, GlobalMaxPool, HardSigmoid, LeakyRelu, LSTM, PRelu, Relu, Softplus]
  - class: cpu
    why: the compiler's list has it only for the CPU
    ops: [And, ArgMax, ArgMin, Cast, Cos, DepthToSpace, Equal, Erf, Exp, Flatten, Floor, GatherElements,
          Greater, GreaterOrEqual, InstanceNormalization, Less, LessOrEqual, Log, LogSoftmax, LpNormalization, LRN,
          MaxRoiPool, MaxUnpool, ReduceMax, ReduceMean, ReduceMin, ReduceSum, ReverseSequence, RoiAlign,
          ScatterND, Sin, SpaceToDepth, Sqrt, Squeeze]
  - class: unknown
    why: the support list has it, but the compiler's list places it nowhere
    ops: [Constant, ConstantOfShape, DequantizeLinear, Dropout, EyeLike, Gemm, Identity, If, QuantizeLinear,
          Shape, Size, Unsqueeze]
  - class: unknown
    why: the support list rules it out, but the compiler's list has it for the CPU
    ops: [Not, OneHot, ReduceL2, Round, TopK]
  - class: unknown
    why: the support list rules it out, but the compiler's list has it for the NPU
    ops: [Hardmax]
  - class: unknown
    why: the compiler's list has it for the CPU, but users report that it fails on the board (airockchip/rknn-toolkit2#485)
    ops: [Mod]
  - class: unknown
    why: >-
      the support list rules it out and the changelog claims support; users report that it fails on the board
      (airockchip/rknn-toolkit2#387)
    ops: [Einsum]
  - class: unknown
    why: the support list leaves it out, but the compiler's list has it for the CPU
    ops: [Upsample]
  - class: unknown
    why: the support list leaves it out
    ops: [Scatter]
  - class: fails
    why: the support list rules it out
    ops: [Abs, Acos, Acosh, Asin, Asinh, Atan, Atanh, Bernoulli, BitShift, BitwiseAnd, BitwiseNot, BitwiseOr,
          BitwiseXor, BlackmanWindow, CastLike, Ceil, Celu, CenterCropPad, Col2Im, Compress, ConcatFromSequence,
          ConvInteger, Cosh, CumSum, DeformConv, Det, DFT, DynamicQuantizeLinear, GatherND, GlobalLpPool, GridSample,
          GroupNormalization, HammingWindow, HannWindow, IsInf, IsNaN, Loop, LpPool, MatMulInteger, Mean,
          MelWeightMatrix, Multinomial, Neg, NegativeLogLikelihoodLoss, NonMaxSuppression, NonZero, Optional,
          OptionalGetElement, OptionalHasElement, Or, QLinearConv, QLinearMatMul, RandomNormal, RandomNormalLike,
          RandomUniform, RandomUniformLike, Range, Reciprocal, ReduceL1, ReduceLogSum, ReduceLogSumExp, ReduceProd,
          ReduceSumSquare, RNN, Scan, ScatterElements, Selu, SequenceAt, SequenceConstruct, SequenceEmpty,
          SequenceErase, SequenceInsert, SequenceLength, SequenceMap, Shrink, Sign, Sinh, SoftmaxCrossEntropyLoss,
          Softsign, SplitToSequence, STFT, StringNormalizer, Sum, Tan, TfIdfVectorizer, ThresholdedRelu, Trilu,
          Unique, Xor]
  - class: fails
    why: no document lists it
    ops: ["*"]

restrictions:
  # The compiler's limits for the NPU.
  - {ops: [Conv], check: attribute kernel_shape, max: 31, otherwise: cpu}
  - {ops: [Conv], check: attribute dilations, max: 31, otherwise: cpu}
  - {ops: [Conv], check: attribute strides, max: 7, otherwise: cpu}
  - {ops: [Conv], check: attribute pads, max: 15, otherwise: cpu}
  - {ops: &pools [AveragePool, MaxPool], check: attribute kernel_shape, max: 7, otherwise: cpu}
  - {ops: *pools, check: attribute strides, max: 8, otherwise: cpu}
  - {ops: *pools, check: attribute pads, max: 7, otherwise: cpu}
  - {ops: *pools, check: attribute ceil_mode, in: [0], otherwise: cpu}
  - {ops: *pools, check: attribute auto_pad, in: [NOTSET], otherwise: cpu}
  - {ops: [Resize], check: scales, axes: [0, 1], in: [1], otherwise: cpu, for_rank: 4}
  - {ops: [Resize], check: scales, axes: [-2, -1], in: [2, 3, 4, 5, 6, 7, 8], otherwise: cpu, for_rank: 4}
  - {ops: [Softmax], check: attribute axis, in: [1, 3], otherwise: cpu, for_rank: 4}
  - {ops: [Pow], check: value 1, in: [0, 1, 2, 3, 0.5, -0.5], otherwise: cpu}
  - {ops: [Pad], check: attribute mode, in: [constant, reflect], otherwise: cpu}
  - {ops: [Slice], check: value 4, in: [1], otherwise: cpu, why: "the steps, but for one narrow exception"}
  - {ops: [Gather], check: rank 1, in: [1], otherwise: cpu}
  - ops: [GlobalAveragePool, GlobalMaxPool]
    check: shape 0
    axes: [-2, -1]
    max: 7
    otherwise: unknown
    why: the support list sets no limit, and the compiler's list has no CPU version
  - ops: *both
    check: type
    in: [float32, float16, int8, uint8]
    otherwise: unknown
    why: the compiler's list is for tensors that become int8 or float16

  # The support list's restrictions. The compiler's list is looser about the batch on the NPU.
  - {ops: [LogSoftmax, RoiAlign], check: batch, in: [1], otherwise: fails}
  - {ops: &batched [Slice, Softmax, Tile], check: batch, in: [1], otherwise: fails, when: cpu}
  - {ops: *batched, check: batch, in: [1], otherwise: unknown, why: &looser only the support list sets this limit}
  - {ops: [GRU], check: batch, in: [1], multiple_of: 4, otherwise: fails}
  - {ops: [GRU], check: batch, in: [1], otherwise: unknown, why: *looser}
  - {ops: [RoiAlign], check: attribute mode, in: [avg], otherwise: fails}
  - {ops: [Resize], check: attribute mode, in: [nearest, linear], otherwise: fails}
  - {ops: [EyeLike, If], check: constant 0, in: [true], otherwise: fails}
  - ops: [Tile]
    check: broadcasts
    in: [false]
    otherwise: unknown
    why: the support list rules out a broadcast, without saying what counts as one
