"""The passes of a wheel, by the names that `disabled_optimizers` takes."""

import re

import onnx.parser

from ortpatch.runtime.runner import Options, Runner

# In the order in which they run, from 1.15 on. ORT ignores a name that it does not know. Its log names the newer
# passes too, but never a rewrite rule, and in 1.15 nothing at all.
_KNOWN = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion
    MatMul_BatchNormalization_Fusion LabelEncoderFusion
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding MatMulAddFusion ReshapeFusion
    GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer WeightBiasQuantization TransposeOptimizer
    ClipQuantRewrite ReluQuantRewrite
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer QDQSelectorActionTransformer GemmActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusion GeluFusionL2 LayerNormFusion
    LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion GatherToSplitFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion SkipLayerNormFusion FastGeluFusion
    QuickGeluFusion BiasSoftmaxFusion MatMulScaleFusion MatMulNBitsFusion QDQFinalCleanupTransformer NchwcTransformer
    NhwcTransformer ConvAddActivationFusion
"""
_CLASSES = {
    "ClipQuantRewrite": "ClipQuantFusion",
    "MatMul_BatchNormalization_Fusion": "MatmulBNFusion",
    "Pad_Fusion": "PadFusion",
    "ReluQuantRewrite": "ReluQuantFusion",
}
CAST_MERGER = "RemoveDuplicateCastTransformer"
_ALWAYS_ON = {CAST_MERGER, "CastFloat16Transformer", "EnsureUniqueDQForNodeUnit", "MemcpyTransformer"}
_PROBE = '<ir_version: 8, opset_import: ["" : 17]> probe (float[1] x) => (float[1] y) { y = Abs(x) }'


def class_name(name: str) -> str:
    """The name of a pass in ORT's source and in the catalog."""
    return _CLASSES.get(name) or re.sub(r"L[12]$|_CPUExecutionProvider$", "", name)


def idle_passes(log: str) -> set[str]:
    """Those that, by a session's log, ran and changed nothing."""
    changes = re.findall(r"GraphTransformer (\w+) modified: (\d)", log)
    return {name for name, _ in changes} - {name for name, changed in changes if changed == "1"}


def pass_names(runner: Runner) -> list[str]:
    """The known passes, and any others that this wheel logs."""
    log = runner.run(onnx.parser.parse_model(_PROBE), None, Options(log_severity=1)).log
    names, position = _KNOWN.split(), 0
    for name in re.findall(r"GraphTransformer (\w+) modified", log):
        if name in names:
            position = names.index(name) + 1
        elif name not in _ALWAYS_ON and not name.endswith("_RuleBasedTransformer"):
            names.insert(position, name)
            position += 1
    return names
