"""How a model's operators differ at another opset, by ONNX's own definitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx.defs import OpSchema

from ortpatch.errors import InputError
from ortpatch.models import graphs


@dataclass(frozen=True)
class Difference:
    kind: str  # types, attributes, inputs, outputs, deprecated, absent or definition
    detail: str


@dataclass(frozen=True)
class Change:
    operator: str
    revision: int  # The opset in which the definition that the model uses appeared.
    new_revision: int | None
    differences: list[Difference]


def first_opset(op: str, after: int = 0) -> int | None:
    return next((n for n in range(after + 1, onnx.defs.onnx_opset_version() + 1) if graphs.schema(op, n)), None)


def _compare(kind: str, old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
    for name in {**old, **new}:
        if name not in old:
            yield Difference(kind, f"adds {name} ({new[name]})")
        elif name not in new:
            yield Difference(kind, f"drops {name}")
        elif old[name] != new[name]:
            yield Difference(kind, f"{name} was {old[name]}, and is {new[name]}")


def _attributes(schema: OpSchema) -> dict[str, str]:
    found = {}
    for name, each in sorted(schema.attributes.items()):
        default = onnx.helper.get_attribute_value(each.default_value) if each.default_value.type else None
        text = (
            default.decode()
            if isinstance(default, bytes)
            else f"{default:g}"
            if isinstance(default, float)
            else default
        )
        use = "required" if each.required else "optional" if default is None else f"default {text}"
        found[name] = f"{str(each.type).rpartition('.')[2].lower()}, {use}"
    return found


def _parameters(parameters: Sequence[Any], names_from: Sequence[Any]) -> dict[str, str]:
    """Position is what counts: one that was only renamed keeps the name that it has in `names_from`."""
    own = {each.name for each in parameters}
    others = {each.name for each in names_from}
    found = {}
    for index, each in enumerate(parameters):
        renamed = index < len(names_from) and each.name not in others and names_from[index].name not in own
        use = {"Single": "required"}.get(each.option.name, each.option.name.lower())
        found[names_from[index].name if renamed else each.name] = f"{use}, at {index}"
    return found


def _types(old: OpSchema, new: OpSchema) -> Iterator[Difference]:
    changes: dict[str, list[str]] = {}
    for before, after in (old.inputs, new.inputs), (old.outputs, new.outputs):
        renamed = dict(zip(_parameters(after, before), after, strict=True))
        for each in (each for each in before if each.name in renamed):
            was, now = set(each.types), set(renamed[each.name].types)
            for verb, types in ("adds", now - was), ("drops", was - now):
                if types:
                    names = sorted(name.removeprefix("tensor(")[:-1] if name[0] == "t" else name for name in types)
                    changes.setdefault(f"{verb} {', '.join(names)}", []).append(each.name)
    for change, names in changes.items():
        yield Difference("types", f"{change} (for {', '.join(names)})")


def _differences(old: OpSchema, new: OpSchema | None, opset: int) -> list[Difference]:
    if new is None:
        return [Difference("absent", f"not there yet: it comes with opset {first_opset(old.name, opset)}")]
    if new.deprecated:
        return [Difference("deprecated", f"since opset {new.since_version}")]
    found = [*_types(old, new), *_compare("attributes", _attributes(old), _attributes(new))]
    for kind, before, after in ("inputs", old.inputs, new.inputs), ("outputs", old.outputs, new.outputs):
        found += _compare(kind, _parameters(before, before), _parameters(after, before))
    return found or [Difference("definition", "the same signature; its description or behaviour was revised")]


def opset_changes(model: onnx.ModelProto, opset: int) -> list[Change]:
    newest = onnx.defs.onnx_opset_version()
    used: set[tuple[str, int]] = set()
    for body in graphs.bodies(model):
        own = (graphs.opsets(model) | graphs.opsets(body if isinstance(body, onnx.FunctionProto) else model)).get(
            "ai.onnx"
        )
        used.update((node.op_type, own or 1) for node in graphs.all_nodes(body) if node.domain in graphs.STANDARD)
    for number in sorted({opset, *(own for _, own in used)}):
        if not 1 <= number <= newest:
            raise InputError(f"--opset-changes: onnx {onnx.__version__} knows opsets 1 to {newest}, and not {number}")
    changes = {}
    for op, own in sorted(used):
        old, new = graphs.schema(op, own), graphs.schema(op, opset)
        if old and (new is None or new.since_version != old.since_version or new.deprecated):
            revision = new.since_version if new else None
            changes[op, old.since_version] = Change(op, old.since_version, revision, _differences(old, new, opset))
    return list(changes.values())
