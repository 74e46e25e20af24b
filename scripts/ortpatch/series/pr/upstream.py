"""How upstream's main branch differs from the base release, as far as a pull request cares.

These facts were read there, not built. Add a row only for what you have seen in upstream's tree.
"""

import posixpath
import re

MOST_FILES = 10  # In one pull request. It is a guideline, so a patch may give a reason for more.

# As an #include writes them. Other test utilities have moved too, but their new names are not confirmed.
MOVED_HEADERS = {
    "test/optimizer/graph_transform_test_builder.h": "test/unittest_util/graph_transform_test_builder.h",
}

MAIN_PROGRAM = "onnxruntime_test_all"
OPERATOR_PROGRAM = "onnxruntime_provider_test"  # The base release has these tests in MAIN_PROGRAM.
_PROGRAMS = {
    "onnxruntime/test/providers/": OPERATOR_PROGRAM,
    "onnxruntime/test/contrib_ops/": OPERATOR_PROGRAM,
    "onnxruntime/test/mlas/unittest/": "onnxruntime_mlas_test",  # As in the base release.
}

INCLUDE = re.compile(rb'(?m)^([ \t]*#[ \t]*include[ \t]*")([^"\n]+)"')


def program_of(file: str) -> str:
    """The program that upstream builds a C++ test file into."""
    return next((program for folder, program in _PROGRAMS.items() if file.startswith(folder)), MAIN_PROGRAM)


def moved_header(file: str, header: str) -> str | None:
    """The key of MOVED_HEADERS that `file` means by this #include, which may be relative to its own folder."""
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(file), header)).removeprefix("onnxruntime/")
    return next((name for name in (header, beside) if name in MOVED_HEADERS), None)


def with_present_includes(file: str, text: bytes, original: bytes) -> bytes:
    """Includes that `original` had are left: upstream has changed those itself, and our change could conflict."""
    inherited = {match[2] for match in INCLUDE.finditer(original)}

    def present(match: re.Match[bytes]) -> bytes:
        old = None if match[2] in inherited else moved_header(file, match[2].decode(errors="replace"))
        return match[1] + MOVED_HEADERS[old].encode() + b'"' if old else match[0]

    return INCLUDE.sub(present, text)
