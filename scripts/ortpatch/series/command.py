"""The arguments of `ortpatch series`."""

import argparse
from pathlib import Path

from ortpatch.series.export import export
from ortpatch.series.project import find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    verb = parser.add_subparsers(dest="verb", required=True).add_parser("export")
    verb.add_argument("--tree", type=Path, default=Path("ort"))
    verb.add_argument("--base", default="base")
    verb.add_argument("--allow-dirty", action="store_true")
    verb.add_argument("--force", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    patches = find_project().patches
    export(patches, arguments.tree, arguments.base, allow_dirty=arguments.allow_dirty, force=arguments.force)
    return 0
