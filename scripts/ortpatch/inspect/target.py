"""A deployment target, from its data file."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.inspect import restrictions
from ortpatch.inspect.restrictions import CLASSES, Restriction
from ortpatch.inspect.wheels import probing
from ortpatch.inspect.wheels.wheel import OURS, Wheel, stored
from ortpatch.models import yaml_file
from ortpatch.models.yaml_file import Item

FORMAT = 1
REMOVABLE = ("Cast", "Dropout", "Identity")
SHIPPED = Path(__file__).with_name("targets")
INSTALLED = "installed"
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
    fixed_shapes: bool = False  # The converter refuses an input with a symbolic dimension.
    removes: tuple[str, ...] = ()  # Operators that the converter drops where they pass their input on.
    release: tuple[int, int] | None = None  # The one that it is judged as.
    wheel: Wheel | None = None  # If there is one, it judges the nodes, and `groups` do not.
    python: Path | None = None  # The interpreter that has the wheel, if it is installed.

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
    opsets = {**target.opsets, "ai.onnx": standard}
    return replace(target, name=name, notes=notes, ir=found["ir"], opsets=opsets, release=min(wanted, max(known)))


def read(path: Path, release: tuple[int, int] | None = None) -> Target:
    documents = yaml_file.read_documents(path)
    if len(documents) != 1:
        raise InputError(f"{path}: a target file holds one YAML document, not {len(documents)}")
    if number := documents[0].entries().get("format"):
        number.check_format(FORMAT)
    optional = "note", "opsets", "ir", "releases", "restrictions", "fixed_shapes", "removes"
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
        fixed_shapes=_flag(fields, "fixed_shapes"),
        removes=tuple(op.choice(REMOVABLE) for op in fields["removes"].items()) if "removes" in fields else (),
    )
    if release and "releases" not in fields:
        raise InputError(f"{target.name} has no releases")
    return _at_release(target, fields["releases"], release) if "releases" in fields else target


def _of_wheel(name: str, wheel: Wheel, notes: tuple[str, ...] = ()) -> Target:
    lowest = read(SHIPPED / "ort.yaml").opsets
    opsets = {domain: replace(lowest.get(domain, Range()), max=highest) for domain, highest in wheel.opsets.items()}
    source = f"the schemas and CPU kernels of onnxruntime {wheel.version}, and small models loaded in it"
    notes = ("A kernel or the optimizer may still refuse the model: --target installed also tries to load it.", *notes)
    return Target(name, source, notes, opsets, wheel.ir, {}, {}, wheel=wheel)


def _shipped(path: Path, release: tuple[int, int] | None = None) -> Target:
    target = read(path, release)
    if target.release and (record := stored("{}-{}.{}".format(path.stem, *target.release))).exists():
        # The file's own note, which comes first, is for the releases that have no record.
        return _of_wheel(target.name, Wheel.read(record), target.notes[1:])
    return target


def _installed(python: Path) -> Target:
    described = probing.describe(python)
    name = f"onnxruntime {described['version']}"
    if described["signatures"]:
        return replace(_of_wheel(name, Wheel(described)), notes=(), python=python)
    major, minor = map(int, described["version"].split(".")[:2])
    note = "This wheel does not show its schemas, so it is judged by its versions and by loading the model."
    return replace(read(SHIPPED / "ort.yaml", (major, minor)), name=name, notes=(note,), python=python)


def find(word: str, python: Path | None = None) -> Target:
    """For the value of --target: one of ours, with a release if it has several; the wheel in `python`; or a file."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    if word in shipped:
        return _shipped(shipped[word])
    if (match := re.fullmatch(rf"(.+)-{_RELEASE}", word)) and match[1] in shipped:
        return _shipped(shipped[match[1]], (int(match[2]), int(match[3])))
    if word == OURS and not Path(word).is_file():
        return _of_wheel(OURS, Wheel.read(stored(OURS)))
    if word == INSTALLED and not Path(word).is_file():
        return _installed(python or Path(sys.executable))
    if not Path(word).exists():
        names = ", ".join([*(name if "-" in name else f"{name}-RELEASE" for name in sorted(shipped)), OURS, INSTALLED])
        raise InputError(f"--target {word}: there is no such target or file; the targets are {names}")
    return read(Path(word))
