"""Holding a config against the model and the plugins, before anything is changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ortpatch.models.yaml_file import Item
from ortpatch.plugin import attributes, match, plugins
from ortpatch.plugin.config import Entry, Section
from ortpatch.plugin.instances import Claims, Instance, UnfitError, region
from ortpatch.plugin.log import Log
from ortpatch.plugin.plugins import Plugin
from ortpatch.plugin.scopes import Scope, Subject

_AGAIN = "run `ortpatch plugin match` again"


@dataclass(frozen=True)
class Step:
    """One replacement."""

    plugin: Plugin
    section: Section
    instance: Instance
    item: Item
    scope: Scope
    nodes: list[int]


def _scope(entry: Entry, subject: Subject) -> Scope:
    instance = entry.instance
    name = next(filter(None, instance.outputs), "")
    makers = subject.makers.get(name, [])
    if not makers:
        raise UnfitError(f"no node of the model makes {name!r}" if name else "it has no output")
    found = [scope for scope in makers if scope.label == instance.graph] or ([] if instance.graph else makers)
    if len(found) != 1:
        raise UnfitError(f"say in which graph {name!r} is, with `graph:` and one of {[each.label for each in makers]}")
    return found[0]


def _edited(entry: Entry, found: Instance, unchanged: bool | None, warnings: list[str]) -> dict[str, Any] | None:
    """The config's attributes. `unchanged` is whether the plugin finds what it did then; None if nobody knows."""
    given, matched = entry.instance.attributes, found.attributes or {}
    values = dict(given or {})
    for name in values.keys() & matched.keys():
        try:
            values[name] = attributes.like(values[name], matched[name])
        except ValueError as error:
            raise entry.item.entries()["attributes"].entries()[name].error(f"attribute {name!r}: {error}") from None
    if repr(sorted(values.items())) != repr(sorted(matched.items())):  # As text, where a NaN equals itself.
        difference = f"the plugin finds the attributes {matched} here, not {values}"
        if unchanged is False:
            raise entry.item.error(f"the config is stale: {difference}, and the model has changed; {_AGAIN}")
        if unchanged is None:
            warnings.append(str(entry.item.error(f"{difference}; using the config's")))
    return None if given is None else values


def _steps(section: Section, plugin: Plugin, subject: Subject, claims: Claims, trust: bool, log: Log) -> list[Step]:
    matches = [] if trust else match.find(plugin, subject)
    places = {each.instance.place: each.instance for each in reversed(matches)}
    unchanged = None if section.matched is None else section.matched == match.digest(matches)
    steps: list[Step] = []
    warnings: list[str] = []
    for entry in section.entries:
        try:
            scope = _scope(entry, subject)
            instance = replace(entry.instance, graph=scope.label)
            nodes = region(instance, scope)
            if not trust and instance.place not in places:
                raise UnfitError(f"{plugin.name} does not match there (--trust-config replaces it all the same)")
        except UnfitError as error:
            raise entry.item.error(
                f"cannot replace {entry.instance}: {error}. If the config is stale, {_AGAIN}"
            ) from None
        try:
            claims.take(scope, nodes, f"the instance on line {entry.item.line}")
        except UnfitError as error:
            raise entry.item.error(f"cannot replace {instance}: {error}. Delete one of them") from None
        if not trust:
            instance = replace(instance, attributes=_edited(entry, places[instance.place], unchanged, warnings))
        steps.append(Step(plugin, section, instance, entry.item, scope, nodes))
    log.warn_each(warnings)
    return steps


def plan(sections: Sequence[Section], known: Sequence[Plugin], subject: Subject, trust: bool, log: Log) -> list[Step]:
    """Unless `trust`, each instance must be one that its plugin finds in this model."""
    steps, claims = [], Claims()
    for section in sections:
        try:
            plugin = plugins.named(section.name.text(), known)
        except LookupError as error:
            raise section.name.error(str(error)) from None
        metadata = plugin.metadata if plugin.has("get_plugin_metadata") else {"op": section.op}
        if metadata["op"] != section.op:
            log.warn(
                str(section.name.error(f"the plugin's op is {metadata['op']!r}; using {section.op!r}, as written"))
            )
        elif section.domain is None:
            section = replace(section, domain=metadata.get("domain"))  # Polygraphy's configs name none.
        if section.entries:
            steps += _steps(section, plugin, subject, claims, trust, log)
    return steps
