"""Which patch fixes which case. The patches say so themselves, in their `Tests:` trailers."""

import re
from collections.abc import Sequence

from ortpatch.catalog.cases import Case
from ortpatch.patches.patchset import Patch

_TEST = re.compile(r"(?:.*/)?test_cases\.py::test_(\w+)(?:\[(.*)\])?")


class Fixes:
    def __init__(self, series: Sequence[Patch]) -> None:
        # A shared function fixes nothing by itself. Its patch names the tests of a caller.
        fixes = [patch for patch in series if not patch.name.startswith("helpers/")]
        matches = ((patch.name, _TEST.fullmatch(test)) for patch in fixes for test in patch.tests)
        self._claims = [(name, match[1], match[2]) for name, match in matches if match]

    def of_case(self, case: Case) -> list[str]:
        """The patches that name this very case, or else those that name all the cases of its pass."""
        return self._patches(case.optimizer, case.name) or self._patches(case.optimizer, None)

    def of_pass(self, optimizer: str) -> list[str]:
        return list(dict.fromkeys(patch for patch, claimed, _ in self._claims if claimed == optimizer))

    def _patches(self, optimizer: str, name: str | None) -> list[str]:
        return [patch for patch, *claim in self._claims if claim == [optimizer, name]]
