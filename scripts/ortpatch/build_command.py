"""`ortpatch build`, which is also `python build.py`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from ortpatch.build import channel, custom_ops, interpreters, results, sources, tree
from ortpatch.build.engines import choice, cpus, stages
from ortpatch.build.options import ARCHITECTURES, Options, host_architecture
from ortpatch.errors import BuildError, InputError
from ortpatch.files import default_cache_dir, project_root
from ortpatch.testing import cpp, existing, other_builds, plan, sanitized

_COMPILED_TESTS = {"--cpp": cpp.execute, "--ort-tests": existing.execute, "--other-builds": other_builds.execute}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", choices=[*ARCHITECTURES, "all"], help="the architecture to build for (default: this machine's)")
    add("--python", action="append", metavar="EXE", help="a CPython 3.10-3.14; may be repeated (default: this one)")
    add("--jobs", "-j", type=_positive, metavar="N", help="parallel compiles (default: by cores and free memory)")
    add("--cache-dir", type=Path, metavar="DIR", help="default: $ORTPATCH_CACHE_DIR, or ~/.cache/ortpatch")
    add("--output-dir", type=Path, metavar="DIR", help="where the wheels go (default: dist/)")
    add("--mirror", metavar="URL", help="a Debian mirror (default: $ORTPATCH_MIRROR, or the one that apt uses)")
    add("--conda-channel", metavar="URL", help="a mirror of conda-forge (default: the one that conda would use)")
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
    add("--custom-ops", action="store_true", help="build the custom-operator library for stock wheels, and no wheel")
    add("--engine", choices=choice.CHOICES, default="auto", help="where to build (default: the first that works)")
    add("--base-image", metavar="IMAGE", help="the Debian 12 image under the toolchain's (default: the official one)")
    add("--cpp", action="store_true", help="with `test`: run the patches' C++ tests instead, also under sanitizers")
    add("--ort-tests", action="store_true", help="with `test`: run ORT's own C++ tests instead, unpatched and patched")
    add("--other-builds", action="store_true", help="with `test`: compile as minimal, no-contrib and clang builds do")
    add("--asan", action="store_true", help="print last the path of a Python whose onnxruntime has AddressSanitizer")
    add("--cpu", action="append", choices=list(cpus.CPUS), default=[], help="test under qemu on this; may be repeated")
    add("--quick", action="store_true", help="with `test`: under qemu, run only a share of each test's cases")


class _TestAction(argparse.Action):
    """`test [OPTIONS] [-- PYTEST-ARGUMENTS]`. argparse alone cannot take options between two positionals."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, words: Any, _: str | None = None
    ) -> None:
        namespace.test, namespace.pytest_arguments = bool(words), []
        if words and words[0] != "test":
            parser.error(f"unknown action {words[0]!r}; the only one is 'test'")
        if "--" in words:
            words, namespace.pytest_arguments = words[: words.index("--")], words[words.index("--") + 1 :]
        options = argparse.ArgumentParser(prog=f"{parser.prog} test", epilog="Arguments after -- go to pytest.")
        _add_options(options)
        if unknown := options.parse_known_args(words[1:], namespace)[1]:
            options.error(f"unrecognized arguments: {' '.join(unknown)} (pytest's arguments go after --)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_options(parser)
    summary = "also install the wheel in a clean environment and test it; arguments after -- go to pytest"
    parser.add_argument("test", nargs=argparse.REMAINDER, action=_TestAction, help=summary)


def _folder(flag: str, path: Path) -> Path:
    path = path.expanduser().resolve()
    if not next(part for part in (path, *path.parents) if part.exists()).is_dir():
        raise InputError(f"{flag}: {path} is not a folder")
    return path


def _home() -> Path:
    """Where dist/ and reports/ are. An installed package has no checkout to write into."""
    return project_root() if (project_root() / "build.py").is_file() else Path.cwd()


def _output_dir(arguments: argparse.Namespace) -> Path:
    return _folder("--output-dir", arguments.output_dir or _home() / "dist")


def _options(arguments: argparse.Namespace) -> Options:
    architecture = arguments.arch or host_architecture()
    if architecture not in (*ARCHITECTURES, "all"):
        raise InputError(f"cannot build for {architecture}; choose --arch {' or '.join(ARCHITECTURES)}")
    architectures = ARCHITECTURES if architecture == "all" else (architecture,)
    cache_dir = _folder("--cache-dir", arguments.cache_dir or default_cache_dir())
    return Options(
        cache_dir=cache_dir,
        patches_dir=project_root() / "patches",
        architectures=architectures,
        pythons=interpreters.prepare(arguments.python or [sys.executable], cache_dir),
        jobs=arguments.jobs,
        mirror=arguments.mirror,
        source=None if arguments.source is None else sources.locate(arguments.source),
        only=tuple(arguments.only),
        without=tuple(arguments.without),
        # An archive from an earlier build is kept in step with the wheel beside it.
        shared_lib=arguments.shared_lib or results.has_shared_lib(architectures, _output_dir(arguments)),
    )


def run(arguments: argparse.Namespace) -> int:
    if sys.platform == "win32":
        raise BuildError("the wheels are for Linux, and the build does not run on Windows; run it in WSL")
    if arguments.conda_channel:
        # As a variable, it also reaches containers and the tests.
        os.environ[channel.VARIABLE] = channel.as_url(arguments.conda_channel, "--conda-channel:")
    output_dir = _output_dir(arguments)
    options = _options(arguments)
    for flag in "cpu", "cpp", "ort-tests", "other-builds", "quick":
        if getattr(arguments, flag.replace("-", "_"), False) and not arguments.test:
            raise InputError(f"--{flag} goes with `test`")
    if arguments.base_image and arguments.engine == "host":
        raise InputError("--base-image does not go with --engine host")
    if arguments.asan and (arguments.test or arguments.custom_ops or options.architectures != (host_architecture(),)):
        raise InputError("--asan builds for this machine only, and does not go with `test` or --custom-ops")
    flags = [flag for flag in _COMPILED_TESTS if getattr(arguments, flag[2:].replace("-", "_"), False)]
    if len(flags) > 1:
        raise InputError(f"{flags[0]} does not go with {flags[1]}")
    if flags:
        cpp.check(options, arguments.cpu, flags[0])
        place = choice.choose(arguments.engine, arguments.base_image, options.cache_dir, options.mirror)
        return _COMPILED_TESTS[flags[0]](options, place, _home() / "reports", arguments.pytest_arguments)
    runs = plan.make(options, arguments.cpu, arguments.quick) if arguments.test else []
    wheels = arguments.test or arguments.shared_lib or not arguments.custom_ops
    if wheels:
        results.withdraw(options, output_dir)
    if arguments.custom_ops:
        custom_ops.require_kernels(options)
        custom_ops.withdraw(options.architectures, output_dir)
    tree.selection(options)  # A mistyped patch should not wait for an image to be built.
    place = choice.choose(arguments.engine, arguments.base_image, options.cache_dir, options.mirror)
    if arguments.custom_ops:
        for path in custom_ops.publish(custom_ops.build(options, options.architectures, place), output_dir):
            print(path, flush=True)
    built = stages.build(options, place) if wheels else []
    for path in results.publish(built, output_dir):
        print(path, flush=True)
    if arguments.asan:
        print(sanitized.interpreter(built[0], options, place), flush=True)
    return plan.execute(runs, built, options, place, _home() / "reports", arguments.pytest_arguments) if runs else 0
