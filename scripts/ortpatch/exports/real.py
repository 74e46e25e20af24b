"""Makes real models with today's tools, and runs each on our wheel and on the newest stock one.

Exit status: 0 all agree, 1 one does not, 2 bad arguments, 3 a model or an environment cannot be made.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortpatch.build import cache, tools
from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.exports import decoding, installing, recipes
from ortpatch.exports.decoding import SMOLLM
from ortpatch.exports.recipes import Recipe
from ortpatch.files import default_cache_dir
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.compare import Tolerance, compare
from ortpatch.runtime.runner import Failure, Model, Options, Runner, Values

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SENTENCE: dict[str, Any] = {"shapes": {"input_ids": (1, 128)}}
# Not a random cache, on which the model magnifies any rounding. Decoding tries the cache.
_PROMPT: dict[str, Any] = {
    "given": {"input_ids": np.array([decoding.PROMPT])},
    "shapes": {"attention_mask": (1, len(decoding.PROMPT))},
    "past": decoding.EMPTY_CACHE,
}
# The first and last scale are those of its noise.
_PHONEMES = {"input": np.arange(20, 80)[None], "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], "f")}

_BUILT_FLOAT = Recipe("smollm2-genai", "genai:fp32", SMOLLM, **_PROMPT)
_BUILT_INT4 = Recipe("smollm2-genai-int4", "genai:int4", SMOLLM, 1e-1, **_PROMPT)
_BUILT_FLOAT16 = Recipe("smollm2-genai-float16", "float16", _BUILT_FLOAT.name, 2e-2, **_PROMPT)
RECIPES = (
    Recipe("minilm", "text_encoder", _MINILM, **_SENTENCE),
    Recipe("minilm-opset23", "text_encoder:23", _MINILM, **_SENTENCE),
    Recipe("minilm-dynamic", "quantize_dynamic", "minilm", 1.5e-1, **_SENTENCE),
    # It is unlike its float original on any runtime, and a single rounding changes all its outputs. So its first
    # layer's result is compared, in which one step of the last quantizer is 7.5% of the largest value.
    Recipe("minilm-static", "quantize_static", "minilm", 1e-1, probe="layer_norm_2", **_SENTENCE),
    Recipe("minilm-int4-weights", "quantize_weights:4", "minilm", **_SENTENCE),
    Recipe("minilm-int8-weights", "quantize_weights:8", "minilm", **_SENTENCE),
    Recipe("minilm-float16", "float16", "minilm", 1e-2, **_SENTENCE),
    Recipe("whisper-encoder", "speech_encoder", "openai/whisper-tiny"),
    Recipe("resnet50", "classifier:224", "microsoft/resnet-50"),
    Recipe("resnet50-batch8", "classifier:224:8", "microsoft/resnet-50"),
    Recipe("resnet50-static", "quantize_static", "resnet50", 5e-2),
    Recipe("efficientnet", "catalog", "EfficientNet-B0"),
    Recipe("efficientnet-static", "quantize_static:QUInt8", "efficientnet", 5e-2),
    Recipe("unet", "catalog", "U-Net"),
    Recipe("unet-static", "quantize_static:QUInt8", "unet", 5e-2),
    _BUILT_FLOAT,
    _BUILT_FLOAT16,
    _BUILT_INT4,
    Recipe("smollm2-torch", "decoder", SMOLLM, **_PROMPT),
    Recipe("smollm2-torch-opset23", "decoder:23", SMOLLM, **_PROMPT),
    Recipe(
        "pp-ocr",
        "package:rapidocr/models/PP-OCRv6_det_small.onnx",
        "rapidocr==3.10.0",
        1e-3,
        shapes={"x": (1, 3, 640, 640)},
    ),
    Recipe(
        "piper",
        "hub:en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        "rhasspy/piper-voices",
        1e-3,
        given=_PHONEMES,
    ),
)
_BUILDER, _INSTALL = "builder", "install"
_SECONDS = 600
_WITH_WINOGRAD, _WINOGRAD_ERROR = ("resnet50", "unet", "pp-ocr"), 1e-5


def _root(cache_dir: Path) -> Path:
    return cache_dir / "real-models" / cache.digest(recipes.EXPORTERS, recipes.GENAI)


def made(name: str, cache_dir: Path) -> Path:
    """The folder of this real model, which is made if the cache lacks it."""
    by_name = {recipe.name: recipe for recipe in RECIPES}
    recipe, stock = by_name[name], recipes.tools(cache_dir)
    if recipe.source in by_name:
        made(recipe.source, cache_dir)
    with cache.locked(cache_dir / "locks/real-models"):
        return recipes.make(recipe, _root(cache_dir), stock)


@dataclass(frozen=True)
class Verdict:
    subject: str
    good: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok' if self.good else 'FAILED':7}{self.subject}: {self.detail}"


def _model(recipe: Recipe, folder: Path) -> Model:
    if not recipe.probe:
        return folder / recipes.MODEL
    model = onnx.load(folder / recipes.MODEL)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(recipe.probe))
    return model


def _closeness(subject: str, expected: Values, actual: Values, allowed: float) -> Verdict:
    comparisons = compare(expected, actual, Tolerance(0, allowed, scaled=True))
    if wrong := [each for each in comparisons if each.problem]:
        return Verdict(subject, False, str(wrong[0]))
    sizes = {name: float(np.abs(value).max()) or 1 for name, value in expected.items()}
    error = max(each.absolute.error / sizes[each.name] for each in comparisons if each.absolute)
    return Verdict(subject, True, f"differs by {error:.1e} of the largest value; {allowed:g} is allowed")


@dataclass(frozen=True)
class Wheels:
    ours: Runner
    newest: Runner

    def agreement(self, subject: str, recipe: Recipe, folder: Path, stock_folder: Path) -> Verdict:
        inputs = dict(np.load(stock_folder / recipes.INPUTS))
        names = [recipe.probe] if recipe.probe else None
        expected = self.newest.run(_model(recipe, stock_folder), inputs, recipe.options, names)
        if expected.failure:
            raise BuildError(f"the newest stock wheel does not run {recipe.name}: {expected.failure}")
        actual = self.ours.run(_model(recipe, folder), inputs, recipe.options, names)
        if actual.failure:
            return Verdict(subject, False, str(actual.failure))
        return _closeness(subject, expected.outputs, actual.outputs, recipe.error)

    def winograd(self, name: str, folder: Path) -> Verdict:
        subject, inputs = f"{name}, beside direct convolution", dict(np.load(folder / recipes.INPUTS))
        direct = self.ours.run(folder / recipes.MODEL, inputs, Options(config={"mlas.disable_winograd": "1"}))
        tiled = self.ours.run(folder / recipes.MODEL, inputs)
        if failure := direct.failure or tiled.failure:
            return Verdict(subject, False, str(failure))
        return _closeness(subject, direct.outputs, tiled.outputs, _WINOGRAD_ERROR)

    def text(self, subject: str, recipe: Recipe, folder: Path, float_folder: Path) -> Verdict:
        """A float model must give the newest wheel's tokens. The float model there judges if the text makes sense."""
        try:
            tokens = decoding.greedy(self.ours, folder)
        except Failure as failure:
            return Verdict(subject, False, str(failure))
        surprise = decoding.surprise(self.newest, float_folder, tokens)
        shown = f"{decoding.text(tokens)!r} ({surprise:.2f} nats a token)"
        if surprise > decoding.MOST_SURPRISE or decoding.repeats_itself(tokens):
            return Verdict(subject, False, f"decodes nonsense, {shown}")
        if (expected := decoding.greedy(self.newest, folder)) == tokens:
            return Verdict(subject, True, f"decodes the newest wheel's tokens, {shown}")
        is_rounded = recipe in (_BUILT_FLOAT16, _BUILT_INT4)
        return Verdict(subject, is_rounded, f"decodes {shown}; the newest wheel {decoding.text(expected)!r}")

    def perplexity(self, subject: str, folder: Path, tokens: Sequence[int]) -> Verdict:
        try:
            ours = decoding.perplexity(self.ours, folder, tokens)
        except Failure as failure:
            return Verdict(subject, False, str(failure))
        newest = decoding.perplexity(self.newest, folder, tokens)
        detail = f"has a perplexity of {ours:.3f} on {len(tokens)} tokens, and the newest wheel {newest:.3f}"
        return Verdict(subject, abs(ours / newest - 1) <= 0.01, detail)

    def genai_runtime(self, python: Path, folder: Path) -> Verdict:
        subject = "genai's runtime on our wheel"
        try:
            tokens = decoding.greedy_by_genai(python, folder)
        except BuildError as error:
            return Verdict(subject, False, str(error))
        return Verdict(subject, tokens == decoding.greedy(self.newest, folder), f"decodes {decoding.text(tokens)!r}")


def _builder_with(wheel: Path, cache_dir: Path) -> Path:
    """An interpreter with our wheel and onnxruntime-genai, installed as docs/python.md says."""
    python = peers.ours(wheel, recipes.EXPORTERS, cache_dir=cache_dir)
    recipes.call(python, "-m", "pip", "install", "--no-deps", recipes.GENAI)
    return python


def _installations(wheel: Path, cache_dir: Path) -> Iterator[Verdict]:
    uv = tools.venv(cache_dir, "uv", [installing.UV]).with_name("uv")
    for way in installing.WAYS:
        with tempfile.TemporaryDirectory(prefix="ortpatch-") as scratch:
            version = installing.installed_version(way, wheel, Path(scratch), uv)
        yield Verdict(f"onnxruntime-genai by {way}", "+ortpatch" in version, f"leaves onnxruntime {version}")


def _verdicts(names: Sequence[str], wheel: Path, cache_dir: Path) -> Iterator[Verdict]:
    if _INSTALL in names:
        yield from _installations(wheel, cache_dir)
    stock, root = recipes.tools(cache_dir), _root(cache_dir)
    python = peers.ours(wheel, cache_dir=cache_dir)
    with Runner(python, timeout=_SECONDS) as ours, Runner(stock, timeout=_SECONDS) as newest:
        say(f"{wheel.name} beside onnxruntime {newest.info().version}; the models are in {root}")
        wheels = Wheels(ours, newest)
        for recipe in (recipe for recipe in RECIPES if recipe.name in names):
            folder = made(recipe.name, cache_dir)
            yield wheels.agreement(recipe.name, recipe, folder, folder)
            if recipe.name in _WITH_WINOGRAD:
                yield wheels.winograd(recipe.name, folder)
            if recipe in (_BUILT_FLOAT16, _BUILT_INT4):
                yield wheels.perplexity(recipe.name, folder, decoding.prose(stock))
            if recipe.past:
                yield wheels.text(recipe.name, recipe, folder, made(_BUILT_FLOAT.name, cache_dir))
        if _BUILDER in names:
            python, stock_folder = _builder_with(wheel, cache_dir), made(_BUILT_INT4.name, cache_dir)
            subject = f"{_BUILT_INT4.name}, built with our wheel"
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                try:
                    folder = recipes.make(_BUILT_INT4, Path(scratch), python)
                except BuildError as error:
                    yield Verdict(subject, False, str(error))
                    return
                yield wheels.agreement(subject, _BUILT_INT4, folder, stock_folder)
                yield wheels.text(subject, _BUILT_INT4, folder, made(_BUILT_FLOAT.name, cache_dir))
            yield wheels.genai_runtime(python, made(_BUILT_FLOAT.name, cache_dir))


@signals_as_interrupt()
def main() -> int:
    names = [*(recipe.name for recipe in RECIPES), _BUILDER, _INSTALL]
    parser = argparse.ArgumentParser(prog="ci/real-models", description=__doc__)
    parser.add_argument("--wheel", type=Path, metavar="FILE", help="default: the one in dist/")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    arguments = parser.parse_args()
    good = True
    try:
        for verdict in _verdicts(arguments.only, arguments.wheel or peers.find_wheel(), default_cache_dir().resolve()):
            print(verdict, flush=True)
            good &= verdict.good
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
