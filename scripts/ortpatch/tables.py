"""Tables as text: Markdown for pages and reports, and plain columns for a terminal."""

from collections.abc import Iterable, Sequence

_ESCAPES = {"|": "\\|", "<": "&lt;"}


def markdown_line(cells: Iterable[object], *, escape: str = "") -> str:
    """One row. `escape` names the characters that must not act as markup: "|", "<" or both."""
    escapes = {ord(character): _ESCAPES[character] for character in escape}
    return f"| {' | '.join(str(cell).translate(escapes) for cell in cells)} |"


def markdown_head(header: Sequence[str], text_columns: int | None = None) -> str:
    """The two lines above rows that come one at a time. Columns after the `text_columns` align right."""
    rule = ("---" if text_columns is None or index < text_columns else "--:" for index in range(len(header)))
    return f"{markdown_line(header)}\n|{'|'.join(rule)}|"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, escape: str = "") -> str:
    return "\n".join(markdown_line(line, escape=escape) for line in (header, ["---"] * len(header), *rows))


def padded_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """It reads well on a terminal too. Columns after the `text_columns` align right."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if index < text_columns else ":") for index, width in enumerate(widths)]
    return "\n".join(
        markdown_line(f"{cell:{'<' if i < text_columns else '>'}{widths[i]}}" for i, cell in enumerate(line))
        for line in (header, rule, *rows)
    )


def plain_lines(rows: Sequence[Sequence[str]], widest: int | None = None) -> list[str]:
    """A line for each row, in columns. A cell longer than `widest` pushes only its own row apart."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if widest is not None:
        widths = [min(width, widest) for width in widths]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
