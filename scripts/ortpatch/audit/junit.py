"""JUnit XML, for CI."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from ortpatch.audit.judge import Status, Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Check:
    group: str
    name: str
    verdict: Verdict
    text: str


def render(title: str, checks: Sequence[Check]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=title, tests=str(len(checks)), errors="0")
    for check in checks:
        element = ElementTree.SubElement(suite, "testcase", classname=check.group, name=check.name)
        status = check.verdict.status
        if status.is_fault:
            ElementTree.SubElement(element, "failure", type=status.value, message=str(check.verdict)).text = check.text
        elif status is Status.NOT_APPLICABLE:
            ElementTree.SubElement(element, "skipped", message=check.verdict.detail)
        elif check.verdict.detail:
            ElementTree.SubElement(element, "system-out").text = check.text
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(root, "utf-8", xml_declaration=True).decode()) + "\n"
