"""A deployment target, from its data file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.models import yaml_file
from ortpatch.models.inspect import restrictions
from ortpatch.models.inspect.restrictions import CLASSES, Restriction
from ortpatch.models.yaml_file import Item

FORMAT = 1
SHIPPED = Path(__file__).with_name("targets")
_RELEASE = r"([0-9]{1,4})\.([0-9]{1,4})(?:\.[0-9]+)?"


@dataclass(frozen=True)
class Range:
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True)
class Group:
    """Operators of one class."""

    place: str
    why: str = ""
    no_cpu: bool = False
    nonstandard: bool = False  # For where ONNX has no such operator, at the model's opset.


@dataclass(frozen=True)
class Target:
    name: str
    source: str
    notes: tuple[str, ...]
    opsets: Mapping[str, Range]
    ir: int | None
    groups: Mapping[tuple[str, bool], Group]  # By operator or pattern, and `nonstandard`.
    restrictions: Mapping[str, list[Restriction]]

    @property
    def has_npu(self) -> bool:
        return any(group.place == "npu" for group in self.groups.values())

    def group(self, operator: str, nonstandard: bool) -> Group | None:
        domain = operator.rpartition("::")[0] or "ai.onnx"
        keys = (self.groups.get((key, nonstandard)) for key in (operator, f"{domain}::*", "*"))
        return next(filter(None, keys), None)


def _flag(fields: Mapping[str, Item], key: str) -> bool:
    if not isinstance(value := fields[key].scalar() if key in fields else False, bool):
        raise fields[key].error(f"{key} is true or false, not {value!r}")
    return value


def _groups(item: Item) -> dict[tuple[str, bool], Group]:
    groups = {}
    for entry in item.items():
        fields = entry.fields(("class", "ops"), ("why", "no_cpu", "nonstandard"))
        why = fields["why"].text() if "why" in fields else ""
        group = Group(fields["class"].choice(CLASSES), why, _flag(fields, "no_cpu"), _flag(fields, "nonstandard"))
        for op in fields["ops"].items():
            if (op.text(), group.nonstandard) in groups:
                raise op.error(f"{op.text()} is listed twice")
            groups[op.text(), group.nonstandard] = group
    return groups


def _range(item: Item) -> Range:
    limits = Range(**{key: value.integer() for key, value in item.fields((), ("min", "max")).items()})
    if limits.min is not None and limits.max is not None and limits.min > limits.max:
        raise item.error("min is above max")
    return limits


def _at_release(target: Target, releases: Item, wanted: tuple[int, int] | None) -> Target:
    """The newest, if none is wanted."""
    known = {}
    for text, limits in releases.entries().items():
        if not (match := re.fullmatch(_RELEASE, text)):
            raise limits.error(f"{text!r} is not a release, such as 1.21")
        known[int(match[1]), int(match[2])] = {k: v.integer() for k, v in limits.fields(("opset", "ir"), ()).items()}
    if not known:
        raise releases.error("there is no release")
    wanted = wanted or max(known)
    name, notes = "{}-{}.{}".format(target.name, *wanted), target.notes
    if wanted < min(known):
        raise InputError("there is no {}: the first release is {}.{}".format(name, *min(known)))
    if wanted > max(known):
        notes += ("The newest release on file is {}.{}; {} is judged as that one.".format(*max(known), name),)
    found = known[max(release for release in known if release <= wanted)]
    standard = replace(target.opsets.get("ai.onnx", Range()), max=found["opset"])
    return replace(target, name=name, notes=notes, ir=found["ir"], opsets={**target.opsets, "ai.onnx": standard})


def read(path: Path, release: tuple[int, int] | None = None) -> Target:
    documents = yaml_file.read_documents(path)
    if len(documents) != 1:
        raise InputError(f"{path}: a target file holds one YAML document, not {len(documents)}")
    if number := documents[0].entries().get("format"):
        number.check_format(FORMAT)
    optional = "note", "opsets", "ir", "releases", "restrictions"
    fields = documents[0].fields(("format", "name", "source", "operators"), optional)
    target = Target(
        name=fields["name"].text(),
        source=fields["source"].text().strip(),
        notes=(fields["note"].text().strip(),) if "note" in fields else (),
        opsets={
            key: _range(value) for key, value in (fields["opsets"].entries() if "opsets" in fields else {}).items()
        },
        ir=fields["ir"].integer() if "ir" in fields else None,
        groups=_groups(fields["operators"]),
        restrictions=restrictions.read(fields["restrictions"]) if "restrictions" in fields else {},
    )
    if release and "releases" not in fields:
        raise InputError(f"{target.name} has no releases")
    return _at_release(target, fields["releases"], release) if "releases" in fields else target


def find(word: str) -> Target:
    """For the value of --target: one of ours, with a release if it has several, or a file."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    if word in shipped:
        return read(shipped[word])
    if (match := re.fullmatch(rf"(.+)-{_RELEASE}", word)) and match[1] in shipped:
        return read(shipped[match[1]], (int(match[2]), int(match[3])))
    if not Path(word).exists():
        names = ", ".join(name if "-" in name else f"{name}-RELEASE" for name in sorted(shipped))
        raise InputError(f"--target {word}: there is no such target or file; the targets are {names}")
    return read(Path(word))
