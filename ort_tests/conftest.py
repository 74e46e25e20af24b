"""Shared by every suite. It must not import onnxruntime: the tests in tools/ run without it."""

import zlib
from collections import defaultdict

import pytest

# So that a failed check in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("support")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "native: left out under qemu (hub models, stock wheels, heavy work)")
    config.addinivalue_line("markers", "internal: tests our own options or log lines, so says nothing of a stock wheel")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--share", default="1/1", metavar="K/N", help="run the K-th of N shares of each test's cases")


@pytest.hookimpl(trylast=True)  # After -k and -m.
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Every share has a case of every test, and the N shares together have all the cases."""
    share, count = map(int, config.getoption("--share").split("/"))
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    chosen = set()
    for cases in tests.values():
        # In their own order, every N-th case could always have the same element type.
        cases.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        chosen.update(cases[(share - 1) % len(cases) :: count])
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
