"""`ortpatch build`, which is also `python build.py`."""

import argparse
import signal
import sys
from pathlib import Path

from ortpatch.build import checks, interpreters, pipeline, results, sources
from ortpatch.build.options import ARCHITECTURES, Options, host_architecture
from ortpatch.errors import InputError
from ortpatch.files import default_cache_dir, project_root


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=["test"], help="also install the wheel in a clean environment and test it")
    add("--arch", choices=[*ARCHITECTURES, "all"], help="the architecture to build for (default: this machine's)")
    add("--python", action="append", metavar="EXE", help="a CPython 3.10-3.13; may be repeated (default: this one)")
    add("--jobs", "-j", type=_positive, metavar="N", help="parallel compiles (default: by cores and free memory)")
    add("--cache-dir", type=Path, metavar="DIR", help="default: $ORTPATCH_CACHE_DIR, or ~/.cache/ortpatch")
    add("--output-dir", type=Path, metavar="DIR", help="where the wheels go (default: dist/)")
    add("--mirror", metavar="URL", help="a Debian mirror (default: $ORTPATCH_MIRROR, or the one that apt uses)")
    add("--source", metavar="PATH|GIT-URL", help="your own ORT tree, left unchanged; a URL may end in #REF")
    for flag, verb in ("--only", "apply only"), ("--without", "leave out"):
        add(
            flag,
            action="extend",
            nargs=1,
            default=[],
            metavar="PATCH",
            help=f"{verb} this patch or folder; may be repeated",
        )
    add("--shared-lib", action="store_true", help="also pack libonnxruntime.so with its headers and CMake config")


def _folder(flag: str, path: Path) -> Path:
    path = path.expanduser().resolve()
    if not next(part for part in (path, *path.parents) if part.exists()).is_dir():
        raise InputError(f"{flag}: {path} is not a folder")
    return path


def _output_dir(arguments: argparse.Namespace) -> Path:
    # An installed package has no checkout to write into.
    home = project_root() if (project_root() / "build.py").is_file() else Path.cwd()
    return _folder("--output-dir", arguments.output_dir or home / "dist")


def _options(arguments: argparse.Namespace) -> Options:
    architecture = arguments.arch or host_architecture()
    if architecture not in (*ARCHITECTURES, "all"):
        raise InputError(f"cannot build for {architecture}; choose --arch {' or '.join(ARCHITECTURES)}")
    cache_dir = _folder("--cache-dir", arguments.cache_dir or default_cache_dir())
    return Options(
        cache_dir=cache_dir,
        patches_dir=project_root() / "patches",
        architectures=ARCHITECTURES if architecture == "all" else (architecture,),
        pythons=interpreters.prepare(arguments.python or [sys.executable], cache_dir),
        jobs=arguments.jobs,
        mirror=arguments.mirror,
        source=None if arguments.source is None else sources.locate(arguments.source),
        only=tuple(arguments.only),
        without=tuple(arguments.without),
        shared_lib=arguments.shared_lib,
    )


def run(arguments: argparse.Namespace) -> int:
    # A CI system stops a job with SIGTERM; the compilers must stop with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    output_dir = _output_dir(arguments)
    options = _options(arguments)
    results.withdraw(options, output_dir)
    pipeline.fetch(options)
    built = pipeline.build(options)
    for result in built:
        checks.check_import_on_host(result, options)
    for path in results.publish(built, output_dir):
        print(path, flush=True)
    return 0
