"""Compares our wheel's schemas, CPU kernels and Python names with a stock release's, for docs/missing.md.

Exit status: 0 the page is current or was written, 1 it is out of date, 2 bad arguments, 3 a wheel cannot be had.
"""

import argparse
import difflib
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ortpatch.errors import OrtpatchError
from ortpatch.files import project_root, read_text, write_atomically
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.surface import Kernel, Schema, Surface
from ortpatch.tables import markdown_head, markdown_line

RELEASE = "1.32.0"
PAGE = project_root() / "docs/missing.md"

# The first pattern that a name has decides its row.
_GROUPS = (
    (
        "Compiled models (out of scope)",
        r"ModelPackage|Compil|EpContext|ep_context|ExternalInitializerInfo|_compatibility_",
    ),
    (
        "Plug-in providers (out of scope)",
        r"Ep[A-Z]|_ep_|epdevices|[Pp]rovider(?!s\.)|Hardware|hardware|SyncStream|copy_tensors",
    ),
    (
        "Memory and graphs on other devices",
        r"Device|qnn|[Mm]emory_?[Ii]nfo|vendor|cuda|captured_graph|create_ortvalue",
    ),
    ("Other", ""),
)


@dataclass(frozen=True)
class Lack:
    operator: str
    what: str  # "operator", "revision", "attribute", "input", "output", or "type of PARAMETER".
    names: tuple[str, ...] = ()


def _types(schema: Schema, kernels: Iterable[Kernel], name: str, variable: str, *, stated: bool = False) -> set[str]:
    """Those that a parameter may have on one of the kernels. One that states none takes any, or with `stated` none."""
    allowed = {kind.lower() for kind in schema.types.get(variable, [variable])}
    found = (kernel.types.get(variable) or kernel.types.get(name) or (() if stated else allowed) for kernel in kernels)
    return allowed & {kind.lower() for kinds in found for kind in kinds}


def _lacks_of(theirs: Schema, stock: Surface, ours: Surface) -> Iterator[Lack]:
    operator = f"{theirs.domain}::{theirs.name}" if theirs.domain else theirs.name
    schema = ours.schemas.get((theirs.domain, theirs.name, theirs.revision))
    kernels = ours.kernels(theirs, serve_later=True)
    # Where no kernel fits a node, its function body runs instead.
    if schema is None or not (kernels or theirs.has_function_body()):
        yield Lack(operator, "revision" if (theirs.domain, theirs.name) in ours.operators else "operator")
        return
    yield Lack(operator, "attribute", tuple(sorted({*theirs.attributes} - {*schema.attributes})))
    yield Lack(operator, "input", tuple(name for name, _ in theirs.inputs[len(schema.inputs) :]))
    yield Lack(operator, "output", tuple(name for name, _ in theirs.outputs[len(schema.outputs) :]))
    seen, parameters = set(), schema.parameters()
    for place, (name, variable) in theirs.parameters().items():
        if place in parameters and variable not in seen and not theirs.has_function_body():
            seen.add(variable)
            have = _types(schema, kernels, *parameters[place])
            if "tensor(float)" in have:  # The session casts these to float and back.
                have |= {"tensor(float16)", "tensor(bfloat16)"} & {*schema.types.get(parameters[place][1], ())}
            lacking = _types(theirs, stock.kernels(theirs, serve_later=False), name, variable, stated=True) - have
            plain = (re.sub(r"tensor\((\w+)\)", r"\1", kind) for kind in lacking)
            yield Lack(operator, f"type of `{name}`", tuple(sorted(plain)))


def lacking_operators(stock: Surface, ours: Surface) -> dict[Lack, list[int]]:
    """Each lack, with the revisions that have it. What the stock wheel has no CPU kernel for does not count."""
    found = defaultdict(list)
    for _, schema in sorted(stock.schemas.items()):
        if stock.kernels(schema, serve_later=False):
            for lack in _lacks_of(schema, stock, ours):
                if lack.names or lack.what in ("operator", "revision"):
                    found[lack].append(schema.revision)
    return found


def lacking_names(stock: Surface, ours: Surface) -> dict[str, list[str]]:
    """By group. A class or a package stands for its members."""
    lacking = stock.names - ours.names
    groups: dict[str, list[str]] = {title: [] for title, _ in _GROUPS}
    for name in sorted(lacking):
        if name.rpartition(".")[0] not in lacking:
            title = next(title for title, pattern in _GROUPS if re.search(pattern, name))
            groups[title].append(re.sub(r"\.(\w+=)$", r"(\1)", name))
    return {title: names for title, names in groups.items() if names}


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)


def render(stock: Surface, ours: Surface) -> str:
    rows = [
        markdown_line([f"`{lack.operator}`", ", ".join(map(str, revisions)), lack.what, _code(lack.names)])
        for lack, revisions in lacking_operators(stock, ours).items()
    ]
    names = [markdown_line([title, _code(found)]) for title, found in lacking_names(stock, ours).items()]
    parts = [
        f"# What stock {RELEASE} has and this wheel lacks",
        _paragraph(
            "`ci/missing --write` writes this page from the two wheels' schemas, CPU kernels and Python names, and "
            "`ci/missing` checks that it is current."
        ),
        "## Operators",
        _paragraph(
            "A model that uses one of these fails to load, with an error that names the operator, and the attribute "
            f"if that is the cause. The table leaves out what {RELEASE} itself has no CPU kernel for, and what runs "
            "here by its function body or, in float16 and bfloat16, through a float kernel. A schema does not show "
            "which values of an attribute a kernel takes; a kernel refuses the others by name."
        ),
        "\n".join([markdown_head(["operator", "revisions", "lacks", "names"]), *rows]),
        "## Python",
        _paragraph(
            "These are names in the package `onnxruntime`. A class or a package stands for its members, and `f(x=)` "
            "for a keyword. [The Python interface](python.md) describes what this wheel adds to 1.21.0."
        ),
        "\n".join([markdown_head(["subject", "names"]), *names]),
    ]
    return "\n\n".join(parts) + "\n"


@signals_as_interrupt()
def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/missing", description=__doc__)
    parser.add_argument("--python", type=Path, metavar="EXE", help="has our wheel (default: the one in dist/)")
    parser.add_argument("--write", action="store_true", help="write the page instead of checking it")
    arguments = parser.parse_args()
    try:
        page = render(Surface.of(peers.stock(RELEASE)), Surface.of(arguments.python or peers.ours()))
        if arguments.write:
            write_atomically(PAGE, page)
        changes = list(difflib.unified_diff(read_text(PAGE).splitlines(), page.splitlines(), n=0, lineterm=""))
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    if changes:
        print(*changes[2:], "docs/missing.md is out of date: run ci/missing --write", sep="\n")
    return int(bool(changes))


if __name__ == "__main__":
    sys.exit(main())
