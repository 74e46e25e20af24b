"""`ortpatch plugin match|list|replace`."""

import argparse
import gc
from collections import Counter
from pathlib import Path

import onnx_graphsurgeon as gs

from ortpatch.errors import InputError
from ortpatch.files import check_destination, write_atomically
from ortpatch.models import external, outline
from ortpatch.models.loading import load_model
from ortpatch.plugin import config, flags, plugins, saving, validity
from ortpatch.plugin.log import Log
from ortpatch.plugin.match import match_all
from ortpatch.plugin.plan import plan
from ortpatch.plugin.plugins import Plugin
from ortpatch.plugin.rewrite import rewrite
from ortpatch.plugin.scopes import Subject

_CONFIG, _REPLACED = "config.yaml", "replaced.onnx"
_ACTIONS = {
    "match": "find the plugins' subgraphs, and write them to a config",
    "list": "count the plugins' subgraphs",
    "replace": "replace the subgraphs that a config lists",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=f"{summary}. A plugin is Python code, and is run.")
        action.set_defaults(include=[], exclude=[])
        add = action.add_argument
        add("model", type=Path, metavar="MODEL")
        add(
            "--plugin-dir",
            type=Path,
            default=plugins.SHIPPED,
            metavar="DIR",
            help="holds NAME/pattern.py for each plugin (default: the plugins that come with ortpatch)",
        )
        if name == "replace":
            add("--config", type=Path, metavar="FILE", help=f"default: {_CONFIG} beside the model")
            add("--trust-config", action="store_true", help="also replace instances that their plugin does not match")
        else:
            choice = action.add_mutually_exclusive_group()
            choice.add_argument("--include", nargs="+", metavar="NAME", default=[], help="use only these folders")
            choice.add_argument("--exclude", nargs="+", metavar="NAME", default=[], help="use all but these folders")
        if name != "list":
            default = _CONFIG if name == "match" else _REPLACED
            add("-o", "--output", type=Path, metavar="FILE", help=f"default: {default} beside the model")
        flags.add(action)


def _subject(arguments: argparse.Namespace) -> Subject:
    if arguments.fp_to_fp16:
        raise InputError("--fp-to-fp16 is not supported: convert the model to float16 first")
    folder = arguments.external_data_dir or arguments.model.parent
    model = load_model(arguments.model, folder, need_data=not arguments.ignore_external_data)
    typed = outline.inferred(outline.outline(model)).graph
    if arguments.shape_inference:
        del model.graph.value_info[:]
        model.graph.value_info.extend(typed.value_info)
    flags.mark_outputs(model.graph, typed, arguments)
    return Subject(model, typed, folder)


def _config_file(arguments: argparse.Namespace) -> Path:
    return Path(arguments.config or arguments.model.with_name(_CONFIG))


def _match(
    arguments: argparse.Namespace, subject: Subject, chosen: list[Plugin], sources: list[Path], log: Log
) -> None:
    output = None if arguments.action == "list" else arguments.output or arguments.model.with_name(_CONFIG)
    if output:
        check_destination(output, sources)
    text, counts = match_all(chosen, subject, log)
    log.info("the following plugins matched:")
    log.info(str(counts))
    if output:
        write_atomically(output, text)
        log.info(f"Matching subgraphs saved to {output}")


def _replace(
    arguments: argparse.Namespace, subject: Subject, known: list[Plugin], sources: list[Path], log: Log
) -> None:
    config_file = _config_file(arguments)
    output = arguments.output or arguments.model.with_name(_REPLACED)
    check_destination(output, sources)
    if not config_file.exists():
        raise InputError(f"there is no config at {config_file}: `ortpatch plugin match` writes one")
    steps = plan(config.read(config_file), known, subject, arguments.trust_config, log)
    before = outline.outline(subject.model)
    replaced = rewrite(subject, steps)
    if any(problems := validity.problems(outline.outline(subject.model))):
        # Models made for TensorRT hold operators that ONNX does not know, and so fail before and after.
        for now, earlier in zip(problems, validity.problems(before), strict=True):
            if now and not earlier:
                raise InputError(f"{validity.REFUSAL}: {now}")
        log.warn(f"the input does not pass ONNX's checks, and neither does the output: {next(filter(None, problems))}")
    saving.save(subject.model, None if arguments.ignore_external_data else subject.folder, output, sources)
    for name, count in Counter(step.section.name.text() for step in steps).items():
        log.info(f"replaced {replaced[name]} instances of {name} plugin")
        if replaced[name] < count:
            log.warn(f"not all instances of {name} were replaced: its hook declined {count - replaced[name]}")
    log.info(f"Model saved to {output}")


def run(arguments: argparse.Namespace) -> int:
    gc.set_threshold(200_000)  # A large graph is many objects that all stay alive: looking through them is wasted.
    logger = gs.logger.G_LOGGER
    logger.severity = logger.ERROR  # By default, GraphPattern prints each step of its search.
    chosen = plugins.find(arguments.plugin_dir, arguments.include, arguments.exclude)
    subject = _subject(arguments)
    data = [subject.folder / name for name in external.data_files(subject.model)]
    sources = [arguments.model, *data, *arguments.plugin_dir.glob("*/*.py")]
    if arguments.action == "replace":
        sources.append(_config_file(arguments))
    if arguments.log_file:
        check_destination(arguments.log_file, sources, appended=True)
    (_replace if arguments.action == "replace" else _match)(arguments, subject, chosen, sources, flags.log(arguments))
    return 0
