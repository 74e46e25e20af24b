"""The general flags that `polygraphy plugin` takes, so that a script needs only the command's name changed."""

import argparse
from pathlib import Path

import onnx

from ortpatch.errors import InputError
from ortpatch.plugin.log import Log

_LEVELS = {"warning": -1, "error": -2, "critical": -3, "info": 0, "start": 0, "finish": 0}
# Polygraphy's plugin commands run no model, so these do nothing there either.
_IDLE = (
    "--log-format",
    "--seed",
    "--val-range",
    "--iterations",
    "--iters",
    "--int-min",
    "--int-max",
    "--float-min",
    "--float-max",
    "--data-loader-backend-module",
    "--load-inputs",
    "--load-input-data",
    "--data-loader-script",
    "--data-loader-func-name",
)
_LISTS = ("--log-format", "--val-range", "--load-inputs", "--load-input-data")
_ALL = ["mark", "all"]


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("general").add_argument
    add("-v", "--verbose", action="count", default=0, help="show every warning")
    add("-q", "--quiet", action="count", default=0, help="show only warnings; twice, only errors")
    add("--silent", action="store_true", help="show only errors")
    add("--log-file", type=Path, metavar="FILE", help="append the messages to this file")
    data_flags = "--external-data-dir", "--load-external-data", "--ext"
    add(*data_flags, type=Path, metavar="DIR", help="where the external data is (default: beside the model)")
    add("--ignore-external-data", action="store_true", help="neither need the external data nor copy it")
    add("--shape-inference", "--do-shape-inference", action="store_true", help="keep all inferred shapes in the output")
    add("--onnx-outputs", nargs="+", default=[], metavar="NAME", help="make these the outputs, or `mark all`")
    add("--onnx-outputs-by-type", nargs="+", default=[], metavar="OP", help="likewise, all that these operators make")
    add("--onnx-exclude-outputs", nargs="+", default=[], metavar="NAME", help="drop these outputs")
    hidden = argparse.SUPPRESS
    add("--verbosity", nargs="+", default=[], help=hidden)
    add("--model-type", choices=["onnx"], help=hidden)
    add("--input-shapes", "--inputs", nargs="+", help=hidden)
    add("--no-onnxruntime-shape-inference", action="store_true", help=hidden)
    add("--fp-to-fp16", action="store_true", help=hidden)
    for flag in _IDLE:
        add(flag, nargs="+" if flag in _LISTS else None, help=hidden)


def log(arguments: argparse.Namespace) -> Log:
    level = arguments.verbose - arguments.quiet
    for word in arguments.verbosity:
        if ":" not in word:  # With one, it is for a module of Polygraphy's.
            level = _LEVELS.get(word.lower(), 1)
    return Log(-2 if arguments.silent else level, arguments.log_file)


def mark_outputs(graph: onnx.GraphProto, typed: onnx.GraphProto, arguments: argparse.Namespace) -> None:
    made = {name: node.op_type for node in graph.node for name in node.output if name}
    names = list(made) if arguments.onnx_outputs == _ALL else list(arguments.onnx_outputs)
    names += [name for name, op in made.items() if op in arguments.onnx_outputs_by_type]
    if not names and not arguments.onnx_exclude_outputs and not arguments.onnx_outputs_by_type:
        return
    types = {value.name: value for value in (*typed.input, *typed.value_info, *typed.output)}
    for name in (*names, *arguments.onnx_exclude_outputs):
        if name not in types:
            raise InputError(f"cannot mark {name!r}: the model has no such tensor, or its type is unknown")
    if not names and not arguments.onnx_outputs_by_type:
        names = [value.name for value in graph.output]
    names = [name for name in dict.fromkeys(names) if name not in arguments.onnx_exclude_outputs]
    if not names:
        raise InputError("these flags leave the model no output")
    del graph.output[:]
    graph.output.extend(types[name] for name in names)
