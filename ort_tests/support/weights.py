"""Models whose weights the optimizer reads, folds or packs."""

import numpy as np
import onnx

from ortpatch.catalog.fusions import FUSIONS
from ortpatch.catalog.fusions.sketch import Example
from support.graphs import parse, random, type_name

_LAYER = """g ({0}[1, 2, 32] x) => ({0}[1, 2, 32] y)
    <int64[1, 2] ids = {{0, 1}}, int32[1] last = {{1}}, int32 total = {{2}}> {{
    {1}
    q = MatMul (x, wq) k = MatMul (x, wk) v = MatMul (x, wv)
    rq = com.microsoft.RotaryEmbedding (q, ids, cos, sin) rk = com.microsoft.RotaryEmbedding (k, ids, cos, sin)
    y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1> (
        rq, rk, v, "", "", last, total)
}}"""


def attention_layer(dtype: str = "float32", int4: bool = False) -> Example:
    """The three projections and the GroupQueryAttention that they are fused with."""
    angles = random((2, 16))
    weights = {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    for seed, part in enumerate("qkv"):
        if int4:
            weights[f"s{part}"] = random((2, 32), dtype, 0.03, seed)
        else:
            weights[f"w{part}"] = random((32, 32), dtype, 0.2, seed)
    dequantize = " ".join(f"w{p} = DequantizeLinear <axis = 0, block_size = 16> (i{p}, s{p})" for p in "qkv")
    model = parse(_LAYER.format(type_name(dtype), dequantize if int4 else ""), 21, **weights)
    for seed, part in enumerate("qkv" if int4 else ""):
        codes = random(512, np.uint8, seed=seed).tobytes()
        model.graph.initializer.append(
            onnx.helper.make_tensor(f"i{part}", onnx.TensorProto.INT4, [32, 32], codes, True)
        )
    return Example(model, {"x": random((1, 2, 32), dtype, seed=9)})


def transposed_weight(size: int) -> Example:
    """The transpose optimizer cancels the two Transposes by transposing the weight, under its old name."""
    tensor = f"float[{size}, {size}]"
    graph = f"""g ({tensor} x) => ({tensor} y) {{
        t = Transpose <perm = [1, 0]> (x) a = Add (t, w) y = Transpose <perm = [1, 0]> (a) }}"""
    return Example(parse(graph, w=random((size, size))), {"x": random((size, size), seed=1)})


def convolution(dtype: str) -> Example:
    """Its weight is large, takes the BatchNormalization, and is reordered for the blocked layout."""
    tensor = f"{type_name(dtype)}[1, 64, 4, 4]"
    graph = f"""g ({tensor} x) => ({tensor} y) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, w) n = BatchNormalization (c, gain, gain, gain, variance) y = Relu (n) }}"""
    weights = {"w": random((64, 64, 3, 3), dtype, 0.02), "gain": random(64, dtype), "variance": np.full(64, 2, dtype)}
    return Example(parse(graph, **weights), {"x": random((1, 64, 4, 4), dtype, seed=1)})


def examples() -> dict[str, Example]:
    """Those of this module, and each fusion of the catalog that has a weight."""
    found = {
        f"{name}-{dtype}": example
        for dtype in ("float32", "float16")
        for name, example in [
            ("layer", attention_layer(dtype)),
            ("int4-layer", attention_layer(dtype, int4=True)),
            ("convolution", convolution(dtype)),
            *((f.name, f.example(max(f.since, 21), dtype)) for f in FUSIONS if f.float16 or dtype == "float32"),
        ]
        if any(is_weight(tensor) for tensor in example.model.graph.initializer)
    }
    return found | {"small-transpose": transposed_weight(4), "large-transpose": transposed_weight(160)}


def is_weight(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
