"""config.yaml: a document for each plugin that matched."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ortpatch.models import yaml_file
from ortpatch.models.output import printable
from ortpatch.models.yaml_file import Item
from ortpatch.plugin import attributes
from ortpatch.plugin.instances import Instance

FORMAT = 1
_HEADER = "# Delete the instances that should stay as they are, then run `ortpatch plugin replace`.\n"


@dataclass(frozen=True)
class Entry:
    instance: Instance
    item: Item


@dataclass(frozen=True)
class Section:
    name: Item
    op: str
    domain: str | None
    matched: str | None  # The digest of all that the plugin found. Polygraphy writes none.
    entries: list[Entry]


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> Any:
        plain = data.isprintable() and not yaml_file.EXPONENT.match(data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _dump(value: object, flow: bool) -> str:
    return str(yaml.dump(value, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, width=2**30))


def _line(instance: Instance, objection: str) -> str:
    """One line an instance, so that deleting one is deleting a line."""
    fields: dict[str, object] = {"inputs": list(instance.inputs), "outputs": list(instance.outputs)}
    if instance.attributes is not None:
        fields["attributes"] = dict(instance.attributes)
    if instance.graph:
        fields["graph"] = instance.graph
    line = f"- {_dump(fields, flow=True)}"
    return f"# Left out, as {printable(objection)}:\n#{line}" if objection else line


def document(metadata: dict[str, str], matched: str, instances: Iterable[tuple[Instance, str]]) -> str:
    """Each instance comes with an objection to it, or with ""."""
    head = _dump({**metadata, "format": FORMAT, "matched": matched}, flow=False)
    return "".join([head, "instances:\n", *(_line(*each) for each in instances)])


def render(documents: list[str]) -> str:
    return _HEADER + "---\n".join(documents) if documents else ""


def _entry(item: Item) -> Entry:
    # Polygraphy stores whatever else a plugin returns, and never reads it.
    fields = item.fields(("inputs", "outputs"), ("attributes", "graph"), strict=False)
    values = None
    if "attributes" in fields and not fields["attributes"].is_null:
        values = {name: attributes.read(value) for name, value in fields["attributes"].entries().items()}
    graph = fields["graph"].text() if "graph" in fields else ""
    return Entry(Instance(tuple(fields["inputs"].texts()), tuple(fields["outputs"].texts()), values, graph), item)


def read(path: Path) -> list[Section]:
    sections = []
    for item in yaml_file.read_documents(path):
        if item.is_mapping and (number := item.entries().get("format")):
            number.check_format(FORMAT)
        fields = item.fields(("name", "op", "instances"), ("domain", "format", "matched"), strict=False)
        domain, matched = (fields[key].text() if key in fields else None for key in ("domain", "matched"))
        if not fields["op"].text():
            raise fields["op"].error("'op' is empty")
        entries = [_entry(each) for each in fields["instances"].items()]
        sections.append(Section(fields["name"], fields["op"].text(), domain, matched, entries))
    return sections
