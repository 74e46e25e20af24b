"""Asking a plugin for its matches, and judging them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from ortpatch.models.graphs import STANDARD, operator
from ortpatch.plugin import attributes, config
from ortpatch.plugin.instances import Claims, Instance, UnfitError, region
from ortpatch.plugin.log import Log
from ortpatch.plugin.plugins import Plugin
from ortpatch.plugin.scopes import Scope, Subject
from ortpatch.plugin.view import View

MATCHER = "get_matching_subgraphs"


@dataclass(frozen=True)
class Match:
    instance: Instance
    scope: Scope


def _instance(found: Any, plugin: Plugin, scope: Scope) -> Instance:
    lists: list[Any] = [found.get(key) if isinstance(found, Mapping) else None for key in ("inputs", "outputs")]
    if not all(isinstance(names, list | tuple | set) and all(isinstance(n, str) for n in names) for names in lists):
        raise plugin.error(f"{MATCHER} must give dicts whose 'inputs' and 'outputs' are lists of names, not {found!r}")
    values = found.get("attributes")
    try:
        if values is not None:
            values = {str(name): attributes.plain(value) for name, value in dict(values).items()}
    except (ValueError, TypeError) as error:
        raise plugin.error(f"{MATCHER} gave the attributes {values!r}: {error}") from None
    return Instance(tuple(map(str, lists[0])), tuple(map(str, lists[1])), values, scope.label)


def _ask(plugin: Plugin, view: View) -> Iterator[Instance]:
    found = plugin.call(MATCHER, view.graph) or []
    if not isinstance(found, list | tuple):
        raise plugin.error(f"{MATCHER} must give a list, not a {type(found).__name__}")
    for each in found:
        instance = _instance(each, plugin, view.scope)
        name = next(filter(None, instance.outputs), "")
        # A plugin may search bodies by itself. Each body has its own turn.
        if name in view.scope.producer or name not in view.subject.makers:
            yield instance


def find(plugin: Plugin, subject: Subject) -> list[Match]:
    return [Match(instance, scope) for scope in subject.scopes for instance in _ask(plugin, View(scope, subject))]


def digest(matches: Sequence[Match]) -> str:
    """It tells an attribute that someone has edited from one that the model has outgrown."""
    lines = sorted(
        repr((each.instance.graph, sorted(each.instance.outputs), each.instance.attributes)) for each in matches
    )
    return hashlib.sha256(ascii(lines).encode()).hexdigest()[:16]


def _is_namesake(node: onnx.NodeProto, subject: Subject) -> bool:
    return node.domain not in STANDARD and subject.is_standard(node.op_type)


def _blind_matches(plugin: Plugin, scope: Scope, subject: Subject) -> set[object]:
    """What the plugin still matches when each namesake of a standard operator moves to a domain that nobody knows.

    GraphPattern takes com.other::Relu for Relu. A plugin that wants com.other's looks at the domain.
    """
    view = View(scope, subject)
    namesakes = [view.nodes[index] for index, node in enumerate(scope.nodes) if _is_namesake(node, subject)]
    for node in namesakes:
        node.domain = "unknown.domain"
    return {instance.place for instance in _ask(plugin, view)}


def _judge(plugin: Plugin, matches: Sequence[Match], subject: Subject, claims: Claims) -> tuple[list[str], int]:
    """The objection to each match, or ""; and how many of them could be replaced if they stood alone."""
    objections, count = [], 0
    blind: dict[str, set[object]] = {}
    for match in matches:
        instance, scope = match.instance, match.scope
        try:
            nodes = region(instance, scope)
            for node in (scope.nodes[index] for index in nodes if _is_namesake(scope.nodes[index], subject)):
                if scope.label not in blind:
                    blind[scope.label] = _blind_matches(plugin, scope, subject)
                if instance.place in blind[scope.label]:
                    raise UnfitError(f"{operator(node)} is not the standard {node.op_type}")
            count += 1
            claims.take(scope, nodes, f"{plugin.name} {instance}")
            objections.append("")
        except UnfitError as error:
            objections.append(str(error))
    return objections, count


def match_all(plugins: Sequence[Plugin], subject: Subject, log: Log) -> tuple[str, dict[str, int]]:
    """The config's text, and each plugin's count."""
    documents, counts, claims = [], {}, Claims()
    names: dict[str, Plugin] = {}
    for plugin in plugins:
        log.info(f"checking {plugin.name} in model")
        matches = find(plugin, subject)
        objections, counts[plugin.name] = _judge(plugin, matches, subject, claims)
        judged = [(match.instance, objection) for match, objection in zip(matches, objections, strict=True)]
        log.warn_each([f"{plugin.name}: leaving out {instance}, as {why}" for instance, why in judged if why])
        if matches:
            if (other := names.setdefault(plugin.metadata["name"], plugin)) is not plugin:
                raise plugin.error(f"its name, {plugin.metadata['name']!r}, is that of {other.file} too")
            documents.append(config.document(plugin.metadata, digest(matches), judged))
    return config.render(documents), counts
