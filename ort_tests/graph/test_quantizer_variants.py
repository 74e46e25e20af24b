"""Whatever quantize_static writes for the usual architectures runs in integers.

The networks are small, and made of the blocks of the real ones. ResNet and BERT are torch's exports.
"""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortpatch.catalog.classifiers import inverted_residual
from ortpatch.catalog.detector import c2f, sppf
from ortpatch.catalog.network import Network
from ortpatch.exports.small import FOLDER
from ortpatch.runtime.inputs import seeded_inputs
from support.graphs import op_counts
from support.sessions import optimize, run


def exported(name):
    model, stored = onnx.load(FOLDER / f"{name}.onnx"), np.load(FOLDER / f"{name}.npz")
    return model, {value.name: stored[value.name] for value in model.graph.input}


def mobile(activation):
    net = Network(activation, "float32", 21)
    x = net.conv(net.input(1, 3, 16, 16), 8, 3, 2, activation)
    x = inverted_residual(net, x, 16, 3, 1, 8, 0, "relu")
    x = inverted_residual(net, x, 24, 5, 2, 16, 8, activation)
    x = inverted_residual(net, x, 32, 3, 1, 16, 8, activation)
    net.linear(net.flatten(net.global_pool(net.conv(x, 32, activation=activation))), 10)
    model = net.finish([1, 10])
    return model, seeded_inputs(model)


def detector():
    net = Network("detector", "float32", 21)
    fine = c2f(net, net.conv(net.input(1, 3, 16, 16), 16, 3, 2, "silu"), 16, shortcut=True)
    coarse = sppf(net, net.conv(fine, 16, 3, 2, "silu"))
    net.conv(c2f(net, net.concat(net.upsample(coarse), fine), 16), 12)
    model = net.finish([1, 12, 8, 8])
    return model, seeded_inputs(model)


CNNS = {
    "resnet": functools.partial(exported, "resnet"),
    "mobilenet": functools.partial(mobile, "hardswish"),
    "efficientnet": functools.partial(mobile, "silu"),
    "yolo": detector,
}
NETWORKS = {**CNNS, "bert": functools.partial(exported, "bert")}
# Quantizing is slow under emulation. These still give each choice both ways, and the default as it is.
EMULATED = ["QDQ-QInt8-tensor-affine", "QDQ-QUInt8-channel-symmetric", "QOperator-QInt8-channel-symmetric"]
CHOICES = ["QDQ", "QOperator"], ["QInt8", "QUInt8"], ["tensor", "channel"], ["affine", "symmetric"]
VARIANTS = pytest.mark.parametrize(
    "variant",
    [
        pytest.param(name, marks=[] if name in EMULATED else pytest.mark.native)
        for name in map("-".join, itertools.product(*CHOICES))
    ],
)


@functools.cache
def quantized(network, variant, reduce_range=False):
    from onnxruntime import quantization

    (model, feeds), (form, activations, scales, mapping) = NETWORKS[network](), variant.split("-")
    samples = iter([feeds])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            Reader(),
            quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            reduce_range=reduce_range,
            per_channel=scales == "channel",
            extra_options={"ActivationSymmetric": mapping == "symmetric"},
        )
        return onnx.load(result), feeds


@functools.cache
def kernels(network, variant):
    return op_counts(optimize(quantized(network, variant)[0]))


@VARIANTS
@pytest.mark.parametrize("network", NETWORKS)
def test_no_product_runs_in_float(network, variant):
    found = kernels(network, variant)
    assert found["QLinearConv"] + found["QLinearMatMul"] >= 8
    assert not found.keys() & {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


@VARIANTS
@pytest.mark.parametrize("network", CNNS)
def test_a_cnn_changes_its_layout_only_at_its_ends(network, variant):
    found = kernels(network, variant)
    assert found["Transpose"] + found["ReorderInput"] + found["ReorderOutput"] <= 2


@VARIANTS
@pytest.mark.parametrize("network", CNNS)
def test_the_result_is_that_of_the_unoptimized_graph(network, variant):
    """Within a few steps: a tie that rounds the other way in one layer moves those after it.

    The weights have 7 bits, as ORT asks for on a processor without VNNI.
    """
    model, feeds = quantized(network, variant, reduce_range=True)
    (actual,), (expected,) = run(model, feeds), run(model, feeds, level="none")
    assert np.abs(actual - expected).max() <= 4 / 255 * np.ptp(expected)
