"""Every case of the catalog, in one test function for each pass.

A patch names all the cases of a pass as `test_cases.py::test_LayerNormFusion`, and one of them as
`test_cases.py::test_LayerNormFusion[layernorm-pow-four]`. The cases that have no pass are in `test_kernel`.
"""

from collections.abc import Callable, Iterator

import pytest

from ortpatch.audit.judge import Status, checking_runner, judge
from ortpatch.catalog.cases import Case, load_cases
from ortpatch.runtime.runner import Runner

CASES = load_cases()


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    """A child process, so that a crash fails one test and does not end the run."""
    with checking_runner() as child:
        yield child


def _test_of(optimizer: str) -> Callable[[Case, Runner], None]:
    @pytest.mark.parametrize("case", [case for case in CASES if case.optimizer == optimizer], ids=lambda c: c.name)
    def test(case: Case, runner: Runner) -> None:
        verdict = judge(case, runner)
        if verdict.status is not Status.OK:
            pytest.fail(f"{verdict}\n{case.description}", pytrace=False)

    return test


globals().update({f"test_{name}": _test_of(name) for name in sorted({case.optimizer for case in CASES})})
