"""YAML that people edit. It is read as plain nodes, so no tag builds an object and each mistake has its line."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ortpatch.errors import InputError
from ortpatch.files import read_bytes
from ortpatch.models.output import printable

Scalar = bool | int | float | str

MAX_BYTES = 256 << 20
MAX_DEPTH = 32

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTRUCTOR = yaml.constructor.SafeConstructor()
_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-5 as text. Nobody who types it means that.
EXPONENT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$")


@dataclass(frozen=True)
class Item:
    node: Any
    path: Path

    @property
    def line(self) -> int:
        return int(self.node.start_mark.line) + 1

    @property
    def is_null(self) -> bool:
        return bool(self.node.tag == f"{_TAG}null")

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {printable(message)}")

    def items(self) -> list["Item"]:
        if not self.is_list and not self.is_null:
            raise self.error("expected a list, such as [a, b]")
        return [Item(node, self.path) for node in self.node.value] if self.is_list else []

    def entries(self) -> dict[str, "Item"]:
        if not self.is_mapping and not self.is_null:
            raise self.error("expected `key: value` entries")
        found = {}
        for key, value in self.node.value if self.is_mapping else ():
            if (name := Item(key, self.path).text()) in found:
                raise Item(key, self.path).error(f"{name!r} is given twice")
            found[name] = Item(value, self.path)
        return found

    def fields(self, required: Collection[str], optional: Collection[str], strict: bool = True) -> dict[str, "Item"]:
        """Unless `strict`, other keys pass, if they do not look like a slip for one that is absent."""
        found, known = self.entries(), [*required, *optional]
        for index, name in enumerate(found):
            if name not in known:
                close = difflib.get_close_matches(name.lower(), [key for key in known if key not in found], 1)
                if strict or close:
                    advice = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
                    raise Item(self.node.value[index][0], self.path).error(f"unknown key {name!r}; {advice}")
        for name in required:
            if name not in found:
                raise self.error(f"{name!r} is missing")
        return found

    def text(self) -> str:
        """As it is written: a tensor may be called 007 or no."""
        if not isinstance(self.node, yaml.ScalarNode) or (self.is_null and not self.node.value):
            raise self.error("expected a name or a single value")
        return str(self.node.value)

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def scalar(self) -> Scalar:
        text, kind = self.text(), self.node.tag.removeprefix(_TAG)
        if self.is_null:
            raise self.error("expected a value")
        if kind not in ("bool", "int", "float"):
            return float(text) if not self.node.style and EXPONENT.match(text) else text
        try:
            value: Scalar = getattr(_CONSTRUCTOR, f"construct_yaml_{kind}")(self.node)
        except (ValueError, KeyError, IndexError):
            raise self.error(f"{text!r} is not a valid {kind}") from None
        return value

    def number(self) -> int | float:
        if isinstance(value := self.scalar(), bool | str):
            raise self.error(f"expected a number, not {value!r}")
        return value

    def integer(self) -> int:
        if not isinstance(value := self.number(), int):
            raise self.error(f"expected a whole number, not {value!r}")
        return value

    def choice(self, choices: Collection[str]) -> str:
        if (text := self.text()) not in choices:
            raise self.error(f"expected one of {', '.join(choices)}, not {text!r}")
        return text

    def check_format(self, known: int) -> None:
        if self.integer() != known:
            raise self.error(f"this ortpatch reads format {known}, not {self.integer()}")


def _check_events(data: bytes, path: Path) -> None:
    """Before anything recurses."""
    depth = 0
    for event in yaml.parse(data, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise Item(event, path).error(f"nested more than {MAX_DEPTH} deep")
        tag = getattr(event, "tag", None)
        if tag and tag.removeprefix(_TAG) not in ("!", "str", "int", "float", "bool", "null", "seq", "map"):
            raise Item(event, path).error(f"the tag {tag.replace(_TAG, '!!')} is not plain data, and is not loaded")


def read_documents(path: Path) -> list[Item]:
    """The file's documents, but for empty ones."""
    if path.exists() and (not path.is_file() or path.stat().st_size > MAX_BYTES):
        raise InputError(f"{path} is not a file of at most {MAX_BYTES >> 20} MiB")
    data = read_bytes(path)
    try:
        _check_events(data, path)
        documents = [Item(node, path) for node in yaml.compose_all(data, _LOADER)]
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: not YAML: {error.reason}; save the file as plain UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        lines = data.rstrip(b"\r\n").splitlines() or [b""]
        line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
        start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        tabs = "; indent with spaces, not tabs" if re.match(rb" *\t", lines[line - 1]) else ""
        raise InputError(f"{path}:{line}: not YAML: {error.problem}{start}{tabs}") from None
    return [document for document in documents if not document.is_null]
