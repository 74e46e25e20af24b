"""What the commands print and write."""

from ortpatch.files import check_destination

__all__ = ["check_destination", "counted", "printable"]


def printable(text: str) -> str:
    """Names may hold line breaks, escape sequences and marks that reverse text. They are shown, not obeyed."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
