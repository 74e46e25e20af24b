"""Argument parsing and exit codes.

Exit status: 0 all is well; 1 the check found something; 2 bad arguments or input; 3 the build or the environment
failed; 130 interrupted. Each command's module has `add_arguments(parser)` and `run(arguments) -> int`.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say

COMMANDS = {
    "build": ("build_command", "build the patched wheel, or build and test it"),
    "series": ("series.command", "work on the patches"),
    "audit": ("audit.command", "find a wheel's optimizer faults, or those that a model meets"),
    "bench": ("bench.command", "measure our wheel beside its peers"),
    "inspect": ("inspect.command", "describe a model, and say whether it fits a target"),
    "compare": ("compare.command", "run models on the same inputs and compare the outputs"),
    "plugin": ("plugin.command", "replace subgraphs of a model with plugins"),
}


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="ortpatch", description="Patches for ONNX Runtime, and tools around them.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported: the build must start on a machine that has nothing but Python.
        if argv and argv[0] == name:
            module = importlib.import_module(f"ortpatch.{module_name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    return int(arguments.run(arguments))


@signals_as_interrupt()
def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep Python from complaining when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        say(f"error: {error}")
        return BuildError.exit_status
    except KeyboardInterrupt:
        say("interrupted")
        return 130
