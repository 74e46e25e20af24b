"""A benchmark report, as the figures of a pull request."""

from pathlib import Path

_METHOD = (
    "Method: `ortpatch bench`. Each runtime has its own process, and they take turns in short rounds. A ratio is the "
    'median over the rounds. "ours" is the patched build, and "stock" the official wheel of the same release.'
)


def read_figures(path: Path) -> str:
    # Imported here, so that the other verbs work without numpy.
    from ortpatch.bench import report, tables

    return f"{_METHOD}\n\n" + tables.render(report.load(path)).strip().replace("\n### ", "\n##### ")
