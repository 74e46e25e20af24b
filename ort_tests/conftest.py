"""Shared by every suite. It must not import onnxruntime: the tests in tools/ run without it."""

import pytest

# So that a failed check in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("support")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "native: left out under qemu (hub models, stock wheels, heavy work)")
    config.addinivalue_line("markers", "internal: tests our own options or log lines, so says nothing of a stock wheel")
