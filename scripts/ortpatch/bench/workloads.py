"""What the benchmark runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from ortpatch.bench import operators
from ortpatch.catalog import classifiers, detector, gqa, hub, quantized, simple
from ortpatch.errors import InputError
from ortpatch.exports import decoding, real, recipes
from ortpatch.files import default_cache_dir
from ortpatch.runtime.compare import Tolerance
from ortpatch.runtime.inputs import seeded_inputs
from ortpatch.runtime.runner import Values

Job = tuple[onnx.ModelProto | Path, Values]

_FLOATS = ("float16", "float32")
_BATCHES = (1, 8)
_STEPS = {"prompt": (128, 0), "decode": (1, 128)}  # New tokens, and tokens in the cache.
# The attention of Qwen2.5-0.5B.
_LAYER = gqa.Layer(hidden=896, heads=14, kv_heads=2, head_size=64, bias="qkv", max_positions=256)


@dataclass(frozen=True)
class Twin:
    """Our wheel once more, with one thing changed. It is timed in the same rounds as the peers."""

    name: str
    disabled: Sequence[str] = ()
    model: Callable[[], onnx.ModelProto] | None = None


UNFUSED = Twin("unfused", disabled=["GroupQueryAttentionFusion"])
OPSET_21 = "opset21"


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], Job]
    tolerance: Tolerance = Tolerance(scaled=True)  # noqa: RUF009 (it is frozen)
    twin: Twin | None = None
    torch_function: str = ""
    openvino: bool = True
    loads: int = 1  # How many fresh processes of each peer measure load time and memory, and share the rounds.
    threaded: bool = True  # Otherwise it runs only at the lowest thread count.
    default: bool = True
    counted: bool = False  # Whether the report gives its share of the machine's limit.
    tokens: int = 0
    ncnn: bool = False


def _seeded(build: Callable[..., onnx.ModelProto], *arguments: object, **keywords: object) -> Callable[[], Job]:
    def job() -> Job:
        model = build(*arguments, **keywords)
        return model, seeded_inputs(model)

    return job


def _minilm(batch: int) -> Job:
    return hub.minilm(), hub.minilm_feeds(batch)


def _attention(layer: gqa.Layer, sequence: int, past: int) -> Job:
    return gqa.layer_model(layer), gqa.layer_feeds(layer, 1, sequence, past)


def _smollm(sequence: int, past: int) -> Job:
    hub.download(gqa.SMOLLM, "config.json")
    folder = hub.download(gqa.SMOLLM, "model.safetensors").parent
    layer, layers = gqa.smollm_layer(folder)
    tokens = hub.minilm_feeds(1, sequence)["input_ids"]
    return gqa.smollm_model(folder), {"input_ids": tokens, **gqa.step_feeds(layer, 1, sequence, past, layers)}


def _exported(name: str, sequence: int, past: int) -> Job:
    folder = real.made(name, default_cache_dir().resolve())
    model, (batch, heads, _, head_size) = recipes.outline(folder), decoding.EMPTY_CACHE
    shapes = {"input_ids": (1, sequence), "attention_mask": (1, past + sequence)}
    caches = dict.fromkeys(recipes.cache_names(model), (batch, heads, past, head_size))
    return folder / recipes.MODEL, seeded_inputs(model, {**shapes, **caches})


def _real(name: str) -> Job:
    folder = real.made(name, default_cache_dir().resolve())
    return folder / recipes.MODEL, dict(np.load(folder / recipes.INPUTS))


def _repeated(name: str, inputs: Sequence[str], batch: int) -> Job:
    model, feeds = _real(name)
    return model, feeds | {each: feeds[each].repeat(batch, axis=0) for each in inputs}


def _quantized() -> Iterator[Workload]:
    two_steps = Tolerance(atol=0.07)  # Runtimes round ties differently when they requantize.
    for opset in (21, 22):
        for batch in _BATCHES:
            twin = Twin(OPSET_21, model=partial(quantized.int8_cnn, 21, batch)) if opset == 22 else None
            job = _seeded(quantized.int8_cnn, opset, batch)
            yield Workload(f"int8-cnn-opset{opset}-b{batch}", job, two_steps, twin)
    yield Workload("int8-pools-416", _seeded(quantized.int8_cnn, size=416), two_steps, counted=True)

    # In a deep network those ties add up, and without VNNI the sums of the peers overflow.
    deep = Tolerance(0, 0.15, scaled=True)
    for name in "resnet50-static", "efficientnet-static", "unet-static", "minilm-dynamic":
        yield Workload(f"int8-{name}", partial(_real, name), deep, default=False, counted=True)


def _real_models() -> Iterator[Workload]:
    real_model = partial(Workload, default=False, counted=True)
    yield real_model("real-minilm", partial(_real, "minilm"), tokens=128)
    close = Tolerance(0, 1e-3, scaled=True)
    yield real_model("real-whisper-encoder", partial(_real, "whisper-encoder"), close)
    yield real_model("real-resnet50", partial(_real, "resnet50"), close, ncnn=True)
    yield real_model("real-resnet50-batch8", partial(_real, "resnet50-batch8"), close, ncnn=True)
    for name, batched in {"pp-ocr": ["x"], "piper": ["input", "input_lengths"]}.items():
        yield real_model(f"real-{name}", partial(_real, name), close, ncnn=name == "pp-ocr")
        yield real_model(f"real-{name}-batch8", partial(_repeated, name, batched, 8), close, ncnn=name == "pp-ocr")

    # Rounding errors grow on a random cache, and each runtime quantizes the inputs of int4 products in its own way.
    forms = {
        "float32": ("genai", 1e-3),
        "float16": ("genai-float16", 0.1),
        "int4": ("genai-int4", 0.3),
        "torch": ("torch", 1e-3),
    }
    for form, (name, error) in forms.items():
        for step, sizes in (_STEPS | {"decode2048": (1, 2048)} if form == "int4" else _STEPS).items():
            job, tolerance = partial(_exported, f"smollm2-{name}", *sizes), Tolerance(0, error, scaled=True)
            yield real_model(f"real-smollm2-{form}-{step}", job, tolerance, openvino=False, tokens=sizes[0])


def _all() -> Iterator[Workload]:
    for dtype, powers in (("float16", range(10, 25, 2)), ("float32", (10, 16, 20, 24))):
        for power in powers:
            job = _seeded(simple.silu, 2**power, dtype)
            yield Workload(f"silu-{dtype}-2^{power}", job, Tolerance(), torch_function="silu", loads=3)

    yield from _quantized()

    layers = {dtype: replace(_LAYER, dtype=dtype) for dtype in _FLOATS} | {"int4": replace(_LAYER, int4=gqa.Int4())}
    for step, sizes in _STEPS.items():
        for kind, layer in layers.items():
            yield Workload(f"gqa-{step}-{kind}", partial(_attention, layer, *sizes), twin=UNFUSED, openvino=False)
    for step, sizes in _STEPS.items():
        yield Workload(f"smollm2-{step}", partial(_smollm, *sizes), twin=UNFUSED, openvino=False, default=False)

    networks = {
        "efficientnet": classifiers.efficientnet_b0,
        "resnet18": classifiers.resnet18,
        "mobilenetv3": classifiers.mobilenet_v3,
        "yolov8n": detector.yolov8n,
    }
    for name, network in networks.items():
        for dtype in _FLOATS:
            for batch in _BATCHES:
                job = _seeded(network, dtype, batch=batch)
                yield Workload(f"{name}-{dtype}-b{batch}", job, ncnn=dtype == "float32")
    for batch in _BATCHES:
        yield Workload(f"minilm-float32-b{batch}", partial(_minilm, batch))

    exports = {"minilm": ("minilm-opset23", 128, 0)}
    exports |= {f"smollm2-{step}": ("smollm2-torch-opset23", *sizes) for step, sizes in _STEPS.items()}
    for name, export in exports.items():
        # Rounding errors grow on a random cache.
        tolerance = Tolerance(0, 1e-3, scaled=True) if name.endswith("decode") else Tolerance(scaled=True)
        yield Workload(f"opset23-{name}", partial(_exported, *export), tolerance, openvino=False, default=False)

    yield from _real_models()

    yield Workload("large-mlp-float16", _seeded(simple.mlp, "float16"), openvino=False, loads=3, threaded=False)
    wide = _seeded(classifiers.resnet18, "float16", size=64, width=144)
    yield Workload("large-cnn-float16", wide, openvino=False, loads=3, threaded=False)
    yield Workload("control", _seeded(simple.control))
    for case in operators.CASES:
        tolerance = Tolerance(atol=1) if case.op_type.endswith("QuantizeLinear") else Tolerance(scaled=True)
        name = f"op-{case.name}"
        yield Workload(name, case.build, tolerance, openvino=False, loads=3, threaded=False, default=False)


WORKLOADS = tuple(_all())


def matches(name: str, pattern: str) -> bool:
    """A pattern is a glob over whole words: `resnet18`, `float16-b1` and `resnet18-*-b8` are all patterns."""
    return fnmatchcase(f"-{name}-", f"*-{pattern}-*")


def select(patterns: Sequence[str]) -> list[Workload]:
    """The workloads that match any pattern; with none, the default ones."""
    for pattern in patterns:
        if not any(matches(workload.name, pattern) for workload in WORKLOADS):
            raise InputError(f"no workload matches {pattern!r}; `ortpatch bench --list` names them")
    if not patterns:
        return [workload for workload in WORKLOADS if workload.default]
    return [workload for workload in WORKLOADS if any(matches(workload.name, pattern) for pattern in patterns)]
